// Keeps the live part of the page fresh, and sends what its buttons ask for.

const PAUSE_MS = 1000;
const PATIENCE_MS = 30000;

/** @param {string} id */
const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {string} id @param {string} text */
function say(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/** @param {string} method @param {string} path */
function send(method, path) {
  const token = sessionStorage.getItem("token");
  const headers = new Headers(token ? [["Authorization", `Bearer ${token}`]] : []);
  return fetch(path, { method, headers, signal: AbortSignal.timeout(PATIENCE_MS) });
}

/**
 * Changes only what differs, so that the focus, a selection and open details stay. An element with another id is
 * replaced, so a button never comes to mean something else under the user's hand.
 * @param {Element} shown @param {Element} wanted
 */
function update(shown, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((next, place) => {
    const old = shown.childNodes[place];
    if (!old) shown.append(next);
    else if (old.isEqualNode(next)) return;
    else if (old instanceof HTMLElement && next instanceof HTMLElement && old.tagName === next.tagName && old.id === next.id) {
      for (const { name, value } of next.attributes) old.setAttribute(name, value);
      update(old, next);
    } else old.replaceWith(next);
  });
  while (shown.childNodes.length > children.length) shown.lastChild?.remove();
}

async function refresh() {
  try {
    const response = await send("GET", "dashboard");
    byId("login").hidden = response.status !== 401;
    if (response.status === 401) {
      byId("live").replaceChildren();
      return say("state", sessionStorage.getItem("token") ? "That token is wrong." : "This listener needs its admin_token.");
    }
    if (!response.ok) throw new Error(response.statusText);
    update(byId("live"), new DOMParser().parseFromString(await response.text(), "text/html").body);
    say("state", "Live. Counts are since this process started.");
  } catch {
    say("state", "Not connected: these figures are old. Trying again.");
  }
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header can hold nothing else.
  sessionStorage.setItem("token", byId("token").value.trim().replace(/[^!-~]/g, "?"));
  refresh();
});

byId("live").addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const { post, ask } = target.dataset;
  if (!post || (ask && !confirm(ask))) return;
  try {
    const response = await send("POST", post);
    const answer = await response.json();
    const result = Object.entries(answer).filter(([name]) => name !== "dry_run");
    say("notice", response.ok ? result.map(([name, value]) => `${name.replace("_", " ")}: ${value}`).join(", ") : `Refused: ${answer.detail}`);
  } catch {
    say("notice", "No answer came, so that may or may not have been done.");
  }
  setTimeout(say, 8 * PAUSE_MS, "notice", "");
  refresh();
});

for (;;) {
  if (byId("frozen").checked) say("state", "Frozen.");
  else await refresh();
  await new Promise((resolve) => setTimeout(resolve, document.hidden ? 30 * PAUSE_MS : PAUSE_MS));
}
