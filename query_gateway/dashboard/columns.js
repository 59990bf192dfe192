// The watchlist's columns. `sortBy` gives a number, a text, or undefined for a row that goes last.

import { explainWatched, watchedIn } from "./answer_dialog.js";
import { h, symbolLink, write } from "./dom.js";
import { age, change, price, toneOf } from "./format.js";
import { answerButton, answerOf, showAnswer } from "./trust.js";

const MOST_QUESTIONS = 64;
const SVG = "http://www.w3.org/2000/svg";

const SYMBOL = {
  key: "symbol",
  label: "Symbol",
  className: "symbol",
  sortBy: (row) => row.id,
  make: (id) => h("div", {}, symbolLink(id, { tabIndex: -1 }), h("small")),
  update({ lastChild: note }, row) {
    const overdue = Date.parse(row.due) < Date.now() ? `⚠ overdue, ${age(row.as_of)} old` : null;
    const warning = row.error ? "⚠ failed" : row.warnings ? "⚠ price jump" : overdue;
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
  label: "Change",
  title: "From the bar before",
  className: "change number",
  sortBy: (row) => row.change,
  make: () => h("span"),
  update: (node, row) => write(node, change(row.change), toneOf(row.change)),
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

function answerColumn(name, title) {
  return {
    key: name === null ? "trend" : `answer:${name}`,
    label: name ?? "Trend",
    title,
    className: "answers",
    sortBy(row) {
      const answer = watchedIn(row, name)?.answer;
      return typeof answer?.value === "number" ? answer.value : answer?.answer || undefined;
    },
    make: (id) => answerButton(() => explainWatched(id, name), { tabIndex: -1 }),
    update(node, row) {
      const watched = watchedIn(row, name);
      node.hidden = !watched;
      if (watched) showAnswer(node, watched.query, answerOf(watched, row));
    },
  };
}

// Questions about a headline stand beside it. Of too many, those that the most sessions have are shown.
export function columnsFor(rows) {
  const questions = new Map();
  for (const row of rows) {
    for (const [name, { query }] of row.standing) {
      if (!questions.has(name)) questions.set(name, { name, query, sessions: 0 });
      questions.get(name).sessions++;
    }
  }
  const shown = [...questions.values()].sort((a, b) => b.sessions - a.sessions).slice(0, MOST_QUESTIONS);
  shown.sort((a, b) => a.name.localeCompare(b.name));
  const about = (headline) =>
    shown.filter(({ query }) => (query.about === "headline") === headline).map(({ name, query }) => answerColumn(name, query.expression ?? query.question));
  const trend = answerColumn(null, "Which way the model says that the price went. It is no forecast.");
  const columns = [SYMBOL, LAST, CHANGE, trend, WINDOW, HEADLINE, ...about(true), ...about(false)];
  return { columns, leftOut: questions.size - shown.length };
}
