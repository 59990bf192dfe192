// One symbol's page: its price and chart, its answers, and what has happened to it.

import { call, get, may, pathOf } from "./api.js";
import { askCard } from "./ask.js";
import { Chart } from "./chart.js";
import { correctButton } from "./correct.js";
import { card, h, hrefOf, quiet, syncItems, write } from "./dom.js";
import { age, change, counted, moment, price, sentence, toneOf } from "./format.js";
import { errorLine, reportIn } from "./forms.js";
import { isOverdue, market, onChange } from "./market.js";
import { History, KINDS, marksOf } from "./marks.js";
import { poll } from "./polling.js";
import { answersCard } from "./standing.js";
import { basisTag } from "./trust.js";

const PAUSE_MS = 1000;
const MOST_LISTED = 100;

export function showSymbol(view, signal, id) {
  const [last, moved, asOf] = [h("strong", { id: "last" }), h("span"), h("span", { className: "quiet" })];
  const [missing, warnings, failure] = [h("p", { className: "card" }), h("p", { className: "notice" }), errorLine()];
  const [plot, timeline] = [h("div", { className: "plot" }), h("ol", { className: "timeline", tabIndex: 0, ariaLabel: "Timeline" })];
  const more = quiet();
  const body = h(
    "div",
    { className: "halves" },
    h("div", {}, h("section", { className: "card" }, plot, failure), card("Timeline", timeline, more)),
    h("div", {}, answersCard(id, signal), askCard(id, signal), promptCard(id)),
  );
  const alertLink = may("write") && h("a", { className: "button", href: hrefOf("alerts", null, { for: id }) }, "New alert");

  const history = new History(id);
  let chart, drawnFor;
  async function load() {
    const row = market.rows.get(id);
    if (!row || row === drawnFor) return;
    const held = await get(pathOf("sessions", id, "bars"));
    const marks = marksOf(await history.since(held.bars[0]?.time), held);
    if (signal.aborted) return;
    chart ??= new Chart(plot, signal);
    chart.show(held.bars, marks);
    syncItems(timeline, marks.slice(-MOST_LISTED).reverse(), (mark) => timelineItem(id, mark));
    write(more, !marks.length ? "Headlines, changes of answer and alerts will show here." : marks.length > MOST_LISTED ? `The newest ${MOST_LISTED} of ${marks.length}.` : "");
    drawnFor = row;
  }
  const loadNow = poll(signal, PAUSE_MS, load, reportIn(failure));

  let seen;
  onChange(signal, () => {
    const row = market.rows.get(id);
    body.hidden = !row;
    write(missing, row ? "" : market.loaded ? "There is no such symbol on this server. It will show here once it has a session." : "Loading…");
    write(last, row?.bars ? price(row.closes.at(-1)) : "");
    const percent = row?.day_change ?? row?.change;
    write(moved, percent === undefined ? "" : `${change(percent)} ${row.day_change === undefined ? "in the last bar" : "on the day"}`, toneOf(percent));
    write(asOf, row?.as_of ? `Bar of ${moment(row.as_of)} UTC, ${age(row.as_of)} ago` : "");
    write(warnings, [row?.error && sentence(row.error.message), isOverdue(row) && `Its feed is overdue: a bar was due by ${moment(row.due)} UTC.`, ...(row?.warnings ?? [])].filter(Boolean).join(" "));
    if (row !== seen) loadNow();
    seen = row;
  });
  return [h("div", { className: "heading" }, h("h1", {}, id), last, moved, asOf, alertLink), missing, warnings, body];
}

function timelineItem(session, { kind, time, title, text, grounds }) {
  return h(
    "li",
    {},
    h("time", {}, moment(time)),
    h("span", { className: `mark ${kind}`, role: "img", ariaLabel: KINDS[kind].label }, KINDS[kind].sign),
    h("div", {}, title && h("strong", {}, title), " ", text, grounds.map(({ said, basis }) => h("span", { className: "judged" }, said, basisTag(basis)))),
    kind === "headline" && correctButton({ session, story: { time, text } }),
  );
}

function promptCard(id) {
  const [note, prompt] = [quiet(), h("pre", { id: "prompt" })];
  const details = h("details", { className: "card" }, h("summary", {}, "What the model sees"), note, prompt);
  details.ontoggle = async () => {
    if (!details.open) return;
    write(note, "Asking…");
    write(prompt, "");
    try {
      // The trend sees no stories, so another question's prompt shows more.
      const { standing } = await call("GET", pathOf("sessions", id, "standing"));
      const { name, question, choices } = standing.find((each) => each.choices && each.about === "window") ?? {};
      const answer = await call("POST", pathOf("sessions", id, "query"), { question, choices, explain: true });
      write(note, `For ${name === undefined ? "the trend" : `“${name}”`}, at the bar of ${moment(answer.as_of)}: ${counted(answer.prompt_token_ids.length, "token")}.`);
      write(prompt, answer.prompt);
    } catch (error) {
      write(note, sentence(error.message));
    }
  };
  return details;
}
