// Says in the header, on every page, which alert has just fired.

import { send } from "./api.js";
import { $, h } from "./dom.js";
import { poll } from "./polling.js";

const RECONNECT_MS = 2000;
let unseen = 0;

export function clearFired() {
  unseen = 0;
  $("fired").replaceChildren();
}

function announce(firings) {
  unseen += firings.length;
  const { name, session, past } = firings.at(-1);
  const text = `⚑ ${name} fired on ${session}${past ? " (past)" : ""}${unseen > 1 ? `, and ${unseen - 1} more` : ""}`;
  $("fired").replaceChildren(h("a", { href: "#/alerts", title: text, onclick: clearFired }, text));
}

// A browser has six connections for each server, so a hidden tab gives up its stream, and catches up later.
export function followFirings() {
  const headers = {};
  let hiding;
  document.addEventListener("visibilitychange", () => document.hidden && hiding?.abort());
  // The probe meets any trouble too, and reports it.
  poll(new AbortController().signal, RECONNECT_MS, () => listen(headers, (hiding = new AbortController()).signal), () => {});
}

// The browser's EventSource cannot send a key.
async function listen(headers, signal) {
  const { body } = await send("GET", "v1/events?alerts=only", { headers, signal });
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    const valuesOf = (prefix) => lines.filter((line) => line.startsWith(prefix)).map((line) => line.slice(prefix.length));
    for (const id of valuesOf("id: ")) headers["Last-Event-ID"] = id;
    const firings = valuesOf("data: ").map((data) => JSON.parse(data)).filter((event) => event.kind === "alert");
    if (firings.length) announce(firings);
  }
}
