// The graph. Python draws it; this marks what changes without a new drawing, and keeps the view still across one.

import { fill, make, makeSvg } from "./base.js";
import { finder } from "./graph-find.js";
import { viewport } from "./viewport.js";

const READABLE = 0.8;

// The elements of a drawing, each with the stretch of ops that it stands for. A group's key is `kind:start:stop`.
function targets(svg) {
  return [...svg.querySelectorAll("[data-op], [data-unfolds]")].map((element) => {
    const { op, unfolds } = element.dataset;
    if (op !== undefined) return { element, start: Number(op), stop: Number(op) + 1, id: `[data-op="${op}"]` };
    const [, start, stop] = unfolds.split(":");
    return { element: element.closest(".node"), start: Number(start), stop: Number(stop), id: `[data-unfolds="${unfolds}"]`, folded: true };
  });
}

function holdsAny({ start, stop }, sorted) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < start) low = middle + 1;
    else high = middle;
  }
  return sorted[low] < stop;
}

function choice(label, options, onchange) {
  const items = Object.entries(options).map(([value, text]) => make("option", { value }, text));
  return make("select", { "aria-label": label, title: label, onchange: (event) => onchange(event.target.value) }, ...items);
}

function legendItem({ swatch, text, mark }, search) {
  const item = mark ? make("button.quiet", { title: "Find these ops", onclick: () => search(mark) }) : make("span");
  if (swatch) item.innerHTML = swatch;
  item.append(text);
  return item;
}

