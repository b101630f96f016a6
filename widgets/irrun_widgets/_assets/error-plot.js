// Isolated and accumulated error along the program, on a logarithmic scale with a lane for zero and one for infinity.

import { fill, make, makeSvg } from "./base.js";

const [LEFT, RIGHT, TOP, BOTTOM, LANE] = [42, 12, 8, 20, 14];
const NAMES = { error: "isolated", accumulated: "accumulated", faults: "fault" };

export function errorPlot(onselect) {
  const svg = makeSvg("svg", { role: "img", "aria-label": "Error along the program" });
  const [area, tip] = [make("div.plot-area", {}, svg), make("span.clip.mono")];
  const key = (series, sign) => make("span", {}, make("b", { dataset: { series } }, sign), ` ${NAMES[series]}`);
  const legend = make("span.plot-key", {}, key("error", "●"), key("accumulated", "━"), key("faults", "✗"));
  const element = make("div.plot", {}, make("div.plot-head", {}, legend, tip), area);
  const [cursor, ring] = [makeSvg("path.plot-cursor"), makeSvg("circle.plot-ring", { r: 0 })];
  let plot, row, x, y, height;

  function draw(data = plot) {
    plot = data;
    element.hidden = !plot;
    const width = area.clientWidth;
    height = area.clientHeight;
    if (!plot || !width) return;
    const { series, rows, low, high } = plot;
    const infinite = Object.values(series).some((points) => points.some(([, size]) => size === "infinite"));
    const [top, bottom] = [TOP + (infinite ? LANE : 0), height - BOTTOM - LANE];
    x = (at) => LEFT + ((at + 0.5) / rows) * (width - LEFT - RIGHT);
    y = (size) => ({ zero: bottom + LANE, infinite: TOP })[size] ?? bottom - ((size - low) / (high - low)) * (bottom - top);
    const every = Math.ceil(((high - low) * 20) / Math.max(bottom - top, 20));
    const levels = [["zero", "0"], ...(infinite ? [["infinite", "∞"]] : [])];
    for (let power = high; power >= low; power -= every) levels.push([power, power ? `1e${power}` : "1"]);
    const least = Math.max(1, (rows * 70) / width);
    const stride = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
    const places = Array.from({ length: Math.floor(rows / stride) }, (_, index) => (index + 1) * stride).filter((at) => x(at - 1) < width - 18);
    const path = (name, points, piece) => makeSvg("path", { "data-series": name, d: (points ?? []).map(([at, size], index) => piece(`${x(at)} ${y(size)}`, index)).join("") });
    svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    fill(svg,
      makeSvg("path.plot-grid", { d: levels.map(([size]) => `M${LEFT} ${y(size)}H${width - RIGHT}`).join("") }),
      ...levels.map(([size, label]) => makeSvg("text", { x: LEFT - 5, y: y(size) + 3, "text-anchor": "end" }, label)),
      makeSvg("text", { x: LEFT - 5, y: height - 4, "text-anchor": "end" }, "op"),
      ...places.map((at) => makeSvg("text", { x: x(at - 1), y: height - 4, "text-anchor": "middle" }, at.toLocaleString("en"))),
      cursor,
      path("accumulated", series.accumulated, (point, index) => (index ? `L${point}` : `M${point}h0`)),
      path("error", series.error, (point) => `M${point}h0`),
      path("faults", series.faults, (point) => `M${point}m-4 -4l8 8m0 -8l-8 8`),
      ring);
    mark(row);
  }

  function mark(current) {
    row = current;
    if (plot && x) cursor.setAttribute("d", row === null || row === undefined ? "" : `M${x(row)} ${TOP - 4}V${height - BOTTOM + 4}`);
  }

  // A fault wins over a point that is a little nearer.
  function nearest(event) {
    const box = svg.getBoundingClientRect();
    const points = Object.entries(plot.series).flatMap(([name, each]) => each.map(([at, size]) => {
      const distance = Math.hypot(box.left + x(at) - event.clientX, (box.top + y(size) - event.clientY) / 3);
      return { name, at, size, distance: distance - (name === "faults" ? 5 : 0) };
    }));
    return points.reduce((best, each) => (best && best.distance < each.distance ? best : each), null);
  }

  function hover(point) {
    legend.hidden = Boolean(point);
    ring.setAttribute("r", point ? 6 : 0);
    tip.textContent = "";
    if (!point) return;
    const { name, at, size } = point;
    ring.setAttribute("transform", `translate(${x(at)} ${y(size)})`);
    tip.textContent = `${NAMES[name]} ${{ zero: "0", infinite: "∞" }[size] ?? (10 ** size).toExponential(1)} at ${plot.names[at]}`;
  }

  svg.onpointermove = (event) => hover(nearest(event));
  svg.onpointerleave = () => hover(null);
  svg.onclick = (event) => nearest(event) && onselect(nearest(event).at);
  return { element, draw, mark };
}
