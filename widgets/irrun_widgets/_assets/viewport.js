// A picture that pans and zooms, for any pane. It fills the room that a flex column gives it, or set its height.
//
//   const picture = viewport();  parent.append(picture.element);  picture.show(svgThatPythonEscaped);
//
// Dragging pans; Ctrl+wheel and pinching zoom. The plain wheel scrolls the notebook until the picture has been clicked.
// Options: `onclick(event)` for a click that was not a drag; `home()` for where to look until the user moves, if not `fit`.

import { make } from "./base.js";

const [SMALLEST, LARGEST, MARGIN] = [0.02, 3, 56];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export function viewport({ onclick, home } = {}) {
  const sheet = make("div.sheet");
  const canvas = make("div.canvas", { tabIndex: 0, "aria-label": "Drawing. Arrow keys pan, + and − zoom, 0 fits." }, sheet);
  // `centre` is the point of the picture in the middle of the canvas, and `room` the canvas's size when it was noted.
  let [svg, size, scale, centre, room, moved] = [null, null, 1, [0, 0], [0, 0], false];

  // The sheet has half a canvas of blank around the picture, so the scroll offset is the point in the middle.
  function look(x, y, wanted = scale) {
    if (!svg) return;
    scale = clamp(wanted, SMALLEST, LARGEST);
    room = [canvas.clientWidth, canvas.clientHeight];
    centre = [clamp(x, 0, size[0]), clamp(y, 0, size[1])];
    sheet.style.padding = `${room[1] / 2}px ${room[0] / 2}px`;
    Object.assign(svg.style, { width: `${size[0] * scale}px`, height: `${size[1] * scale}px` });
    canvas.scrollTo(centre[0] * scale, centre[1] * scale);
  }

  const middle = () => [canvas.scrollLeft / scale, canvas.scrollTop / scale];
  const pan = (right, down) => look(middle()[0] + right / scale, middle()[1] + down / scale);

  // Where an element of the picture is, in pixels from the middle of the canvas.
  function locate(element) {
    const [frame, { left, top, width, height }] = [canvas.getBoundingClientRect(), element.getBoundingClientRect()];
    const [x, y] = [left + width / 2 - frame.left - frame.width / 2, top + height / 2 - frame.top - frame.height / 2];
    return { x, y, width, height };
  }

  function zoom(factor, clientX, clientY) {
    const [frame, wanted] = [canvas.getBoundingClientRect(), clamp(scale * factor, SMALLEST, LARGEST)];
    const offset = clientX === undefined ? [0, 0] : [clientX - frame.left - frame.width / 2, clientY - frame.top - frame.height / 2];
    moved = true;
    look(...middle().map((value, axis) => value + offset[axis] * (1 / scale - 1 / wanted)), wanted);
  }

  function fit() {
    if (svg) look(size[0] / 2, size[1] / 2, Math.min(1, canvas.clientWidth / size[0], canvas.clientHeight / size[1]));
  }

  // As near to having `element` in the middle as is possible without showing blank in place of picture.
  function centreOn(element, wanted = scale) {
    const { x, y, width, height } = locate(element);
    const target = [middle()[0] + x / scale, middle()[1] + y / scale];
    const fits = [width / scale, height / scale].map((extent, axis) => extent * wanted < room[axis]);
    look(...target.map((value, axis) => {
      const half = Math.min(room[axis] / wanted, size[axis]) / 2;
      return fits[axis] ? clamp(value, half, size[axis] - half) : value;
    }), wanted);
  }

  // Moves as little as it can. Not `scrollIntoView`, which would also scroll the notebook.
  function reveal(element) {
    const { x, y, width, height } = locate(element);
    const beyond = (offset, extent, axis) => {
      const free = Math.max(0, (room[axis] - extent) / 2);
      return Math.abs(offset) <= free ? 0 : offset - Math.sign(offset) * Math.max(0, free - (axis ? 2 : 0.5) * MARGIN);
    };
    if (Math.abs(x) > room[0] || Math.abs(y) > room[1]) centreOn(element);
    else pan(beyond(x, width, 0), beyond(y, height, 1));
  }

  function goHome() {
    if (!svg || !canvas.clientWidth) return;
    look(...centre);
    if (!moved) (home ?? fit)();
  }

  function restart() {
    moved = false;
    goHome();
  }

  // With `keep`, the zoom and the place stay, for the caller to adjust. Without, it starts afresh.
  function show(source, { keep = false } = {}) {
    if (svg && canvas.clientWidth) centre = middle();
    sheet.innerHTML = source;
    svg = sheet.querySelector("svg");
    size = svg && [svg.viewBox.baseVal.width, svg.viewBox.baseVal.height];
    if (keep) look(...centre);
    else restart();
  }

  const pointers = new Map();
  let dragged = false;
  canvas.onpointerdown = (event) => {
    if (event.button) return;
    if (event.isPrimary) pointers.clear();
    pointers.set(event.pointerId, [event.clientX, event.clientY]);
    dragged = pointers.size > 1;
  };
  canvas.onpointermove = (event) => {
    const [last, now] = [pointers.get(event.pointerId), [event.clientX, event.clientY]];
    if (!last || !event.buttons || !(dragged ||= Math.hypot(now[0] - last[0], now[1] - last[1]) > 4)) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, now);
    const other = [...pointers.values()].find((each) => each !== now);
    const apart = (point) => Math.hypot(point[0] - other[0], point[1] - other[1]) || 1;
    moved = true;
    if (other) zoom(apart(now) / apart(last), ...other);
    else pan(last[0] - now[0], last[1] - now[1]);
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => void pointers.delete(event.pointerId);
  canvas.onclick = (event) => {
    if (!dragged) onclick?.(event);
    dragged = false;
  };
  canvas.addEventListener("wheel", (event) => {
    moved ||= canvas.matches(":focus");
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(-clamp(event.deltaY, -25, 25) / 100), event.clientX, event.clientY); // A notch is far larger than a pinch's step.
  }, { passive: false });
  canvas.onscroll = () => {
    if (canvas.clientWidth === room[0] && canvas.clientHeight === room[1] && room[0]) centre = middle();
  };

  const fitAndStay = () => ((moved = true), fit());
  const keys = { "+": () => zoom(1.3), "=": () => zoom(1.3), "-": () => zoom(1 / 1.3), 0: fitAndStay };
  canvas.onkeydown = (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  };

  const tools = make("div.zoom", {},
    make("button", { title: "Zoom in (Ctrl+wheel, or pinch)", "aria-label": "Zoom in", onclick: keys["+"] }, "+"),
    make("button", { title: "Zoom out (Ctrl+wheel, or pinch)", "aria-label": "Zoom out", onclick: keys["-"] }, "−"),
    make("button", { title: "Show the whole picture", onclick: fitAndStay }, "Fit"));
  // A view is rendered before it is in the page, and a notebook detaches cells, which loses their scroll offsets.
  new ResizeObserver(() => requestAnimationFrame(goHome)).observe(canvas);
  return {
    element: make("div.viewport", {}, canvas, tools),
    tools, show, restart, fit, pan, locate, centreOn, reveal,
    stay: () => void (moved = true),
    get svg() { return svg; },
    get scale() { return scale; },
    get room() { return room; },
  };
}
