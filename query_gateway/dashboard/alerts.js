// The alerts page: the alerts with their deliveries, and the log of what fired.

import { editAlert, requestOf } from "./alert_form.js";
import { call, get, may, pathOf } from "./api.js";
import { confirmed } from "./dialogs.js";
import { button, card, h, keepView, quiet, syncChildren, syncItems, table, write } from "./dom.js";
import { firingRow, withDelivery } from "./firings.js";
import { counted, moment, sentence } from "./format.js";
import { errorLine, reportIn } from "./forms.js";
import { poll } from "./polling.js";

const PAUSE_MS = 2000;
const DAY_MS = 86_400_000;

export function showAlerts(view, signal) {
  const [list, log] = [h("ul", { id: "alerts", tabIndex: -1 }), h("tbody", { id: "firings" })];
  const [noAlerts, noFirings] = [quiet("Loading…"), quiet("Loading…")];
  const [failure, unread, note] = [errorLine(), errorLine(), h("p", { className: "notice", role: "status" })];
  const logTable = table("Firings", ["Fired, UTC", "Alert", "Symbol", "On", "Rests on", "Delivery"], log);
  let alerts = new Map();

  async function load() {
    const [listed, { firings }] = await Promise.all([get("v1/alerts"), get("v1/firings")]);
    const damaged = Object.entries(listed.damaged ?? {}).map(([name, problem]) => ({ name, problem, etag: '"damaged"' }));
    alerts = new Map([...listed.alerts, ...damaged].map((alert) => [alert.name, alert]));
    syncChildren(list, [...alerts.keys()], make, (item, name) => update(item, alerts.get(name)));
    write(noAlerts, alerts.size ? "" : "No alerts yet. An alert fires when a condition turns true, such as roc(close, 5) < -2.");
    syncItems(log, firings.map((firing) => withDelivery(firing, alerts.get(firing.name))), firingRow);
    logTable.hidden = !firings.length;
    write(noFirings, firings.length ? "" : "Nothing has fired yet.");
  }
  const loadNow = poll(signal, PAUSE_MS, load, reportIn(unread));

  function saved({ name, warning }) {
    write(note, warning ? `Saved “${name}”. ${warning}` : "");
    loadNow();
  }

  const acting = (action) => async () => {
    write(failure, "");
    await action().catch((error) => write(failure, sentence(error.message)));
    loadNow();
  };

  function make(name) {
    const path = pathOf("alerts", name);
    const actions = {
      edit: async () => editAlert(await get(path), saved),
      // It is read again, so that someone else's edit is not undone.
      async pause() {
        const paused = !alerts.get(name).paused;
        const current = await get(path);
        saved(await call("PUT", path, { ...requestOf(current), paused }, { "If-Match": current.etag }));
      },
      async remove() {
        const { etag } = alerts.get(name);
        if (!(await confirmed(`Remove “${name}”?`, "It will no longer fire, and what it has yet to deliver is dropped. The log keeps its firings.", "Remove"))) return;
        await call("DELETE", path, undefined, { "If-Match": etag });
        list.focus();
      },
    };
    return h(
      "li",
      {},
      h("div", {}, h("h3", {}, name), " ", h("span"), h("code"), quiet(), h("p", { className: "error" })),
      may("write") && h("div", { className: "actions" }, Object.values(actions).map((action) => button("", acting(action)))),
    );
  }

  const create = may("write") && button("New alert", () => editAlert({}, saved), { className: "primary" });
  if (create && view.has("for")) {
    editAlert({ sessions: [view.get("for")] }, saved);
    view.delete("for");
    keepView(view);
  }
  logTable.hidden = true;
  return [h("div", { className: "heading" }, h("h1", {}, "Alerts"), create), note, failure, unread, card("Conditions", list, noAlerts), card("Log", logTable, noFirings)];
}

function update(item, alert) {
  const [, state, when, scope, trouble] = item.firstChild.children;
  const stateName = alert.problem ? "Damaged" : alert.paused ? "Paused" : alert.blocked ? "Blocked" : "Active";
  write(state, stateName, `tag ${stateName === "Blocked" ? "damaged" : stateName.toLowerCase()}`);
  write(when, alert.when ?? "");
  write(scope, alert.problem ? "" : scopeOf(alert));
  write(trouble, alert.problem ?? alert.blocked ?? troubleOf(alert));
  // Only an admin key may store an alert that has a topic.
  const storable = !alert.problem && (!alert.topic || may("admin"));
  item.querySelectorAll("button").forEach((control, place) => {
    const verb = ["Edit", alert.paused ? "Resume" : "Pause", "Remove"][place];
    write(control, verb);
    control.ariaLabel = `${verb} ${alert.name}`;
    control.hidden = verb !== "Remove" && !storable;
  });
}

function scopeOf({ sessions, subscription, cooldown_s, webhook, topic, deliveries }) {
  const symbols = !sessions ? "All symbols" : sessions.length > 8 ? counted(sessions.length, "symbol") : sessions.join(", ");
  const addresses = { stream: "event stream", webhook, topic: `topic ${topic}` };
  const channels = Object.entries(deliveries).map(([channel, { delivered, pending, abandoned, dropped, past }]) =>
    [`${addresses[channel] ?? channel}: ${delivered} delivered`, pending && `${pending} waiting`, abandoned && `${abandoned} given up`, dropped && `${dropped} dropped`, past && `${past} past and not sent`].filter(Boolean).join(", "),
  );
  return [subscription ? `${symbols} of ${subscription}` : symbols, cooldown_s && `at most every ${cooldown_s} s`, ...channels].filter(Boolean).join(" · ");
}

const troubleOf = ({ deliveries }) =>
  Object.entries(deliveries)
    .filter(([, { last_error, last_error_at, pending, abandoned }]) => last_error && (pending || (abandoned && Date.now() - Date.parse(last_error_at) < DAY_MS)))
    .map(([channel, { last_error, last_error_at }]) => `To its ${channel}, at ${moment(last_error_at)} UTC: ${last_error}`)
    .join(" ");
