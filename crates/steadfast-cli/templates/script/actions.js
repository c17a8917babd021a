// Sends what the buttons ask for, once for each decision of the user's, and says what came of it.

import { holdListOf } from "./lists.js";
import { say } from "./morph.js";
import { Refusal, post } from "./server.js";

/** A press that follows the last one's answer sooner than this is taken for a slip. */
const REPEAT_GUARD_MS = 1000;
const NOTICE_MS = 15000;

const notice = /** @type {HTMLElement} */ (document.getElementById("notice"));
/** @type {WeakSet<Element>} */
const busy = new WeakSet();
let noticeTimer = 0;

/** @param {string} sentence */
function announce(sentence) {
  clearTimeout(noticeTimer);
  say(notice, sentence);
  noticeTimer = window.setTimeout(() => say(notice, ""), NOTICE_MS);
}

/** @param {string} path @param {string} label */
async function outcomeOf(path, label) {
  try {
    return await post(path);
  } catch (error) {
    return `${label}: ${error instanceof Refusal ? error.message : "no answer came, so it may or may not have been done"}.`;
  }
}

/** `changed` is called after each action. @param {HTMLElement} root @param {() => void} changed */
export function takeActions(root, changed) {
  root.addEventListener("click", async ({ target: button, detail: clicks }) => {
    if (!(button instanceof HTMLButtonElement) || button.ariaDisabled === "true" || busy.has(button) || clicks > 1) return;
    const { post: paths, ask } = button.dataset;
    if (!paths || (ask && !confirm(ask))) return;
    busy.add(button);
    const [list, label] = [holdListOf(button), button.ariaLabel ?? `${button.textContent}`];
    announce(`${label}…`);
    const outcomes = await Promise.all(paths.trim().split(" ").map((path) => outcomeOf(path, label)));
    announce(outcomes.join(" "));
    setTimeout(() => busy.delete(button), REPEAT_GUARD_MS);
    list?.refresh();
    changed();
  });
}
