import { fill, make, virtualList } from "./base.js";
import { errorPlot } from "./error-plot.js";
import { serially } from "./serially.js";

const ROW_HEIGHT = 22;
const CHARACTER = 7; // About, in pixels.
const PAGE = 300;
// How many characters a column may be given, and may be squeezed to while the main ones share the width.
const [WIDEST, NARROWEST] = [44, { name: 14, op: 26, type: 22, values: 24, note: 16 }];

export default function mount(pane) {
  let overview, shown = [], everything = false;
  let page = { start: 0, rows: [] }, wanted, count = 0, arranged;
  const settings = () => pane.get("settings");
  const arrange = (changes) => pane.call("arrange", { ...settings(), text: filter.value, ...changes });

  const filter = make("input", { type: "search", placeholder: "Filter", "aria-label": "filter", oninput: () => arrange({}) });
  const [chips, status, offer] = [make("span.tools"), make("span.table-status.faint.clip"), make("span.tools")];
  const more = make("button.quiet", { onclick: () => ((everything = !everything), layOut()) }, "All columns");
  const [caption, empty] = [make("div.table-caption"), make("div.empty")];
  const list = virtualList(ROW_HEIGHT, drawRow);
  const head = make("div.table-row.table-head", { role: "row" });
  const heading = make("div.table-heading", {}, head);
  const nothing = make("div.table-nothing.faint", { hidden: true }, "No row matches.");
  const table = make("div.table", { role: "table" }, heading, nothing, list.element);
  const plot = errorPlot((row) => pane.call("select", { row }));
  const bar = make("div.bar", { hidden: true }, filter, chips, status, offer, more);
  const body = make("div.table-body", { hidden: true }, table, plot.element);
  pane.el.append(caption, bar, body, empty);

  list.element.tabIndex = 0;
  list.element.addEventListener("scroll", () => (heading.scrollLeft = list.element.scrollLeft));
  // Not a click: the rows may be drawn anew between the press and the release.
  list.element.onpointerdown = (event) => {
    const row = event.target.closest("[data-row]")?.dataset.row;
    if (row !== undefined && event.button === 0) pane.call("select", { row: Number(row) });
  };
  list.element.onkeydown = (event) => {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (by) (event.preventDefault(), pane.call("move", { by }));
  };

  function drawRow(place) {
    const row = page.rows[place - page.start];
    if (page.arranged !== arranged || place < page.start || place >= page.start + PAGE) ((wanted = place), load());
    if (!row) return make("div.table-row");
    const cells = shown.map(({ name, numeric, index }) =>
      make("span", { role: "cell", title: row.cells[index], dataset: { column: name, numeric } }, row.cells[index]));
    const dataset = { row: row.row, verdict: row.verdict, fault: row.fault, blamed: pane.get("blamed").includes(row.row) };
    return make("div.table-row", { role: "row", "aria-selected": row.row === pane.get("row"), dataset }, ...cells);
  }

  const load = serially(async () => {
    const [start, key] = [Math.max(0, wanted - PAGE / 2), arranged];
    if (page.start === start && page.arranged === key) return;
    const rows = await pane.call("rows", { start, count: PAGE });
    if (!rows) return;
    page = { start, rows, arranged: key };
    list.paint();
  });

  function layOut() {
    const all = overview.columns.map((column, index) => {
      const most = Math.min(column.width, WIDEST);
      return { ...column, index, most, least: everything ? most : Math.min(most, NARROWEST[column.name] ?? most) };
    });
    shown = all.filter(({ main }) => main || everything);
    const needed = () => shown.reduce((sum, { least }) => sum + least * CHARACTER + 10, 20);
    while (!everything && shown.length > 5 && needed() > table.clientWidth) shown.pop();
    const sizes = shown.map(({ least, most }) => [least, most]);
    const last = (index) => index === sizes.length - 1 && !shown[index].numeric;
    table.style.setProperty("--columns", sizes.map(([least, most], index) => `minmax(${least}ch, ${last(index) ? "1fr" : `${most + 0.2}ch`})`).join(" "));
    table.style.setProperty("--least", `calc(${sizes.reduce((sum, [least]) => sum + least, 0)}ch + ${10 * sizes.length + 10}px)`);
    more.setAttribute("aria-pressed", everything);
    more.hidden = !everything && shown.length === all.length;
    const { sort, descending, verdicts } = settings();
    fill(head, ...shown.map(({ name, numeric }) => {
      // Numbers start with the largest. A third click goes back to the program's order.
      const next = sort !== name ? { sort: name, descending: numeric } : descending === numeric ? { descending: !descending } : { sort: null };
      const order = sort !== name ? "none" : descending ? "descending" : "ascending";
      const label = make("button", { onclick: () => arrange(next) }, name.replace("_", " "), { descending: " ▾", ascending: " ▴" }[order]);
      return make("span", { role: "columnheader", "aria-sort": order, dataset: { column: name, numeric } }, label);
    }));
    fill(chips, ...overview.verdicts.map(({ name, label, count: number, fault }) => {
      const on = verdicts.includes(name);
      const onclick = () => arrange({ verdicts: on ? verdicts.filter((each) => each !== name) : [...verdicts, name] });
      return make("button.quiet", { onclick, title: "Show only these", "aria-pressed": on, dataset: { fault } }, `${label} ${number.toLocaleString("en")}`);
    }));
    list.paint();
  }

  const locate = serially(async () => {
    const key = JSON.stringify([pane.get("version"), settings()]);
    const found = await pane.call("locate");
    if (!found || !overview) return;
    const rearranged = key !== arranged;
    arranged = key;
    nothing.hidden = (count = found.count) > 0;
    list.setCount(count);
    // Whoever sorts wants to see what comes first.
    if (rearranged && (settings().sort || found.place === null)) list.reveal(0);
    else if (found.place !== null) list.reveal(found.place);
    showStatus();
  });

  function showStatus() {
    const filtered = overview && count < overview.rows && `${count.toLocaleString("en")} of ${overview.rows.toLocaleString("en")} ops`;
    status.textContent = pane.get("judging") || filtered || "";
  }

  pane.watch("version", async () => {
    const fresh = await pane.call("overview");
    if (fresh === undefined) return;
    [overview, page, count] = [fresh, { start: 0, rows: [] }, 0]; // The old rows had other columns.
    bar.hidden = body.hidden = !overview;
    empty.hidden = Boolean(overview);
    if (!overview) return;
    filter.value ||= settings().text;
    plot.draw(overview.plot);
    layOut();
    locate();
  });
  pane.watch("settings", () => overview && (layOut(), locate()));
  pane.watch("row", (row) => (plot.mark(row), overview && locate()));
  pane.watch("blamed", () => list.paint());
  pane.watch("summary judging unjudged backends", (summary, judging, unjudged, backends) => {
    empty.textContent = judging || unjudged || "Nothing has been run yet.";
    caption.textContent = [pane.alone && summary, summary && unjudged].filter(Boolean).join(" "); // The debugger's header has the summary.
    fill(offer, backends.length > 0 && make("span.faint", {}, "Compare on"),
      ...backends.map((backend) => make("button", { onclick: () => pane.call("compare", { backend }) }, backend)));
    showStatus();
  });
  pane.onResize(() => overview && (plot.draw(), layOut()));
}
