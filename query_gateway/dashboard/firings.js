// A line of the log: what fired, on which figures, and whether it was delivered.

import { h, symbolLink, tableRow } from "./dom.js";
import { inputsOf, moment } from "./format.js";
import { basisTag } from "./trust.js";

export function withDelivery(firing, alert) {
  const channels = alert?.deliveries ?? {};
  const failing = firing.waiting.find((channel) => channels[channel]?.last_error);
  let delivery = ["up", "✓ Delivered"];
  if (failing) delivery = ["down", `✕ Not delivered to its ${failing}. Trying again`];
  else if (firing.waiting.length) delivery = ["quiet", `… Waiting for its ${firing.waiting.join(" and ")}`];
  else if (!firing.delivered) delivery = ["quiet", "Not known: some of this alert's were dropped"];
  else if (firing.past && alert && !alert.deliver_past && (alert.webhook || alert.topic)) delivery = ["quiet", "Not sent: it is past"];
  return { ...firing, delivery };
}

export function firingRow(firing) {
  const [className, delivery] = firing.delivery;
  return tableRow(
    h("time", {}, moment(firing.published)),
    h("strong", { title: firing.when }, firing.name),
    symbolLink(firing.session),
    [inputsOf(firing), h("small", {}, `At ${moment(firing.time)}`, firing.past && ", before the alert was made", firing.headline && `: ${firing.headline.text}`)],
    firing.reason ? h("details", {}, h("summary", {}, basisTag(firing.basis)), firing.reason) : basisTag(firing.basis),
    h("span", { className }, delivery),
  );
}
