// A question's labels, newest first, to search, change, remove and export.

import { call, get, may, pathOf, send } from "./api.js";
import { choiceButtons } from "./correct.js";
import { button, h, once, quiet, syncChildren, tell, write } from "./dom.js";
import { counted, moment, sentence } from "./format.js";
import { errorLine, field, reportIn } from "./forms.js";

const SHOWN = 30;
// As many as a question can have.
const MOST_LABELS = 20_000;

// It reads the labels only while it is open. `reload()` tells it of a change.
export function labelsCard({ name, choices }, onChanged) {
  let labels = [];
  let shown = SHOWN;
  let reads = 0;
  const [list, count, failure] = [h("ol", { className: "labels", tabIndex: -1 }), quiet(), errorLine()];
  const more = button("Show more", () => draw((shown += SHOWN)));
  const filters = h(
    "div",
    { className: "filters", oninput: () => draw((shown = SHOWN)) },
    field("Words", "words", { type: "search" }),
    field("Label", "label", { options: [["", "All"], ...choices.map((choice) => [choice, choice])] }),
    button("Export CSV", once(download)),
  );
  const details = h("details", { className: "card", ontoggle: reload }, h("summary", {}, "Your labels"), filters, failure, count, list, more);

  async function reload() {
    if (!details.open) return;
    const read = ++reads;
    const page = await get(pathOf("questions", name, "labels"), { limit: MOST_LABELS }).catch(reportIn(failure));
    if (!page || read !== reads) return;
    write(failure, "");
    // A label that is changed keeps its place.
    const given = new Map(labels.map((each) => [each.id, each.labelled]));
    labels = page.labels.map((each) => ({ ...each, labelled: given.get(each.id) ?? each.labelled })).sort((a, b) => Date.parse(b.labelled) - Date.parse(a.labelled));
    draw();
  }

  function draw() {
    const [words, label] = [filters.querySelector("input").value.trim().toLowerCase(), filters.querySelector("select").value];
    const matching = labels.filter((each) => (!label || each.label === label) && `${each.symbol} ${each.text}`.toLowerCase().includes(words));
    const byId = new Map(matching.slice(0, shown).map((each) => [each.id, each]));
    syncChildren(list, [...byId.keys()], (id) => item(byId.get(id)), (node, id) => node.lastChild.show?.(byId.get(id).label));
    write(count, `${matching.length < labels.length ? `${matching.length} of ` : ""}${counted(labels.length, "label")}`);
    more.hidden = matching.length <= shown;
  }

  function item({ id, symbol, time, text, label }) {
    const buttons = may("write") && choiceButtons(text, choices, (chosen) => change(id, chosen));
    if (buttons) buttons.append(button("✕", once(() => change(id)), { className: "plain", ariaLabel: `Remove: ${text}`, title: "Remove" }));
    return h("li", {}, h("p", {}, text, h("small", {}, `${symbol} · ${moment(time).slice(0, 16)}`)), buttons || h("span", { className: "tag" }, label));
  }

  async function change(id, label) {
    try {
      await call(label ? "PUT" : "DELETE", pathOf("questions", name, "labels", id), label && { label });
    } catch (error) {
      return tell(`Not saved. ${sentence(error.message)}`, true);
    }
    tell(`${label ? `Changed to “${label}”` : "Removed"}. The lesson and its checks go by your labels as they now are.`);
    if (!label) list.focus({ preventScroll: true });
    onChanged();
    await reload();
  }

  // A plain link could not carry the key.
  async function download() {
    const href = URL.createObjectURL(await (await send("GET", `${pathOf("questions", name, "labels")}?format=csv`)).blob());
    h("a", { href, download: `${name}-labels.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  return Object.assign(details, { reload });
}
