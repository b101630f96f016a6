import { fill, make, makeSvg, segmented } from "./base.js";
import { MARKS, heatmap, palette, pixels } from "./heatmap.js";
import { serially } from "./serially.js";
import { axisPickers, sliders } from "./tensor-axes.js";

const KEYS = ["actual", "expected", "difference"];
const AGAINST = {
  isolated: ["Isolated", "Against the reference on the same inputs: what this op adds"],
  accumulated: ["Accumulated", "Against the reference's own run: the drift so far"],
  nothing: ["Alone", "The stepper's value, with no reference"],
};

// Heights are logarithmic, so that a single element shows.
function histogram(counts) {
  const most = Math.log1p(Math.max(...counts, 1));
  const path = counts.map((count, bin) => (count ? `M${bin} 1h.85v${-Math.max(0.18, Math.log1p(count) / most)}h-.85z` : "")).join("");
  const title = makeSvg("title", {}, "Histogram of the whole tensor, with logarithmic heights");
  return makeSvg("svg.tensor-histogram", { viewBox: `0 0 ${counts.length} 1`, preserveAspectRatio: "none" }, title, makeSvg("path", { d: path }));
}

function legend({ ramp, ends, range, counts, side, histogram: bins }, colours) {
  const count = (number, shade, sign, word) => number > 0 &&
    make("span", {}, make("i", { style: { background: colours.css(shade) } }, sign), `${number.toLocaleString("en")} ${word}`);
  const beyond = count(counts.beyond, side * colours.beyond, "", "off scale");
  return {
    scale: [histogram(bins), pixels(ramp, ramp.byteLength, colours), make("div.tensor-ends", { title: range }, ...ends.map((end) => make("span", {}, end)))],
    counts: [...Object.entries(MARKS).map(([kind, mark]) => count(counts[kind], ...mark)), beyond],
  };
}

