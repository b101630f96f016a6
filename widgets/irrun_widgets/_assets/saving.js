// A field for a folder, a Save button, and a line that says how the saving went.

import { make } from "./base.js";
import { onKeys } from "./keyboard.js";
import { patientButton } from "./opened.js";

// `save()` gives Python's reply, with `saved` and `text`. It finds the folder in the result's `folder.value`.
export function saver(title, save) {
  const folder = make("input", { "aria-label": "Folder to save into", title: "A folder on the kernel's machine", spellcheck: false, onkeydown: onKeys({ Enter: () => button.click() }) });
  const said = make("div.said", { role: "status", hidden: true });
  const button = patientButton("button", "Save", title, async () => {
    const reply = await save();
    if (!reply) return;
    Object.assign(said, { textContent: reply.text, hidden: false });
    said.classList.toggle("irrun-failed", !reply.saved);
  });
  return { element: make("span.tools.saver", {}, folder, button), folder, said };
}
