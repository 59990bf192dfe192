// Modal dialogs. The browser keeps the focus inside one, and gives it back afterwards.

import { button, h } from "./dom.js";

export function openDialog(title, ...children) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), children);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

// Resolves to whether the user agreed. The focus starts on Cancel.
export function confirmed(title, consequence, verb, ...more) {
  const dialog = openDialog(
    title,
    h("p", {}, consequence),
    ...more,
    h("div", { className: "actions" }, button("Cancel", () => dialog.close()), button(verb, () => dialog.close("yes"), { className: "danger" })),
  );
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes")));
}
