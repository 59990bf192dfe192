// The secret that signs an alert's webhooks. No reply has it twice, so it is hard to dismiss, and can be renewed.

import { confirmed, openDialog } from "./dialogs.js";
import { button, copyable, h } from "./dom.js";

export function showSecret(name, secret) {
  const dialog = openDialog(
    `The secret of “${name}”`,
    h("p", {}, "Its webhooks are signed with this. Give it to the receiver now: it is not shown again. If it gets lost, “New secret” makes another."),
    copyable(h("pre", {}, secret)),
    h("div", { className: "actions" }, button("I have saved it", () => dialog.close())),
  );
  // A browser lets a second Escape through a cancelled `cancel`, but not through a cancelled key.
  dialog.onkeydown = (event) => void (event.key === "Escape" && event.preventDefault());
  return new Promise((resolve) => dialog.addEventListener("close", resolve));
}

// Gives a new secret once the user has agreed to it. They see it first, so that the receiver can be ready.
export async function newSecret(name) {
  const secret = `whsec_${btoa(String.fromCharCode(...crypto.getRandomValues(new Uint8Array(32))))}`;
  const told = "Give this to the receiver first. Once it is in use, the old one signs nothing more, and this one is not shown again.";
  return (await confirmed(`A new secret for “${name}”`, told, "Use this secret", copyable(h("pre", {}, secret)))) && secret;
}
