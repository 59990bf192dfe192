// How an answer looks, wherever it is shown: what it rests on, how old it is, and whether it still holds.

import { h, write } from "./dom.js";
import { age, figure, percent, toneOf } from "./format.js";
import { market } from "./market.js";

// Each has a sign, a word and an outline of its own, so that none depends on colour.
export const BASES = {
  computed: { label: "= computed", meaning: "Arithmetic on the bars. No model had a part in it." },
  certified: { label: "✓ certified", meaning: "The model's answer, under a certificate that bounds how often it is wrong." },
  unverified: { label: "? unverified", meaning: "The model's guess. Nothing says how often it is wrong." },
  no_data: { label: "∅ no data", meaning: "The symbol lacks what this needs." },
  waiting: { label: "… waiting", meaning: "There has been no answer yet." },
};
const DIRECTIONS = ["up", "down", "flat"];
const ARROWS = { up: "▲", down: "▼", flat: "■" };

export const basisTag = (basis) => h("span", { className: `basis ${basis}`, title: BASES[basis].meaning }, BASES[basis].label);
export const isTrend = (query) => !query.question && !query.expression;
export const timeOf = (answer) => answer.headline?.time ?? answer.as_of;
export const saidBy = (answer) => (typeof answer.value === "number" ? figure(answer.value) : answer.answer || "–");
export const riskOf = ({ risk_bound }) => (risk_bound ? `At most ${percent(risk_bound)} of such answers are wrong, on data like what it was checked on.` : "");
export const isLastKnown = (answer) => answer.version !== undefined && !(answer.current && market.live);

// A profile can have its own words for the three.
const directionOf = (query, answer) => (isTrend(query) ? DIRECTIONS[query.choices?.indexOf(answer.answer)] : undefined);

// Gives the answer to show, or one that says why there is none.
export function answerOf({ query, answer }, row) {
  if (isTrend(query) && row.bars < 2 && !row.error) return { answer: "", basis: "no_data", reason: "A trend needs two bars." };
  if (answer) return checked(query, answer, row);
  if (row.error) return { answer: "", basis: "no_data", reason: `It cannot be computed: ${row.error.message}` };
  return { answer: "", basis: "waiting", reason: "It will show as soon as the model has come to it." };
}

// Notes whether a trend goes against the very prices that it is about.
export function checked(query, answer, row) {
  const opposite = { up: "down", down: "up" }[directionOf(query, answer)];
  return { ...answer, contradicted: answer.version === row.version && opposite === toneOf(row.window_change) };
}

export function answerButton(onclick, more) {
  const parts = ["said", "age", "grounds"].map((className) => h("span", { className }));
  return h("button", { type: "button", className: "answer", onclick, "aria-haspopup": "dialog", ...more }, parts[0], " ", parts[1], " ", parts[2]);
}

export function showAnswer(node, query, answer) {
  const [said, old, grounds] = node.children;
  const lastKnown = isLastKnown(answer);
  // An arrow and its colour are kept for a trend that can be relied on.
  const direction = answer.basis === "certified" && !lastKnown && !answer.contradicted ? directionOf(query, answer) : undefined;
  const text = direction ? `${ARROWS[direction]} ${answer.answer}` : saidBy(answer) + (answer.contradicted ? " ≠ prices" : "");
  write(said, text, `said ${direction ?? (answer.contradicted ? "contradicted" : "")}`);
  write(old, answer.basis === "no_data" ? "" : age(timeOf(answer)));
  write(grounds, BASES[answer.basis].label + (lastKnown ? " · last known" : ""));
  const className = `answer ${answer.basis}${lastKnown ? " last-known" : ""}`;
  if (node.className !== className) node.className = className;
}
