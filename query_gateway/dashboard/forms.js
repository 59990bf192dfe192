// Forms that explain a mistake beside its field, and keep what was typed.

import { h, write } from "./dom.js";
import { sentence } from "./format.js";
import { suggesting } from "./suggest.js";

const MOST_CHOICES = 32;
let fields = 0;

// Its message has the form of the server's: the field's name, and what is wrong with it.
export class Mistake extends Error {
  constructor(name, message) {
    super(`${name}: ${message}`);
  }
}

// With `options`, as pairs of a value and its text, it is a list to choose from.
export function field(label, name, { hint, options, ...properties } = {}) {
  const id = `field-${++fields}`;
  const common = { id, name, "aria-describedby": `${id}-hint ${id}-mistake` };
  const input = options
    ? h("select", { ...common, ...properties }, options.map(([value, text]) => h("option", { value }, text)))
    : h("input", { ...common, autocomplete: "off", autocapitalize: "off", spellcheck: false, ...properties });
  return h(
    "div",
    { className: "field" },
    h("label", { htmlFor: id }, label),
    input,
    h("p", { id: `${id}-hint`, className: "hint" }, hint),
    h("p", { id: `${id}-mistake`, className: "error", role: "alert" }),
  );
}

export function expressionField(label, name, more) {
  const made = field(label, name, { maxLength: 1000, className: "code", ...more });
  suggesting(made.querySelector("input"));
  return made;
}

export const symbolsField = (ids, placeholder = "All, also those that come later") => field("Symbols", "sessions", { value: ids?.join(", ") ?? "", placeholder });

// Gives null for all. A symbol can hold a comma, so a list that was not touched is not split again.
export function symbolsIn({ sessions: text }, ids) {
  const found = text === ids?.join(", ") ? ids : listIn(text);
  return found.length ? found : null;
}

export const errorLine = () => h("p", { className: "error", role: "alert" });

// For a poll's errors. The header reports a server that gave no reply.
export const reportIn = (line) => (error) => write(line, error?.status ? sentence(error.message) : "");

export const typedIn = (form) => Object.fromEntries([...new FormData(form)].map(([name, text]) => [name, text.trim()]));

// `submit` gets the trimmed text of each field by name.
export function form(children, verb, submit, ...moreButtons) {
  const failure = errorLine();
  const submitter = h("button", { className: "primary" }, verb);
  const made = h("form", { noValidate: true }, children, failure, h("div", { className: "actions" }, moreButtons, submitter));
  made.onsubmit = async (event) => {
    event.preventDefault();
    if (submitter.ariaDisabled) return;
    submitter.ariaDisabled = "true";
    for (const line of made.querySelectorAll(".error")) write(line, "");
    for (const input of made.elements) input.ariaInvalid = null;
    try {
      await submit(typedIn(made));
    } catch (error) {
      const [, name, reason] = /^(?:standing\..*?\.(?=expression: |question: ))?(\w+)(?:\.\d+)?: (.*)/s.exec(error.message) ?? [];
      const input = name && made.elements.namedItem(name);
      if (!input || input.closest("[hidden]")) {
        write(failure, sentence(error.message));
        return failure.scrollIntoView({ block: "center" });
      }
      input.closest("details")?.setAttribute("open", "");
      write(input.parentNode.lastChild, sentence(reason.replace(/^(String|Input) should /, "It must ").replace(/^(must|cannot) /, "It $1 ")));
      input.ariaInvalid = "true";
      input.focus();
      input.parentNode.scrollIntoView({ block: "nearest" });
    } finally {
      submitter.ariaDisabled = null;
    }
  };
  return made;
}

export const listIn = (text, separator = ",") => text.split(separator).map((part) => part.trim()).filter(Boolean);

export function nameIn({ name }) {
  if (!name) throw new Mistake("name", "Give it a short name.");
  if (/^\.\.?$/.test(name)) throw new Mistake("name", "A name needs more than dots.");
  return name;
}

// Commas separate choices. Text that has none may use slashes, bars or “or”, as in yes/no.
export function choicesIn({ choices: text }) {
  if (!text) return undefined;
  const choices = listIn(text, text.includes(",") ? "," : /[/|;]| or /);
  if (choices.length < 2) throw new Mistake("choices", "Give at least two choices with commas between, such as yes, no.");
  if (choices.length > MOST_CHOICES) throw new Mistake("choices", `Give at most ${MOST_CHOICES} choices.`);
  if (new Set(choices).size < choices.length) throw new Mistake("choices", "Give each choice once.");
  return choices;
}
