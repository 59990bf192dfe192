// A symbol's trend and its answers to the standing questions.

import { explainWatched, watchedIn } from "./answer_dialog.js";
import { may } from "./api.js";
import { button, card, h, hrefOf, once, quiet, syncChildren, write } from "./dom.js";
import { change, counted } from "./format.js";
import { market, onChange } from "./market.js";
import { removeQuestion } from "./questions.js";
import { answerButton, answerOf, showAnswer } from "./trust.js";

export function answersCard(id, signal) {
  const list = h("ul", { id: "answers", tabIndex: -1 });
  const remove = (name) => once(async () => (await removeQuestion(name, [id])) && list.focus());

  // No name is empty, so that key is the trend's.
  const make = (key) =>
    h(
      "li",
      {},
      h("div", {}, h("strong", {}, key || "Trend"), h("small")),
      answerButton(() => explainWatched(id, key || null)),
      key && may("write") && button("✕", remove(key), { className: "plain", ariaLabel: `Remove ${key}`, title: `Remove from ${id}` }),
    );
  onChange(signal, () => {
    const row = market.rows.get(id);
    syncChildren(list, row ? ["", ...row.standing.keys()] : [], make, (item, key) => {
      const watched = watchedIn(row, key || null);
      const { expression, question } = watched.query;
      write(item.querySelector("small"), expression ?? question ?? `Over ${counted(row.bars, "bar")}, the price moved ${change(row.window_change)}`);
      showAnswer(item.children[1], watched.query, answerOf(watched, row));
    });
  });
  return card("Answers", list, quiet("Choose an answer to see what it rests on. ", may("write") && h("a", { href: hrefOf("questions") }, "Add a question")));
}
