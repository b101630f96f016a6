// Keeps the keyboard with a debugger that has been clicked. To the notebook around it, plain keys are commands that
// cut, insert and convert cells.

// What the notebook still hears, to save itself and to run the cell.
const NOTEBOOK_KEYS = ["Ctrl+s", "Shift+Enter", "Ctrl+Enter", "Alt+Enter"];
const TAKES_LETTERS = "textarea, select, input:not([type=checkbox], [type=range])";
const MARK = "data-lm-suppress-shortcuts";
const SCOPE = "[data-key-scope]";

export function keyName({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  return `${ctrlKey || metaKey ? "Ctrl+" : ""}${altKey ? "Alt+" : ""}${shiftKey && key.length > 1 ? "Shift+" : ""}${key}`;
}

// A field that has a use of its own for one of them lists it in `aria-keyshortcuts`.
function isForNotebook(event) {
  const name = keyName(event);
  return NOTEBOOK_KEYS.includes(name) && !event.target.getAttribute("aria-keyshortcuts")?.split(" ").includes(name);
}

// A handler for a field's `onkeydown`, from actions by the names of their keys. One that gave false would block typing.
export function onKeys(actions) {
  return (event) => void actions[keyName(event)]?.();
}

// The keys of one debugger, as a map from names to actions. A debugger that a pane has opened has its own.
export function keyScope(element) {
  const keys = new Map();
  Object.assign(element, { tabIndex: -1 }).dataset.keyScope = "";
  element.addEventListener("keydown", (event) => {
    const action = keys.get(keyName(event));
    if (event.defaultPrevented || event.target.matches(TAKES_LETTERS) || !action) return;
    event.preventDefault();
    action(event);
  });
  return keys;
}

// Keeps the keys and the focus within `root`, until the function that it returns is called.
export function holdKeyboard(root) {
  // Notebook 7 hears a key before its target does. It heeds this mark on the target only: on an ancestor, the mark
  // leaves the commands on `:focus` in force, and stops saving.
  let marked = null;
  const markTarget = (event) => {
    marked?.removeAttribute(MARK);
    marked = root.contains(event.target) && !isForNotebook(event) ? event.target : null;
    marked?.setAttribute(MARK, "true");
  };
  window.addEventListener("keydown", markTarget, true);
  root.addEventListener("keydown", (event) => {
    if (isForNotebook(event)) return;
    event.stopPropagation();
    if (!event.defaultPrevented && /^(Ctrl\+|Alt\+|(Shift\+)?F\d)/.test(keyName(event))) offerToApplication(event);
  });
  // JupyterLab takes the focus for the cell on any click, and keeps it where the click's target is redrawn or dragged.
  root.addEventListener("pointerdown", ({ target }) => {
    const scope = target.closest(SCOPE);
    if (scope && !scope.contains(root.getRootNode().activeElement)) scope.focus({ preventScroll: true });
  }, true);
  // A click on the cell's prompt selects the cell, but would leave the focus here, since this is within the cell.
  const yieldToCell = ({ target }) => {
    if (target.closest?.(".jp-InputPrompt") && root.contains(document.activeElement)) document.activeElement.blur();
  };
  document.addEventListener("pointerdown", yieldToCell, true);
  const observer = keepFocus(root);
  return () => {
    window.removeEventListener("keydown", markTarget, true);
    document.removeEventListener("pointerdown", yieldToCell, true);
    observer.disconnect();
  };
}

// From the page's body, a key can match only shortcuts of the whole application, and none that edits cells.
function offerToApplication(event) {
  if (!document.body.dispatchEvent(new KeyboardEvent("keydown", event))) event.preventDefault();
}

// When the focused element is removed, hidden or disabled, its debugger takes the focus.
function keepFocus(root) {
  const isUsable = (element) => element.isConnected && !element.disabled && element.getClientRects().length > 0;
  let [focused, scopes] = [null, []];

  function check() {
    if (!focused) return;
    const [last, active] = [focused, root.getRootNode().activeElement];
    if (active === last && isUsable(last)) return;
    focused = null;
    if (!isUsable(last) && [last, document.body, null].includes(active)) scopes.find(isUsable)?.focus({ preventScroll: true });
  }

  root.addEventListener("focusin", (event) => {
    [focused, scopes] = [event.target, event.composedPath().filter((each) => each.matches?.(SCOPE))];
  });
  root.addEventListener("focusout", () => queueMicrotask(check));
  const observer = new MutationObserver(check);
  observer.observe(root, { subtree: true, childList: true, attributeFilter: ["disabled", "hidden"] });
  return observer;
}
