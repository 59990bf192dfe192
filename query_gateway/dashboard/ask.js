// Asks a symbol one question. The answer stays, and becomes the last known once newer data has come.

import { explain } from "./answer_dialog.js";
import { call, pathOf } from "./api.js";
import { card, h, quiet, write } from "./dom.js";
import { form } from "./forms.js";
import { market, onChange } from "./market.js";
import { queryFields, queryIn } from "./query_fields.js";
import { answerButton, checked, isTrend, showAnswer, stillHolds } from "./trust.js";

export function askCard(id, signal) {
  let asked;
  const [question, why] = [h("p", { role: "status" }), quiet()];
  const shown = answerButton(() => explain(market.rows.get(id), "your question", asked.query, asked.answer), { id: "asked" });

  function draw() {
    shown.hidden = !asked;
    if (!asked) return write(why, "");
    const row = market.rows.get(id);
    const current = stillHolds(asked.answer, row);
    if (row) asked.answer = checked(asked.query, asked.answer, row);
    showAnswer(shown, asked.query, { ...asked.answer, current });
    write(why, current ? (asked.answer.reason ?? "") : "Newer data has come since. Ask again for a current answer.");
  }

  const asking = form(queryFields("Empty asks for the trend"), "Ask", async (typed) => {
    const query = queryIn(typed);
    asked = undefined;
    write(question, "Asking…");
    draw();
    try {
      const answer = await call("POST", pathOf("sessions", id, "query"), query);
      asked = { answer, query: isTrend(query) ? market.rows.get(id).trend.query : query };
    } finally {
      write(question, asked ? (query.expression ?? query.question ?? "The trend") : "");
    }
    draw();
  });
  onChange(signal, draw);
  return card("Ask", asking, h("div", { className: "asked" }, question, shown, why));
}
