// The selected op's numbers and quantized range, above the ops to keep wide for a target.

import { copyButton, fill, make } from "./base.js";
import { onKeys } from "./keyboard.js";

function layerView({ op, name, rank, facts, notes, range }) {
  const fact = ({ label, meaning, text }) => make("div", { title: meaning }, make("div.label", {}, label), make("b", {}, text));
  return [
    make("div.precision-title", {}, make("b.mono", {}, op), make("span.faint.clip.spacer", { title: name }, name), make("span.faint", {}, rank)),
    facts.length > 0 && make("div.precision-facts", {}, ...facts.map(fact)),
    ...notes.map((note) => make("div.faint", {}, note)),
    range && make("div.precision-range", { innerHTML: range.svg }),
    range && make("div.faint.precision-caption", {}, range.caption),
  ];
}

export default function mount(pane) {
  const layer = make("div.scroll.precision-layer");
  const target = make("input", { type: "number", value: 30, step: "any", required: true, "aria-label": "Target in dB", onkeydown: onKeys({ Enter: find }) });
  const button = make("button", { onclick: () => (pane.get("busy") ? pane.call("stop") : find()) });
  const copy = copyButton("Copy names", () => pane.get("kept")?.code);
  const answer = make("div.precision-kept", { role: "status" });
  pane.el.append(layer, make("div.precision-keep", {}, make("div.bar", {}, "For", target, "dB at the outputs", button, copy), answer));

  function find() {
    if (target.reportValidity()) pane.call("keep", { snr: target.valueAsNumber });
  }

  function nameView(name, position) {
    if (position === null) return make("code", {}, name);
    return make("button.link", { title: "Go to this op", onclick: () => pane.call("select_op", { position }) }, make("code", {}, name));
  }

  pane.watch("layer", (shown) => fill(layer, ...(shown ? layerView(shown) : [make("div.empty", {}, "The ranking has no row for this op.")])));
  pane.watch("kept busy", (kept, busy) => {
    const names = kept?.names ?? [];
    button.textContent = busy ? "Stop" : "Find ops to keep";
    copy.hidden = !names.length;
    answer.classList.toggle("irrun-failed", Boolean(kept?.failed));
    fill(answer, busy && make("span.spinner"), kept && make("span", {}, kept.text), ...names.map((name, at) => nameView(name, kept.places[at])));
  });
}
