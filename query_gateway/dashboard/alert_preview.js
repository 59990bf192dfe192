// Shows, while an alert is typed, when it would have fired on the data that the server holds.

import { get } from "./api.js";
import { h, quiet } from "./dom.js";
import { counted, inputsOf, moment, seconds, sentence } from "./format.js";
import { basisTag } from "./trust.js";

const PAUSE_MS = 400;
const LISTED = 4;
// Thousands would not fit a URL. The server tries one fewer than this, and says so.
const MOST_SYMBOLS = 101;

// `draftNow` gives the alert as it is typed. `update` is for each change to it.
export function preview(draftNow) {
  const body = h("div", { role: "status" });
  let timer, asked;

  async function show() {
    const { when, sessions, subscription, cooldown_s } = draftNow();
    const wanted = { when, sessions: sessions?.slice(0, MOST_SYMBOLS).map(encodeURIComponent), subscription, cooldown_s };
    const query = Object.entries(wanted).filter(([, value]) => value).map(([name, value]) => `${name}=${name === "sessions" ? value : encodeURIComponent(value)}`).join("&");
    if (query === asked) return body.classList.remove("stale");
    asked = query;
    const found = when ? await get(`v1/alert-preview?${query}`).then(described, (error) => [quiet(sentence(error.message.replace(/^when: /, "")))]) : [quiet("Pick an example, or type a condition.")];
    if (query !== asked) return;
    body.replaceChildren(...found.filter(Boolean));
    body.classList.remove("stale");
  }

  function update() {
    body.classList.add("stale");
    clearTimeout(timer);
    timer = setTimeout(show, PAUSE_MS);
  }

  queueMicrotask(show);
  return { node: h("section", { id: "preview" }, h("h3", {}, "On the data held"), body), update };
}

function described({ fired, firings, sessions, sessions_fired, first, last, notes }) {
  const where = sessions > 1 ? (fired ? `, on ${sessions_fired} of ${sessions} symbols` : `, on any of ${sessions} symbols`) : "";
  const verdict = fired ? `It would have fired ${counted(fired, "time")}${where}` : `It would not have fired${where}`;
  const edge = (time) => moment(time).slice(0, seconds(last) - seconds(first) > 2 * 86_400 ? 10 : 16);
  const line = (firing) =>
    h("li", {}, h("time", {}, moment(firing.time)), h("strong", {}, firing.session), h("span", {}, firing.headline?.text ?? inputsOf(firing)), firing.basis !== "computed" && basisTag(firing.basis));
  return [
    first && h("p", {}, h("strong", {}, verdict), ", from ", h("time", {}, edge(first)), " to ", h("time", {}, edge(last)), "."),
    h("ol", { ariaLabel: "The newest" }, firings.slice(0, LISTED).map(line)),
    ...notes.map((note) => quiet(sentence(note))),
  ];
}
