// One answer in full: why it can or cannot be trusted, and the buttons that mark it right or wrong.

import { call, may, pathOf } from "./api.js";
import { openDialog } from "./dialogs.js";
import { button, facts, h, quiet, write } from "./dom.js";
import { age, change, counted, moment, percent, sentence } from "./format.js";
import { errorLine } from "./forms.js";
import { market, onChange } from "./market.js";
import { answerOf, BASES, basisTag, isTrend, saidBy, stillHolds, timeOf } from "./trust.js";

export const watchedIn = (row, name) => (name === null ? row.trend : row.standing.get(name));

// `name` is a standing query's, or null for the trend.
export function explainWatched(id, name) {
  const row = market.rows.get(id);
  const watched = row && watchedIn(row, name);
  if (!watched) return;
  const answer = answerOf(watched, row);
  const markable = may("write") && watched.query.choices && ["certified", "unverified"].includes(answer.basis);
  explain(row, name ?? "trend", watched.query, answer, markable && feedback(id, name, watched.query, answer));
}

// It keeps to the answer that it was opened on, so that feedback is about what the user read.
export function explain(row, title, query, answer, more) {
  const [status, closing] = [h("span"), new AbortController()];
  const time = timeOf(answer);
  const dialog = openDialog(
    `${row.id}: ${title}`,
    quiet(query.expression ? h("code", {}, query.expression) : (query.question ?? `Which way did the price go over the last ${counted(row.bars, "bar")}?`)),
    answer.headline && h("blockquote", {}, answer.headline.text),
    h("p", { className: "verdict" }, h("span", {}, saidBy(answer)), basisTag(answer.basis)),
    facts([
      ["Rests on", BASES[answer.basis].meaning],
      ["Why", answer.reason],
      ["Risk", answer.risk_bound && `At most ${percent(answer.risk_bound)} of such answers are wrong, on data like the certificate's.`],
      ["The prices", isTrend(query) && answer.version === row.version && checkOf(row, answer)],
      [answer.headline ? "Headline of" : "Bar of", time && `${moment(time)} UTC, ${age(time)} ago`],
      ["Status", answer.version !== undefined && status],
    ]),
    more,
    h("div", { className: "actions" }, button("Close", () => dialog.close(), { autofocus: true })),
  );
  dialog.addEventListener("close", () => closing.abort());
  onChange(closing.signal, () => {
    const holds = stillHolds(answer, market.rows.get(row.id));
    write(status, !market.live ? "Last known: the page has lost the server." : holds ? "Current." : "Last known: newer data has come since.");
  });
}

const checkOf = ({ window_change: moved, bars }, { contradicted }) =>
  moved !== undefined && `${change(moved)} over ${counted(bars, "bar")}${contradicted ? ", so this answer is wrong." : "."}`;

function feedback(id, name, query, answer) {
  const [thanks, failure] = [h("p", { role: "status" }), errorLine()];
  async function mark(label) {
    write(thanks, "");
    write(failure, "");
    try {
      await call("POST", pathOf("sessions", id, "feedback"), { name, label, version: answer.version, headline: answer.headline });
      write(thanks, `Kept: the right answer is “${label}”.`);
    } catch (error) {
      write(failure, error.code === "version_gone" ? "The server no longer holds those bars. Close this, and mark the current answer." : sentence(error.message));
    }
  }
  const others = query.choices.filter((choice) => choice !== answer.answer);
  return h(
    "section",
    {},
    h("h3", {}, "Was it right?"),
    h("div", { className: "choices" }, button("Right", () => mark(answer.answer)), others.map((choice) => button(`Wrong: it is ${choice}`, () => mark(choice)))),
    thanks,
    failure,
    quiet("The next lesson learns from this.", answer.basis === "certified" && " It also counts in the audit, so mark right answers too: a handful of mistakes alone will withdraw the certificate."),
  );
}