export default function mount(pane) {
  let picture, asked, timer, hovered, retries = 0;
  const button = (label, title, onclick) => make("button", { title, onclick }, label);
  const chooser = make("select.tensor-chooser", { "aria-label": "tensor", onchange: () => pane.call("choose", { choice: Number(chooser.value) }) });
  const against = segmented(Object.fromEntries(Object.entries(AGAINST).map(([key, [label]]) => [key, label])), (value) => pane.call("compare_with", { against: value }));
  for (const each of against.children) each.title = AGAINST[each.value][1];
  const [pickers, others] = [axisPickers(pane), sliders(pane)];
  const wider = button("−", "Zoom out", () => pane.call("zoom_out"));
  const fit = button("Fit", "Show the whole slice. Drag over a region, or click an element, to zoom in", () => pane.call("zoom_out", { fit: true }));
  const worst = button("", "", () => pane.call("go_to", figures[0].map.closeUp()));
  const [finding, note, readout, empty] = [make("span.clip"), make("div.tensor-note"), make("div.tensor-readout", { role: "status" }), make("div.empty", {}, "Running up to this op…")];
  const figures = KEYS.map(figure);
  const maps = make("div.tensor-maps", {}, ...figures.map((each) => each.element));
  const type = make("span.mono");
  const head = make("div.bar", { hidden: true }, chooser, against);
  const tools = make("div.bar", {}, type, pickers.element, make("span.tools.tensor-zoom", {}, wider, fit, worst));
  const body = make("div.tensor-body", { hidden: true }, tools, others.element, note, maps, readout);
  pane.el.append(head, body, empty);

  function figure(key) {
    const probe = ([row, column]) => pane.call("probe", { key, row, column, ...asked });
    const map = heatmap(pane, {
      async onhover(cell) {
        const mine = (hovered = cell);
        for (const each of figures) each.map.outline(cell);
        const found = cell && (await probe(cell));
        if (mine === hovered && picture?.maps) read(found);
      },
      onpick: ([row, column]) => pane.call("pick", { key, row, column, ...asked, ...map.closeUp() }),
      onregion: ([rows, columns]) => pane.call("zoom", { rows, columns }),
      onpan(way) {
        const [rows, columns] = [picture.rows, picture.columns].map(({ start, stop }, axis) =>
          [start, stop].map((end) => end + way[axis] * Math.ceil((stop - start) / 3)));
        pane.call("zoom", { rows, columns });
      },
    });
    const [title, counts, scale] = [make("div.tensor-title.clip"), make("div.tensor-counts"), make("div.tensor-scale")];
    const waiting = make("div.tensor-waiting.faint");
    const element = make("div.tensor-figure", { dataset: { key } }, title, map.element, waiting, scale, counts);
    return { element, map, title, counts, scale, waiting };
  }

  function read(found) {
    const { index, values, among, what, where } = found ?? picture.worst;
    const place = index.length ? `[${index.join(", ")}]` : "";
    const about = found ? among > 1 && `worst of ${among.toLocaleString("en")} in this cell` : where || (picture.pooled > 1 && `(cells: worst of ${picture.pooled.toLocaleString("en")})`);
    finding.textContent = picture.finding;
    const first = make("div", {}, finding, place && make("span.faint", {}, found ? "at" : `${what} at`), make("b.mono", {}, place), about && make("span.faint", {}, about));
    const entries = picture.maps.filter(({ key }) => key in values);
    const range = entries.length === 1 && picture.shape.some((size) => size > 1) && make("span.faint", {}, picture.maps[0].range);
    fill(readout, first, make("div", {}, ...entries.map(({ key, title }) =>
      make("span", {}, make("span.faint", {}, `${title} `), make("span.mono", { dataset: { value: key } }, values[key]))), range));
  }

  function showChoices({ choices, chosen }) {
    const signature = JSON.stringify(choices);
    if (chooser.dataset.signature !== signature) {
      const group = (side, label) => choices.some(([each]) => each === side) &&
        make("optgroup", { label }, ...choices.map(([each, text], value) => each === side && make("option", { value }, text)));
      fill(chooser, group("outputs", "Results"), group("inputs", "Operands"));
    }
    Object.assign(chooser, { value: chosen }).dataset.signature = signature;
    head.hidden = !choices.length;
    against.hidden = !picture.against;
    against.choose(picture.against);
  }

  function paint() {
    if (!picture) return;
    showChoices(picture);
    [body.hidden, empty.hidden] = [!picture.maps, Boolean(picture.maps)];
    empty.textContent = picture.empty ?? "";
    if (!picture.maps) return;
    const colours = palette(pane);
    pickers.update(picture);
    others.update(picture, colours);
    wider.disabled = fit.disabled = !picture.zoomed;
    worst.textContent = `Go to ${picture.worst.what}`;
    Object.assign(type, { textContent: picture.type, hidden: !head.hidden });
    tools.hidden = type.hidden && picture.shape.every((size) => size === 1);
    note.textContent = picture.note;
    maps.dataset.count = picture.pending ? 3 : picture.maps.length;
    figures.forEach((each, index) => {
      const map = picture.maps[index];
      const parts = map ? legend(map, colours) : { scale: [], counts: [] };
      [each.element.hidden, each.map.element.hidden, each.waiting.hidden] = [!map && !picture.pending, !map, Boolean(map)];
      each.waiting.textContent = index === 1 ? "Replaying up to this op…" : "";
      Object.assign(each.title, { textContent: map?.title ?? "", title: map?.range ?? "" });
      fill(each.scale, ...parts.scale);
      fill(each.counts, ...parts.counts);
      each.map.outline((hovered = null));
    });
    read();
    picture.maps.forEach((map, index) => figures[index].map.draw(picture, map, colours)); // Once all sizes are settled.
  }

  const refresh = serially(async () => {
    const [height, width] = picture?.maps ? figures[0].map.capacity() : [60, 60];
    const fresh = await pane.call("draw", { height, width });
    body.setAttribute("aria-busy", !fresh); // What is on show is then of an earlier op.
    if (!fresh) return;
    [picture, asked] = [fresh, { height, width }];
    paint();
    clearTimeout(timer);
    // Not at once: a replay for each op that the user only passes would slow the stepping.
    if (fresh.pending) timer = setTimeout(() => pane.call("fetch"), 200);
    if (retries-- > 0 && misfit()) refresh(); // The room for the maps is known only once all else is drawn.
  });

  const misfit = () => picture?.maps && figures[0].map.capacity().some((cells, axis) => {
    const { start, stop, step } = [picture.rows, picture.columns][axis];
    return Math.ceil((stop - start) / cells) !== step;
  });

  pane.watch("revision", () => ((retries = 1), refresh()));
  pane.onResize(() => (paint(), misfit() && refresh()));
  pane.onTheme(paint);
  pane.onClose(() => clearTimeout(timer));
}
