// A symbol's trend and standing questions, and the form that adds one.

import { explainWatched, watchedIn } from "./answer_dialog.js";
import { call, find, may, pathOf } from "./api.js";
import { confirmed } from "./dialogs.js";
import { button, card, h, quiet, syncChildren, write } from "./dom.js";
import { change, counted, sentence } from "./format.js";
import { errorLine, field, form, Mistake, nameIn } from "./forms.js";
import { market, onChange, refreshMarket } from "./market.js";
import { queryFields, queryIn } from "./query_fields.js";
import { answerButton, answerOf, showAnswer } from "./trust.js";

export function answersCard(id, signal) {
  const [list, failure] = [h("ul", { id: "answers", tabIndex: -1 }), errorLine()];

  async function remove(name) {
    write(failure, "");
    if (!(await confirmed(`Remove “${name}”?`, `${id} will no longer answer it. Expressions and alerts that read it will have no data.`, "Remove"))) return;
    await call("DELETE", pathOf("sessions", id, "standing", name)).catch((error) => write(failure, sentence(error.message)));
    list.focus();
    refreshMarket();
  }

  // No name is empty, so that key is the trend's.
  const make = (key) =>
    h(
      "li",
      {},
      h("div", {}, h("strong", {}, key || "Trend"), h("small")),
      answerButton(() => explainWatched(id, key || null)),
      key && may("write") && button("✕", () => remove(key), { className: "plain", ariaLabel: `Remove ${key}`, title: "Remove" }),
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
  return card("Answers", list, failure, quiet(`Choose an answer to see what it rests on${may("write") ? ", or to mark it right or wrong" : ""}.`));
}

export function addCard(id) {
  const note = h("p", { role: "status" });
  const adding = form([field("Name", "name", { maxLength: 128, placeholder: "breakout" }), ...queryFields("Is this a breakout?")], "Add", async (typed) => {
    write(note, "");
    const [name, query] = [nameIn(typed), queryIn(typed)];
    if (!query.question && !query.expression) throw new Mistake("question", "Type a question.");
    const path = pathOf("sessions", id, "standing", name);
    const taken = await find(path);
    if (taken && !(await confirmed(`Replace “${name}”?`, `That name now stands for: ${taken.expression ?? taken.question}`, "Replace"))) return;
    const { reason } = await call("PUT", path, query);
    for (const input of adding.querySelectorAll("input")) input.value = "";
    write(note, `${taken ? "Replaced" : "Added"} “${name}”. ${reason ?? ""}`);
    refreshMarket();
  });
  return h("details", { id: "add", className: "card" }, h("summary", {}, "Add a standing question"), quiet("It is answered after every bar, and gets a column in the watchlist."), adding, note);
}
