// The page's copy of every session's row, and whether that copy is live.

import { get } from "./api.js";
import { poll } from "./polling.js";

const PAUSE_MS = 500;
// The probe finds a server that has hung. This is for one that answers probes and nothing else.
const OLDEST_MS = 15_000;

export const market = { rows: new Map(), loaded: false, live: false, trouble: null, heardAt: null, refusal: null };

const changes = new EventTarget();
let cursor, lost, failure, wake;
let outdatedAt = -1;
let askedAt = -1;

// Calls `listener` now, and at least every few seconds, so that ages stay right.
export function onChange(signal, listener) {
  changes.addEventListener("change", listener, { signal });
  listener();
}

export const isOverdue = (row) => Date.parse(row?.due) < Date.now();
export const refreshMarket = () => wake?.();

export function noteConnection(trouble) {
  if (lost && !trouble) refreshMarket();
  if (lost || trouble) outdatedAt = performance.now();
  lost = trouble;
  announce();
}

export function followMarket() {
  document.addEventListener("visibilitychange", () => {
    outdatedAt = performance.now();
    announce();
  });
  wake = poll(new AbortController().signal, PAUSE_MS, read, (error) => {
    failure = error?.message;
    market.refusal = error?.status === 401;
    announce();
  });
}

async function read() {
  const started = performance.now();
  const page = await get("v1/watchlist", cursor && { after: cursor });
  if (page.complete) market.rows.clear();
  for (const row of page.rows) {
    // Two symbols can have different questions of one name, which their keys tell apart.
    const standing = Object.entries(row.standing).map(([name, watched]) => [name, { ...watched, key: JSON.stringify([name, watched.query]) }]);
    market.rows.set(row.id, { ...row, standing: new Map(standing) });
  }
  cursor = page.cursor;
  askedAt = started;
  Object.assign(market, { loaded: true, heardAt: Date.now() });
}

// After any trouble, only rows that were asked for since then are live.
function announce() {
  const renewed = askedAt >= outdatedAt;
  const old = market.loaded && performance.now() - Math.max(askedAt, outdatedAt) > OLDEST_MS && !document.hidden;
  market.trouble = lost || failure || (old ? "The server is slow to send prices." : null);
  market.live = market.loaded && renewed && !market.trouble;
  changes.dispatchEvent(new Event("change"));
}
