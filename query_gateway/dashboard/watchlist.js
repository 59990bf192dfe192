// The front page: a row for each symbol. Its search, its screen, its ranking and its order are in the URL.

import { get, may } from "./api.js";
import { lackingCalendar, setCalendar } from "./calendars.js";
import { columnsFor, fitColumns, rankColumn } from "./columns.js";
import { button, h, keepView, write } from "./dom.js";
import { emptyServer } from "./empty.js";
import { counted, sentence } from "./format.js";
import { errorLine } from "./forms.js";
import { Grid } from "./grid.js";
import { isOverdue, market, onChange } from "./market.js";
import { poll } from "./polling.js";
import { suggesting } from "./suggest.js";
import { basisTag } from "./trust.js";

const SCREEN_PAUSE_MS = 1500;
const { compare } = new Intl.Collator("en", { numeric: true });
// The view and the grid's place when the user last left the page.
let left = {};

export function showWatchlist(view, signal) {
  const grid = new Grid("Watchlist", sortBy, signal, left.view === String(view) && left.place);
  signal.addEventListener("abort", () => (left = { view: String(view), place: grid.place }));
  const [empty, count, mistake] = [emptyServer(), h("p", { id: "count" }, "Loading…"), errorLine()];
  const search = h("input", { type: "search", value: view.get("search") ?? "", placeholder: "Search symbols, headlines", ariaLabel: "Search" });
  const where = expressionInput("where", "Screen", "Screen, as in rsi(close, 14) < 30");
  const rank = expressionInput("rank", "Rank by", "Rank by, as in roc(close, 5)");
  const screenForm = h("form", {}, where.parentNode, rank.parentNode, h("button", {}, "Apply"));
  const tools = h("div", { className: "tools" }, search, screenForm);
  const key = h("p", { className: "key" }, ["computed", "certified", "unverified", "no_data"].map(basisTag), "Answers describe the past. They are not forecasts.");
  const calendar = button("", setCalendar, { className: "link", title: "Without one, a symbol is never overdue, and only daily bars have a day's change" });
  const footer = h("div", { className: "footer" }, h("div", {}, count, calendar), key, h("p", { className: "swipe" }, "Swipe for more →"));
  let places = new Map();
  // The screen's last result. It is undefined until there is one, and null if it was refused.
  let screen;

  function expressionInput(name, ariaLabel, placeholder) {
    const input = h("input", { value: view.get(name) ?? "", maxLength: 1000, spellcheck: false, autocapitalize: "off", className: "code", ariaLabel, placeholder });
    input.oninput = () => input.value || screenForm.requestSubmit();
    return suggesting(h("div", {}, input).firstChild);
  }

  function set(changes) {
    keepView(view, changes);
    places = new Map();
    grid.node.scrollTop = 0;
    draw();
  }

  function sortBy(key) {
    set({ sort: (view.get("sort") ?? "symbol") === key ? `-${key}` : key });
  }

  function draw() {
    const none = market.loaded && !market.rows.size;
    empty.hidden = !none;
    tools.hidden = footer.hidden = none;
    grid.node.hidden = !market.rows.size;
    const lacking = lackingCalendar().length;
    calendar.hidden = !lacking || !may("write");
    write(calendar, `Set a calendar for ${counted(lacking, "symbol")}`);
    if (!market.rows.size) return;
    const all = [...market.rows.values()];
    const { columns, leftOut } = columnsFor(view.has("rank") && screen !== null && rankColumn(view.get("rank"), screen?.found));
    const [, minus, sortKey] = /^(-?)(.*)/s.exec(view.get("sort") ?? "symbol");
    const wanted = (view.get("search") ?? "").trim().toLowerCase();
    const screening = view.has("where") && screen !== null;
    const rows = sorted(
      all.filter((row) => (!screening || screen?.found.has(row.id)) && `${row.id}\n${row.headline?.text ?? ""}`.toLowerCase().includes(wanted)),
      columns.find((column) => column.key === sortKey) ?? columns[0],
      minus ? -1 : 1,
    );
    // Rows stay where they are under the mouse, so that a click lands on what it was aimed at.
    if (grid.pointedAt) rows.sort((a, b) => (places.get(a.id) ?? places.size) - (places.get(b.id) ?? places.size));
    places = new Map(rows.map((row, place) => [row.id, place]));
    fitColumns(grid.node, all);
    grid.show(columns, rows, { key: sortKey, descending: Boolean(minus) });
    const some = rows.length < all.length ? `${rows.length.toLocaleString("en")} of ` : "";
    const overdue = all.filter(isOverdue).length;
    const notes = [overdue && `${overdue.toLocaleString("en")} overdue.`, screening && (screen ? notesOn(screen) : "Screening…"), leftOut && `No room for ${counted(leftOut, "more question")}.`];
    write(count, [`${some}${counted(all.length, "symbol")}.`, ...notes].filter(Boolean).join(" "));
  }

  const wantedNow = () => String(new URLSearchParams([["where", view.get("where")], ["sort", view.get("rank")]].filter(([, text]) => text)));
  async function runScreen() {
    const asked = wantedNow();
    if (!asked) return;
    const reply = await get(`v1/screen?${asked}`).catch((error) => error);
    if (asked !== wantedNow() || (reply instanceof Error && !reply.status)) return;
    // The first ranking moves the rows, also under the mouse.
    if (!screen) places = new Map();
    screen = reply.matches ? { ...reply, found: new Map(reply.matches.map((match) => [match.session, match])) } : null;
    const wrong = screen ? null : reply.message.startsWith("sort: ") || !view.has("where") ? rank : where;
    write(mistake, wrong ? `The ${wrong === rank ? "ranking" : "screen"} is not applied. ${sentence(reply.message.replace(/^(expression|where|sort): /, ""))}` : "");
    for (const input of [where, rank]) input.ariaInvalid = input === wrong;
  }

  const screenNow = poll(signal, SCREEN_PAUSE_MS, runScreen, () => wantedNow() && draw());
  screenForm.onsubmit = (event) => {
    event.preventDefault();
    screen = undefined;
    where.ariaInvalid = rank.ariaInvalid = null;
    write(mistake, "");
    const ranking = rank.value.trim();
    const order = ranking && ranking !== view.get("rank") ? "-rank" : !ranking && /^-?rank$/.test(view.get("sort")) ? null : view.get("sort");
    set({ where: where.value.trim(), rank: ranking, sort: order });
    screenNow();
  };
  search.oninput = () => set({ search: search.value });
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
