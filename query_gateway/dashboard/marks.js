// What is marked on a chart: headlines, changes of answer and alerts, from the session's history.

import { get, pathOf } from "./api.js";
import { inputsOf, seconds } from "./format.js";

export const KINDS = {
  headline: { sign: "■", label: "Headline" },
  answer: { sign: "●", label: "Change of answer" },
  alert: { sign: "▼", label: "Alert" },
};

// Holds the entries from the chart's first bar on, and reads only those that are new.
export class History {
  #path;
  #entries = [];
  #from = Infinity;

  constructor(id) {
    this.#path = pathOf("sessions", id, "history");
  }

  async since(first) {
    const from = first ? seconds(first) : -Infinity;
    const newest = this.#entries.at(-1)?.published;
    const added = newest && from >= this.#from ? await this.#read({ by: "published", from: newest }) : [];
    // If the newest entry has gone, the session was deleted since, and its history with it.
    const continues = added.length && added[0].published === newest;
    const entries = continues ? [...this.#entries.filter((entry) => entry.published !== newest), ...added] : await this.#read(first ? { from: first } : {});
    this.#from = from;
    this.#entries = entries.filter((entry, place) => place === entries.length - 1 || !entry.time || seconds(entry.time) >= from);
    return this.#entries;
  }

  async #read(wanted) {
    const entries = [];
    for (let page = {}; page.next !== null; entries.push(...page.answers)) {
      page = await get(this.#path, { ...wanted, limit: 5000, ...(page.next && { next: page.next }) });
    }
    return entries;
  }
}

// Gives the marks in order of time. `held` has the session's version, its bars and its headlines.
export function marksOf(entries, held) {
  const headlines = new Map();
  const headlineMark = ({ time, text }) => {
    const key = `${seconds(time)} ${text}`;
    if (!headlines.has(key)) headlines.set(key, { kind: "headline", time, text, grounds: new Map() });
    return headlines.get(key);
  };
  held.headlines.forEach(headlineMark);
  const [marks, said] = [[], new Map()];
  for (const entry of stillStanding(entries, held)) {
    const { kind, time, basis, answer } = entry;
    const name = entry.name ?? "trend";
    // Another question under the same name has changed no answer.
    if (entry.cause === "definition") said.delete(entry.name);
    if (kind === "alert") {
      marks.push({ kind, time, title: `${name} fired${entry.past ? " (past)" : ""}`, short: name, text: inputsOf(entry), grounds: [{ basis }] });
    } else if (entry.headline) {
      headlineMark(entry.headline).grounds.set(name, { said: `${name}: ${answer} `, basis });
    } else if (basis !== "no_data" && typeof entry.value !== "number") {
      // A figure changes with every bar, and would bury the rest.
      const before = said.get(entry.name);
      said.set(entry.name, answer);
      const short = `${name}: ${answer}${basis === "unverified" ? "?" : ""}`;
      if (before !== undefined && before !== answer) marks.push({ kind, time, title: name, short, text: `${before} → ${answer}${entry.cause === "lesson" ? ", by a new lesson" : ""}`, grounds: [{ basis }] });
    }
  }
  for (const mark of headlines.values()) marks.push({ ...mark, grounds: [...mark.grounds.values()] });
  return marks.filter((mark) => mark.time).sort((a, b) => seconds(a.time) - seconds(b.time));
}

// Leaves out what was said of bars that have gone since: a later version then ends at an earlier bar, or has none.
function stillStanding(entries, held) {
  const endOf = (time) => (time ? seconds(time) : -Infinity);
  const ends = new Map([[held.version, endOf(held.bars.at(-1)?.time)]]);
  for (const { version, as_of } of entries) ends.set(version, Math.max(ends.get(version) ?? -Infinity, endOf(as_of)));
  let earliest = Infinity;
  for (const version of [...ends.keys()].sort((a, b) => b - a)) ends.set(version, (earliest = Math.min(earliest, ends.get(version))));
  return entries.filter((entry) => entry.version <= held.version && endOf(entry.as_of) <= ends.get(entry.version));
}
