// Whatever came from the server goes into the page as text, never as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Leaving equal text alone keeps a selection, and keeps a screen reader from repeating it.
export function write(node, text, className) {
  if (node.textContent !== text) node.textContent = text;
  if (className !== undefined) node.className = className;
}

// Keeps the rows that stay, and with them the keyboard's focus.
export function syncRows(list, keys, make, update) {
  const rows = new Map([...list.children].map((row) => [row.dataset.key, row]));
  const wanted = new Set(keys);
  for (const [key, row] of rows) if (!wanted.has(key)) row.remove();
  keys.forEach((key, index) => {
    const row = rows.get(key) ?? make(key);
    row.dataset.key = key;
    if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
    update(row, key);
  });
}

export const percent = (share) => `${+(share * 100).toPrecision(3)}%`;
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const DIRECTIONS = ["up", "down", "flat"];
const ARROWS = { up: "▲", down: "▼", flat: "■" };

// A profile can have its own words for the three.
export const directionOf = (answer, profile) => DIRECTIONS[(profile.gate.answers ?? DIRECTIONS).indexOf(answer)];
export const withArrow = (answer, profile) => `${ARROWS[directionOf(answer, profile)] ?? ""} ${answer}`;

export const riskOf = (answer) => (answer.risk_bound ? `certified, risk at most ${percent(answer.risk_bound)}` : answer.basis.replace("_", " "));
