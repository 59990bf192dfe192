// Whatever came from the server goes into the page as text, never as markup.

export const $ = (id) => document.getElementById(id);

// Makes an element. A child that is null, undefined or false is left out.
export function h(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-") || name === "role") made.setAttribute(name, value);
    else made[name] = value;
  }
  made.append(...children.flat().filter((child) => child != null && child !== false));
  return made;
}

export const quiet = (...children) => h("p", { className: "quiet" }, ...children);
export const card = (title, ...children) => h("section", { className: "card" }, h("h2", {}, title), ...children);
export const button = (text, onclick, more) => h("button", { type: "button", onclick, ...more }, text);
export const hrefOf = (view) => `#${new URLSearchParams(view)}`;
export const symbolLink = (id, more) => h("a", { href: hrefOf({ session: id }), title: id, ...more }, id);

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

export const tableRow = (...cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)));

// A table that is wider than the page scrolls by itself, also by keyboard.
export function table(label, headings, body) {
  const head = h("thead", {}, h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text))));
  return h("div", { className: "table", tabIndex: 0, role: "group", "aria-label": label }, h("table", {}, head, body));
}

export const facts = (pairs) =>
  h("dl", { className: "facts" }, pairs.filter(([, value]) => value).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
