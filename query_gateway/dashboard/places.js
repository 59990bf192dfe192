// Where the user was on each page, so that going back finds the same scroll and the same link in focus.

const places = new Map();

// `signal` aborts when the user leaves the page, whose URL `hrefNow` then gives.
export function keepPlace(main, signal, hrefNow) {
  const place = places.get(hrefNow());
  signal.addEventListener("abort", () => {
    const link = main.contains(document.activeElement) && document.activeElement.getAttribute("href");
    places.set(hrefNow(), { top: scrollY, link });
  });
  scrollTo(0, 0);
  if (!place) return;
  // A page fills as its replies come, so this goes on until the user does something.
  const filling = new MutationObserver(restore);
  function restore() {
    if (document.activeElement === main) [...main.querySelectorAll("a")].find((each) => each.getAttribute("href") === place.link)?.focus({ preventScroll: true });
    scrollTo(0, place.top);
    if (scrollY >= place.top - 1 && (!place.link || document.activeElement !== main)) filling.disconnect();
  }
  filling.observe(main, { childList: true, subtree: true });
  for (const kind of ["wheel", "pointerdown", "keydown"]) addEventListener(kind, () => filling.disconnect(), { signal });
  signal.addEventListener("abort", () => filling.disconnect());
  restore();
}
