// One session: its chart, its gate and its standing answers, kept current.

import { call, follow, pathOf, pause } from "./api.js";
import { Chart } from "./chart.js";
import { $, counted, directionOf, element, percent, riskOf, syncRows, withArrow, write } from "./dom.js";
import { removeStanding, resetForms } from "./forms.js";

const LEAST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 1500;

let chart;
let shown = null;

export function showSession(id) {
  if (id === (shown?.id ?? null)) return;
  shown?.leaving.abort();
  $("session").hidden = $("missing").hidden = true;
  shown = id === null ? null : { id, leaving: new AbortController(), trend: null, wake() {} };
  resetForms(id, () => shown?.wake());
  if (!shown) return;
  (chart ??= new Chart($("chart"))).clear();
  $("standing").replaceChildren();
  const view = shown;
  follow(id, view.leaving.signal, (event) => {
    if (event.name === null && view === shown) chart.mark((view.trend = event).as_of, event.answer);
    view.wake();
  });
  keepCurrent(view);
}

// Every event calls for a new look, but a quick feed gets only five a second.
async function keepCurrent(view) {
  const { signal } = view.leaving;
  while (!signal.aborted) {
    const woken = new Promise((wake) => (view.wake = wake));
    try {
      const paths = [[], ["window"], ["standing"]].map((rest) => pathOf(view.id, ...rest));
      const [info, { bars }, { standing }] = await Promise.all(paths.map((path) => call("GET", path, undefined, signal)));
      if (signal.aborted) return;
      [$("session").hidden, $("missing").hidden] = [false, true];
      chart.show(bars, (answer) => directionOf(answer, info.profile));
      showFigures(info, view.trend, bars.length);
      showGate(info);
      showStanding(standing);
    } catch (error) {
      if (error.status && error.status !== 503 && !signal.aborted) {
        [$("session").hidden, $("missing").hidden] = [true, false];
        write($("missing"), error.message);
      }
    }
    await Promise.all([pause(LEAST_PAUSE_MS), Promise.race([woken, pause(LONGEST_PAUSE_MS)])]);
  }
}

function showFigures(info, trend, bars) {
  write($("session-id"), info.id);
  if (!trend || bars < 2) {
    write($("trend"), bars < 2 ? "warming up" : "computing", "behind");
    write($("trend-note"), bars < 2 ? "A trend needs two bars." : "");
  } else {
    const current = trend.version >= info.version;
    write($("trend"), withArrow(trend.answer, info.profile), current ? directionOf(trend.answer, info.profile) : "behind");
    const source = current ? `${trend.path} path` : "for an earlier version";
    write($("trend-note"), `over the last ${Math.min(bars, info.profile.window)} bars, ${source}`);
  }
  if (info.error) write($("trend-note"), `Not computed: ${info.error.message}`);
  write($("warnings"), (info.warnings ?? []).join(" "));
  const behind = info.version - info.ready_version;
  write($("as-of"), info.as_of?.replace("T", " ").replace(/( 00:00:00)?Z$/, "") ?? "none yet");
  write($("lag"), info.ready_version === null ? "nothing ready" : behind ? counted(behind, "version") : "none");
  write($("hit-rate"), info.usage?.hit_rate == null ? "–" : percent(info.usage.hit_rate));
  write($("records"), info.records.toLocaleString("en"));
}

function showGate({ gate, shut, calibrated }) {
  $("gauge").hidden = !gate;
  write($("certificate"), gate ? describeCertificate(gate, calibrated) : "Not known yet.");
  if (!gate) return write($("gate"), "Nothing has been computed ahead yet.");
  const figures = `gap ${gate.gap.toFixed(1)} against a threshold of ${gate.threshold.toFixed(1)}`;
  const why = gate.gap > gate.threshold ? `the top token, “${gate.top_token}”, is no answer` : figures;
  write($("gate"), shut ? `Shut: ${shut}` : gate.fired ? `Fired: ${figures}.` : `Not fired: ${why}. Queries go to the model.`);
  const scale = Math.max(1, 1.1 * gate.gap, 3 * gate.threshold);
  $("gap").className = gate.fired ? "fired" : "";
  $("gap").style.width = percent(gate.gap / scale);
  $("threshold").style.left = percent(gate.threshold / scale);
}

function describeCertificate({ certificate, risk_bound }, calibrated) {
  if (!certificate) return `None${calibrated ? "" : ", and no calibration"}: run “headstart calibrate FILE --risk 0.02”.`;
  const { risk, confidence, windows } = certificate;
  const claim = `At most ${percent(risk)} wrong, with ${percent(confidence)} confidence, from ${counted(windows, "window")}.`;
  return risk_bound === null ? `${claim} It does not cover this answer.` : claim;
}

function showStanding(queries) {
  const byName = new Map(queries.map((query) => [query.name, query]));
  const make = (name) =>
    element(
      "li",
      {},
      element("div", {}, element("span"), element("span", { className: "quiet" }, name)),
      element("strong", {}, "computing"),
      element("button", { type: "button", ariaLabel: `Remove ${name}`, onclick: () => removeStanding(name) }, "Remove"),
    );
  syncRows($("standing"), [...byName.keys()], make, (row, name) => {
    // Without `details`, an expression is listed as its question.
    const { question, answer } = byName.get(name);
    const [asked, said] = [row.querySelector("span"), row.querySelector("strong")];
    const share = answer?.probabilities ? ` (${percent(answer.probabilities[answer.answer])})` : "";
    const earlier = asked.textContent === question ? said.textContent : "computing";
    write(asked, question);
    write(said, answer ? answer.answer + share : earlier, answer ? "" : "behind");
    if (answer) write(row.querySelector(".quiet"), `${name}, ${riskOf(answer)}`);
  });
  $("no-standing").hidden = queries.length > 0;
}
