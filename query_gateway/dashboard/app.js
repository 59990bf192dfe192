// The page as a whole: signing in, the header, and which page the URL names.

import { followAlerts } from "./alert_health.js";
import { showAlerts } from "./alerts.js";
import { grant, key, may, setKey } from "./api.js";
import { watchConnection } from "./connection.js";
import { $, button, h, hrefOf, readHref, write } from "./dom.js";
import { showEngine } from "./engine.js";
import { clearFired, followFirings } from "./fired.js";
import { moment, sentence } from "./format.js";
import { showLabel } from "./label.js";
import { showLessons } from "./lessons.js";
import { followMarket, market, noteConnection, onChange } from "./market.js";
import { showNews } from "./news.js";
import { keepPlace } from "./places.js";
import { showQuestions } from "./questions.js";
import { signIn } from "./sign_in.js";
import { showSymbol } from "./symbol.js";
import { showWatchlist } from "./watchlist.js";

// All are loaded at the start, since a browser never asks again for a module that it failed to get.
const PAGES = { watchlist: showWatchlist, symbol: showSymbol, news: showNews, label: showLabel, questions: showQuestions, alerts: showAlerts, lessons: showLessons, engine: showEngine };
const main = document.querySelector("main");
const nav = document.querySelector("nav");
let leaving;

// A page is a function of the URL's parameters, of a signal that aborts when the user leaves it, and of the name in its path.
function route(moved) {
  leaving?.abort();
  const { signal } = (leaving = new AbortController());
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const { page: named, name, view } = readHref(location.hash);
  const page = Object.hasOwn(PAGES, named) && (name || !["symbol", "label"].includes(named)) ? named : "watchlist";
  for (const link of nav.children) {
    link.ariaCurrent = link.dataset.page === (page === "label" ? "lessons" : page) ? "page" : null;
    // A page's link leads back to it as it was left: searched, screened and sorted.
    if (link.dataset.page === page && !name) signal.addEventListener("abort", () => (link.href = hrefOf(page, null, view)));
  }
  if (page === "alerts") clearFired();
  main.className = page;
  main.replaceChildren(...PAGES[page](view, signal, name).filter(Boolean));
  document.title = `${main.querySelector("h1").textContent} · headstart`;
  if (moved) main.focus({ preventScroll: true });
  keepPlace(main, signal, () => hrefOf(page, name, view));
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

history.scrollRestoration = "manual";
onChange(undefined, showConnection);
watchConnection(noteConnection);
Object.assign(grant, await signIn(main));
if (!may("write")) $("access").append(h("span", { className: "tag" }, "Read-only"));
if (key() !== null) $("access").append(button("Sign out", signOut, { title: `Signed in to ${grant.tenant}` }));
nav.hidden = false;
followMarket();
followFirings();
followAlerts();
route(false);
window.onhashchange = () => route(true);
