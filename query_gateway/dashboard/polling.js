// Work that is done again and again, one run at a time.

const LONGEST_PAUSE_MS = 5000;

export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

// Runs `work` until `signal` aborts, but not in a hidden tab. Gives a function that calls for a run at once.
// `report` gets the error of each run, or null.
export function poll(signal, leastPauseMs, work, report) {
  let wake;
  document.addEventListener("visibilitychange", () => wake(), { signal });
  (async () => {
    while (!signal.aborted) {
      const woken = new Promise((resume) => (wake = resume));
      const started = performance.now();
      if (!document.hidden) await work().then(() => report(null), report);
      // A server that takes long is asked less often.
      const rest = Math.min(LONGEST_PAUSE_MS, Math.max(leastPauseMs, 2 * (performance.now() - started)));
      await Promise.race([woken, pause(rest)]);
    }
  })();
  return () => wake();
}
