// The lists of jobs, destinations and keys: their searches, their pages and their rows.
//
// While the user is at work in a list, its rows keep their places, and each shows what has become of it.

import { morph, morphChildren, say } from "./morph.js";
import { Refusal, fetchFragment } from "./server.js";
import { isOnScreen, letShrink, steadily } from "./steady.js";

const SHORTEST_PAUSE_MS = 1000;
/** A search of a large table is dear, so it is repeated only after this many times its own duration. */
const PAUSE_FACTOR = 5;
const OFF_SCREEN_PAUSE_MS = 5000;
/** A browser has six connections to a host, and the figures need one. */
const MOST_AT_ONCE = 3;
const TYPING_PAUSE_MS = 300;

class List {
  query = new URLSearchParams();
  /** The `after` of each page up to the present one. */
  pages = [""];
  next = "";
  /** An action has been taken on one of the rows that are shown. */
  wasActedOn = false;
  /** The rows that are shown are not yet those of the present search and page. */
  isChanging = true;
  /** Counts the requests, so that a late answer does not replace a newer one. */
  requests = 0;
  /** When to refresh it, which is never while a request is under way. */
  dueAt = -OFF_SCREEN_PAUSE_MS;
  typing = 0;

  /** @param {HTMLElement} element */
  constructor(element) {
    this.element = element;
    this.form = /** @type {HTMLFormElement} */ (element.querySelector("form"));
    this.status = /** @type {HTMLElement} */ (element.querySelector("[role=status]"));
    this.rows = /** @type {HTMLElement} */ (element.querySelector("ul"));
    this.readForm();
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.search();
    });
    this.form.addEventListener("input", () => {
      clearTimeout(this.typing);
      this.typing = window.setTimeout(() => this.search(), TYPING_PAUSE_MS);
    });
    this.turnButton("next").addEventListener("click", () => this.next && this.turnTo([...this.pages, this.next]));
    this.turnButton("previous").addEventListener("click", () => this.pages.length > 1 && this.turnTo(this.pages.slice(0, -1)));
    this.rows.addEventListener("toggle", () => this.showDetails(), true);
  }

  /** @param {string} way */
  turnButton(way) {
    return /** @type {HTMLElement} */ (this.form.querySelector(`[data-turn=${way}]`));
  }

  readForm() {
    for (const [name, value] of new FormData(this.form)) this.query.set(name, String(value));
  }

  search() {
    clearTimeout(this.typing);
    this.readForm();
    this.turnTo([""]);
  }

  /** @param {string[]} pages */
  turnTo(pages) {
    [this.pages, this.next, this.wasActedOn, this.isChanging] = [pages, "", false, true];
    this.refresh();
  }

  hasRows() {
    return Boolean(this.rows.querySelector("[data-row]"));
  }

  isInUse() {
    const isTouched = this.wasActedOn || this.rows.matches(":hover, :focus-within, :has(details[open])");
    return !this.isChanging && this.hasRows() && isTouched;
  }

  /** @param {URLSearchParams} query */
  async fetchRows(query) {
    const fragment = await fetchFragment(`${this.element.dataset.list}?${query}`);
    return /** @type {HTMLElement} */ (fragment.querySelector("ul"));
  }

  /** @returns {Promise<void>} */
  async refresh() {
    const [request, began] = [++this.requests, performance.now()];
    this.dueAt = Infinity;
    try {
      const page = await this.fetchRows(new URLSearchParams([...this.query, ["after", this.pages.at(-1) ?? ""]]));
      const inPlace = this.isInUse() ? await this.rowsInPlace(page) : undefined;
      if (request !== this.requests) return;
      if (!inPlace && this.pages.length > 1 && !page.querySelector("[data-row]")) return this.turnTo(this.pages.slice(0, -1));
      // The user may have begun to use the list while the answer was on its way.
      if (inPlace || !this.isInUse()) steadily(() => (inPlace ? this.showInPlace(inPlace, page) : this.showPage(page)));
      this.element.classList.remove("stale");
      await this.showDetails();
    } catch (error) {
      if (request !== this.requests) return;
      this.element.classList.add("stale");
      say(this.status, `This list is old: ${error instanceof Refusal ? error.message : "no answer came"}.`);
    }
    const now = performance.now();
    if (request === this.requests) this.dueAt = now + Math.max(SHORTEST_PAUSE_MS, PAUSE_FACTOR * (now - began));
  }

  /** @param {HTMLElement} page */
  showPage(page) {
    if (this.isChanging) letShrink(this.rows);
    [this.next, this.isChanging] = [page.dataset.next ?? "", false];
    morphChildren(this.rows, page);
    this.turnButton("next").ariaDisabled = String(!this.next);
    this.turnButton("previous").ariaDisabled = String(this.pages.length === 1);
    say(this.status, `Page ${this.pages.length}`);
  }

  /** Pairs each row that is shown with what it is now, which is nothing if it has been deleted. @param {HTMLElement} page */
  rowsInPlace(page) {
    /** @param {HTMLElement} list @param {Element} row */
    const find = (list, row) => Array.from(list.children).find((child) => child.id === row.id);
    const present = Array.from(this.rows.querySelectorAll("[data-row]:not(.gone)"), async (row) => {
      const alone = new URLSearchParams({ row: row.getAttribute("data-row") ?? "" });
      return { row, now: find(page, row) ?? find(await this.fetchRows(alone), row) };
    });
    return Promise.all(present);
  }

  /** @param {{ row: Element, now: Element | undefined }[]} pairs @param {HTMLElement} page */
  showInPlace(pairs, page) {
    const shown = new Set(Array.from(this.rows.children, (row) => row.id));
    const hasOthers = Array.from(page.children).some((row) => row.id && !shown.has(row.id));
    say(this.status, `Page ${this.pages.length}${hasOthers ? ". Search again to see other rows." : ""}`);
    for (const { row, now } of pairs) {
      if (now) morph(row, now);
      else markGone(row);
    }
  }

  async showDetails() {
    for (const details of this.rows.querySelectorAll("li:not(.gone) details[open]")) {
      // The row itself says when its job has gone, or when the server is away.
      const fragment = await fetchFragment(details.getAttribute("data-details") ?? "").catch(() => undefined);
      const body = details.lastElementChild;
      if (fragment && body) steadily(() => morphChildren(body, fragment));
    }
  }
}

/** @param {Element} row */
function markGone(row) {
  row.classList.add("gone");
  for (const why of row.querySelectorAll(".why")) say(why, "It is no longer in the store.");
  for (const button of row.querySelectorAll("button")) button.ariaDisabled = "true";
}

/** @type {WeakMap<Element, List>} */
const lists = new WeakMap();

/** Refreshes the lists that are due, and starts those that are new. */
export function refreshLists() {
  const all = Array.from(document.querySelectorAll("[data-list]"), (element) => {
    const list = lists.get(element) ?? new List(/** @type {HTMLElement} */ (element));
    lists.set(element, list);
    return { list, dueAt: list.dueAt + (isOnScreen(element) ? 0 : OFF_SCREEN_PAUSE_MS) };
  });
  const room = MOST_AT_ONCE - all.filter(({ dueAt }) => dueAt === Infinity).length;
  const due = all.filter(({ dueAt }) => dueAt <= performance.now()).sort((one, other) => one.dueAt - other.dueAt);
  for (const { list } of due.slice(0, Math.max(room, 0))) list.refresh();
}

/** Keeps the rows around a button in place until the next search, and gives their list. @param {Element} button */
export function holdListOf(button) {
  const list = lists.get(button.closest("[data-list]") ?? button);
  if (list) list.wasActedOn = true;
  return list;
}
