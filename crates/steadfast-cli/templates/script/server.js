// Talks to the admin listener.

/** An answer whose status is not a success. Its message is the server's own sentence. */
export class Refusal extends Error {
  /** @param {number} status @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

const PATIENCE_MS = 30000;

export const hasToken = () => Boolean(sessionStorage.getItem("token"));

/** @param {string} token */
export function setToken(token) {
  // A header can hold nothing else.
  sessionStorage.setItem("token", token.trim().replace(/[^!-~]/g, "?"));
}

/** @param {string} method @param {string} path */
async function send(method, path) {
  const headers = new Headers(hasToken() ? [["Authorization", `Bearer ${sessionStorage.getItem("token")}`]] : []);
  const response = await fetch(path, { method, headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Refusal(response.status, (await response.json()).detail);
  return response;
}

/** Gives an element whose children are the fragment at `path`. @param {string} path */
export async function fetchFragment(path) {
  const text = await (await send("GET", path)).text();
  return new DOMParser().parseFromString(text, "text/html").body;
}

/** Takes an action. @param {string} path @returns {Promise<{ message: string, redriven?: number }>} */
export async function post(path) {
  return (await send("POST", path)).json();
}
