// The fields that say what is asked, for a question that is asked once and for a standing one.

import { h } from "./dom.js";
import { choicesIn, field, Mistake } from "./forms.js";

const KINDS = [
  ["window", "A question about the prices"],
  ["headline", "A question about the newest headline"],
  ["expression", "An expression, which is exact"],
];

export function queryFields(placeholder) {
  const question = field("Question", "question", { maxLength: 8000, spellcheck: true, placeholder });
  const choices = field("Choices", "choices", { placeholder: "yes, no" });
  const expression = field("Expression", "expression", { maxLength: 1000, className: "code", placeholder: "close > sma(close, 20)" });
  const onchange = ({ target }) => {
    question.hidden = choices.hidden = target.value === "expression";
    expression.hidden = !question.hidden;
  };
  expression.hidden = true;
  return [field("Kind", "kind", { options: KINDS, onchange }), h("div", { className: "pair" }, question, choices), expression];
}

export function queryIn(typed) {
  if (typed.kind === "expression") {
    if (!typed.expression) throw new Mistake("expression", "Type an expression, such as close > sma(close, 20).");
    return { expression: typed.expression };
  }
  const query = { question: typed.question || undefined, choices: choicesIn(typed), about: typed.kind };
  if (!query.question && (query.choices || typed.kind === "headline")) throw new Mistake("question", "Type a question.");
  if (!query.choices && typed.kind === "headline") throw new Mistake("choices", "A headline is judged by choices, such as good, bad, neutral.");
  return query;
}
