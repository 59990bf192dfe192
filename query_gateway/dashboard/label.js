// The labelling page: one story at a time, a key for each choice, and how far the lesson has come.

import { call, find, get, may, pathOf } from "./api.js";
import { isDoubted, standingTag } from "./certificates.js";
import { questionsOf } from "./correct.js";
import { button, card, h, hrefOf, once, quiet, syncItems, write } from "./dom.js";
import { counted, moment, percent, sentence } from "./format.js";
import { errorLine, reportIn } from "./forms.js";
import { labelsCard } from "./label_list.js";
import { market } from "./market.js";
import { poll } from "./polling.js";

const PAUSE_MS = 2000;
// Enough that the next story is at hand, and few enough that each was picked by a recent lesson.
const AHEAD = 4;
const FEWEST_TO_TELL = 10;
// S and U are for skip and undo.
const KEYS = "1234567890abcdefghijklmnopqrtvwxyz";

export function showLabel(view, signal, name) {
  const [body, failure] = [h("div", { className: "stack" }), errorLine()];
  let page, leaving;
  async function load() {
    const question = await find(pathOf("questions", name));
    if (!question && !market.loaded) return;
    const holders = question ? [] : [...market.rows.values()].flatMap((row) => questionsOf(row).filter(([each]) => each === name).map(([, query]) => [row.id, query]));
    syncItems(body, [[question?.question, question?.choices, question?.about, holders]], () => {
      leaving?.abort();
      leaving = new AbortController();
      return (page = question?.status ? desk(question, AbortSignal.any([signal, leaving.signal]), loadNow) : nothingToLabel(name, holders, loadNow));
    });
    page.show?.(question.status);
  }
  const loadNow = poll(signal, PAUSE_MS, load, reportIn(failure));
  return [h("div", { className: "heading" }, h("h1", {}, `Label “${name}”`), h("a", { className: "button", href: hrefOf("lessons", name) }, "Its lesson")), failure, body];
}

// A question that only some symbols have needs registering, which gives it a label queue.
function nothingToLabel(name, holders, onRegistered) {
  if (!holders.length) return card("Nothing to label", h("p", {}, `There is no question about headlines named “${name}”. `, h("a", { href: hrefOf("questions") }, "See the questions"), "."));
  const { question, choices } = holders[0][1];
  const sessions = holders.filter(([, query]) => query.question === question && String(query.choices) === String(choices)).map(([id]) => id);
  const register = () => call("PUT", pathOf("questions", name), { question, choices, about: "headline", sessions }).then(onRegistered);
  return card(
    question,
    h("p", {}, `This question is asked of ${counted(sessions.length, "symbol")}, and does not learn from labels yet. Once it does, it picks their stories for you to label.`),
    may("write") && button("Start labelling", once(register), { className: "primary" }),
  );
}

function desk(question, signal, onChanged) {
  const [tiles, step] = [h("div"), quiet()];
  const labels = labelsCard(question, onChanged);
  const labelling = may("write") && labeller(question, signal, labels.reload, (status) => show(status));
  function show(status) {
    syncItems(tiles, [status], progressOf);
    // The choice that is being checked is not named, since that would hint at the answer.
    write(step, status.stage === "checking" ? "A check is under way: these labels decide what is certified." : status.next_step);
    if (labelling) labelling.show(status);
  }
  const progress = h("section", { className: "card", ariaLabel: "Progress" }, tiles, step);
  return Object.assign(h("div", { className: "stack" }, labelling || quiet("This key can only read, so it cannot label."), progress, labels), { show });
}

export function progressOf(status) {
  const { right, labels, labels_needed: needed } = status;
  const told = right?.of >= FEWEST_TO_TELL;
  const certified = Object.entries(status.choices).filter(([, each]) => each.certified && !isDoubted(each));
  const risk = Math.max(...certified.map(([, each]) => each.risk_bound));
  const tile = (name, value, note) => h("div", {}, h("dt", {}, name), h("dd", {}, value, h("small", {}, note)));
  return h(
    "div",
    { className: "standing" },
    h(
      "dl",
      {},
      tile("Model right so far", told ? `${Math.round((100 * right.count) / right.of)}%` : "–", told ? `${right.count} of ${right.of} random stories` : "too few labels to tell"),
      tile("Labels left", needed ? `about ${needed}` : status.stage === "certified" ? "none" : "–", `${counted(labels, "label")} given`),
      tile("Certified", standingTag({ status }), certified.length > 0 && `${certified.map(([choice]) => choice).join(", ")}: at most ${percent(risk)} wrong`),
    ),
    needed > 0 && h("progress", { max: labels + needed, value: labels, ariaLabel: "Labels given, of those that the next certificate takes" }),
  );
}

