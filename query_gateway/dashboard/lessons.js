// The lessons, and each one's page: what it was taught on, what its certificates promise, and what to do next.

import { get, may } from "./api.js";
import { certificateTag, promiseOf, sameQuestion, standingTag, statusOf } from "./certificates.js";
import { card, h, hrefOf, quiet, syncItems, table, tableRow } from "./dom.js";
import { counted, moment, percent } from "./format.js";
import { errorLine, reportIn } from "./forms.js";
import { progressOf } from "./label.js";
import { poll } from "./polling.js";

const PAUSE_MS = 2000;

// `name` is a question's, or the id of a lesson from a file or of a calibration.
export function showLessons(view, signal, name) {
  const [title, body, failure] = [h("h1", {}, name ? `Lesson “${name}”` : "Lessons"), h("div", { className: "stack" }), errorLine()];
  async function load() {
    const entries = entriesOf(...(await Promise.all([get("v1/questions"), get("v1/lessons")])));
    const entry = name && entries.find((each) => each.name === name || each.source?.id === name);
    if (entry) title.textContent = entry.title;
    const parts = !name ? (entries.length ? entries.map((each) => [summary, each]) : [[none]]) : entry ? partsOf(entry) : [[missing, name]];
    // A part is built again only when what it shows has changed, so that what was opened stays open.
    syncItems(body, parts.map(([make, shown]) => ({ part: make.name, make, shown })), ({ make, shown }) => make(shown));
  }
  poll(signal, PAUSE_MS, load, reportIn(failure));
  return [h("div", { className: "heading" }, title, name && h("a", { className: "button", href: hrefOf("lessons") }, "All lessons")), failure, body];
}

// An entry's `source` is its lesson from a file, or its calibration. Only a registered question `learns` from labels.
function entriesOf({ questions }, { lessons, calibrations }) {
  const registered = questions.filter((each) => each.status);
  const lessonOf = (question) => lessons.findLast((lesson) => sameQuestion(lesson, question));
  const others = [...lessons.filter((lesson) => !registered.some((each) => sameQuestion(each, lesson))).reverse(), ...calibrations];
  return [
    ...registered.map((each) => ({ name: each.name, title: each.question, status: each.status, source: lessonOf(each), learns: true })),
    ...others.map((source) => ({ name: source.id, title: source.question ?? (source.trend ? "The trend" : "A calibrated question"), status: statusOf(source), source })),
  ];
}

const partsOf = (entry) => [[nextStep, entry], [promises, entry], [teaching, entry], ...(entry.source?.report?.right.of ? [[scores, entry.source]] : [])];
const none = () =>
  card("No lessons yet", h("p", {}, "A question's answers are guesses until it is taught. ", h("a", { href: hrefOf("questions") }, "Add a question about headlines"), ", and teach it here by labelling stories of your own feed."));
const missing = (name) => card("No such lesson", h("p", {}, "It may have been removed or replaced. A question about headlines gets one once you ", h("a", { href: hrefOf("label", name) }, "label its stories"), "."));
const labelLink = ({ name, learns }) => learns && may("write") && h("a", { className: "button primary", href: hrefOf("label", name) }, "Label stories");

function summary(entry) {
  const title = h("h2", {}, h("a", { href: hrefOf("lessons", entry.name) }, entry.title));
  return h("section", { className: "card summary" }, h("div", {}, title, " ", standingTag(entry), quiet(entry.learns && `${entry.name} · `, taughtOn(entry))), labelLink(entry));
}

function nextStep(entry) {
  const { name, status, source, learns } = entry;
  if (learns) {
    const stories = h("a", { className: "button", href: hrefOf("news", null, { name }) }, "See its answers");
    return card("What to do next", h("p", {}, status.next_step || status.message), h("div", { className: "choices" }, labelLink(entry), stories), progressOf(status));
  }
  const questions = h("a", { href: hrefOf("questions") }, "Add this question");
  if (source.about === "headline") return card("What to do next", h("p", {}, questions, " for your symbols, and label some of their stories. That shows whether the lesson fits your feed."));
  const [states, again] = [Object.values(status.choices).map((each) => each.state), source.report ? "Teach it again" : "Calibrate it again"];
  const advice = states.includes("withdrawn")
    ? `${again}, on recent prices of your own symbols.`
    : states.includes("certified")
      ? `Nothing, while your prices are like those that it was checked on. For another market or another size of bar: ${again.toLowerCase()}.`
      : `${again}, on more history, and ask for a certificate.`;
  return card("What to do next", h("p", {}, advice), quiet("That is done from a file, at the command line."));
}

