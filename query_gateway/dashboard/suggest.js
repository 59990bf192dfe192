// Offers functions, figures and the symbols' questions while an expression is typed.

import { get } from "./api.js";
import { h } from "./dom.js";
import { market } from "./market.js";

const MOST_OFFERED = 8;
let known;
let lists = 0;

// The names of the language and the ready questions. A request that failed is made again.
export const vocabulary = async () => (known ??= await get("v1/vocabulary"));

// Gives each distinct question of the symbols, with the ids of those that have it. The commonest comes first.
export function questionsHeld() {
  const found = new Map();
  for (const row of market.rows.values()) {
    for (const [name, { query, key }] of row.standing) {
      if (!found.has(key)) found.set(key, { key, name, query, ids: [] });
      found.get(key).ids.push(row.id);
    }
  }
  return [...found.values()].sort((a, b) => b.ids.length - a.ids.length);
}

// Gives pairs of a text to put in, and what it is about.
function readingsOf({ name, query }) {
  const quoted = JSON.stringify(name);
  const choices = (query.choices ?? []).map((choice) => JSON.stringify(choice));
  const texts = choices.flatMap((choice) => [`answer(${quoted}) == ${choice}`, query.about === "headline" && `count(${quoted}, ${choice}, "1h")`]);
  return [...texts, choices.length ? `certified(${quoted})` : `value(${quoted})`].filter(Boolean).map((text) => [text, query.question ?? query.expression]);
}

// Gives what fits the text before the caret, and how many of its characters that replaces.
function offersFor(before) {
  const all = [...questionsHeld().flatMap(readingsOf), ...[...(known?.names ?? []), ...(known?.functions ?? [])].map((text) => [text])];
  const call = /\b(answer|count|certified|value)\([^()]*$/.exec(before)?.[0];
  if (call) return [all.filter(([text]) => text.startsWith(call)), call.length];
  const word = /[\w.]*$/.exec(before)[0].toLowerCase();
  if (before.split('"').length % 2 === 0 || /^(and|or|not|if|in)$/.test(word) || all.some(([text]) => text === word)) return [[], 0];
  return [all.filter(([text]) => text.startsWith(word) || text.includes(`("${word}`)), word.length];
}

// Makes a combobox of an input, which must have its parent already.
export function suggesting(input) {
  const list = h("ul", { id: `offers-${++lists}`, className: "offers", role: "listbox", ariaLabel: "Suggestions", hidden: true });
  let chosen = -1;
  let typed = false;

  function show(offers, replaced) {
    list.replaceChildren(
      ...offers.slice(0, MOST_OFFERED).map(([text, about]) =>
        h("li", { role: "option", onclick: () => take(text, replaced) }, h("code", {}, text), about && h("small", {}, about)),
      ),
    );
    list.hidden = !offers.length;
    input.ariaExpanded = !list.hidden;
    choose(-1);
  }

  function choose(place) {
    chosen = place;
    [...list.children].forEach((option, index) => (option.ariaSelected = index === place));
    input.ariaActiveDescendantElement = list.children[place] ?? null;
  }

  function take(text, replaced) {
    input.setRangeText(text, input.selectionStart - replaced, input.selectionEnd, "end");
    input.dispatchEvent(new Event("input", { bubbles: true }));
    close();
  }

  const close = () => show([]);
  const before = () => input.value.slice(0, input.selectionStart);
  const offer = () => (/[\w("]$/.test(before()) ? show(...offersFor(before())) : close());
  Object.assign(input, { role: "combobox", ariaAutoComplete: "list", ariaExpanded: false, autocomplete: "off" });
  input.setAttribute("aria-controls", list.id);
  input.addEventListener("focus", () => known || vocabulary().then(() => document.activeElement === input && typed && offer(), close));
  input.addEventListener("input", () => {
    typed = true;
    offer();
  });
  for (const kind of ["blur", "click"]) input.addEventListener(kind, close);
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && list.hidden) show(...offersFor(before()));
    if (list.hidden) return;
    if (step) choose(step > 0 ? (chosen + 1) % list.children.length : (chosen > 0 ? chosen : list.children.length) - 1);
    else if (event.key === "Enter" && chosen >= 0) list.children[chosen].click();
    else if (event.key === "Escape") close();
    else return /^(Enter|Arrow|Home|End)/.test(event.key) && close();
    event.preventDefault();
  });
  // The input keeps the focus.
  list.onmousedown = (event) => event.preventDefault();
  input.after(h("div", { className: "anchor" }, list));
  return input;
}
