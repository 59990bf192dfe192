// The questions page: what all symbols answer, what only some do, and the ready and taught questions to add.

import { alertsReading } from "./alert_health.js";
import { call, get, may, pathOf } from "./api.js";
import { sameQuestion, standingTag } from "./certificates.js";
import { confirmed } from "./dialogs.js";
import { button, card, h, hrefOf, once, quiet, syncItems, tell, write } from "./dom.js";
import { sentence, symbolsText } from "./format.js";
import { errorLine, reportIn } from "./forms.js";
import { onChange, refreshMarket } from "./market.js";
import { poll } from "./polling.js";
import { editQuestion, textOf } from "./question_form.js";
import { questionsHeld, vocabulary } from "./suggest.js";

const PAUSE_MS = 3000;
const EXACT = [
  { name: "rsi", title: "Overbought or oversold", expression: "rsi(close, 14)" },
  { name: "above-average", title: "Above its 50-bar average", expression: "close > sma(close, 50)" },
  { name: "volume-ratio", title: "Volume against the usual", expression: "volume / sma(volume, 20)[1]" },
  { name: "stories", title: "Stories in the last day", expression: 'headlines("1d")' },
];
const STARTERS = { sentiment: { name: "news", title: "Good or bad news" }, event: { name: "event", title: "The kind of event" } };

const same = (one, other) => (one.expression ? one.expression === other.expression : sameQuestion(one, other));

export function showQuestions(view, signal) {
  const [list, ownList] = ["questions", "own"].map((id) => h("ul", { id, className: "entries", tabIndex: -1 }));
  const [offers, none, failure] = [h("ul", { id: "ready" }), quiet("Loading…"), errorLine()];
  const own = card("Set on single symbols", quiet("These came with a subscription, or were given to one symbol at a time."), ownList);
  const ready = card("Ready to add", offers);
  let registered;

  async function load() {
    const [{ questions }, { lessons }, { starters }] = await Promise.all([get("v1/questions"), get("v1/lessons"), vocabulary()]);
    registered = questions;
    syncItems(list, questions, entry);
    write(none, questions.length ? "" : "None yet. A question is answered for every symbol as its data comes, and gets a column in the watchlist.");
    const all = [
      ...Object.entries(starters).map(([starter, query]) => ({ ...STARTERS[starter], ...query })),
      ...lessons.map(({ question, choices, about }) => ({ title: "Taught", question, choices, about })),
      ...EXACT,
    ];
    syncItems(offers, all.filter((each, place) => ![...questions, ...all.slice(0, place)].some((other) => same(each, other))), offer);
    ready.hidden = !may("write") || !offers.children.length;
    drawOwn();
  }
  const loadNow = poll(signal, PAUSE_MS, load, reportIn(failure));

  function drawOwn() {
    const isOwn = ({ name, query }) => registered && !registered.some((each) => each.name === name && same(each, query));
    syncItems(ownList, questionsHeld().filter(isOwn).map(({ name, query, ids }) => ({ name, ...query, ids })), entry);
    own.hidden = !ownList.children.length;
  }

  function entry(question) {
    const { name, choices, status, ids, sessions, subscription } = question;
    const act = (verb, action) => button(verb, once(action), { ariaLabel: `${verb} ${name}` });
    const link = (page, text) => h("a", { className: "button", href: hrefOf(page, name), ariaLabel: `${text} ${name}` }, text);
    async function remove() {
      if (!(await removeQuestion(name, ids))) return;
      list.focus();
      loadNow();
    }
    return h(
      "li",
      {},
      h(
        "div",
        {},
        h("h3", {}, name),
        " ",
        h("span", { className: "tag" }, kindOf(question)),
        status && [" ", standingTag(question)],
        wording(question),
        quiet([choices?.join(", "), symbolsText(ids ?? sessions, subscription)].filter(Boolean).join(" · ")),
        status && quiet(sentence(status.message)),
      ),
      h(
        "div",
        { className: "actions" },
        status && [link("lessons", "Lesson"), may("write") && link("label", "Label")],
        may("write") && [act("Edit", () => editQuestion({ ...question, saved: true }, loadNow)), act("Remove", remove)],
      ),
    );
  }

  function offer({ title, ...question }) {
    const add = button("Add", () => editQuestion(question, loadNow), { ariaLabel: `Add ${textOf(question)}` });
    return h("li", {}, h("h3", {}, title), wording(question), quiet(question.choices?.join(", ") ?? "Exact, with no model"), add);
  }

  ready.hidden = true;
  onChange(signal, drawOwn);
  const create = may("write") && button("New question", () => editQuestion(undefined, loadNow), { className: "primary" });
  return [h("div", { className: "heading" }, h("h1", {}, "Questions"), create), failure, card("Asked of your symbols", list, none), own, ready];
}

const kindOf = ({ expression, about }) => (expression ? "Exact" : about === "headline" ? "About each headline" : "About the prices");
const wording = (query) => h("p", {}, query.expression ? h("code", {}, query.expression) : query.question);

// Removes it from those symbols, or else from all. Says whether the user agreed.
export async function removeQuestion(name, ids) {
  const readers = alertsReading(name).map((alert) => `“${alert.name}”`);
  const alerts = readers.length ? ` These alerts read it, and may no longer fire: ${readers.join(", ")}.` : "";
  if (!(await confirmed(`Remove “${name}”?`, `${symbolsText(ids)} will no longer answer it. Your labels are kept.${alerts}`, "Remove"))) return false;
  for (const path of ids?.map((id) => pathOf("sessions", id, "standing", name)) ?? [pathOf("questions", name)]) await call("DELETE", path);
  tell(`Removed “${name}”.`);
  refreshMarket();
  return true;
}
