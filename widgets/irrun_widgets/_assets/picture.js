// A drawing from Python in a viewport, with some of its ops marked. It opens on those if the whole would be too small.

import { make } from "./base.js";
import { viewport } from "./viewport.js";

const READABLE = 0.8;

// `onChoose(position)` is called for a click on an op, or on a folded group with the op to see in it.
export function picture(onChoose, { smallest = 0.65 } = {}) {
  let marked = [];
  const box = (position) => view.svg?.querySelector(`.node[data-op="${position}"]`);
  const view = viewport({
    onclick({ target }) {
      const { op, opens } = target.closest("[data-op], [data-opens]")?.dataset ?? {};
      if (op ?? opens) onChoose(Number(op ?? opens));
    },
    home() {
      view.fit();
      const first = marked[0] ?? view.svg.querySelector(".mark-culprit") ?? view.svg.querySelector(".node");
      if (view.scale < smallest && first) view.centreOn(first, READABLE);
    },
  });
  const empty = make("div.empty", {}, "Drawing…");
  view.element.hidden = true;

  function outline(positions) {
    for (const each of marked) each.classList.remove("irrun-picture-marked");
    marked = positions.map(box).filter(Boolean);
    for (const each of marked) each.classList.add("irrun-picture-marked");
  }

  return {
    element: make("div.picture", {}, empty, view.element),
    has: (position) => Boolean(box(position)),
    show(svg, positions = [], instead = "") {
      [view.element.hidden, empty.hidden, empty.textContent, marked] = [!svg, Boolean(svg), instead, []];
      view.show(svg);
      outline(positions);
      view.restart();
    },
    mark(positions) {
      outline(positions);
      if (marked.length && view.element.clientWidth) view.reveal(marked[0]);
    },
  };
}
