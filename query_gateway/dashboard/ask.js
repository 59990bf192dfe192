// Asks a symbol one question. The answer stays, and becomes the last known once anything has changed.

import { explain } from "./answer_dialog.js";
import { call, pathOf } from "./api.js";
import { card, h, quiet, write } from "./dom.js";
import { sentence } from "./format.js";
import { form } from "./forms.js";
import { market, onChange } from "./market.js";
import { queryFields, queryIn } from "./query_fields.js";
import { answerButton, checked, isTrend, showAnswer } from "./trust.js";

export function askCard(id, signal) {
  let asked;
  const [question, why] = [h("p", { role: "status" }), quiet()];
  const shown = answerButton(() => explain(id, "your question", asked.query, asked.follow), { id: "asked" });

  function draw() {
    shown.hidden = !asked;
    if (!asked) return write(why, "");
    const answer = asked.follow();
    showAnswer(shown, asked.query, answer);
    write(why, answer.current ? sentence(answer.reason ?? "") : "This may be out of date. Ask again for a current answer.");
  }

  const asking = form(queryFields("Empty asks for the trend"), "Ask", async (typed) => {
    let query = queryIn(typed);
    asked = undefined;
    write(question, "Asking…");
    draw();
    try {
      const answer = await call("POST", pathOf("sessions", id, "query"), query);
      if (isTrend(query)) query = market.rows.get(id).trend.query;
      asked = { query, follow: following(id, query, answer) };
    } finally {
      write(question, asked ? (query.expression ?? query.question ?? "The trend") : "");
    }
    draw();
  });
  onChange(signal, draw);
  return card("Ask", asking, h("div", { className: "asked" }, question, shown, why));
}

// A version alone does not say that an answer holds: a server that was restarted on other data counts them anew.
// So the answer ends for good once the server is lost, or the row does anything but catch up with it.
function following(id, query, answer) {
  const dataOf = (row) => JSON.stringify([row?.version, row?.as_of, row?.closes, row?.headline]);
  let seen = market.rows.get(id);
  let current = true;
  let trouble = market.trouble;
  return () => {
    const row = market.rows.get(id);
    const caughtUp = row?.version > seen?.version && row.version <= answer.version;
    current &&= Boolean(row) && (trouble || !market.trouble) && (caughtUp || (dataOf(row) === dataOf(seen) && row.version <= answer.version));
    seen = row;
    trouble = market.trouble;
    return { ...(current ? checked(query, answer, row) : answer), current };
  };
}
