// The alerts page: the alerts with their deliveries, and the log of what fired.

import { editAlert, requestOf, sendTest } from "./alert_form.js";
import { healthOf, held, noteAlert } from "./alert_health.js";
import { call, get, may, pathOf } from "./api.js";
import { confirmed } from "./dialogs.js";
import { button, card, h, keepView, once, quiet, syncChildren, tell, write } from "./dom.js";
import { logCard } from "./firings.js";
import { symbolsText } from "./format.js";
import { errorLine, reportIn } from "./forms.js";
import { onChange } from "./market.js";
import { newSecret } from "./secret.js";

export function showAlerts(view, signal) {
  const [list, none, failure] = [h("ul", { id: "alerts", className: "entries", tabIndex: -1 }), quiet(), errorLine()];

  function draw() {
    syncChildren(list, [...held.alerts.keys()].sort(), make, (item, name) => update(item, held.alerts.get(name)));
    write(none, !held.loaded ? "Loading…" : held.alerts.size ? "" : "No alerts yet. An alert tells you when a condition turns true, such as a sharp drop or bad news.");
    reportIn(failure)(held.error);
  }

  function make(name) {
    const path = pathOf("alerts", name);
    // It is read again, so that someone else's edit is not undone.
    async function change(fields) {
      const current = await get(path);
      noteAlert(name, await call("PUT", path, { ...requestOf(current), ...fields }, { "If-Match": current.etag }));
      draw();
    }
    async function renew() {
      const secret = await newSecret(name);
      if (secret) await change({ secret }).then(() => tell(`“${name}” now signs with the new secret.`));
    }
    async function remove() {
      const { etag } = held.alerts.get(name);
      if (!(await confirmed(`Remove “${name}”?`, "It will no longer fire, and what it has yet to deliver is dropped. The log keeps its firings.", "Remove"))) return;
      await call("DELETE", path, undefined, { "If-Match": etag });
      noteAlert(name);
      list.focus();
    }
    const pause = ({ target }) => change({ paused: target.textContent === "Pause" });
    const actions = [() => sendTest(name), renew, async () => editAlert(await get(path)), pause, remove];
    return h(
      "li",
      {},
      h("div", {}, h("h3", {}, name), " ", h("span"), h("code"), quiet(), h("p", { className: "error" })),
      may("write") && h("div", { className: "actions" }, actions.map((action) => button("", once(action)))),
    );
  }

  const create = may("write") && button("New alert", () => editAlert({}), { className: "primary" });
  if (create && view.has("for")) {
    editAlert({ sessions: [view.get("for")] });
    keepView(view, { for: null });
  }
  onChange(signal, draw);
  return [h("div", { className: "heading" }, h("h1", {}, "Alerts"), create), failure, card("Conditions", list, none), logCard(view, signal)];
}

function update(item, alert) {
  const [, tag, when, scope, trouble] = item.firstChild.children;
  const { state, why, note } = healthOf(alert);
  write(tag, state, `tag ${why ? "damaged" : state.toLowerCase()}`);
  write(when, alert.when ?? "");
  write(scope, alert.problem ? "" : scopeOf(alert));
  write(trouble, why ?? note ?? "");
  // Only an admin key may store an alert that has a topic.
  const storable = !alert.problem && (!alert.topic || may("admin"));
  const offered = [
    ["Test", storable && Object.keys(alert.deliveries).length > 1],
    ["New secret", storable && alert.webhook],
    ["Edit", storable],
    [alert.paused ? "Resume" : "Pause", storable],
    ["Remove", true],
  ];
  item.querySelectorAll("button").forEach((control, place) => {
    const [verb, shown] = offered[place];
    write(control, verb);
    control.ariaLabel = `${verb} ${alert.name}`;
    control.hidden = !shown;
  });
}

function scopeOf({ sessions, subscription, cooldown_s, webhook, topic, deliveries: { stream, ...sent } }) {
  const addresses = { webhook, topic: `topic ${topic}` };
  const channels = Object.entries(sent).map(([channel, { delivered, pending, abandoned, dropped, past }]) =>
    [`${addresses[channel] ?? channel}: ${delivered} delivered`, pending && `${pending} waiting`, abandoned && `${abandoned} given up`, dropped && `${dropped} dropped`, past && `${past} past and not sent`].filter(Boolean).join(", "),
  );
  return [symbolsText(sessions, subscription), cooldown_s && `at most every ${cooldown_s} s`, ...channels, !channels.length && "sent to no address"].filter(Boolean).join(" · ");
}
