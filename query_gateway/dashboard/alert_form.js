// The dialog that makes or edits an alert.

import { call, find, may, pathOf } from "./api.js";
import { confirmed, openDialog } from "./dialogs.js";
import { button, h } from "./dom.js";
import { field, form, listIn, Mistake, nameIn } from "./forms.js";

const YEAR_SECONDS = 366 * 86400;

export const requestOf = ({ when, sessions, subscription, cooldown_s, webhook, topic, deliver_past, paused }) => ({ when, sessions, subscription, cooldown_s, webhook, topic, deliver_past, paused });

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
      hint: 'It fires each time that this turns true. It can read answers, as in answer("news") == "bad".',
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
    const path = pathOf("alerts", name);
    const taken = !alert.name && (await find(path));
    if (taken && !(await confirmed(`Replace “${name}”?`, `An alert of that name fires on: ${taken.when}`, "Replace"))) return;
    // A symbol can hold a comma, so a list that was not touched is not split again.
    const sessions = typed.sessions === symbols ? alert.sessions : listIn(typed.sessions);
    const saved = await call("PUT", path, {
      ...requestOf(alert),
      when: typed.when,
      sessions: sessions?.length ? sessions : null,
      cooldown_s: Number(typed.cooldown_s),
      webhook: typed.webhook || null,
      topic: typed.topic || null,
      deliver_past: "deliver_past" in typed,
    });
    dialog.close();
    onSaved(saved);
    if (saved.secret) showSecret(saved);
  }

  const dialog = openDialog(alert.name ? `Edit “${alert.name}”` : "New alert", form(fields, "Save", save, button("Cancel", () => dialog.close())));
}

function showSecret({ name, secret }) {
  const dialog = openDialog(
    `The secret of “${name}”`,
    h("p", {}, "Its webhooks are signed with this. Give it to the receiver now: it is not shown again."),
    h("pre", { className: "whole" }, secret),
    h("div", { className: "actions" }, button("Done", () => dialog.close())),
  );
}
