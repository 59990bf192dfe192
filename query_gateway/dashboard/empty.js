// What an empty server shows: commands for this very server and key.

import { key, may } from "./api.js";
import { copyable, h, quiet } from "./dom.js";

const CLOSES = [100, 101.5, 101.2, 103];

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function emptyServer() {
  const url = `--url ${quoted(new URL(".", location).href.replace(/\/$/, ""))}`;
  const minute = Math.floor(Date.now() / 60_000) - CLOSES.length;
  const lines = CLOSES.map((close, place) => `${60 * (minute + place)},${close}`);
  const steps = [
    h("h3", {}, "Try it with four invented prices"),
    commands(`printf '%s\\n' time,close ${lines.join(" ")} |\n  headstart replay - --symbol DEMO ${url}`),
    h("h3", {}, "Send a file of your own, here prices.csv"),
    commands(`headstart replay prices.csv ${url}`),
    may("admin") && h("h3", {}, "Follow the Kafka topic “bars”, if the server has --kafka"),
    may("admin") && commands(`headstart subscribe bars ${url}`),
  ];
  const readOnly = quiet("This key can only read. Symbols will show here once someone sends prices.");
  return h("section", { className: "card alone wide", hidden: true }, h("h2", {}, "No symbols yet"), may("write") ? steps : readOnly);
}

// The key is blurred on the screen, and is copied with the rest.
function commands(text) {
  const secret = key() === null ? [] : ["export HEADSTART_API_KEY=", h("span", { className: "secret" }, quoted(key())), "\n"];
  return copyable(h("pre", {}, secret, text));
}
