// Finds out what the user may do, and asks for a key if the server needs one.

import { get, key, setKey } from "./api.js";
import { $, h, quiet } from "./dom.js";
import { field, form, Mistake } from "./forms.js";
import { pause } from "./polling.js";

const RETRY_MS = 1000;

export async function signIn(main) {
  for (;;) {
    try {
      return await get("v1/key");
    } catch (error) {
      if (error.status === 401 || (error.status === 403 && key() !== null)) return askForKey(main);
      // The header says why.
      await pause(RETRY_MS);
    }
  }
}

function askForKey(main) {
  const { promise, resolve } = Promise.withResolvers();
  const input = field("API key", "key", { type: "password", autocomplete: "current-password" });
  const asking = form([input], "Sign in", async (typed) => {
    if (!/^[!-~]+$/.test(typed.key)) throw new Mistake("key", "Give the key, which has no spaces or accents.");
    setKey(typed.key);
    try {
      resolve(await get("v1/key"));
      $("connection").hidden = false;
    } catch (error) {
      setKey(null);
      const why = { 401: "That key was not accepted.", 403: "That key cannot read. Use one with the scope read or admin." }[error.status];
      throw why ? new Mistake("key", why) : error;
    }
  });
  setKey(null);
  $("connection").hidden = true;
  main.replaceChildren(h("section", { className: "card alone" }, h("h1", {}, "Sign in"), asking, quiet("The key stays in this tab until you close it.")));
  asking.elements.key.focus();
  return promise;
}
