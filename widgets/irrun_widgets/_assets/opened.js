// A debugger that a pane has opened takes the pane's place, until the user goes back.

import { make } from "./base.js";

// The pane pushes `opened`, an id and a title, and has a call `back`.
export function showOpened(pane, own, label) {
  const title = make("b.clip");
  const page = make("div.opened", { hidden: true }, make("div.bar", {}, make("button", { onclick: () => pane.call("back") }, `← ${label}`), title));
  pane.el.append(own, page);
  let child = null;
  pane.watch("opened", (opened) => {
    child?.close();
    [own.hidden, page.hidden, title.textContent] = [Boolean(opened), !opened, opened?.title ?? ""];
    child = opened && pane.mount(opened.id, page);
  }, { always: true });
}

// A button that stays disabled while its call is under way.
export function patientButton(description, label, title, action) {
  const button = make(description, { title }, label);
  button.onclick = async (event) => {
    event.stopPropagation();
    button.setAttribute("aria-busy", (button.disabled = true));
    await action();
    button.setAttribute("aria-busy", (button.disabled = false));
  };
  return button;
}
