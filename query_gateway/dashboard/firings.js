// The log: what fired, on which figures and stories, and what became of it. Its filters are in the URL.

import { held } from "./alert_health.js";
import { get } from "./api.js";
import { correctButton } from "./correct.js";
import { button, card, h, keepView, quiet, symbolLink, syncChildren, syncItems, table, tableRow, write } from "./dom.js";
import { inputsOf, moment, sentence } from "./format.js";
import { errorLine, reportIn } from "./forms.js";
import { market } from "./market.js";
import { poll } from "./polling.js";
import { basisTag } from "./trust.js";

const PAUSE_MS = 2000;
const ALL = { name: "All alerts", session: "All symbols", past: "Any time" };
const PAST = { false: "Live only", true: "Past only" };

export function logCard(view, signal) {
  const [log, none, failure] = [h("tbody", { id: "firings" }), quiet("Loading…"), errorLine()];
  const logTable = table("Firings", ["Fired, UTC", "Alert", "Symbol", "On", "Rests on", "Delivery"], log);
  const filter = (name, ariaLabel) => h("select", { name, ariaLabel, onchange: ({ target }) => set(name, target.value) });
  const filters = [filter("name", "Alert"), filter("session", "Symbol"), filter("past", "Time")];
  const [newer, older] = [button("← Newer", () => turn(cursors.slice(0, -1))), button("Older →", () => turn([...cursors, next]))];
  // One for each page before this one.
  let cursors = [];
  let next;

  const wanted = () => String(new URLSearchParams([...[...view].filter(([name]) => Object.hasOwn(ALL, name)), ...cursors.slice(-1).map((cursor) => ["next", cursor])]));
  async function load() {
    const asked = wanted();
    const page = await get(`v1/firings?${asked}`);
    if (asked !== wanted()) return;
    next = page.next;
    // Only the symbol's questions say whether a story can be corrected.
    syncItems(log, page.firings.map((firing) => ({ ...firing, delivery: deliveryOf(firing), questions: market.rows.get(firing.session)?.standing.size })), firingRow);
    logTable.hidden = !page.firings.length;
    newer.hidden = !cursors.length;
    older.hidden = !next;
    write(none, page.firings.length ? "" : asked ? "No firing fits." : "Nothing has fired yet.");
    offer(filters[0], [...held.alerts.keys(), ...page.firings.map((firing) => firing.name)]);
    offer(filters[1], [...market.rows.keys(), ...page.firings.map((firing) => firing.session)]);
    offer(filters[2], Object.keys(PAST), PAST);
  }
  const loadNow = poll(signal, PAUSE_MS, load, reportIn(failure));

  function offer(select, values, labels) {
    const chosen = view.get(select.name) ?? "";
    syncChildren(select, [...new Set(["", chosen, ...values])].sort(), (value) => h("option", { value }, value ? (labels?.[value] ?? value) : ALL[select.name]));
    if (select.value !== chosen) select.value = chosen;
  }

  function set(name, value) {
    keepView(view, { [name]: value });
    cursors = [];
    loadNow();
  }

  function turn(to) {
    if (to.length && !to.at(-1)) return;
    [cursors, next] = [to, null];
    logTable.focus();
    logTable.parentNode.scrollIntoView();
    loadNow();
  }

  logTable.hidden = newer.hidden = older.hidden = true;
  return card("Log", h("div", { className: "log-filters" }, filters), failure, logTable, none, h("div", { className: "actions" }, newer, older));
}

// Gives a class, a text and perhaps a reason for each of a firing's channels.
function deliveryOf({ name, outcomes }) {
  const told = Object.entries(outcomes).filter(([channel, { state }]) => channel !== "stream" || state !== "delivered");
  if (!told.length) return [["quiet", "Sent to no address"]];
  return told.map(([channel, { state, reason }]) => {
    const failing = held.alerts.get(name)?.deliveries?.[channel]?.last_error;
    return {
      delivered: ["up", `✓ Delivered to its ${channel}`],
      waiting: failing ? ["down", `✕ Not delivered to its ${channel}. Trying again`] : ["quiet", `… Waiting for its ${channel}`],
      abandoned: ["down", `✕ Given up for its ${channel}`, sentence(reason ?? "")],
      dropped: ["down", `✕ Not sent to its ${channel}`, sentence(reason ?? "")],
      past: ["quiet", `Not sent to its ${channel}`, "It is past, and “Send past firings too” was off."],
      unknown: ["quiet", channel === "stream" ? "? Not known" : `? Not known for its ${channel}`, sentence(reason ?? "")],
    }[state];
  });
}

function firingRow(firing) {
  const { session, headline, stories = [], warnings = [] } = firing;
  const shown = [...stories, ...(headline && !stories.some((story) => story.time === headline.time && story.text === headline.text) ? [headline] : [])];
  const story = (each) => h("blockquote", {}, h("div", {}, each.text, h("small", {}, `Headline of ${moment(each.time)}`)), correctButton({ session, story: each }));
  return tableRow(
    [h("time", {}, moment(firing.published)), firing.past && h("small", {}, "On past data")],
    h("strong", { title: firing.when }, firing.name),
    symbolLink(session),
    [inputsOf(firing), firing.as_of && h("small", {}, `Bar of ${moment(firing.as_of)}`), ...warnings.map((text) => h("small", { className: "warning" }, `⚠ ${text}`)), ...shown.reverse().map(story)],
    firing.reason ? h("details", {}, h("summary", {}, basisTag(firing.basis)), sentence(firing.reason)) : basisTag(firing.basis),
    firing.delivery.map(([className, text, why]) => h("div", {}, h("span", { className }, text), why && h("small", {}, why))),
  );
}
