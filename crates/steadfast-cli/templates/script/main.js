// Starts the dashboard, and keeps its figures fresh.

import { takeActions } from "./actions.js";
import { isFrozen, markFresh, markLoggedOut } from "./freshness.js";
import { refreshLists } from "./lists.js";
import { morphChildren } from "./morph.js";
import { Refusal, fetchFragment, hasToken, setToken } from "./server.js";
import { steadily } from "./steady.js";

const PAUSE_MS = 1000;
const HIDDEN_PAUSE_MS = 30000;

const live = /** @type {HTMLElement} */ (document.getElementById("live"));
const login = /** @type {HTMLFormElement} */ (document.getElementById("login"));
const token = /** @type {HTMLInputElement} */ (document.getElementById("token"));

/** Requests are numbered, so that a late answer does not replace a newer one. */
let [asked, shown] = [0, 0];

async function refresh() {
  const request = ++asked;
  try {
    const figures = await fetchFragment("dashboard");
    if (request < shown) return;
    shown = request;
    login.hidden = true;
    steadily(() => morphChildren(live, figures));
    markFresh(live.querySelectorAll(".incident").length);
    refreshLists();
  } catch (error) {
    // After any other failure the figures go stale, which the header says.
    if (!(error instanceof Refusal && error.status === 401) || request < shown) return;
    login.hidden = false;
    live.replaceChildren();
    markLoggedOut(hasToken() ? "That token is wrong." : "This listener needs its admin_token.");
  }
}

login.addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(token.value);
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || isFrozen() || refresh());
takeActions(live, refresh);

for (;;) {
  if (!isFrozen()) await refresh();
  await new Promise((resolve) => setTimeout(resolve, document.hidden ? HIDDEN_PAUSE_MS : PAUSE_MS));
}
