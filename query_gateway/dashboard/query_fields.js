// The fields that say what is asked, for a question that is asked once and for a standing one.

import { choicesIn, expressionField, field, Mistake } from "./forms.js";

const KINDS = [
  ["window", "A question about the prices"],
  ["headline", "A question about each headline"],
  ["expression", "An expression, which is exact"],
];

// `query` has the values to begin with.
export function queryFields(placeholder, query = {}) {
  const kind = field("Kind", "kind", { options: KINDS, onchange: fit });
  const question = field("Question", "question", { value: query.question ?? "", maxLength: 8000, spellcheck: true, placeholder });
  const choices = field("Choices", "choices", { value: query.choices?.join(", ") ?? "", placeholder: "None: it answers in words" });
  const expression = expressionField("Expression", "expression", { value: query.expression ?? "", placeholder: "close > sma(close, 20)" });
  const select = kind.querySelector("select");
  function fit() {
    question.hidden = choices.hidden = select.value === "expression";
    expression.hidden = !question.hidden;
  }
  select.value = query.expression ? "expression" : (query.about ?? "window");
  fit();
  return [kind, question, choices, expression];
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