export default function mount(pane) {
  const select = (position) => pane.call("select_op", { position });
  const view = viewport({ onclick, home });
  const search = finder(pane, select, () => mark());
  let [boxes, drawn, revealed] = [[], {}, undefined];

  function onclick({ target }) {
    const element = target.closest("[data-breakpoint], [data-folds], [data-unfolds], [data-op], [data-opens]");
    if (!element) return;
    const { breakpoint, folds, unfolds, op, opens } = element.dataset;
    view.stay();
    if (breakpoint) pane.call("toggle_breakpoint", { position: Number(breakpoint) });
    else if (folds) pane.call("fold", { key: folds });
    else if (unfolds && !pane.get("depth")) pane.call("unfold", { key: unfolds });
    else select(Number(op ?? opens));
  }

  // A constant may have no line of its own, and is then shown by the op that reads it.
  function current() {
    const [position, host] = [pane.get("position"), pane.get("host")];
    const own = (wanted) => boxes.filter((box) => !box.folded && box.start === wanted);
    return own(position).length || host?.[0] !== position ? own(position) : own(host[1]);
  }

  const around = (position) => boxes.find((box) => position !== null && box.folded && holdsAny(box, [position]));

  function home() {
    const [box, { width, height }] = [current()[0] ?? around(pane.get("position")), view.svg.viewBox.baseVal];
    const [across, down] = [view.room[0] / width, view.room[1] / height];
    if (!box || Math.min(across, down) >= READABLE) view.fit();
    else view.centreOn(box.element, Math.min(1, Math.max(READABLE, across)));
  }

  function mark() {
    if (!view.svg) return;
    const position = pane.get("position");
    const paint = (name, elements) => {
      for (const each of view.svg.querySelectorAll(`.${name}`)) each.classList.remove(name);
      for (const each of elements) each.classList.add(name);
    };
    const holding = (sorted) => boxes.filter((box) => holdsAny(box, sorted)).map((box) => box.element);
    paint("irrun-current", current().map((box) => box.element));
    paint("irrun-around", current().length || position === null ? [] : holding([position]));
    paint("irrun-wired", view.svg.querySelectorAll(`.edge[data-from="${position}"], .edge[data-to="${position}"]`));
    paint("irrun-match", holding(search.sorted));
    paint("irrun-breaks", holding(pane.get("breakpoints") ?? []));
    search.update();
  }

  function addBreakpointDots() {
    for (const node of view.svg.querySelectorAll(".node.op, .node.fold")) {
      const [frame, { op }] = [node.querySelector("rect:last-of-type"), node.dataset];
      const dot = makeSvg("circle.dot", { cx: frame.getAttribute("x"), cy: frame.getAttribute("y"), r: 5.5 });
      if (op !== undefined && !pane.alone) {
        dot.dataset.breakpoint = op;
        dot.append(makeSvg("title", {}, "Breakpoint"));
      }
      node.append(dot);
    }
  }

  // Pairs of a place in the old drawing and a selector for the new one, best first: what was clicked, the selected
  // op, or else what is nearest to the middle.
  function landmarks(anchor) {
    const group = (key) => `[data-frame="${key}"], .fold[data-unfolds="${key}"]`;
    const [kind, start] = anchor?.from.split(":") ?? [];
    const clicked = kind === "holder" ? [`[data-op="${start}"]`, `[data-op="${start}"]`] : anchor && [group(anchor.from), group(anchor.to)];
    const old = clicked && view.svg.querySelector(clicked[0]);
    const places = boxes.map((box) => [view.locate(box.element), box.id, box.start === pane.get("position")]);
    const cost = ([{ x, y }, , chosen]) => (chosen && Math.abs(y) < view.room[1] / 2 ? -1 : Math.hypot(x, y));
    return [...(old ? [[view.locate(old), clicked[1]]] : []), ...places.sort((a, b) => cost(a) - cost(b))];
  }

  function redraw(svg, anchor, depth) {
    const afresh = !view.svg || depth !== drawn.depth;
    const places = afresh ? [] : landmarks(anchor);
    view.show(svg, { keep: true });
    boxes = targets(view.svg);
    addBreakpointDots();
    const [before, selector] = places.find(([, each]) => view.svg.querySelector(each)) ?? [];
    if (!before || depth) return view.restart();
    const after = view.locate(view.svg.querySelector(selector));
    view.pan(after.x - before.x, after.y - after.height / 2 - (before.y - before.height / 2));
    if (anchor && after.height < view.room[1]) view.reveal(view.svg.querySelector(selector));
  }

  pane.watch("svg anchor depth position host breakpoints", (svg, anchor, depth, position) => {
    if (!svg) return;
    if (svg !== drawn.svg) redraw(svg, anchor, depth);
    drawn = { svg, depth };
    mark();
    if (position === revealed || !current().length) return;
    if (revealed !== undefined) view.reveal(current()[0].element);
    revealed = position;
  });

  async function goToCurrent() {
    view.stay();
    await pane.call("reveal");
    if (current().length) view.centreOn(current()[0].element, Math.max(view.scale, 1));
  }

  const near = make("button", { title: "Show only the ops around the selected one" }, "Neighbours");
  near.onclick = () => pane.call("show_neighbours", { depth: pane.get("depth") ? 0 : Number(reach.value) });
  const reach = choice("How far to look", { 1: "1 edge", 2: "2 edges", 3: "3 edges", 5: "5 edges", 8: "8 edges" },
    (depth) => pane.call("show_neighbours", { depth: Number(depth) }));
  reach.value = 2;
  const foldAll = make("button", { title: "Fold every group", onclick: () => pane.call("fold_all").then(() => (view.stay(), view.fit())) }, "Fold all");
  const repeats = make("button", { title: "Show a repeated layer once, with a count" }, "Repeats");
  repeats.onclick = () => pane.call("show_repeats", { once: !pane.get("repeats") });
  const colours = pane.get("is_ranked") ? { ranking: "Own SNR" } : { verdict: "Verdict", error: "Max error" };
  const colour = choice("Colour by", { ...colours, time: "Time" }, (by) => pane.call("colour", { by }));
  const [legend, trail] = [make("div.graph-legend"), make("nav.graph-trail", { "aria-label": "Around the selected op" })];

  view.tools.append(make("button", { title: "Go to the selected op", "aria-label": "Go to the selected op", onclick: goToCurrent }, "◎"));
  pane.el.append(make("div.bar", {}, search.element, near, reach, foldAll, repeats), trail, view.element,
    make("div.bar.graph-foot", {}, colour, legend));
  pane.keys({ "/": search.focus });
  pane.watch("depth repeats can_fold has_repeats", (depth, once, canFold, hasRepeats) => {
    near.setAttribute("aria-pressed", Boolean(depth));
    repeats.setAttribute("aria-pressed", Boolean(once));
    if (depth) reach.value = depth;
    [reach.hidden, foldAll.hidden, repeats.hidden] = [!depth, Boolean(depth) || !canFold, Boolean(depth) || !hasRepeats];
  });
  pane.watch("trail can_fold depth", (frames, canFold, depth) => {
    trail.hidden = !canFold || Boolean(depth);
    fill(trail, ...(frames ?? []).map(({ key, text }) =>
      make("button.quiet.clip", { title: `Fold ${text}`, onclick: () => (view.stay(), pane.call("fold", { key })) }, text)));
  });
  pane.watch("legend colour has_errors", (items, by, hasErrors) => {
    colour.value = by ?? colour.options[0].value;
    for (const option of colour.options) option.disabled = option.value === "error" && !hasErrors;
    fill(legend, ...(items ?? []).map((item) => legendItem(item, search.start)));
  });
}
