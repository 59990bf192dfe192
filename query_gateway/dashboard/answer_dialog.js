// One answer in full: why it can or cannot be trusted, and the buttons that correct it.

import { call, may, pathOf } from "./api.js";
import { choiceButtons, corrections } from "./correct.js";
import { openDialog } from "./dialogs.js";
import { button, facts, h, hrefOf, quiet, syncItems, write } from "./dom.js";
import { change, counted, moment, sentence } from "./format.js";
import { errorLine } from "./forms.js";
import { market, onChange } from "./market.js";
import { answerOf, BASES, basisTag, isLastKnown, isTrend, riskOf, saidBy, timeOf } from "./trust.js";

export const watchedIn = (row, name) => (name === null ? row?.trend : row?.standing.get(name));
const subjectOf = ({ headline, as_of }) => JSON.stringify(headline ?? as_of);

// It keeps to the bar or the story that it was opened on, so that a correction is about what the user read.
// `name` is a standing query's, or null for the trend.
export function explainWatched(id, name) {
  const watched = watchedIn(market.rows.get(id), name);
  if (!watched) return;
  const { query } = watched;
  let shown = answerOf(watched, market.rows.get(id));
  function follow() {
    const row = market.rows.get(id);
    const now = JSON.stringify(watchedIn(row, name)?.query) === JSON.stringify(query) && answerOf(watchedIn(row, name), row);
    if (now && (shown.version === undefined || subjectOf(now) === subjectOf(shown))) return (shown = now);
    return { ...shown, current: false, now };
  }
  const markable = may("write") && query.choices && ["certified", "unverified"].includes(shown.basis);
  explain(id, name ?? "trend", query, follow, (signal) => {
    if (!markable) return [];
    if (!shown.headline) return [marking(id, name, query, () => shown)];
    const teach = quiet(h("a", { href: hrefOf("label", name) }, "Label stories"), " to teach and check this question.");
    return [...corrections(id, shown.headline, [[name, query]], signal), teach];
  });
}

// `follow` gives the answer as it now stands, and perhaps the one that has come in its place, as its `now`.
export function explain(id, title, query, follow, more = () => []) {
  const [body, closing] = [h("div"), new AbortController()];
  const dialog = openDialog(
    `${id}: ${title}`,
    quiet(query.expression ? h("code", {}, query.expression) : (query.question ?? `Which way did the price go over the last ${counted(market.rows.get(id)?.bars ?? 0, "bar")}?`)),
    body,
    ...more(closing.signal),
    h("div", { className: "actions" }, button("Close", () => dialog.close(), { autofocus: true })),
  );
  dialog.addEventListener("close", () => closing.abort());
  onChange(closing.signal, () => {
    const answer = follow();
    const pairs = factsOf(answer, query, market.rows.get(id));
    syncItems(body, [[answer.headline, saidBy(answer), answer.basis, pairs]], () => {
      const tag = basisTag(answer.basis);
      if (isLastKnown(answer)) write(tag, `${tag.textContent} · last known`, "basis last-known");
      return h("div", { className: "stack" }, answer.headline && h("blockquote", {}, answer.headline.text), h("p", { className: "verdict" }, h("span", {}, saidBy(answer)), tag), facts(pairs));
    });
  });
}

// An answer that is no longer current promises nothing: its certificate may have ended since.
function factsOf(answer, query, row) {
  const { now, contradicted } = answer;
  const checkable = isTrend(query) && row && answer.version === row.version && row.window_change !== undefined;
  const status = !market.live ? "Last known: the page has lost the server." : answer.current ? "Current." : "Last known: the data, the question or its lesson has changed since.";
  return [
    ["Rests on", !isLastKnown(answer) && BASES[answer.basis].meaning],
    ["Why", answer.reason && sentence(answer.reason)],
    ["Risk", !isLastKnown(answer) && riskOf(answer)],
    ["The prices", checkable && `${change(row.window_change)} over ${counted(row.bars, "bar")}${contradicted ? ", so this answer is wrong." : "."}`],
    [answer.headline ? "Headline of" : "Bar of", timeOf(answer) && `${moment(timeOf(answer))} UTC`],
    ["Status", answer.version !== undefined && status],
    ["Now", now && market.live && `${now.answer ? `${saidBy(now)}, ` : ""}${BASES[now.basis].label}. ${sentence(now.reason ?? "")}`],
  ];
}

// For an answer about the window. `answer()` gives the one that is shown.
function marking(id, name, query, answer) {
  const [effect, failure] = [h("p", { className: "effect", role: "status" }), errorLine()];
  const choices = choiceButtons("The right answer", query.choices, async (label) => {
    write(failure, "");
    try {
      await call("POST", pathOf("sessions", id, "feedback"), { name, label, version: answer().version });
      choices.show(label);
      write(effect, `Saved as “${label}”, for the next time that this question is taught. Until then it changes no answer and no certificate.`);
    } catch (error) {
      write(failure, `Not saved. ${error.code === "version_gone" ? "The server no longer holds those bars. Close this, and mark the current answer." : sentence(error.message)}`);
    }
  });
  return h("section", {}, h("h3", {}, "What is the right answer?"), choices, failure, effect);
}
