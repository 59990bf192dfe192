// The dialog that makes or edits an alert.

import { noteAlert } from "./alert_health.js";
import { preview } from "./alert_preview.js";
import { call, find, may, pathOf } from "./api.js";
import { confirmed, openDialog } from "./dialogs.js";
import { button, h, once, tell } from "./dom.js";
import { sentence } from "./format.js";
import { expressionField, field, form, listIn, Mistake, nameIn, symbolsField, symbolsIn, typedIn } from "./forms.js";
import { showSecret } from "./secret.js";
import { questionsHeld } from "./suggest.js";

const YEAR_SECONDS = 366 * 86400;
const NOTIFY_HINT = "Paste the URL that Slack, Discord or Teams gave you. For a phone, subscribe to a topic in the ntfy app and give ntfy://TOPIC. Telegram's tgram:// and mailto:// work too.";

// Gives each one's title, name and condition. Those on bad news need a question that can say so.
function examples() {
  const news = JSON.stringify(questionsHeld().find(({ query }) => query.about === "headline" && query.choices.includes("bad"))?.name);
  return [
    ["A sharp drop", "drop", "roc(close, 5) < -2"],
    ["Down 3% on the day", "down-day", "close < prev_close * 0.97"],
    ["A breakout on volume", "breakout", "close > highest(high, 20)[1] and volume > 1.5 * sma(volume, 20)[1]"],
    news && ["Certified bad news", "bad-news", `answer(${news}) == "bad" and certified(${news})`],
    news && ["Bad news and a fall", "bad-drop", `roc(close, 5) < -2 and count(${news}, "bad", "1d") > 0`],
    ["A word in the news", "guidance", 'mentions("guidance", "1h") > 0'],
    ["The feed stops", "feed-stopped", "overdue"],
  ].filter(Boolean);
}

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
export function editAlert(alert) {
  const draft = (typed = typedIn(made)) => ({
    ...requestOf(alert),
    when: typed.when,
    sessions: symbolsIn(typed, alert.sessions),
    cooldown_s: Number(typed.cooldown_s),
    // No reply has a chat's address, so its channel's name stands for it.
    notify: [...(alert.notify ?? []).filter((channel) => `keep-${channel}` in typed), ...listIn(typed.notify, /\s/)],
    webhook: typed.webhook || null,
    topic: typed.topic || null,
    deliver_past: "deliver_past" in typed,
  });
  const { node: previewed, update } = preview(draft);
  const fields = [
    !alert.name && h("div", { className: "examples", role: "group", ariaLabel: "Examples" }, examples().map(([title, name, when]) => button(title, () => begin(name, when)))),
    !alert.name && field("Name", "name", { maxLength: 128, autofocus: true }),
    expressionField("Condition", "when", { value: alert.when ?? "", hint: "It fires each time that this turns true. Type to see functions and questions." }),
    h("div", { className: "pair" }, symbolsField(alert.sessions), field("Cooldown, in seconds", "cooldown_s", { value: alert.cooldown_s || "", inputMode: "decimal", placeholder: "None" })),
    previewed,
    ...(alert.notify ?? []).map((channel) => field(`Keep sending to ${channel}`, `keep-${channel}`, { type: "checkbox", checked: true })),
    field("Chat or phone", "notify", { inputMode: "url", placeholder: alert.notify?.length ? "Another address" : "None", hint: NOTIFY_HINT }),
    h(
      "details",
      { className: "stack", open: Boolean(alert.webhook || alert.topic || alert.deliver_past) },
      h("summary", {}, "For programs, and past firings"),
      field("Webhook", "webhook", { value: alert.webhook ?? "", maxLength: 2000, inputMode: "url", placeholder: "None" }),
      may("admin") && field("Kafka topic", "topic", { value: alert.topic ?? "", maxLength: 249, placeholder: "None" }),
      field("Send past firings too", "deliver_past", { type: "checkbox", checked: !!alert.deliver_past, hint: "Otherwise, firings on records from before the alert was made, as in a replay, are only logged." }),
    ),
  ];
  let [suggested, testing] = ["", false];

  // A name that the user typed stays.
  function begin(name, when) {
    if (made.elements.name.value === suggested) made.elements.name.value = suggested = name;
    made.elements.when.value = when;
    update();
  }

  async function save(typed) {
    const name = alert.name ?? nameIn(typed);
    const request = draft(typed);
    const andTest = testing;
    if (!typed.when) throw new Mistake("when", "Type a condition, such as roc(close, 5) < -2.");
    if (!(request.cooldown_s >= 0 && request.cooldown_s <= YEAR_SECONDS)) throw new Mistake("cooldown_s", "Give a number of seconds, such as 300, up to a year.");
    if (!/^[\w.-]*$/.test(typed.topic ?? "")) throw new Mistake("topic", "A topic has only letters, digits, dots, hyphens and underscores.");
    if (andTest && !(request.notify.length || request.webhook || request.topic)) throw new Mistake("notify", "Give an address to send the test to.");
    const saved = await put(name, alert, request);
    if (!saved) return;
    dialog.close();
    noteAlert(name, saved);
    if (saved.secret) await showSecret(name, saved.secret);
    if (andTest) await once(() => sendTest(name))();
    else tell(`Saved “${name}”. ${saved.warning ?? ""}`, Boolean(saved.warning));
  }

  function saveAndTest() {
    testing = true;
    made.requestSubmit();
    testing = false;
  }

  const made = form(fields, "Save", save, button("Cancel", () => dialog.close()), button("Save and test", saveAndTest));
  made.oninput = update;
  const dialog = openDialog(alert.name ? `Edit “${alert.name}”` : "New alert", made);
  dialog.classList.add("wide");
}

export async function sendTest(name) {
  tell(`Sending a test of “${name}”…`);
  const outcomes = Object.entries((await call("POST", pathOf("alerts", name, "test"))).outcomes);
  const lines = outcomes.map(([channel, { reason }]) => (reason ? `✕ The test did not reach its ${channel}. ${sentence(reason)}` : `✓ Its ${channel} took the test.`));
  tell(`${name}: ${lines.join(" ")}`, outcomes.some(([, { reason }]) => reason));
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
