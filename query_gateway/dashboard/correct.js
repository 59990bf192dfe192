// Corrects a story wherever it is shown, and says what the correction has done.

import { call, get, may, pathOf } from "./api.js";
import { certificateTag, promiseOf, sameQuestion } from "./certificates.js";
import { openDialog } from "./dialogs.js";
import { button, h, hrefOf, quiet, syncItems, write } from "./dom.js";
import { counted, moment, sentence } from "./format.js";
import { errorLine, reportIn } from "./forms.js";
import { market } from "./market.js";
import { poll } from "./polling.js";
import { basisTag, riskOf } from "./trust.js";

const PAUSE_MS = 2000;

// Gives pairs of a name and a question about headlines.
export const questionsOf = (row) => [...(row?.standing ?? [])].map(([name, { query }]) => [name, query]).filter(([, query]) => query.about === "headline");
export const own = (byName, name) => (byName && Object.hasOwn(byName, name) ? byName[name] : undefined);

// A story keeps the judgement that it got, so its certificate may have ended since. Gives its tag, and why it has that.
export function groundsOf(story, name, status) {
  const judgement = story.answers[name];
  const certificate = own(status?.choices, judgement.answer);
  const ended = (className, text, why) => ({ tag: h("span", { className: `basis ${className}` }, text), why });
  if (judgement.basis !== "certified") return { tag: basisTag(judgement.basis), why: sentence(judgement.reason ?? "") };
  if (certificate?.state === "withdrawn") return ended("withdrawn", "✕ certificate withdrawn", certificate.reason);
  if (story.outdated.includes(name)) return ended("last-known", "certified at the time", "Its lesson or its certificates have changed since, so nothing is promised of it now.");
  return { tag: basisTag("certified"), why: riskOf(judgement) };
}

// A button for each choice, of which `show(choice)` presses one.
export function choiceButtons(name, choices, pick) {
  const buttons = choices.map((choice) => button(choice, () => pick(choice), { ariaPressed: "false" }));
  const show = (chosen) => buttons.forEach((each, place) => (each.ariaPressed = String(choices[place] === chosen)));
  return Object.assign(h("div", { className: "choices", role: "group", ariaLabel: name }, buttons), { show });
}

export function correctButton({ session, story }, onCorrected) {
  const more = { className: "correct", ariaLabel: `Correct: ${story.text}`, ariaHasPopup: "dialog" };
  return may("write") && questionsOf(market.rows.get(session)).length > 0 && button("Correct…", () => openStory(session, story, onCorrected), more);
}

export function openStory(session, story, onCorrected) {
  const closing = new AbortController();
  const dialog = openDialog(
    session,
    h("blockquote", {}, story.text),
    quiet(`${moment(story.time)} UTC`),
    ...corrections(session, story, questionsOf(market.rows.get(session)), closing.signal, { withJudgement: true, onCorrected }),
    h("div", { className: "actions" }, button("Close", () => dialog.close(), { autofocus: true })),
  );
  dialog.addEventListener("close", () => closing.abort());
  // The focus on Close would scroll a long one to its end.
  dialog.scrollTop = 0;
}

// Gives a section for each question, and keeps them up with the server until `signal` aborts.
export function corrections(session, { time, text }, asked, signal, { withJudgement, onCorrected } = {}) {
  const failure = errorLine();
  let changes = 0;
  async function load() {
    const before = changes;
    const [{ stories }, { questions }] = await Promise.all([get("v1/stories", { session, from: time, to: time, text: text.slice(0, 100) }), get("v1/questions")]);
    // What was read before a correction must not undo it on the page.
    if (before === changes) for (const section of sections) section.show(stories.find((each) => each.text === text), questions);
  }

  const sections = asked.map(([name, query]) => {
    const [judged, effect, refusal] = [h("div"), h("div", { className: "effect", role: "status" }), errorLine()];
    let story, registered, label, removed, loaded;
    let saving = Promise.resolve();
    // One at a time, so that the last choice is the one that counts.
    const save = (chosen) => (saving = saving.then(() => change(chosen)).catch((error) => write(refusal, `Not saved. ${sentence(error.message)}`)));
    async function change(chosen) {
      write(refusal, "");
      // A headline that is named can be marked at any version.
      if (chosen) await call("POST", pathOf("sessions", session, "feedback"), { name, label: chosen, version: 1, headline: { time, text } });
      else await call("DELETE", pathOf("questions", registered.name, "labels", story.label_id));
      changes++;
      label = chosen;
      removed = !chosen;
      draw();
      if (removed) choices.firstChild.focus();
      loadNow();
      onCorrected?.();
    }
    const choices = choiceButtons(`The right answer to ${name}`, query.choices, save);
    const remove = button("Remove my label", () => save(undefined), { className: "plain", hidden: true });
    choices.append(remove);

    function draw() {
      const judgement = own(story?.answers, name);
      choices.show(label);
      remove.hidden = !(label && story && registered);
      if (!loaded) return;
      if (withJudgement) syncItems(judged, [[story, registered?.status]], () => judgementOf(story, name, registered?.status));
      const state = [label, removed, judgement, registered?.status];
      syncItems(effect, label || removed ? [state] : [], () => (label ? effectOf(label, judgement, name, registered) : h("p", {}, "Your label is removed. No later lesson learns from it.")));
    }
    function show(found, questions) {
      story = found;
      loaded = true;
      registered = questions.find((each) => sameQuestion(each, query));
      if (story) label = own(story.labels, name);
      draw();
    }
    const heading = h("h3", {}, withJudgement ? query.question : "What is the right answer?");
    return Object.assign(h("section", {}, heading, judged, may("write") && [withJudgement && quiet("The right answer is:"), choices, refusal, effect].filter(Boolean)), { show });
  });
  const loadNow = poll(signal, PAUSE_MS, load, reportIn(failure));
  return [...sections, failure];
}

function judgementOf(story, name, status) {
  if (!story) return quiet("The server no longer holds this story, or it has been reworded.");
  if (!own(story.answers, name)) return quiet(story.waiting ? "The model has yet to come to it." : "Not judged: it came before this question did.");
  const { tag, why } = groundsOf(story, name, status);
  return h("div", {}, h("p", { className: "verdict" }, h("span", {}, story.answers[name].answer || "–"), tag), quiet(why));
}

function effectOf(label, judgement, name, registered) {
  const status = registered?.status;
  const link = (text) => h("a", { href: hrefOf("label", registered?.name ?? name) }, text);
  const differs = judgement && judgement.answer !== label;
  const certificate = differs && judgement.basis === "certified" && own(status?.choices, judgement.answer);
  const learning = !status
    ? ["Nothing learns from it yet. ", link("Set this question up for labelling"), ", and it will."]
    : !status.lesson
      ? "The first lesson is made once two different answers have a label."
      : status.learning
        ? "The lesson learns from it within seconds, and then judges each symbol's newest story and all later ones."
        : "The lesson in use is fixed, so this teaches the next one, which takes over once it has passed its check.";
  return h(
    "div",
    {},
    h("p", {}, h("strong", {}, `Saved as “${label}”. `), learning, differs && " It rewrites no older answer, and takes back no alert."),
    certificate?.certified && h("p", {}, "Only stories that are drawn at random can withdraw a certificate. ", link("Label a few to check it"), "."),
    certificate && h("p", {}, certificateTag(certificate), " ", promiseOf(judgement.answer, certificate)),
    status && quiet(`This question now has ${counted(status.labels, "label")}.`),
  );
}
