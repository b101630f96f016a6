// Draws a tile of shades on a canvas, and tells which cells the pointer is on.

import { make } from "./base.js";

// As in `_inspect/scale.py`.
const [SHADES, BEYOND, INFINITE, NAN] = [120, 125, 127, -128];
export const MARKS = { nan: [NAN, "×", "NaN"], above: [INFINITE, "▲", "+inf"], below: [-INFINITE, "▼", "−inf"] };
const SMALLEST_CELL = 3;
const [WIDEST_CELL, TALLEST_CELL] = [170, 44];
const [LEFT, TOP] = [30, 14]; // Room for the indices.
const FONT = 'Menlo, Consolas, "DejaVu Sans Mono", monospace';

// `[r, g, b]` for each shade.
export function palette(pane) {
  const rgb = (name) => pane.color(name).match(/\w\w/g).map((hex) => parseInt(hex, 16));
  const [none, ink, blue] = ["panel", "ink", "accent"].map(rgb);
  const orange = pane.dark ? rgb("alarm") : [222, 106, 10];
  const mix = (from, to, share) => from.map((each, index) => Math.round(each + (to[index] - each) * share));
  const colours = new Map([[NAN, rgb("purple")], [INFINITE, ink], [-INFINITE, mix(none, ink, 0.5)], [0, none]]);
  for (const [sign, hue] of [[1, orange], [-1, blue]]) {
    for (let size = 1; size <= SHADES; size++) colours.set(sign * size, mix(none, hue, 0.06 + (0.94 * size) / SHADES));
    colours.set(sign * BEYOND, mix(hue, ink, 0.6));
  }
  return { of: (shade) => colours.get(shade), css: (shade) => `rgb(${colours.get(shade)})`, beyond: BEYOND };
}

