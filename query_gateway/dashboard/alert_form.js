// The dialog that makes or edits an alert.

import { call, find, may, pathOf } from "./api.js";
import { confirmed, openDialog } from "./dialogs.js";
import { button, h } from "./dom.js";
import { field, form, listIn, Mistake, nameIn } from "./forms.js";

const YEAR_SECONDS = 366 * 86400;

// An alert's fields, each with the words for someone else's change to it.
const CHANGES = {
  when: ({ when }) => `changed its condition to ${when}`,
  sessions: () => "changed its symbols",
  subscription: () => "changed its subscription",
  cooldown_s: ({ cooldown_s }) => `set its cooldown to ${cooldown_s} s`,
  webhook: () => "changed its webhook",
  topic: () => "changed its topic",
  notify: () => "changed whom it notifies",
  deliver_past: ({ deliver_past }) => `turned past firings ${deliver_past ? "on" : "off"}`,
  paused: ({ paused }) => (paused ? "paused it" : "resumed it"),
};

export const requestOf = (alert) => Object.fromEntries(Object.keys(CHANGES).map((key) => [key, alert[key]]));

// An alert with no name is a new one.
export function editAlert(alert, onSaved) {
  const symbols = alert.sessions?.join(", ") ?? "";
  const fields = [
    !alert.name && field("Name", "name", { maxLength: 128, placeholder: "drop" }),
    field("Condition", "when", {
      value: alert.when ?? "",
      maxLength: 1000,
      className: "code",
      placeholder: "roc(close, 5) < -2",
      hint: 'It fires each time that this turns true. It can read the news, as in count("news", "bad", "1h") > 0.',
    }),
    field("Symbols", "sessions", { value: symbols, placeholder: "All, also those that come later", hint: "With commas between." }),
    field("Cooldown, in seconds", "cooldown_s", { value: alert.cooldown_s || "", inputMode: "decimal", placeholder: "None" }),
    field("Webhook", "webhook", { value: alert.webhook ?? "", maxLength: 2000, inputMode: "url", placeholder: "None", hint: "The server needs --allow-webhook for its host." }),
    may("admin") && field("Kafka topic", "topic", { value: alert.topic ?? "", maxLength: 249, placeholder: "None" }),
    field("Send past firings too", "deliver_past", { type: "checkbox", checked: !!alert.deliver_past, hint: "Otherwise, firings on records from before the alert was made, as in a replay, are only logged." }),
  ];

  async function save(typed) {
    const name = alert.name ?? nameIn(typed);
    if (!typed.when) throw new Mistake("when", "Type a condition, such as roc(close, 5) < -2.");
    if (!(Number(typed.cooldown_s) >= 0 && Number(typed.cooldown_s) <= YEAR_SECONDS)) throw new Mistake("cooldown_s", "Give a number of seconds, such as 300, up to a year.");
    if (!/^[\w.-]*$/.test(typed.topic ?? "")) throw new Mistake("topic", "A topic has only letters, digits, dots, hyphens and underscores.");
    // A symbol can hold a comma, so a list that was not touched is not split again.
    const sessions = typed.sessions === symbols ? alert.sessions : listIn(typed.sessions);
    const saved = await put(name, alert, {
      ...requestOf(alert),
      when: typed.when,
      sessions: sessions?.length ? sessions : null,
      cooldown_s: Number(typed.cooldown_s),
      webhook: typed.webhook || null,
      topic: typed.topic || null,
      deliver_past: "deliver_past" in typed,
    });
    if (!saved) return;
    dialog.close();
    onSaved(saved);
    if (saved.secret) showSecret(saved);
  }

  const dialog = openDialog(alert.name ? `Edit “${alert.name}”` : "New alert", form(fields, "Save", save, button("Cancel", () => dialog.close())));
}

// Stores the request if the alert is still as it was read. Otherwise it asks first, and gives nothing on Cancel.
async function put(name, read, request) {
  const path = pathOf("alerts", name);
  try {
    return await call("PUT", path, request, read.etag ? { "If-Match": read.etag } : { "If-None-Match": "*" });
  } catch (error) {
    if (error.status !== 412) throw error;
  }
  const current = await find(path);
  if (!current) return (await confirmed(`“${name}” was removed`, "Someone removed it while you were editing. Nothing has been saved.", "Add it again")) && put(name, {}, request);
  if (!read.etag) return (await confirmed(`Replace “${name}”?`, `An alert of that name fires on: ${current.when}`, "Replace")) && put(name, current, request);
  const theirs = new Intl.ListFormat("en").format(differing(read, current).map((key) => CHANGES[key](current))) || "saved it anew";
  const mine = Object.fromEntries(differing(read, request).map((key) => [key, request[key]]));
  const told = `While you were editing, someone ${theirs}. Nothing has been saved. Saving now changes only the fields that you edited.`;
  return (await confirmed(`“${name}” was changed`, told, "Save my edits")) && put(name, current, { ...requestOf(current), ...mine });
}

const differing = (one, other) => Object.keys(CHANGES).filter((key) => JSON.stringify(one[key]) !== JSON.stringify(other[key]));

function showSecret({ name, secret }) {
  const dialog = openDialog(
    `The secret of “${name}”`,
    h("p", {}, "Its webhooks are signed with this. Give it to the receiver now: it is not shown again."),
    h("pre", { className: "whole" }, secret),
    h("div", { className: "actions" }, button("Done", () => dialog.close())),
  );
}
