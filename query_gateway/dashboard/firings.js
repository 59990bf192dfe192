// A line of the log: what fired, on which figures, and whether it was delivered.

import { h, symbolLink, tableRow } from "./dom.js";
import { inputsOf, moment } from "./format.js";
import { basisTag } from "./trust.js";

// A firing that no longer waits was delivered, unless its alert was removed or has given firings up.
export function withDelivery(firing, alert) {
  const channels = alert?.deliveries ?? {};
  const failing = firing.waiting.find((channel) => channels[channel]?.last_error);
  let delivery = ["up", "✓ Delivered"];
  if (failing) delivery = ["down", `✕ Not delivered to its ${failing}. Trying again`];
  else if (firing.waiting.length) delivery = ["quiet", `… Waiting for its ${firing.waiting.join(" and ")}`];
  else if (!alert) delivery = ["quiet", "Not known: the alert was removed"];
  else if (Object.values(channels).some(({ abandoned }) => abandoned)) delivery = ["quiet", "Not known: some were given up"];
  return { ...firing, delivery };
}

export function firingRow(firing) {
  const [className, delivery] = firing.delivery;
  return tableRow(
    h("time", {}, moment(firing.published)),
    h("strong", { title: firing.when }, firing.name),
    symbolLink(firing.session),
    [inputsOf(firing), h("small", {}, `At ${moment(firing.time)}`, firing.headline && `: ${firing.headline.text}`)],
    firing.reason ? h("details", {}, h("summary", {}, basisTag(firing.basis)), firing.reason) : basisTag(firing.basis),
    h("span", { className }, delivery),
  );
}
