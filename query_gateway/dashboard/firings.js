// A line of the log: what fired, on which figures, and what became of it.

import { h, symbolLink, tableRow } from "./dom.js";
import { inputsOf, moment, sentence } from "./format.js";
import { basisTag } from "./trust.js";

// Gives a class and a text for each thing that there is to say of a firing's channels.
export function withDelivery(firing, alert) {
  if (firing.delivered) return { ...firing, delivery: [["up", "✓ Delivered"]] };
  const outcomes = Object.entries(firing.outcomes).filter(([channel, { state }]) => channel !== "stream" || state !== "delivered");
  const delivery = outcomes.map(([channel, { state, reason }]) => {
    const failing = alert?.deliveries?.[channel]?.last_error;
    return {
      delivered: ["up", `✓ Delivered to its ${channel}`],
      waiting: failing ? ["down", `✕ Not delivered to its ${channel}. Trying again`] : ["quiet", `… Waiting for its ${channel}`],
      abandoned: ["down", `✕ Given up for its ${channel}`, sentence(reason ?? "")],
      dropped: ["down", `✕ Not sent to its ${channel}`, sentence(reason ?? "")],
      past: ["quiet", `Not sent to its ${channel}`, "It is past, and “Send past firings too” was off."],
      unknown: ["quiet", `? Not known for its ${channel}`, sentence(reason ?? "")],
    }[state];
  });
  return { ...firing, delivery };
}

export function firingRow(firing) {
  return tableRow(
    h("time", {}, moment(firing.published)),
    h("strong", { title: firing.when }, firing.name),
    symbolLink(firing.session),
    [inputsOf(firing), h("small", {}, `At ${moment(firing.time)}`, firing.past && ", before the alert was made", firing.headline && `: ${firing.headline.text}`)],
    firing.reason ? h("details", {}, h("summary", {}, basisTag(firing.basis)), firing.reason) : basisTag(firing.basis),
    firing.delivery.map(([className, text, why]) => h("div", {}, h("span", { className }, text), why && h("small", {}, why))),
  );
}
