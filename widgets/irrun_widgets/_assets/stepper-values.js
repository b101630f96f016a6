// The current op's outputs and inputs, and the form that edits one.

import { make, fill } from "./base.js";
import { onKeys } from "./keyboard.js";

export function valueList(pane) {
  const element = make("div");
  let form = null;

  function close() {
    if (form?.matches(":focus-within")) pane.el.focus({ preventScroll: true });
    form?.remove();
    form = null;
  }

  function edit(op, side, row, place) {
    const again = form?.parentNode === place;
    close();
    if (again) return;
    const index = make("input.stepper-index", { placeholder: "all", "aria-label": "Index", spellcheck: false });
    const expression = make("input.stepper-expression", { placeholder: "old * 2", "aria-label": "New value", spellcheck: false });
    async function apply() {
      const request = { op: op.name, side, at: row.at, index: index.value, expression: expression.value };
      if (expression.value.trim() && (await pane.call("edit", request))) close();
    }
    form = make("div.stepper-edit", { dataset: { key: JSON.stringify([op.name, side, row.at]) } },
      make("div", {}, "[", index, "] =", expression, make("button.primary", { onclick: apply }, "Set"), make("button.quiet", { onclick: close }, "Cancel")),
      make("div.faint", {}, "A NumPy index, and Python in which ", make("code", {}, "old"), " is that part."));
    for (const field of [index, expression]) field.onkeydown = onKeys({ Enter: apply, Escape: close });
    place.append(form);
    expression.focus({ preventScroll: true });
    const scroller = element.parentNode;
    scroller.scrollTop += Math.max(0, form.getBoundingClientRect().bottom - scroller.getBoundingClientRect().bottom + 6);
  }

  function value(op, side, row) {
    const inspect = () => pane.call("inspect", { side, at: row.at });
    const name = row.at && !pane.alone
      ? make("button.link.clip", { title: `Open ${row.name} in the tensor inspector`, onclick: inspect }, row.name)
      : make("span.clip", { title: row.name }, row.name);
    const place = make("div.stepper-value", {},
      make("div", {}, name, make("span.faint.clip", { title: row.type ?? "" }, row.type), row.warning && make("span.chip.failed", {}, row.warning), make("span.spacer"),
        row.at && op.editable && make("button.quiet", { "aria-label": `Edit ${row.name}`, title: "Change this value and go on", onclick: () => edit(op, side, row, place) }, "Edit")),
      row.at && make("div", {}, make("span", {}, row.pending ? "…" : row.first), make("span.faint", {}, row.range)));
    // Statistics that come late must not take away what is being typed.
    if (form?.dataset.key === JSON.stringify([op.name, side, row.at])) place.append(form);
    return place;
  }

  function show(op, rows) {
    const focused = form?.querySelector(":focus");
    fill(element, ...["outputs", "inputs"].flatMap((side) => (rows[side].length
      ? [make("div.label", {}, side), ...rows[side].map((row) => value(op, side, row))]
      : [])));
    if (form?.isConnected) focused?.focus({ preventScroll: true });
    else form = null;
  }

  return { element, show };
}
