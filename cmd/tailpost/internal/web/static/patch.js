// Brings the page in line with a newer copy. It keeps each node that it can, so that a selection, the focus and a
// half-typed filter all stay.

let pointerIsDown = false;
addEventListener("pointerdown", (event) => {
  pointerIsDown = event.button === 0;
});
for (const name of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
  addEventListener(name, () => {
    pointerIsDown = false;
  });
}

export function isPointerDown() {
  return pointerIsDown;
}

// wouldLoseSelection reports whether text is selected that the newer copy does not have.
export function wouldLoseSelection(shown, newer) {
  const selection = getSelection();
  if (selection.isCollapsed || !shown.contains(selection.getRangeAt(0).commonAncestorContainer)) {
    return false;
  }
  return !newer.textContent.includes(selection.getRangeAt(0).toString());
}

// Two elements with the same identity stand for the same thing. It includes a link's address, so that the button that
// has the focus never turns into one for another event.
function identityOf(element) {
  const kind = element.classList.item(0);
  return JSON.stringify([element.tagName, element.id, kind, element.dataset.key, element.getAttribute("href")]);
}

// findCounterpart looks for the node that stands for the same thing as the newer one, from the first candidate on.
function findCounterpart(firstCandidate, newer) {
  if (newer.nodeType !== Node.ELEMENT_NODE) {
    return firstCandidate?.nodeType === newer.nodeType ? firstCandidate : null;
  }
  const identity = identityOf(newer);
  for (let candidate = firstCandidate; candidate !== null; candidate = candidate.nextSibling) {
    if (candidate.nodeType === Node.ELEMENT_NODE && identityOf(candidate) === identity) {
      return candidate;
    }
  }
  return null;
}

// removeNodes removes the siblings from the first up to the end, which it keeps. An end of null removes them all.
function removeNodes(first, end) {
  let node = first;
  while (node !== end) {
    const next = node.nextSibling;
    node.remove();
    node = next;
  }
}

function patchAttributes(shown, newer) {
  for (const name of shown.getAttributeNames()) {
    if (!newer.hasAttribute(name)) {
      shown.removeAttribute(name);
    }
  }
  for (const { name, value } of newer.attributes) {
    if (shown.getAttribute(name) !== value) {
      shown.setAttribute(name, value);
    }
  }
}

function patchChildren(shown, newer) {
  let firstUnmatched = shown.firstChild;
  for (const child of [...newer.childNodes]) {
    const counterpart = findCounterpart(firstUnmatched, child);
    if (counterpart === null) {
      shown.insertBefore(child, firstUnmatched);
      continue;
    }
    removeNodes(firstUnmatched, counterpart);
    patchNode(counterpart, child);
    firstUnmatched = counterpart.nextSibling;
  }
  removeNodes(firstUnmatched, null);
}

function patchNode(shown, newer) {
  if (shown.nodeType === Node.ELEMENT_NODE) {
    patchAttributes(shown, newer);
    patchChildren(shown, newer);
  } else if (shown.data !== newer.data) {
    shown.data = newer.data;
  }
}

// patch takes the newer copy apart. If the focus was on a row that has moved, it follows the row. If that has gone,
// the focus stays in the content.
export function patch(shown, newer) {
  const focused = shown.contains(document.activeElement) ? document.activeElement : null;
  patchNode(shown, newer);
  if (focused === null || focused.isConnected) {
    return;
  }
  const links = [...shown.querySelectorAll("a")];
  const successor = links.find((link) => identityOf(link) === identityOf(focused)) ?? shown;
  successor.focus({ preventScroll: true });
}
