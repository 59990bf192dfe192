// Whatever came from the server goes into the page as text, never as markup.

import { sentence } from "./format.js";

const TOLD_MS = 8000;

export const $ = (id) => document.getElementById(id);

// Makes an element. A child that is null, undefined or false is left out.
export function h(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-") || name === "role") made.setAttribute(name, value);
    else made[name] = value;
  }
  made.append(...children.flat(2).filter((child) => child != null && child !== false));
  return made;
}

export const quiet = (...children) => h("p", { className: "quiet" }, ...children);
export const card = (title, ...children) => h("section", { className: "card" }, h("h2", {}, title), ...children);
export const button = (text, onclick, more) => h("button", { type: "button", onclick, ...more }, text);
export const symbolLink = (id, more) => h("a", { href: hrefOf("symbol", id), title: id, ...more }, id);

// A page's address is #/PAGE/NAME?PARAMETERS. The watchlist's is #/.
export function hrefOf(page, name, parameters) {
  const query = String(new URLSearchParams(parameters ?? {}));
  return `#/${page === "watchlist" ? "" : page}${name ? `/${encodeURIComponent(name)}` : ""}${query && `?${query}`}`;
}

export function readHref(href) {
  const [, page, name, query] = /^#?(?:\/(\w*)\/?([^?]*)\??)?(.*)/s.exec(href);
  // Unlike decodeURIComponent, this takes a stray percent sign.
  return { page, name: new URLSearchParams(`name=${name?.replace(/[+&]/g, encodeURIComponent) ?? ""}`).get("name") || undefined, view: new URLSearchParams(query) };
}

// Writes a page's parameters to the URL, with any changes to them, and stays on the page.
export function keepView(view, changes = {}) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) view.set(name, value);
    else view.delete(name);
  }
  const { page, name } = readHref(location.hash);
  history.replaceState(null, "", hrefOf(page ?? "", name, view));
}

// Says something at the foot of the window, above any dialog, wherever the page is scrolled to. An error stays until it is closed.
export function tell(text, isError = false) {
  $("told")?.remove();
  const words = h("span", { role: isError ? "alert" : "status" });
  const toast = h("aside", { id: "told", popover: "manual", className: isError ? "failed" : "", ariaLabel: "Notice" }, words);
  toast.append(button("✕", () => toast.remove(), { className: "plain", ariaLabel: "Dismiss" }));
  ([...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body).append(toast);
  toast.showPopover();
  write(words, text);
  if (!isError) setTimeout(() => toast.remove(), TOLD_MS);
}

// Makes a click handler that acts once for a double click, and tells of its error.
export function once(action) {
  let busy = false;
  return async (event) => {
    if (busy || event?.detail > 1) return;
    busy = true;
    $("told")?.remove();
    try {
      await action(event);
    } catch (error) {
      tell(sentence(error.message), true);
    } finally {
      busy = false;
    }
  };
}

// Leaving equal text alone keeps a selection, and keeps a screen reader from repeating it.
export function write(node, text, className) {
  if (node.textContent !== text) node.textContent = text;
  if (className !== undefined && node.className !== className) node.className = className;
}

// Keeps the children that stay, and with them the keyboard's focus.
export function syncChildren(parent, keys, make, update) {
  const children = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const wanted = new Set(keys);
  for (const [key, child] of children) if (!wanted.has(key)) child.remove();
  keys.forEach((key, index) => {
    let child = children.get(key);
    if (!child) (child = make(key)).dataset.key = key;
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
    update?.(child, key, index);
  });
}

// Shows one child for each item, and builds it again only when the item has changed.
export function syncItems(parent, items, make) {
  const byKey = new Map(items.map((item) => [JSON.stringify(item), item]));
  syncChildren(parent, [...byKey.keys()], (key) => make(byKey.get(key)));
}

// Only a page on loopback or HTTPS has the clipboard. On any other, the text is left selected.
export function copyable(block) {
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(block);
    await navigator.clipboard?.writeText(block.textContent).then(() => write(copy, "Copied"), () => {});
  });
  return h("div", { className: "commands" }, block, copy);
}

export const tableRow = (...cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)));

// A table that is wider than the page scrolls by itself, also by keyboard.
export function table(label, headings, body) {
  const head = h("thead", {}, h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text))));
  return h("div", { className: "table", tabIndex: 0, role: "group", "aria-label": label }, h("table", {}, head, body));
}

export const facts = (pairs) =>
  h("dl", { className: "facts" }, pairs.filter(([, value]) => value).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
