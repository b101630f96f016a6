import { make } from "./base.js";

const ROW_HEIGHT = 22;

// Only the rows in view are in the page, since a program may have tens of thousands.
function tablePane(select, { summary, error, columns = [], rows = [] }) {
  const body = make("div.rows");
  const cells = (texts, role) => texts.map((text) => make("span", { title: text, role }, text));
  const head = make("div.row.head", { role: "row" }, ...cells(columns, "columnheader"));
  const scroller = make("div.table", { role: "table", hidden: !rows.length }, head, body);
  scroller.dataset.columns = columns.length;
  body.style.height = `${rows.length * ROW_HEIGHT}px`;
  const caveat = make("span.faint");
  let position, blamed;

  function paint() {
    const first = Math.max(0, Math.floor(scroller.scrollTop / ROW_HEIGHT) - 10);
    body.style.paddingTop = `${first * ROW_HEIGHT}px`;
    body.replaceChildren(...rows.slice(first, first + 40).map((row) => {
      const element = make("div.row", { role: "row", onclick: () => select(row.position) }, ...cells(row.cells, "cell"));
      element.dataset.verdict = row.verdict;
      element.classList.toggle("irrun-current", row.position === position);
      element.classList.toggle("irrun-blamed", blamed.has(row.position));
      return element;
    }));
  }

  function update(current, culprits) {
    [position, blamed] = [current, new Set(culprits.flatMap((culprit) => culprit.ops.map((op) => op.position)))];
    const top = rows.findIndex((row) => row.position === position) * ROW_HEIGHT;
    const room = scroller.clientHeight - 2 * ROW_HEIGHT;
    caveat.textContent = culprits.length && rows.length ? ` These verdicts are not about ${culprits[0].backend}.` : "";
    if (top >= 0 && (top < scroller.scrollTop || top > scroller.scrollTop + room)) {
      scroller.scrollTop = top - ROW_HEIGHT * Math.floor(room / 2 / ROW_HEIGHT);
    }
    paint();
  }

  scroller.onscroll = paint;
  const caption = make(error ? "div.caption.failed" : "div.caption", {}, error ?? summary, caveat);
  return { element: make("div.comparison", {}, caption, scroller), update };
}

export default function mount(pane) {
  let table;
  pane.watch("table", (content) => {
    table = tablePane((position) => pane.call("select", { position }), content);
    pane.el.replaceChildren(table.element);
    table.update(pane.get("position"), []);
  });
  pane.watch("position", (position) => table.update(position, []));
}
