// The inspector's axis pickers, and a slider for each axis that is not drawn.

import { fill, make } from "./base.js";
import { pixels } from "./heatmap.js";

export function axisPickers(pane) {
  const pick = (name) => make("select", { "aria-label": name, onchange: () => choose(name) });
  const selects = { rows: pick("rows"), columns: pick("columns") };
  const element = make("span.tools", {}, ...Object.entries(selects).map(([name, select]) => make("label.faint", {}, `${name} `, select)));
  let axes, shape;

  // Taking the other's axis swaps the two.
  function choose(name) {
    const [other, axis] = [name === "rows" ? "columns" : "rows", Number(selects[name].value)];
    pane.call("pick_axes", { [name]: axis, [other]: axes[other] === axis ? axes[name] : axes[other] });
  }

  function update(picture) {
    axes = { rows: picture.rows.axis, columns: picture.columns.axis };
    element.hidden = picture.shape.filter((size) => size > 1).length < 2;
    for (const [name, select] of Object.entries(selects)) {
      if (shape !== String(picture.shape)) fill(select, ...picture.shape.map((size, axis) => make("option", { value: axis, title: `${size} long` }, `axis ${axis}`)));
      select.value = axes[name];
    }
    shape = String(picture.shape);
  }
  return { element, update };
}

function slider(pane, axis, size) {
  const send = (index) => pane.call("slide", { axis, index });
  const bounds = { min: 0, max: size - 1, step: 1 };
  const strip = make("canvas");
  const range = make("input", { type: "range", ...bounds, "aria-label": `index on axis ${axis}`, oninput: () => send(Number((number.value = range.value))) });
  const number = make("input", { type: "number", ...bounds, "aria-label": `axis ${axis}` });
  number.onchange = () => send((number.value = range.value = Math.max(0, Math.min(size - 1, Math.round(Number(number.value))))));
  const all = make("button", { title: "Show the worst value along this axis in each cell" }, `all ${size}`);
  const track = make("span.tensor-track", { title: "The worst value at each index" }, strip, range);
  track.style.setProperty("--thumb", `max(8px, ${100 / size}cqw)`);
  let dragging = false;
  range.onpointerdown = () => (dragging = true);
  range.onpointerup = range.onpointercancel = () => (dragging = false);

  function update({ index, strip: shades }, colours) {
    pixels(shades, shades.byteLength, colours, strip);
    if (!dragging) number.value = index === null ? "" : (range.value = index);
    track.dataset.folded = index === null;
    all.setAttribute("aria-pressed", index === null);
    all.onclick = () => send(index === null ? Number(range.value) : null);
  }
  return { element: make("div.tensor-slider", {}, make("span.faint", {}, `axis ${axis}`), track, number, all), update };
}

export function sliders(pane) {
  const element = make("div.tensor-sliders");
  let [made, signature] = [[], ""];

  // They are kept while the axes are, since one may be in the middle of a drag.
  function update({ others, shape }, colours) {
    const axes = JSON.stringify(others.map(({ axis }) => [axis, shape[axis]]));
    if (axes !== signature) {
      [made, signature] = [others.map(({ axis }) => slider(pane, axis, shape[axis])), axes];
      fill(element, ...made.map((each) => each.element));
    }
    made.forEach((each, index) => each.update(others[index], colours));
  }
  return { element, update };
}
