// Notices a server that is lost, hung or not ready, at most PAUSE_MS + TIMEOUT_MS after its last reply.

import { send } from "./api.js";
import { pause } from "./polling.js";

const PAUSE_MS = 1000;
const TIMEOUT_MS = 3000;

// `report` is told after every probe what is wrong, or null.
export async function watchConnection(report) {
  for (;;) {
    const probe = new AbortController();
    const timer = setTimeout(() => probe.abort(), TIMEOUT_MS);
    const replied = send("GET", "readyz", { signal: probe.signal }).then((response) => response.text());
    report(await replied.then(() => null, (error) => (error.status ? `The server is not ready: ${error.message}` : error.message)));
    clearTimeout(timer);
    await pause(PAUSE_MS);
  }
}