// One pixel to a cell.
export function pixels(buffer, columns, colours, canvas = make("canvas")) {
  const shades = new Int8Array(buffer);
  const image = new ImageData(columns, shades.length / columns);
  shades.forEach((shade, index) => {
    image.data.set(colours.of(shade), 4 * index);
    image.data[4 * index + 3] = 255;
  });
  Object.assign(canvas, { width: image.width, height: image.height }).getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

// Digits are dropped from a float that does not fit. Anything else is cut, and says so.
function fitted(text, room) {
  if (text.length <= room) return text;
  for (let digits = room; /[.e]/.test(text) && Number.isFinite(Number(text)) && digits > 0; digits--) {
    const forms = [Number(text).toPrecision(digits), Number(text).toExponential(digits - 1)].map((each) => each.replace("e+", "e"));
    const form = forms.find((each) => each.length <= room);
    if (form) return form;
  }
  return room < 4 ? "" : /^-?\d+$/.test(text) ? `…${text.slice(1 - room)}` : `${text.slice(0, room - 1)}…`;
}

const isDark = ([red, green, blue]) => 0.3 * red + 0.59 * green + 0.11 * blue < 135;

export function heatmap(pane, { onhover, onpick, onregion, onpan }) {
  const [canvas, cursor] = [make("canvas"), make("div.heat-cursor", { hidden: true })];
  const element = make("div.heat", { tabIndex: 0, role: "img" }, canvas, cursor);
  let shown, from, last, cellWidth, cellHeight;

  const room = () => [Math.max(element.clientHeight - TOP - 1, 1), Math.max(element.clientWidth - LEFT - 1, 1)];

  function draw(picture, map, colours) {
    const { rows, columns, worst } = (shown = picture);
    const [[height, width], ratio] = [room(), window.devicePixelRatio];
    [cellHeight, cellWidth] = [Math.min(height / rows.cells, TALLEST_CELL), Math.min(width / columns.cells, WIDEST_CELL)];
    const context = Object.assign(canvas, { width: element.clientWidth * ratio, height: element.clientHeight * ratio }).getContext("2d");
    context.setTransform(ratio, 0, 0, ratio, LEFT * ratio, TOP * ratio);
    Object.assign(context, { imageSmoothingEnabled: false, textBaseline: "middle", strokeStyle: pane.color("frame") });
    context.strokeRect(0, 0, columns.cells * cellWidth, rows.cells * cellHeight);
    context.drawImage(pixels(map.shades, columns.cells, colours), 0, 0, columns.cells * cellWidth, rows.cells * cellHeight);
    drawIndices(context);
    const centre = (index) => [((index % columns.cells) + 0.5) * cellWidth, (Math.floor(index / columns.cells) + 0.5) * cellHeight];
    const shades = new Int8Array(map.shades);
    const write = (text, index) => {
      context.fillStyle = isDark(colours.of(shades[index])) ? "#fff" : "#111";
      context.fillText(text, ...centre(index));
    };
    const [letters, marked] = [Math.floor((cellWidth - 4) / 6.1), worst.cell && (picture.maps.length === 1 || map.key === "difference")];
    const legible = map.texts && cellHeight >= 12 && (letters >= 4 || map.texts.every((text) => text.length <= letters));
    Object.assign(context, { textAlign: "center", font: `10px ${FONT}` });
    if (legible) map.texts.forEach((text, index) => write(fitted(text, letters), index));
    for (const [shade, sign] of legible ? [] : Object.values(MARKS)) {
      const places = shades.reduce((found, each, index) => (each === shade && found.push(index), found), []);
      // A few are drawn larger than their cells. Many would hide the rest, and show well enough by their colour.
      for (const index of Math.min(cellWidth, cellHeight) >= 10 || places.length <= 40 ? places : []) {
        const [x, y] = centre(index);
        context.fillStyle = colours.css(shade);
        context.fillRect(x - 5, y - 5, 10, 10);
        write(sign, index);
      }
    }
    if (worst.cell && worst.what === "worst" && (marked || legible)) {
      const [x, y] = centre(worst.cell[0] * columns.cells + worst.cell[1]);
      const [across, down] = [Math.max(cellWidth - 2, 16), Math.max(cellHeight - 2, 16)];
      for (const [colour, lineWidth] of [["paper", 3.5], ["ink", 1.5]]) {
        Object.assign(context, { strokeStyle: pane.color(colour), lineWidth }).strokeRect(x - across / 2, y - down / 2, across, down);
      }
    }
    element.setAttribute("aria-label", `${map.title}: ${map.range}`);
  }

  function drawIndices(context) {
    Object.assign(context, { fillStyle: pane.color("faint"), font: `9.5px ${FONT}` });
    const ticks = ({ axis, start, stop, step }, cell, gap) => {
      const least = Math.max(1, (gap * step) / cell);
      const every = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
      const found = [];
      for (let at = Math.ceil(start / every) * every; axis !== null && at < stop; at += every) found.push([at, ((at - start + 0.5) / step) * cell]);
      return found;
    };
    context.textAlign = "right";
    for (const [at, y] of ticks(shown.rows, cellHeight, cellHeight >= 13 ? 13 : 26)) context.fillText(at, -3, Math.min(y, room()[0] - 4), LEFT - 4);
    context.textAlign = "center";
    const long = 6 * String(shown.columns.stop).length;
    for (const [at, x] of ticks(shown.columns, cellWidth, long + 14)) if (x + long / 2 <= room()[1] + 1) context.fillText(at, x, -6);
  }

  function cellAt(event, clamp) {
    const box = element.getBoundingClientRect();
    const cell = [(event.clientY - box.top - TOP) / cellHeight, (event.clientX - box.left - LEFT) / cellWidth].map(Math.floor);
    const inside = [shown.rows, shown.columns].map(({ cells }, axis) => Math.max(0, Math.min(cell[axis], cells - 1)));
    return clamp || String(cell) === String(inside) ? inside : null;
  }

  // Outlines the cells between two corners.
  function outline(a, b = a) {
    cursor.hidden = !a;
    if (!a) return;
    const [[top, height], [left, width]] = [0, 1].map((axis) => [Math.min(a[axis], b[axis]), Math.abs(a[axis] - b[axis]) + 1]);
    const sizes = { top: TOP + top * cellHeight, left: LEFT + left * cellWidth, height: height * cellHeight, width: width * cellWidth };
    for (const [name, size] of Object.entries(sizes)) cursor.style[name] = `${size}px`;
  }

  element.onpointerdown = (event) => {
    from = shown && event.button === 0 && cellAt(event);
    if (from) element.setPointerCapture(event.pointerId);
  };
  element.onpointermove = (event) => {
    const cell = shown && cellAt(event, from);
    if (from) outline(from, cell);
    else if (String(cell) !== String(last)) onhover((last = cell));
  };
  element.onpointerleave = element.onpointercancel = () => onhover((from = last = null));
  element.onpointerup = (event) => {
    if (!from) return;
    const [a, b] = [from, cellAt(event, true)];
    from = last = null;
    if (String(a) === String(b)) return onpick(a);
    onregion([shown.rows, shown.columns].map(({ start, stop, step }, axis) =>
      [start + Math.min(a[axis], b[axis]) * step, Math.min(stop, start + (Math.max(a[axis], b[axis]) + 1) * step)]));
  };
  element.onkeydown = (event) => {
    const way = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!way || !shown?.zoomed) return;
    event.preventDefault();
    onpan(way);
  };

  return {
    element, draw, outline,
    capacity: () => room().map((size) => Math.max(1, Math.min(Math.floor(size / SMALLEST_CELL), 400))),
    closeUp: () => ({ rows: Math.max(3, Math.floor(room()[0] / 24)), columns: Math.max(3, Math.floor(room()[1] / 76)) }),
  };
}
