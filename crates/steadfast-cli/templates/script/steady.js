// Keeps what the user is reading or using in its place while the page around it changes.

/** For how long after a click or a key the user is taken to be working there. */
const IN_USE_MS = 30000;

/** @type {{ element: Element, at: number } | undefined} */
let lastUse;

for (const type of ["pointerdown", "keydown", "click"]) {
  document.addEventListener(type, ({ target }) => {
    const element = target instanceof Element && target.closest("main :is(button, input, select, summary, li)");
    if (element) lastUse = { element, at: performance.now() };
  });
}

/** @param {Element} element */
export function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return element.isConnected && bottom > 0 && top < innerHeight;
}

/** Makes a change to the page. While the page is in use, a part that has `data-steady` does not shrink. @param {() => void} change */
export function steadily(change) {
  const used = lastUse && performance.now() - lastUse.at < IN_USE_MS ? lastUse.element : undefined;
  const cards = scrollY > 0 ? Array.from(document.querySelectorAll("main .card:not(#incidents)")) : [];
  const anchor = [used, ...cards].find((element) => element && isOnScreen(element));
  const [top, scrolled] = [anchor?.getBoundingClientRect().top ?? 0, scrollY];

  const parts = Array.from(document.querySelectorAll("[data-steady]")).filter((part) => part instanceof HTMLElement);
  const heights = parts.map((part) => (used ? `${part.getBoundingClientRect().height}px` : ""));
  parts.forEach((part, place) => (part.style.minHeight = heights[place]));
  // A page that became too short would be scrolled back by the browser.
  document.body.style.minHeight = `${scrolled + innerHeight}px`;
  change();

  const shift = anchor?.isConnected ? Math.round(anchor.getBoundingClientRect().top - top) : 0;
  if (shift === 0) return;
  document.body.style.minHeight = `${scrolled + shift + innerHeight}px`;
  scrollBy(0, shift);
}

/** Lets a part take its natural height, as when it shows something else. @param {HTMLElement} part */
export function letShrink(part) {
  part.style.minHeight = "";
}
