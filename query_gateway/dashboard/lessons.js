// The lessons page: each lesson's report, certificate and audit, and the calibrations'.

import { get } from "./api.js";
import { card, facts, h, quiet, syncItems, table, tableRow } from "./dom.js";
import { counted, moment, percent, sentence } from "./format.js";
import { errorLine, reportIn } from "./forms.js";
import { poll } from "./polling.js";

const PAUSE_MS = 3000;

export function showLessons(view, signal) {
  const [list, failure] = [h("div", { className: "stack" }), errorLine()];
  const none = card(
    "No lessons yet",
    h("p", {}, "Until a question is taught, the model's answers to it are unverified. Teach it on labelled examples, with the server's --model and --data-dir:"),
    h("pre", {}, 'headstart teach news.csv --question "Is this news good or bad for the company?" --choices good,bad,neutral'),
  );
  none.hidden = true;
  async function load() {
    const { lessons, calibrations } = await get("v1/lessons");
    none.hidden = lessons.length > 0;
    syncItems(list, [...lessons.reverse(), ...calibrations], (each) => (each.report ? lessonCard(each) : calibrationCard(each)));
  }
  poll(signal, PAUSE_MS, load, reportIn(failure));
  return [h("div", { className: "heading" }, h("h1", {}, "Lessons")), failure, none, list];
}

const rate = ({ count, of }) => (of ? percent(count / of) : "–");
const share = (each) => (each.of ? `${rate(each)} (${each.count} of ${each.of})` : "–");
const body = (rows) => h("tbody", {}, rows.map((cells) => tableRow(...cells)));

function lessonCard(lesson) {
  const { report, teacher, when } = lesson;
  const scores = [["The lesson", report.right], ["Word counts", report.word_counts], ["The untaught model", report.untaught], ["The commonest class", report.commonest_class]];
  const meter = (name, { count, of }) => h("progress", { max: of || 1, value: count, ariaLabel: name });
  const mistakes = report.mistakes.map(({ label, answer, example }) => [label, answer, example]);
  return card(
    [lesson.question, " ", stateOf(lesson)],
    quiet(`About the ${lesson.about} · ${lesson.choices.join(", ")} · ${lesson.model} · taught ${moment(lesson.created)} UTC · ${lesson.id}`),
    facts([
      ...trustOf(lesson, "example"),
      ["Coverage", report.certified.count && `${share(report.certified)} held-out examples were certified, and ${report.certified_wrong.count} of those were wrong.`],
      ["Training", `${counted(report.trained_on, "example")}, ${report.from_feedback} of them from feedback. Feedback is now kept on ${counted(lesson.feedback, "example")}.`],
      ["Labels", teacher ? `Those of ${teacher}: the certificate is for agreement with that model, not for the truth.` : when && `Those of ${when}, which as an expression is exact.`],
      ["Caution", report.word_counts.count > report.right.count && "Word counts did better than this lesson. A plain text classifier may serve you better."],
    ]),
    h(
      "div",
      { className: "pair even" },
      table("Scores", ["On held-out examples", "Right", "Share"], body(scores.map(([name, score]) => [name, share(score), meter(name, score)]))),
      table("Classes", ["Class", "Precision", "Recall"], body(Object.entries(report.classes).map(([name, each]) => [name, share(each.precision), share(each.recall)]))),
    ),
    mistakes.length > 0 && h("details", {}, h("summary", {}, "The mistakes that it was surest of"), table("Mistakes", ["Label", "Answer", "Example"], body(mistakes))),
  );
}

function calibrationCard(calibration) {
  const { trend, labels, windows, model, created, id } = calibration;
  return card(
    [trend ? "Calibration of the trend" : "Calibration of a question", " ", stateOf(calibration)],
    quiet(`Labelled by ${labels === "file" ? "a file" : `the rule “${labels}”`} · fitted on ${counted(windows, "window")} · ${model} · ${moment(created)} UTC · ${id}`),
    facts(trustOf(calibration, "window")),
  );
}

function stateOf({ certificate, audit, about, by_choice }) {
  if (audit.withdrawn) return h("span", { className: "tag damaged" }, "✕ withdrawn");
  // Whether a lesson about headlines is certified depends on the feed, so only an answer can say so.
  if (about === "headline") return h("span", { className: "basis unverified" }, certifiedChoices(by_choice).length ? "certified on its file" : "? not certified");
  return certificate?.threshold == null ? h("span", { className: "basis unverified" }, "? not certified") : h("span", { className: "basis certified" }, "✓ certified");
}

const certifiedChoices = (byChoice) => Object.entries(byChoice).filter(([, { threshold }]) => threshold !== null);

function trustOf({ certificate, audit, about, by_choice = {} }, noun) {
  const held = certifiedChoices(by_choice).map(([choice, { risk }]) => `“${choice}” at ${percent(risk)}`);
  if (about === "headline") {
    const onFile = held.length ? `On a feed like its file: ${held.join(", ")}.` : "None from its file.";
    return [["Withdrawn", audit.withdrawn && sentence(audit.withdrawn)], ["Certificate", `${onFile} To check it on your own feed, run headstart label.`]];
  }
  if (!certificate) return [["Certificate", "None was sought, so every answer is unverified."]];
  if (certificate.threshold === null) return [["Certificate", `None, so every answer is unverified: ${certificate.reason.replaceAll("window", noun)}.`]];
  const { confidence, risk, windows } = certificate;
  const found = `${counted(audit.audits, "certified answer")} checked, ${audit.errors} wrong${audit.disagreements ? `, ${audit.disagreements} at odds with the fall-through` : ""}.`;
  return [
    ["Certified choices", held.join(", ")],
    ["Withdrawn", audit.withdrawn && `${sentence(audit.withdrawn)} Its answers are now unverified.`],
    ["Certificate", `With ${percent(confidence)} confidence, at most ${percent(risk)} of the certified answers are wrong. From ${counted(windows, noun)}.`],
    ["Audit", audit.audits ? found : "No certified answer has been checked yet."],
  ];
}
