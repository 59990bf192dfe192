// The engine page: this process's metrics, and each session's gate and lag.

import { get, send } from "./api.js";
import { card, facts, h, quiet, symbolLink, syncChildren, table, tableRow, write } from "./dom.js";
import { counted, figure, percent } from "./format.js";
import { errorLine, reportIn } from "./forms.js";
import { poll } from "./polling.js";

const PAUSE_MS = 3000;
const MOST_LISTED = 200;
const HEADINGS = ["Symbol", "Records", "Version", "Behind", "Gate", "Hit rate"];

export function showEngine(view, signal) {
  const [tiles, body, more, failure] = [h("div", { className: "tiles" }), h("tbody", { id: "sessions" }), quiet(), errorLine()];
  const search = h("input", { type: "search", placeholder: "Find a symbol", ariaLabel: "Find a symbol", oninput: list });
  let sessions = [];

  function list() {
    const found = sessions.filter(({ id }) => id.toLowerCase().includes(search.value.trim().toLowerCase()));
    const shown = found.slice(0, MOST_LISTED);
    syncChildren(body, shown.map(({ id }) => id), (id) => tableRow(symbolLink(id), ...HEADINGS.slice(1).map(() => "")), (line, _, place) =>
      cellsOf(shown[place]).forEach((text, column) => write(line.cells[column + 1], text)),
    );
    write(more, found.length > MOST_LISTED ? `${found.length - MOST_LISTED} more: search to find them.` : found.length ? "" : "No sessions.");
  }

  async function load() {
    const [{ tenant }, listed] = await Promise.all([get("v1/key"), get("v1/sessions")]);
    const metrics = tenant === "default" && (await (await send("GET", "metrics", { signal })).text());
    tiles.replaceChildren(metrics ? facts(figuresOf(metrics)) : quiet("Only the operator's keys see these."));
    sessions = listed.sessions;
    list();
  }
  poll(signal, PAUSE_MS, load, reportIn(failure));
  return [
    h("div", { className: "heading" }, h("h1", {}, "Engine")),
    failure,
    card("This process", tiles, quiet("Totals are since it started, for all tenants. A gateway that has no worker of its own shows none of the model's work.")),
    card(
      "Sessions",
      quiet("The gate serves the trend at once when the model's lead, its gap, passes a threshold. The hit rate is how much of the work done ahead was used. Neither says that an answer is right."),
      search,
      table("Sessions", HEADINGS, body),
      more,
    ),
  ];
}

function figuresOf(metrics) {
  const samples = [...metrics.matchAll(/^(\w+)(\S*) (\S+)$/gm)];
  const sum = (name, label = "") => samples.reduce((total, [, found, labels, value]) => total + (found === name && labels.includes(label) ? +value : 0), 0);
  const ratio = (part, whole, format) => (whole ? format(part / whole) : "–");
  const milliseconds = (seconds) => `${+(1000 * seconds).toPrecision(3)} ms`;
  return [
    ["Sessions", figure(sum("headstart_sessions"))],
    ["Sessions behind", figure(sum("headstart_sessions_behind"))],
    ["Queries waiting", figure(sum("headstart_queries_waiting"))],
    ["Kafka lag", figure(sum("headstart_kafka_lag"))],
    ["Records read", figure(sum("headstart_records_read_total"))],
    ["Mean query", ratio(sum("headstart_answer_seconds_sum"), sum("headstart_answer_seconds_count"), milliseconds)],
    ["Mean pass", ratio(sum("headstart_pass_seconds_sum"), sum("headstart_pass_seconds_count"), milliseconds)],
    ["Tokens", figure(sum("headstart_tokens_total"))],
    ["Gate fired", ratio(sum("headstart_gate_decisions_total", 'fired="true"'), sum("headstart_gate_decisions_total"), percent)],
    ["KV cells free", ratio(sum("headstart_free_cells"), sum("headstart_pool_cells"), percent)],
  ];
}

function cellsOf({ records, version, ready_version: ready, gate, shut, usage, error }) {
  const behind = ready === null ? "nothing ready" : version > ready ? counted(version - ready, "version") : "no";
  const decision = gate && `${gate.fired ? "Fired" : "Not fired"}: gap ${gate.gap.toFixed(1)}, threshold ${gate.threshold.toFixed(1)}`;
  return [figure(records), figure(version), error ? `Failed: ${error.message}` : behind, shut ? `Shut: ${shut}` : (decision ?? "–"), usage?.hit_rate == null ? "–" : percent(usage.hit_rate)];
}
