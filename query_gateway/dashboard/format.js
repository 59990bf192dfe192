// Numbers and times as text. Times are in UTC, as in the API.

const WHOLE = new Intl.NumberFormat("en");
const CENTS = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const SMALL = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 5 });
const AGES = [["y", 365 * 86400], ["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

export function price(number) {
  const size = Math.abs(number);
  if (size >= 1e12 || (size > 0 && size < 0.01)) return number.toPrecision(4);
  return (size < 10 ? SMALL : CENTS).format(number);
}

export function figure(number) {
  if (Number.isSafeInteger(number)) return WHOLE.format(number);
  return Math.abs(number) >= 1 && Math.abs(number) < 10 ? CENTS.format(number) : price(+number.toPrecision(Math.abs(number) < 1 ? 3 : 15));
}

export const change = (percent) => (percent == null ? "–" : `${percent > 0 ? "+" : percent < 0 ? "−" : ""}${CENTS.format(Math.abs(percent))}%`);
export const toneOf = (number) => (number > 0 ? "up" : number < 0 ? "down" : "flat");
export const percent = (share) => `${+(share * 100).toPrecision(3)}%`;
export const counted = (count, noun) => `${WHOLE.format(count)} ${noun}${count === 1 ? "" : "s"}`;
export const seconds = (time) => Date.parse(time) / 1000;
export const moment = (time) => new Date(time).toISOString().replace("T", " ").replace(/( 00:00:00)?\.\d+Z$/, "");
export const sentence = (text) => text.replace(/`([^`]+)`/g, "“$1”").replace(/^[a-z]/, (first) => first.toUpperCase()).replace(/[^.?!]$/, "$&.");

export const symbolsText = (ids, subscription) =>
  (!ids ? "All symbols" : ids.length > 8 ? counted(ids.length, "symbol") : ids.join(", ")) + (subscription ? ` of ${subscription}` : "");

export function age(time) {
  if (!time) return "";
  const elapsed = Math.max(0, (Date.now() - Date.parse(time)) / 1000);
  const [unit, length] = AGES.find(([, length]) => elapsed >= length) ?? AGES.at(-1);
  return `${Math.floor(elapsed / length)}${unit}`;
}

export const inputsOf = ({ inputs }) =>
  Object.entries(inputs ?? {}).map(([text, value]) => `${text} = ${typeof value === "number" ? figure(value) : value}`).join(", ");
