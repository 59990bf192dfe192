// The front page: a row for each symbol. Its search, its screen and its order are in the URL.

import { get } from "./api.js";
import { columnsFor } from "./columns.js";
import { h, keepView, write } from "./dom.js";
import { emptyServer } from "./empty.js";
import { counted, sentence } from "./format.js";
import { errorLine } from "./forms.js";
import { Grid } from "./grid.js";
import { market, onChange } from "./market.js";
import { poll } from "./polling.js";
import { basisTag } from "./trust.js";

const SCREEN_PAUSE_MS = 1500;
const { compare } = new Intl.Collator("en", { numeric: true });

export function showWatchlist(view, signal) {
  const grid = new Grid("Watchlist", sortBy, signal);
  const [empty, count, mistake] = [emptyServer(), h("p", { id: "count" }, "Loading…"), errorLine()];
  const search = h("input", { type: "search", value: view.get("search") ?? "", placeholder: "Search symbols, headlines", ariaLabel: "Search" });
  const where = h("input", {
    type: "search",
    value: view.get("where") ?? "",
    maxLength: 1000,
    spellcheck: false,
    autocapitalize: "off",
    className: "code",
    placeholder: "roc(close, 5) < -2 and rsi(close, 14) < 30",
    ariaLabel: "Screen",
  });
  const screenForm = h("form", {}, where, h("button", {}, "Screen"));
  const tools = h("div", { className: "tools" }, search, screenForm);
  const key = h("p", { className: "key" }, ["computed", "certified", "unverified", "no_data"].map(basisTag), "Answers describe the past. They are not forecasts.");
  const footer = h("div", { className: "footer" }, count, key, h("p", { className: "swipe" }, "Swipe for more →"));
  let places = new Map();
  // The screen's last result. It is undefined until there is one, and null if it was refused.
  let screen;

  function set(name, value) {
    if (value) view.set(name, value);
    else view.delete(name);
    keepView(view);
    places = new Map();
    grid.node.scrollTop = 0;
    draw();
  }

  function sortBy(key) {
    set("sort", (view.get("sort") ?? "symbol") === key ? `-${key}` : key);
  }

  function draw() {
    const none = market.loaded && !market.rows.size;
    empty.hidden = !none;
    tools.hidden = footer.hidden = none;
    grid.node.hidden = !market.rows.size;
    if (!market.rows.size) return;
    const all = [...market.rows.values()];
    const { columns, leftOut } = columnsFor(all);
    const [, minus, sortKey] = /^(-?)(.*)/s.exec(view.get("sort") ?? "symbol");
    const wanted = (view.get("search") ?? "").trim().toLowerCase();
    const screening = view.has("where") && screen !== null;
    const rows = sorted(
      all.filter((row) => (!screening || screen?.ids.has(row.id)) && `${row.id}\n${row.headline?.text ?? ""}`.toLowerCase().includes(wanted)),
      columns.find((column) => column.key === sortKey) ?? columns[0],
      minus ? -1 : 1,
    );
    // Rows stay where they are under the mouse, so that a click lands on what it was aimed at.
    if (grid.pointedAt) rows.sort((a, b) => (places.get(a.id) ?? places.size) - (places.get(b.id) ?? places.size));
    places = new Map(rows.map((row, place) => [row.id, place]));
    grid.show(columns, rows, { key: sortKey, descending: Boolean(minus) });
    const some = rows.length < all.length ? `${rows.length.toLocaleString("en")} of ` : "";
    const notes = [screening && (screen ? notesOn(screen) : "Screening…"), leftOut && `No room for ${counted(leftOut, "more question")}.`];
    write(count, [`${some}${counted(all.length, "symbol")}.`, ...notes].filter(Boolean).join(" "));
  }

  async function runScreen() {
    const asked = view.get("where");
    if (!asked) return;
    const found = await get("v1/screen", { where: asked }).catch((error) => error);
    if (asked !== view.get("where") || (found instanceof Error && !found.status)) return;
    screen = found.matches ? { ...found, ids: new Set(found.matches.map((match) => match.session)) } : null;
    write(mistake, screen ? "" : `The screen is not applied. ${sentence(found.message.replace(/^(expression|where): /, ""))}`);
    where.ariaInvalid = !screen;
  }

  const screenNow = poll(signal, SCREEN_PAUSE_MS, runScreen, () => view.has("where") && draw());
  screenForm.onsubmit = (event) => {
    event.preventDefault();
    screen = undefined;
    where.ariaInvalid = null;
    write(mistake, "");
    set("where", where.value.trim());
    screenNow();
  };
  where.oninput = () => where.value || screenForm.requestSubmit();
  search.oninput = () => set("search", search.value);
  onChange(signal, draw);
  return [h("h1", { className: "unseen" }, "Watchlist"), tools, mistake, grid.node, footer, empty];
}

function sorted(rows, column, sign) {
  const order = ([a], [b]) => {
    if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
    return sign * (typeof a === typeof b ? (typeof a === "number" ? a - b : compare(a, b)) : typeof a === "number" ? -1 : 1);
  };
  const keyed = rows.map((row) => [column.sortBy(row), row]);
  return keyed.sort((a, b) => order(a, b) || compare(a[1].id, b[1].id)).map(([, row]) => row);
}

function notesOn({ matches, undecided }) {
  const guesses = matches.filter((match) => match.basis === "unverified").length;
  return [
    guesses && `Unverified answers decide ${guesses} of the screen's matches.`,
    undecided.length && `${undecided.length.toLocaleString("en")} undecided, such as ${undecided[0].session}: ${undecided[0].reason}`,
  ].filter(Boolean).join(" ");
}