function labeller({ name, question, choices }, signal, onSaved, onStatus) {
  // The first of the queue is on the page. `done` has this visit's labels, for undoing, and `unsaved` those on their way.
  let queue = [];
  const [done, unsaved] = [[], new Set()];
  let saving = Promise.resolve();
  let status, exhausted;
  let saves = 0;

  const [source, text, last, failure, trouble] = [h("p", { className: "source" }), h("p", { id: "story" }), h("p", { className: "quiet", role: "status" }), errorLine(), errorLine()];
  const actions = new Map();
  // The second click of a double one would label a story that was never read.
  const keyed = (label, key, action) => {
    actions.set(key, action);
    return button([h("kbd", { ariaHidden: "true" }, key.toUpperCase()), label], (event) => event.detail > 1 || action(), { ariaKeyShortcuts: key });
  };
  const answers = choices.map((choice, place) => keyed(choice, KEYS[place], () => give(choice)));
  const [skip, undo] = [keyed("Skip", "s", () => give(null)), keyed("Undo", "u", takeBack)];

  function draw() {
    const [story] = queue;
    const reading = status?.reading ? `The model is reading ${counted(status.reading, "headline")}, to pick what would teach it most…` : null;
    const waiting = ["preparing", "failed"].includes(status?.stage) ? status.message : (reading ?? (exhausted ? "There is nothing more to label for now. New stories will show here." : "Picking a story…"));
    write(text, story?.text ?? waiting, story ? "" : "none");
    syncItems(source, story ? [story] : [], () => h("span", {}, h("strong", {}, story.symbol), ` ${moment(story.time).slice(0, 16)}`));
    for (const each of [...answers, skip]) each.ariaDisabled = story ? null : "true";
    undo.ariaDisabled = done.length ? null : "true";
    const previous = done.at(-1);
    write(last, previous ? `${previous.label === null ? "Skipped" : `Labelled “${previous.label}”`}: ${previous.story.text}` : "");
  }

  // The page moves on at once. Requests go in order, and one that fails is put back, behind the story that is being read.
  function save(story, method, body, putBack) {
    const request = { id: story.id };
    unsaved.add(request);
    write(failure, "");
    draw();
    saving = saving.then(async () => {
      await call(method, pathOf("questions", name, "labels", story.id), body).then(onSaved, (error) => {
        putBack();
        write(failure, `${method === "PUT" ? "Not saved, so that story comes again" : "Not undone"}. ${sentence(error.message)}`);
      });
      unsaved.delete(request);
      saves++;
      draw();
      refill();
    });
  }

  function give(label) {
    if (!queue.length) return;
    const given = { story: queue.shift(), label };
    done.push(given);
    save(given.story, "PUT", { label }, () => done.includes(given) && queue.splice(1, 0, done.splice(done.indexOf(given), 1)[0].story));
  }

  function takeBack() {
    if (!done.length) return;
    const { story } = done.pop();
    queue = [story, ...queue.filter((each) => each.id !== story.id)];
    // If this fails the story stays on the page, and its next label replaces the old one.
    save(story, "DELETE", undefined, () => {});
  }

  let filledAt = -1;
  async function fill() {
    if (filledAt === saves && queue.length > 1) return;
    const [before, earlier, pending] = [saves, new Set(done), [...unsaved]];
    const reply = await get(pathOf("questions", name, "queue"), { limit: Math.min(100, AHEAD + pending.length) });
    // The reply may have been made before the server had the latest labels.
    const taken = new Set([...pending, ...done.filter((each) => !earlier.has(each)).map((each) => each.story), ...queue].map((each) => each.id));
    queue.push(...reply.items.filter((item) => !taken.has(item.id)));
    exhausted = !reply.items.length;
    filledAt = before;
    onStatus(reply.status);
  }
  const refill = poll(signal, PAUSE_MS, fill, reportIn(trouble));

  // A key that is held down labels one story.
  function press(event) {
    if (event.repeat && event.key === "Enter" && section.contains(event.target)) event.preventDefault();
    const action = actions.get(event.key?.toLowerCase());
    if (!action || event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, textarea, dialog")) return;
    event.preventDefault();
    action();
  }
  document.addEventListener("keydown", press, { signal });
  window.addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault(), { signal });

  const section = card(
    question,
    h("div", { className: "story", ariaLive: "polite", ariaAtomic: "true" }, source, text),
    h("div", { className: "answers", role: "group", ariaLabel: "Your answer" }, answers),
    h("div", { className: "asides" }, undo, last, skip),
    failure,
    trouble,
    h("p", { className: "hint" }, "The model's answer is hidden, so as not to sway you. In a check, a skip counts against the model."),
  );
  section.classList.add("labeller");
  function show(newest) {
    status = newest;
    draw();
  }
  return Object.assign(section, { show });
}
