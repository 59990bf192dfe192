// The page as a whole: signing in, the header, and which page the URL names.

import { showAlerts } from "./alerts.js";
import { grant, key, may, setKey } from "./api.js";
import { watchConnection } from "./connection.js";
import { $, button, h, write } from "./dom.js";
import { showEngine } from "./engine.js";
import { clearFired, followFirings } from "./fired.js";
import { moment, sentence } from "./format.js";
import { showLessons } from "./lessons.js";
import { followMarket, market, noteConnection, onChange } from "./market.js";
import { signIn } from "./sign_in.js";
import { showSymbol } from "./symbol.js";
import { showWatchlist } from "./watchlist.js";

const PAGES = new Map([["watchlist", showWatchlist], ["alerts", showAlerts], ["lessons", showLessons], ["engine", showEngine]]);
const main = document.querySelector("main");
const nav = document.querySelector("nav");
let leaving;

// A page is a function of the URL's parameters and of a signal that aborts when the user leaves it.
function route() {
  leaving?.abort();
  leaving = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const view = new URLSearchParams(location.hash.slice(1));
  const name = view.has("session") ? "symbol" : PAGES.has(view.get("page")) ? view.get("page") : "watchlist";
  for (const link of nav.children) link.ariaCurrent = link.dataset.page === name ? "page" : null;
  if (name === "alerts") clearFired();
  main.className = name;
  main.replaceChildren(...(PAGES.get(name) ?? showSymbol)(view, leaving.signal).filter(Boolean));
  document.title = `${main.querySelector("h1").textContent} · headstart`;
  scrollTo(0, 0);
}

// Loading the page again leaves nothing of this tenant's in it.
function signOut() {
  setKey(null);
  location.reload();
}

function showConnection() {
  if (market.refusal) return signOut();
  const since = market.heardAt ? ` What is shown is the last known, from ${moment(market.heardAt)} UTC.` : "";
  write($("trouble"), market.trouble ? `${sentence(market.trouble)}${since} Trying again…` : "");
  const state = market.live ? "Live" : market.trouble ? "Offline" : "Connecting";
  write($("connection"), state, state.toLowerCase());
  document.body.classList.toggle("outdated", !market.live);
}

onChange(undefined, showConnection);
watchConnection(noteConnection);
Object.assign(grant, await signIn(main));
if (!may("write")) $("access").append(h("span", { className: "tag" }, "Read-only"));
if (key() !== null) $("access").append(button("Sign out", signOut, { title: `Signed in to ${grant.tenant}` }));
nav.hidden = false;
followMarket();
followFirings();
route();
window.onhashchange = () => {
  route();
  main.focus({ preventScroll: true });
};
