// The page's copy of the alerts, and the banner that names those which cannot fire or deliver.

import { get } from "./api.js";
import { $, h, hrefOf, syncItems } from "./dom.js";
import { counted, moment, sentence } from "./format.js";
import { market, onChange } from "./market.js";
import { poll } from "./polling.js";

const PAUSE_MS = 2500;
const DAY_MS = 86_400_000;
// A firing that waits for a moment, long after the last failure, is no trouble.
const RECENT_MS = 300_000;

export const held = { alerts: new Map(), loaded: false, error: null };
let changes = 0;
let wake;

export const alertsReading = (name) => [...held.alerts.values()].filter(({ when }) => [`(${JSON.stringify(name)}`, `('${name}'`].some((call) => when?.includes(call)));

// Takes the server's reply to a change, or with none notes that the alert has gone.
export function noteAlert(name, alert) {
  changes++;
  if (alert) held.alerts.set(name, alert);
  else held.alerts.delete(name);
  wake();
}

// Gives an alert's state in a word, and if something is wrong, why.
export function healthOf({ problem, paused, blocked, sessions, deliveries }) {
  if (problem) return { state: "Damaged", why: sentence(problem) };
  if (paused) return { state: "Paused" };
  if (blocked) return { state: "Cannot fire", why: sentence(blocked) };
  if (market.loaded && sessions && !sessions.some((id) => market.rows.has(id))) return { state: "Cannot fire", why: "None of its symbols is on this server." };
  const failing = Object.entries(deliveries).filter(
    ([, { last_error, last_error_at, pending, abandoned }]) => last_error && (pending || (abandoned && Date.now() - Date.parse(last_error_at) < DAY_MS)),
  );
  const why = failing.map(([channel, { last_error, last_error_at }]) => `To its ${channel}, at ${moment(last_error_at)} UTC: ${last_error}.`).join(" ");
  const stuck = failing.some(([, { pending, last_error_at }]) => pending && Date.now() - Date.parse(last_error_at) < RECENT_MS);
  return stuck ? { state: "Cannot deliver", why } : { state: "Active", note: why };
}

export function followAlerts() {
  async function load() {
    const before = changes;
    const { alerts, damaged = {} } = await get("v1/alerts");
    if (before !== changes) return;
    const unreadable = Object.entries(damaged).map(([name, problem]) => ({ name, problem, etag: '"damaged"' }));
    held.alerts = new Map([...alerts, ...unreadable].map((alert) => [alert.name, alert]));
    held.loaded = true;
  }
  wake = poll(new AbortController().signal, PAUSE_MS, load, (error) => (held.error = error));
  onChange(undefined, () => {
    const [first, ...rest] = [...held.alerts.values()].map((alert) => ({ name: alert.name, ...healthOf(alert) })).filter(({ why }) => why);
    const more = rest.length ? `, and ${counted(rest.length, "other")} too` : "";
    const said = first && [`⚠ The alert “${first.name}” ${first.state.toLowerCase().replace("damaged", "is damaged")}${more}.`, first.state === "Cannot fire" ? first.why : ""];
    syncItems($("stuck"), said ? [said] : [], ([title, why]) => h("a", { href: hrefOf("alerts") }, h("strong", {}, title), " ", why));
  });
}
