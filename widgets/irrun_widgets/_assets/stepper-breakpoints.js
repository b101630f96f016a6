// The list of breakpoints, and the form that adds one.

import { make, fill } from "./base.js";
import { onKeys } from "./keyboard.js";

// The label, and the hint for the text that goes with it.
const KINDS = {
  node: ["Node", "this op, or a name"],
  op: ["Op type", "this op's, or e.g. add"],
  nan: ["NaN or infinity"],
  mismatch: ["Mismatch"],
  condition: ["Condition", "output.max() > 100"],
};
const NAMES = "Python, over name, op, node, origin, inputs, outputs, output (the first), iteration, np and your own variables";

export function breakpointList(pane) {
  const text = make("input", { "aria-label": "Breakpoint", spellcheck: false });
  const kind = make("select", { "aria-label": "Kind of breakpoint" }, ...Object.entries(KINDS).map(([value, [label]]) => make("option", { value }, label)));
  const list = make("div.stepper-points");

  function adapt() {
    const hint = KINDS[kind.value][1];
    Object.assign(text, { value: "", placeholder: hint ?? "", title: kind.value === "condition" ? NAMES : "" });
    text.style.visibility = hint ? "" : "hidden";
  }
  async function add() {
    if (!(await pane.call("add_breakpoint", { kind: kind.value, text: text.value }))) return;
    text.value = "";
    pane.el.focus({ preventScroll: true }); // So that `c` goes on.
  }
  kind.onchange = adapt;
  text.onkeydown = onKeys({ Enter: add });
  adapt();

  function show(points) {
    fill(list, ...points.map((point, number) => {
      const change = (enabled) => pane.call("change_breakpoint", { number, text: point.text, enabled });
      return make("div.stepper-point", {},
        make("label.clip", { title: point.text }, make("input", { type: "checkbox", checked: point.enabled, onchange: ({ target }) => change(target.checked) }), point.text),
        make("button.quiet", { title: "Remove", "aria-label": `Remove breakpoint ${point.text}`, onclick: () => change(null) }, "×"));
    }));
  }

  const form = make("div.stepper-add", {}, make("span.label", {}, "Break on"), kind, text, make("button", { "aria-label": "Add breakpoint", onclick: add }, "Add"));
  return { element: make("div.stepper-breakpoints", {}, list, form), show };
}
