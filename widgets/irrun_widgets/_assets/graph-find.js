// The graph's search box. Typing marks the matches; Enter and the arrows select them in turn.

import { make } from "./base.js";
import { keyName } from "./keyboard.js";

export function finder(pane, select, onchange) {
  const input = make("input", { type: "search", placeholder: "Find name, op or line", "aria-label": "Find", spellcheck: false });
  const tally = make("span.faint", { role: "status" });
  const arrow = (label, sign, step) => make("button.quiet", { title: label, "aria-label": label, onclick: () => move(step) }, sign);
  const arrows = [arrow("Previous match", "↑", -1), arrow("Next match", "↓", 1)];
  // `best` is where the first Enter goes. `asked` is the op last gone to, until the selection has caught up with it.
  let [sorted, best, asked, answered] = [[], undefined, undefined, Promise.resolve()];

  function ask() {
    const query = input.value;
    input.setAttribute("aria-keyshortcuts", query.trim() ? "Enter Shift+Enter" : "");
    answered = pane.call("find", { query }).then((found) => {
      if (!found || query !== input.value) return;
      [best, sorted] = [found[0], [...found].sort((a, b) => a - b)];
      onchange();
    });
  }

  async function move(step) {
    await answered;
    if (!sorted.length) return;
    const from = asked ?? pane.get("position") ?? -1;
    const following = step > 0 ? sorted.find((each) => each > from) ?? sorted[0] : sorted.findLast((each) => each < from) ?? sorted.at(-1);
    const target = (asked = step > 0 ? best ?? following : following);
    best = undefined;
    await select(target);
    if (asked === target) asked = undefined;
  }

  function update() {
    const [index, total] = [sorted.indexOf(pane.get("position")), sorted.length.toLocaleString("en")];
    tally.textContent = !sorted.length ? "No match" : index < 0 ? `${total} found` : `${(index + 1).toLocaleString("en")} of ${total}`;
    tally.hidden = !input.value.trim();
    for (const each of arrows) each.hidden = !sorted.length;
  }

  input.oninput = ask;
  input.onkeydown = (event) => {
    if (!input.value.trim() || !["Enter", "Shift+Enter"].includes(keyName(event))) return;
    event.preventDefault();
    move(event.shiftKey ? -1 : 1);
  };
  update();
  return {
    element: make("div.graph-find", {}, input, tally, ...arrows),
    update,
    get sorted() { return sorted; },
    focus: () => (input.focus({ preventScroll: true }), input.select()),
    start: (query) => (input.value !== query && ((input.value = query), ask()), move(1)),
  };
}
