// The news page: the stories of all symbols, newest first, with their judgements.

import { get, may } from "./api.js";
import { sameQuestion } from "./certificates.js";
import { correctButton, groundsOf, openStory, own, questionsOf } from "./correct.js";
import { button, h, hrefOf, keepView, quiet, symbolLink, syncChildren, syncItems, write } from "./dom.js";
import { age, moment } from "./format.js";
import { errorLine, field, reportIn } from "./forms.js";
import { market, onChange } from "./market.js";
import { poll } from "./polling.js";
import { BASES, basisTag } from "./trust.js";

const PAUSE_MS = 1000;
// A late story, a backlog or someone else's label changes no row of the market.
const LOOK_AGAIN_MS = 10_000;
const FILTERS = ["text", "session", "name", "answer", "basis"];

export function showNews(view, signal) {
  const [list, none, failure] = [h("ol", { className: "stories" }), h("p", { className: "none", role: "status" }, "Loading…"), errorLine()];
  const [newest, older, teach] = ["← Newest", "Older →", ""].map((text) => h("a", { className: "button", hidden: true }, text));
  const hint = quiet("No question judges these stories yet. ", h("a", { href: hrefOf("questions") }, "Add one"), ", such as whether the news is good or bad.");
  const filters = h(
    "div",
    { className: "filters", role: "search", oninput: ({ target }) => filter(target.name, target.value) },
    field("Words", "text", { type: "search", maxLength: 200, value: view.get("text") ?? "" }),
    ["Symbol", "Question", "Answer", "Basis"].map((label, place) => field(label, FILTERS[place + 1], { options: [] })),
  );
  const wanted = () => Object.fromEntries([...view].filter(([name, value]) => value && [...FILTERS, "next"].includes(name)));
  let asked = new Map();
  let shownFor;

  function filter(name, value) {
    view.set(name, value);
    for (const each of ["next", !value.trim() && name, name === "name" && "answer"]) view.delete(each);
    keepView(view);
    offer();
    loadNow();
  }

  function offer() {
    asked = new Map([...market.rows.values()].flatMap(questionsOf));
    const named = [...asked].filter(([name]) => !view.get("name") || name === view.get("name"));
    const offered = { session: [...market.rows.keys()].sort(), name: [...asked.keys()], answer: named.flatMap(([, query]) => query.choices), basis: ["certified", "unverified"] };
    for (const [name, values] of Object.entries(offered)) {
      const [select, chosen] = [filters.querySelector(`[name=${name}]`), view.get(name) ?? ""];
      syncChildren(select, [...new Set(["", ...values, chosen])], (value) => h("option", { value }, (name === "basis" && own(BASES, value)?.label) || value || "All"));
      if (select.value !== chosen) select.value = chosen;
      select.parentNode.hidden = !chosen && name === "name" && asked.size < 2;
    }
    hint.hidden = !market.loaded || asked.size > 0;
    teach.hidden = !may("write") || named.length !== 1;
    if (teach.hidden) return;
    write(teach, "Label stories");
    teach.href = hrefOf("label", named[0][0]);
  }

  async function load() {
    const parameters = wanted();
    const rows = [...market.rows.values()].map((row) => [row.headline, questionsOf(row).map(([name]) => [name, row.standing.get(name).answer?.reason])]);
    const situation = JSON.stringify([parameters, rows, market.live, Math.floor(performance.now() / LOOK_AGAIN_MS)]);
    if (!market.loaded || situation === shownFor) return;
    shownFor = situation;
    const [{ stories, next }, { questions }] = await Promise.all([get("v1/stories", parameters), get("v1/questions")]).catch((error) => {
      shownFor = undefined;
      throw error;
    });
    if (JSON.stringify(parameters) !== JSON.stringify(wanted())) return;
    if (stories.some((story) => story.waiting)) shownFor = undefined;
    const byKey = new Map(stories.map((story) => [JSON.stringify([story.session, story.id, story.text, questionsOf(market.rows.get(story.session))]), story]));
    syncChildren(list, [...byKey.keys()], (key) => storyItem(byKey.get(key), reload), (item, key) => showJudgements(item, byKey.get(key), questions, asked.size > 1));
    const { next: paged, ...filtered } = parameters;
    write(none, stories.length ? "" : Object.keys(parameters).length ? "No story matches." : "No stories yet. They show here as soon as a symbol gets a headline.");
    Object.assign(newest, { hidden: !paged, href: hrefOf("news", null, filtered) });
    Object.assign(older, { hidden: !next, href: hrefOf("news", null, { ...filtered, next }) });
  }

  function reload() {
    shownFor = undefined;
    loadNow();
  }
  const loadNow = poll(signal, PAUSE_MS, load, reportIn(failure));
  onChange(signal, offer);
  return [
    h("div", { className: "heading" }, h("h1", {}, "News"), teach),
    h("section", { className: "card", ariaLabel: "Stories" }, filters, failure, hint, none, list, h("div", { className: "actions" }, newest, older)),
  ];
}

function storyItem(story, onCorrected) {
  const { session, time, text } = story;
  const explained = questionsOf(market.rows.get(session)).length > 0 && button("Why?", () => openStory(session, story), { className: "correct", ariaLabel: `Why: ${text}` });
  return h(
    "li",
    {},
    h("div", { className: "source" }, symbolLink(session), h("time", { dateTime: time, title: `${moment(time)} UTC` })),
    h("p", {}, text),
    h("div", { className: "judgements" }),
    correctButton({ session, story }, onCorrected) || explained,
  );
}

function showJudgements(item, story, questions, named) {
  const today = Date.now() - Date.parse(story.time) < 86_400_000;
  write(item.querySelector("time"), today ? `${age(story.time)} ago` : moment(story.time).slice(0, 16));
  const each = questionsOf(market.rows.get(story.session)).map(([name, query]) => {
    const judgement = own(story.answers, name);
    const { tag, why } = judgement ? groundsOf(story, name, questions.find((one) => sameQuestion(one, query))?.status) : { tag: story.waiting && basisTag("waiting") };
    return { name, named, judgement, label: own(story.labels, name), tag, why, waiting: story.waiting };
  });
  syncItems(item.querySelector(".judgements"), each, ({ name, judgement, label, tag, why }) =>
    h(
      "p",
      { className: tag && tag.matches(".certified") ? "certified" : "unverified", title: why ?? "" },
      named && h("small", {}, name),
      judgement && h(label && label !== judgement.answer ? "s" : "span", { className: "said" }, judgement.answer),
      " ",
      tag || h("small", {}, "not judged"),
      label && h("span", { className: "tag" }, `You: ${label}`),
    ),
  );
}
