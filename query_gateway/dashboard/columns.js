// The watchlist's columns. `sortBy` gives a number, a text, or undefined for a row that goes last.

import { explainWatched, watchedIn } from "./answer_dialog.js";
import { h, symbolLink, write } from "./dom.js";
import { age, change, figure, price, toneOf } from "./format.js";
import { isOverdue } from "./market.js";
import { questionsHeld } from "./suggest.js";
import { answerButton, answerOf, BASES, showAnswer } from "./trust.js";

const MOST_QUESTIONS = 64;
const SVG = "http://www.w3.org/2000/svg";

const SYMBOL = {
  key: "symbol",
  label: "Symbol",
  className: "symbol",
  sortBy: (row) => row.id,
  make: (id) => h("div", {}, symbolLink(id, { tabIndex: -1 }), h("small")),
  update({ lastChild: note }, row) {
    const overdue = isOverdue(row) ? `⚠ overdue ${age(row.due)}` : null;
    const warning = row.error ? "⚠ failed" : (overdue ?? (row.warnings && "⚠ price jump"));
    write(note, warning ?? (row.as_of ? `${age(row.as_of)} ago` : "no bars"), warning ? "warning" : "");
  },
};

const LAST = {
  key: "last",
  label: "Last",
  className: "last number",
  sortBy: (row) => row.closes.at(-1),
  make: () => h("span"),
  update: (node, row) => write(node, row.bars ? price(row.closes.at(-1)) : "–"),
};

const CHANGE = {
  key: "change",
  label: "Day",
  title: "From the previous day's close. Where that is not known, the last bar's change is shown.",
  className: "change number",
  sortBy: (row) => row.day_change ?? row.change,
  make: () => h("div", {}, h("span"), h("small")),
  update(node, { day_change: day, change: last }) {
    write(node.firstChild, change(day ?? last), toneOf(day ?? last));
    write(node.lastChild, day === undefined && last !== undefined ? "last bar" : "");
  },
};

const WINDOW = {
  key: "window",
  label: "Window",
  title: "The closes that the trend is about, and their change",
  className: "window number",
  sortBy: (row) => row.window_change,
  make() {
    const drawing = document.createElementNS(SVG, "svg");
    drawing.setAttribute("viewBox", "0 0 84 28");
    drawing.ariaHidden = true;
    drawing.append(document.createElementNS(SVG, "polyline"));
    return h("div", {}, drawing, h("span"));
  },
  update(node, row) {
    if (node.drawn === row) return;
    node.drawn = row;
    node.className = toneOf(row.window_change);
    const [low, high] = [Math.min(...row.closes), Math.max(...row.closes)];
    const point = (close, place) => `${(84 * place) / (row.closes.length - 1 || 1)},${26 - 24 * ((close - low) / (high - low) || 0)}`;
    node.querySelector("polyline").setAttribute("points", row.closes.map(point).join(" "));
    write(node.lastChild, change(row.window_change));
  },
};

const HEADLINE = {
  key: "headline",
  label: "Newest headline",
  className: "headline",
  sortBy: (row) => row.headline && -Date.parse(row.headline.time),
  make: () => h("div", {}, h("span"), h("small")),
  update(node, { headline }) {
    write(node.firstChild, (node.title = headline?.text ?? ""));
    write(node.lastChild, headline ? `${age(headline.time)} ago` : "");
  },
};

// `matches` are those of the screen, by session.
export function rankColumn(expression, matches) {
  const valueOf = (row) => matches?.get(row.id)?.values[expression] ?? undefined;
  return {
    key: "rank",
    label: "Rank",
    note: expression,
    title: expression,
    className: "rank number",
    sortBy: (row) => (valueOf(row) === undefined ? undefined : Number(valueOf(row))),
    make: () => h("div", {}, h("span"), h("small")),
    update(node, row) {
      const [value, match] = [valueOf(row), matches?.get(row.id)];
      write(node.firstChild, typeof value === "number" ? figure(value) : value === undefined ? "–" : value ? "yes" : "no");
      write(node.lastChild, match && (value === undefined || match.basis !== "computed") ? BASES[value === undefined ? "no_data" : match.basis].label : "");
      node.title = match?.reason ?? "";
    },
  };
}

// The trend has no name and no key.
function answerColumn({ name = null, key }, more) {
  const its = (row) => (watchedIn(row, name)?.key === key ? watchedIn(row, name) : undefined);
  return {
    className: "answers",
    sortBy(row) {
      const answer = its(row)?.answer;
      return typeof answer?.value === "number" ? answer.value : answer?.answer || undefined;
    },
    make: (id) => answerButton(() => explainWatched(id, name), { tabIndex: -1 }),
    update(node, row) {
      const watched = its(row);
      node.hidden = !watched;
      if (watched) showAnswer(node, watched.query, answerOf(watched, row));
    },
    ...more,
  };
}

// Questions about a headline stand beside it. Of too many, those that the most sessions have are shown.
export function columnsFor(rank) {
  const questions = questionsHeld();
  const shown = questions.slice(0, MOST_QUESTIONS).sort((a, b) => a.name.localeCompare(b.name));
  const byName = Map.groupBy(shown, ({ name }) => name);
  function column(question) {
    const { name, query } = question;
    const [title, namesakes] = [query.expression ?? query.question, byName.get(name)];
    // Of two questions with one name, each has a column, and says what it asks.
    return answerColumn(question, { key: `answer:${namesakes[1] ? question.key : name}`, label: name, title, note: namesakes[1] && title });
  }
  const about = (headline) => shown.filter(({ query }) => (query.about === "headline") === headline).map(column);
  const trend = answerColumn({}, { key: "trend", label: "Trend", title: "Which way the model says that the price went. It is no forecast." });
  const columns = [SYMBOL, LAST, CHANGE, rank, trend, WINDOW, HEADLINE, ...about(true), ...about(false)].filter(Boolean);
  return { columns, leftOut: questions.length - shown.length };
}

const ruler = document.createElement("canvas").getContext("2d");
const symbolWidths = new Map();

// Makes the first columns as wide as their longest texts, so that no symbol, price or change is cut.
export function fitColumns(grid, rows) {
  ruler.font = `700 14px ${getComputedStyle(grid).fontFamily}`;
  const widthOf = ({ id }) => symbolWidths.get(id) ?? symbolWidths.set(id, ruler.measureText(id).width).get(id);
  const longest = (measure) => Math.ceil(rows.reduce((most, row) => Math.max(most, measure(row)), 0));
  grid.style.setProperty("--symbol", `${longest(widthOf)}px`);
  grid.style.setProperty("--price", longest((row) => (row.bars ? (row.priced ??= price(row.closes.at(-1))).length : 0)));
  const [widest] = rows.map((row) => Math.abs(CHANGE.sortBy(row) ?? 0)).sort((a, b) => b - a);
  grid.style.setProperty("--change", change(widest).length);
}