function promises({ status, learns }) {
  const where = learns ? undefined : "On prices like those that it was checked on";
  const items = Object.entries(status.choices).map(([choice, each]) =>
    h("li", {}, h("strong", {}, choice || "Any answer"), h("div", {}, certificateTag(each)), h("p", {}, promiseOf(choice, each, where))),
  );
  const promised = Object.values(status.choices).some((each) => each.risk_bound);
  return card(
    "What it promises",
    items.length ? h("ul", { className: "promises" }, items) : h("p", {}, "Nothing yet."),
    promised && quiet("A promise is made with 95% confidence, and only for answers that are marked certified. It does not say how many cases the model misses."),
  );
}

const teaching = (entry) => card("What it was taught on", h("p", {}, taughtOn(entry)), entry.source && quiet(`${entry.source.model} · ${moment(entry.source.created).slice(0, 16)} UTC · ${entry.source.id}`));

function taughtOn({ status, source, learns }) {
  if (learns && !status.lesson) return status.stage === "preparing" ? "Its first lesson is being made." : "Nothing yet, so its answers are guesses.";
  if (!learns || status.lesson === source?.id) return fromFile(source) + (status.labels ? ` Your ${counted(status.labels, "label")} will teach the next lesson.` : "");
  const { labels = 0, starter, typed, file } = status.taught_on;
  const parts = [
    file && `${counted(file, "headline")} from a file`,
    labels && `${labels} of your labels`,
    typed && `${counted(typed, "example")} that you typed`,
    starter && `${counted(starter, "starter example")}, which a language model wrote and labelled`,
  ];
  const later = !status.learning && status.labels > labels ? ` Your other ${counted(status.labels - labels, "label")} check it, and teach the next lesson.` : "";
  return `Taught on ${new Intl.ListFormat("en").format(parts.filter(Boolean))}.${later}${source ? " It has taken over from the lesson that was taught from a file." : ""}`;
}

function fromFile({ about, report, windows, taught_from: files, taught_until: until, labels, teacher, when }) {
  const examples = about === "headline" ? counted(report.trained_on, "headline") : `${counted(report?.trained_on ?? windows, "window")} of prices`;
  const by = teacher ? `${teacher}, so its promise is to agree with that model, which can be wrong too` : when ? `the condition ${when}` : labels !== "file" && `the ${labels} rule`;
  const from = files?.length ? files.join(", ") : "a file";
  const own = report?.from_feedback ? ` ${report.from_feedback} of them were your own labels.` : "";
  return `${report ? "Taught" : "Calibrated"} on ${examples} from ${from}${until ? `, up to ${moment(until).slice(0, 10)}` : ""}${by ? `, labelled by ${by}` : ""}.${own}`;
}

const share = ({ count, of }) => (of ? `${percent(count / of)} (${count} of ${of})` : "–");
const rows = (cells) => h("tbody", {}, cells.map((each) => tableRow(...each)));

function scores({ report }) {
  const rivals = [["This lesson", report.right], ["Counting words", report.word_counts], ["The untaught model", report.untaught], ["Always the commonest answer", report.commonest_class]];
  const meter = (name, { count, of }) => h("progress", { max: of, value: count, ariaLabel: name });
  const mistakes = report.mistakes.map(({ label, answer, example }) => [example, answer, label]);
  return card(
    "How the lesson from the file did",
    quiet("These are examples of the file that it had not seen. Your feed may be harder."),
    report.word_counts.count > report.right.count && h("p", { className: "notice" }, "Counting words did better than this lesson. A plain text classifier may serve you better."),
    h(
      "div",
      { className: "scores" },
      table("Scores", ["Judge", "Right", "Share"], rows(rivals.filter(([, score]) => score.of).map(([name, score]) => [name, share(score), meter(name, score)]))),
      Object.keys(report.classes).length > 0 && table("Answers", ["Answer", "Right when it says so", "Cases that it finds"], rows(Object.entries(report.classes).map(([name, each]) => [name, share(each.precision), share(each.recall)]))),
    ),
    mistakes.length > 0 && h("details", {}, h("summary", {}, "The mistakes that it was surest of"), table("Mistakes", ["Example", "It said", "It was"], rows(mistakes))),
  );
}
