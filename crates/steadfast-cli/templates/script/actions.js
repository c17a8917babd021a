// Sends what the buttons ask for, once for each decision of the user's, and says what came of it.

import { holdListOf } from "./lists.js";
import { say } from "./morph.js";
import { Refusal, post } from "./server.js";

/** A press that follows the last one's answer sooner than this is taken for a slip. */
const REPEAT_GUARD_MS = 1000;
/** A row can look the same after its action, as when its job dies again. So a repeat within this time must be confirmed. */
const REPEAT_QUESTION_MS = 10000;
const NOTICE_MS = 15000;

const notice = /** @type {HTMLElement} */ (document.getElementById("notice"));
/** @type {WeakSet<Element>} */
const busy = new WeakSet();
/** When each row last had an action, and which. @type {WeakMap<Element, { paths: string, at: number }>} */
const lastActions = new WeakMap();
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
    const problem = error instanceof Refusal ? error.message : "no answer came, so it may or may not have been done";
    return { message: `${label}: ${problem}.`, redriven: undefined };
  }
}

/** @param {HTMLElement} button @param {string} paths @param {string} label */
function isConfirmed(button, paths, label) {
  const row = button.closest("[data-row]");
  const last = row && lastActions.get(row);
  const isRepeat = last && last.paths === paths && performance.now() - last.at < REPEAT_QUESTION_MS;
  const question = button.dataset.ask ?? (isRepeat && `${label}: you have just done that. Do it again?`);
  if (question && !confirm(question)) return false;
  if (row) lastActions.set(row, { paths, at: performance.now() });
  return true;
}

/** `changed` is called after each action. @param {HTMLElement} root @param {() => void} changed */
export function takeActions(root, changed) {
  root.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter" && event.target instanceof HTMLButtonElement) event.preventDefault();
  });
  root.addEventListener("click", async ({ target: button, detail: clicks }) => {
    if (!(button instanceof HTMLButtonElement) || button.ariaDisabled === "true" || busy.has(button) || clicks > 1) return;
    const [paths, label] = [button.dataset.post, button.ariaLabel ?? `${button.textContent}`];
    if (!paths || !isConfirmed(button, paths, label)) return;
    busy.add(button);
    const list = holdListOf(button);
    announce(`${label}…`);
    const outcomes = await Promise.all(paths.trim().split(" ").map((path) => outcomeOf(path, label)));
    // A button that acts on every queue tells only of those in which it did something.
    const telling = outcomes.filter((outcome) => outcome.redriven !== 0);
    announce((telling.length > 0 ? telling : outcomes).map((outcome) => outcome.message).join(" "));
    setTimeout(() => busy.delete(button), REPEAT_GUARD_MS);
    list?.refresh();
    changed();
  });
}
