// Says in the header, which is always on screen, whether the figures are current, and greys them out if they are not.

import { say } from "./morph.js";

/** A hung process sends no error, so staleness goes by the clock. */
const STALE_AFTER_MS = 3500;
const CHECK_EVERY_MS = 250;

const state = /** @type {HTMLElement} */ (document.getElementById("state"));
const frozen = /** @type {HTMLInputElement} */ (document.getElementById("frozen"));

let readAt = Date.now();
let summary = "Connecting";
/** @type {string | undefined} */
let loginPrompt;

export const isFrozen = () => frozen.checked;

/** @param {number} incidents */
export function markFresh(incidents) {
  summary = incidents > 0 ? `Live. ${incidents} to look at.` : "Live";
  [readAt, loginPrompt] = [Date.now(), undefined];
  show();
}

/** @param {string} prompt */
export function markLoggedOut(prompt) {
  loginPrompt = prompt;
  show();
}

function show() {
  const time = new Date(readAt).toISOString().slice(11, 19);
  const isStale = !loginPrompt && !isFrozen() && Date.now() - readAt > STALE_AFTER_MS;
  document.body.classList.toggle("stale", isStale);
  if (loginPrompt) say(state, loginPrompt);
  else if (isFrozen()) say(state, `Frozen at ${time} UTC.`);
  else if (isStale) say(state, `Stale: no answer since ${time} UTC.`);
  else say(state, summary);
}

setInterval(show, CHECK_EVERY_MS);
