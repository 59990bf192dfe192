// The dialog that adds a question for all symbols, or changes one.

import { call, find, pathOf } from "./api.js";
import { sameQuestion } from "./certificates.js";
import { confirmed, openDialog } from "./dialogs.js";
import { button, tell } from "./dom.js";
import { counted } from "./format.js";
import { field, form, Mistake, nameIn, symbolsField, symbolsIn } from "./forms.js";
import { refreshMarket } from "./market.js";
import { queryFields, queryIn } from "./query_fields.js";

// Without choices the model answers in words, which no cell has room for.
const BLANK = { choices: ["yes", "no"] };

export const textOf = (query) => query.expression ?? query.question;

// `given` is a question that is `saved`, or what a new one begins with. With `ids`, it is those symbols' own.
export function editQuestion(given = BLANK, onSaved) {
  const { name: _, status, saved, ids, ...held } = given;
  const fields = [
    !saved && field("Name", "name", { value: given.name ?? "", maxLength: 128, placeholder: "breakout", hint: "It heads the column, and alerts read the question by it." }),
    ...queryFields("Is this a breakout?", held),
    !ids && symbolsField(held.sessions),
  ];

  async function save(typed) {
    const name = saved ? given.name : nameIn(typed);
    // A choice can hold a comma, so a list that was not touched is not split again.
    const sameChoices = typed.choices === held.choices?.join(", ") && typed.kind !== "expression";
    const query = { ...queryIn(typed), ...(sameChoices && { choices: held.choices }) };
    if (!textOf(query)) throw new Mistake("question", "Type a question.");
    if (ids) {
      for (const id of ids) await call("PUT", pathOf("sessions", id, "standing", name), query);
    } else {
      const path = pathOf("questions", name);
      const taken = !saved && (await find(path));
      if (taken && !(await confirmed(`Replace “${name}”?`, `That name now stands for: ${textOf(taken)}`, "Replace"))) return;
      const lost = "Its labels, its lesson and any certificate belong to the old wording, so it starts afresh. Changing it back brings the labels back.";
      if (status?.labels && !sameQuestion(held, query) && !(await confirmed(`Reword “${name}”?`, lost, "Reword"))) return;
      // Its examples go with its choices.
      const kept = query.about !== held.about || query.expression ? { subscription: held.subscription } : sameChoices ? held : { subscription: held.subscription, risk: held.risk };
      await call("PUT", path, { ...kept, ...query, sessions: symbolsIn(typed, held.sessions) });
    }
    dialog.close();
    tell(`${saved ? "Saved" : "Added"} “${name}”${ids ? ` on ${counted(ids.length, "symbol")}` : ""}.`);
    refreshMarket();
    onSaved?.();
  }

  const dialog = openDialog(saved ? `Edit “${given.name}”` : "New question", form(fields, saved ? "Save" : "Add", save, button("Cancel", () => dialog.close())));
}
