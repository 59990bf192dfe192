// What each choice's certificate promises, in a trader's words.
//
// A certificate here is a choice's entry in a question's status, or one of that form made from a lesson or a calibration.

import { h } from "./dom.js";
import { counted, percent, sentence } from "./format.js";

const TAGS = {
  certified: ["certified", "✓ certified"],
  certified_on_file: ["certified", "✓ certified by its file"],
  file_only: ["unverified", "? checked on its file only"],
  doubted: ["unverified", "⚠ in doubt"],
  withdrawn: ["withdrawn", "✕ withdrawn"],
  unlike: ["withdrawn", "✕ feed is different"],
  unchecked: ["unverified", "? not certified"],
};

// More mistakes than were promised, and too few for the audit to withdraw it.
export const isDoubted = ({ certified, wrong, checked, risk_bound }) => certified && wrong > risk_bound * checked;
const stateOf = (certificate) => (isDoubted(certificate) ? "doubted" : certificate.state);
const tag = (state, more = "") => h("span", { className: `basis ${TAGS[state][0]}` }, TAGS[state][1], more);
export const certificateTag = (certificate) => tag(stateOf(certificate));

// Sums up a question's or a lesson's choices by the one that most needs attention, and names those that are so.
export function standingTag({ status: { choices } }) {
  const having = (state) => Object.keys(choices).filter((choice) => stateOf(choices[choice]) === state);
  const state = ["withdrawn", "doubted", "certified", "certified_on_file", "unlike", "file_only"].find((each) => having(each).length);
  const some = state && having(state).length < Object.keys(choices).length;
  return tag(state ?? "unchecked", some ? `: ${having(state).join(", ")}` : "");
}

// The server finds a lesson whatever the case, the spacing, the last mark and the order of the choices.
const identity = ({ about, question, choices }) => JSON.stringify([about, question?.toLowerCase().replace(/[\s?.!]+$/, "").split(/\s+/), choices?.toSorted()]);
export const sameQuestion = (one, other) => identity(one) === identity(other);

// No choice stands for all of them together.
export function promiseOf(choice, certificate, where = "On this feed") {
  const { risk_bound, checked, wrong, coverage, reason } = certificate;
  const answers = choice ? `“${choice}” answers` : "answers";
  const bound = () => `at most ${percent(risk_bound)} of its certified ${answers} are wrong`;
  const found = `Random checks found ${wrong} wrong of ${counted(checked, "answer")}.`;
  const share = coverage ? ` About ${Math.round(100 * coverage)}% of its ${answers} are sure enough to be certified.` : "";
  switch (stateOf(certificate)) {
    case "certified":
      return `${where}, ${bound()}. ${checked ? found : "No random check has been made since."}${share}`;
    case "certified_on_file":
      return `This feed reads like its file, where ${bound()}. ${checked ? found : "It has not been checked on your own stories."}`;
    case "file_only":
      return `On its file, ${bound()}. That counts only for a symbol whose stories read like the file's.`;
    case "doubted":
      return `${found} That is more than it promised, though too few to withdraw it yet. Do not rely on it until more are checked.`;
    case "unchecked":
      return `Nothing is promised. ${checked ? `${found.slice(0, -1)} so far.` : sentence(reason.split(". ")[0])}`;
    default:
      return `${sentence(reason)} Its ${answers} are unverified meanwhile.`;
  }
}

// Gives a lesson from a file, or a calibration, the form of a question's status.
export function statusOf({ about, certificate, by_choice = {}, audit }) {
  const held = Object.keys(by_choice).length ? by_choice : { "": certificate };
  const entry = (each) => {
    if (each?.threshold == null) return { state: "unchecked", reason: each ? "Its examples could not show that it is seldom wrong." : "No certificate was asked for." };
    if (audit.withdrawn) return { state: "withdrawn", reason: `The certificate was withdrawn, as ${audit.withdrawn}.` };
    if (about === "headline") return each === certificate ? { state: "unchecked", reason: "It has to be checked on this feed." } : { state: "file_only", risk_bound: each.risk };
    return { state: "certified", certified: true, risk_bound: each.risk, checked: audit.audits, wrong: audit.errors };
  };
  return { choices: Object.fromEntries(Object.entries(held).map(([choice, each]) => [choice, entry(each)])) };
}
