// Keeps the keyboard with a debugger that has been clicked. To the notebook around it, plain keys are commands that
// cut, insert and convert cells.

// What the notebook still hears, to save itself and to run the cell.
const NOTEBOOK_KEYS = ["Ctrl+s", "Shift+Enter", "Ctrl+Enter", "Alt+Enter"];
const TAKES_LETTERS = "textarea, select, input:not([type=checkbox], [type=range])";
const SCOPE = "[data-key-scope]";

export function keyName({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  return `${ctrlKey || metaKey ? "Ctrl+" : ""}${altKey ? "Alt+" : ""}${shiftKey && key.length > 1 ? "Shift+" : ""}${key}`;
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

// Gives a function that stops it.
export function holdKeyboard(root) {
  // Not `data-lm-suppress-shortcuts`: on an ancestor it leaves the commands on `:focus` in force, and stops saving.
  root.addEventListener("keydown", (event) => {
    if (NOTEBOOK_KEYS.includes(keyName(event))) return;
    event.stopPropagation();
    if (!event.defaultPrevented && /^(Ctrl\+|Alt\+|(Shift\+)?F\d)/.test(keyName(event))) offerToApplication(event);
  });
  // JupyterLab takes the focus for the cell on any click, and keeps it where the click's target is redrawn or dragged.
  root.addEventListener("pointerdown", ({ target }) => {
    const scope = target.closest(SCOPE);
    if (scope && !scope.contains(root.getRootNode().activeElement)) scope.focus({ preventScroll: true });
  }, true);
  return keepFocus(root);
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
  return () => observer.disconnect();
}
