// Brings a part of the page up to date by changing only what differs, so that the focus, a selection and open details stay.

/** The page sets these itself, and the server never does. */
const OWN_ATTRIBUTES = ["open", "style"];

/** @param {Node} node */
const idOf = (node) => (node instanceof Element ? node.id : "");

/** @param {Element} element @param {string} text */
export function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** The children of an element that has `data-kept` belong to the page. @param {ChildNode} shown @param {ChildNode} wanted */
export function morph(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (!(shown instanceof HTMLElement && wanted instanceof HTMLElement)) return shown.replaceWith(wanted);
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && !OWN_ATTRIBUTES.includes(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) shown.setAttribute(name, value);
  if (!("kept" in wanted.dataset)) morphChildren(shown, wanted);
}

/**
 * An element with an id only ever becomes the one with the same id, so a row never comes to stand for another.
 * @param {Element} shown @param {Element} wanted
 */
export function morphChildren(shown, wanted) {
  const wantedIds = new Set(Array.from(wanted.children, idOf));
  const byId = new Map(Array.from(shown.children, (child) => [child.id, child]));
  for (const [id, child] of byId) if (id && !wantedIds.has(id)) child.remove();

  let next = shown.firstChild;
  for (const child of Array.from(wanted.childNodes)) {
    const isAlike = next && !idOf(next) && next.nodeName === child.nodeName;
    const match = idOf(child) ? byId.get(idOf(child)) : isAlike && next;
    if (!match) {
      shown.insertBefore(child, next);
      continue;
    }
    // Moving the match would take the focus from it, so what stands before it goes instead.
    while (next && next !== match && !idOf(next)) next = removeAndGoOn(next);
    if (next === match) next = next.nextSibling;
    else shown.insertBefore(match, next);
    morph(match, child);
  }
  while (next) next = removeAndGoOn(next);
}

/** @param {ChildNode} node */
function removeAndGoOn(node) {
  const following = node.nextSibling;
  node.remove();
  return following;
}
