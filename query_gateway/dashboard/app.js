// The page as a whole: signing in, the list of sessions, and which of them is shown.

import { call, hasKey, pathOf, pause, setKey } from "./api.js";
import { $, directionOf, element, syncRows, withArrow, write } from "./dom.js";
import { showSession } from "./session.js";

const MOST_LISTED = 200;
const PAUSE_MS = 1000;
const PATIENCE_MS = 15000;

let sessions = new Map();
let state = "loading";

function enter(next) {
  const entered = next !== state;
  state = next;
  for (const id of ["loading", "signed-out", "empty", "board"]) $(id).hidden = id !== next;
  $("sign-out").hidden = !hasKey();
  if (entered && next === "signed-out") $("signed-out").elements.key.focus();
  showChosen();
}

function showChosen() {
  const first = sessions.keys().next().value;
  const chosen = state === "board" ? (new URLSearchParams(location.hash.slice(1)).get("session") ?? first) : null;
  document.title = chosen === null ? "headstart" : `${chosen} · headstart`;
  showSession(chosen);
  const wanted = $("filter").value.trim().toLowerCase();
  const found = [...sessions.keys()].filter((id) => id.toLowerCase().includes(wanted));
  const make = (id) => {
    const href = `#${new URLSearchParams({ session: id })}`;
    return element("li", {}, element("a", { href }, element("span", {}, id), element("span")));
  };
  syncRows($("sessions"), found.slice(0, MOST_LISTED), make, ({ firstChild: link }, id) => {
    const { gate, version, profile } = sessions.get(id);
    link.ariaCurrent = id === chosen;
    const tone = gate?.version === version ? (directionOf(gate.top_token, profile) ?? "") : "behind";
    write(link.lastChild, gate?.fired ? withArrow(gate.top_token, profile) : "", tone);
  });
  const more = found.length - MOST_LISTED;
  write($("unlisted"), more > 0 ? `${more} more: search to find them.` : found.length ? "" : "No session has that name.");
}

async function refresh() {
  try {
    const listed = await call("GET", pathOf(), undefined, AbortSignal.timeout(PATIENCE_MS));
    sessions = new Map(listed.sessions.map((info) => [info.id, info]));
    enter(sessions.size ? "board" : "empty");
    await call("GET", "readyz", undefined, AbortSignal.timeout(PATIENCE_MS));
    $("trouble").hidden = true;
  } catch (error) {
    const refused = error.status === 401 || (error.status === 403 && hasKey());
    $("trouble").hidden = refused;
    if (!refused) return write($("trouble"), `${error.message.replace(/\.?$/, ".")} What is shown may be out of date. Trying again…`);
    write($("sign-in-error"), !hasKey() ? "" : error.status === 401 ? "That key was not accepted." : error.message);
    signOut();
  }
}

function signOut() {
  setKey(null);
  sessions.clear();
  enter("signed-out");
}

$("signed-out").onsubmit = (event) => {
  event.preventDefault();
  setKey(event.target.elements.key.value.trim());
  event.target.reset();
  write($("sign-in-error"), "");
  state = "loading";
  refresh();
};
$("sign-out").onclick = signOut;
$("filter").oninput = window.onhashchange = showChosen;

for (;;) {
  const started = performance.now();
  if (state !== "signed-out" && !document.hidden) await refresh();
  // Thousands of sessions take a while to list, and the gateway has better things to do.
  await pause(Math.min(PATIENCE_MS, Math.max(PAUSE_MS, 10 * (performance.now() - started))));
}
