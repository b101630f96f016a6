// The program's text beside the user's Python. Only the pages of lines that are looked at are fetched.

import { make, fill, virtualList } from "./base.js";

const [ROW, PAGE, MOST_PAGES] = [18, 100, 40];
// Strings are passed over, so that a # or // in one is no comment. What follows a match is dimmed.
const ASIDE = {
  python: /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|(#)/g,
  ir: /"(?:[^"\\]|\\.)*"|(\/\/|^#loc| loc\((?!.*(?:%|\{$))|, metadata=)/g,
};

function words(line, isPython) {
  const aside = [...line.matchAll(isPython ? ASIDE.python : ASIDE.ir)].find((match) => match[1]);
  return aside ? [line.slice(0, aside.index), make("span.faint", {}, line.slice(aside.index))] : [line];
}

function column(pane, name) {
  let [side, pages, breakpoints, faults] = [null, new Map(), new Set(), new Set()];
  const list = virtualList(ROW, drawRow);
  const title = make("span.label.clip");
  const files = make("select", { hidden: true, "aria-label": "File", onchange: () => ask("look_at", Number(files.value)) });
  const choices = make("select", { hidden: true, "aria-label": "Ops of this line", title: "This line has several ops. A click on it goes to the next." });
  const note = make("div.source-note", { hidden: true });
  choices.onchange = () => pane.call("select_op", { position: Number(choices.value) });

  async function ask(method, text) {
    const answer = await pane.call(method, { text });
    if (answer) (side = null), show(answer, true);
  }

  async function fetchPage(number) {
    const ours = pages.set(number, []);
    const rows = await pane.call("page", { text: side.text, number });
    if (ours === pages && rows) keep(number, rows), list.paint();
  }

  function keep(number, rows) {
    pages.delete(number);
    pages.set(number, rows);
    if (pages.size > MOST_PAGES) pages.delete(pages.keys().next().value);
  }

  function drawRow(row) {
    const number = Math.floor(row / PAGE);
    if (!pages.has(number)) fetchPage(number);
    const [line, text = "", ops] = pages.get(number)[row % PAGE] ?? [];
    const state = row === side.span?.[0] ? "current" : row > side.span?.[0] && row < side.span[1] ? "within" : "";
    const mark = breakpoints.has(row) ? make("span.source-mark", { title: "Breakpoint" }, "●") : make("span.source-mark");
    return make(ops ? "div.source-row.source-op" : "div.source-row", { dataset: { row, state } },
      make("span.source-gutter", { title: ops ? "Set or clear a breakpoint" : "" }, mark, make("span", {}, line),
        make("span.source-fault", { title: faults.has(row) ? "An op of this line is at fault" : "" }, faults.has(row) && "✗")),
      make("span.source-text", {}, ...words(text, name === "python" || side.title === "ATen")));
  }

  // On the list, and by the row under the pointer: rows are drawn anew, also between a press and its release.
  let pressed = null;
  list.element.onpointerdown = (event) => {
    const row = event.button === 0 && event.target.closest(".irrun-source-op");
    pressed = row && { row: Number(row.dataset.row), gutter: event.target.closest(".irrun-source-gutter"), x: event.clientX, y: event.clientY };
  };
  list.element.onpointerup = ({ clientX, clientY }) => {
    if (pressed && Math.hypot(clientX - pressed.x, clientY - pressed.y) < 5) { // A drag selects text.
      pane.call(pressed.gutter ? "toggle_breakpoint" : "click", { text: side.text, row: pressed.row });
    }
    pressed = null;
  };

  function show(next, moved) {
    const isNew = next.text !== side?.text;
    if (isNew) pages = new Map();
    [side, breakpoints, faults] = [next, new Set(next.breakpoints), new Set(next.faults)];
    for (const [number, rows] of Object.entries(side.pages)) keep(Number(number), rows);
    list.element.style.setProperty("--digits", `${side.digits}ch`);
    title.textContent = side.title;
    title.title = files.title = side.path;
    files.value = side.text;
    choices.hidden = !side.choices;
    fill(choices, ...(side.choices?.ops ?? []).map(([value, label]) => make("option", { value, selected: value === side.choices.chosen }, label)));
    if (note.matches(":focus-within")) list.element.focus({ preventScroll: true });
    note.hidden = !side.note;
    fill(note, side.note, " ", side.openable && make("button.link", { onclick: () => ask("open_file", side.text) }, `Open ${side.path}`));
    list.setCount(side.count);
    if (isNew || (moved && side.span)) list.reveal(side.row);
  }

  function showFiles(titles) {
    fill(files, ...titles.map((each, index) => make("option", { value: index + 1, selected: index + 1 === side?.text }, each)));
    [files.hidden, title.hidden] = [titles.length < 2, titles.length > 1];
  }

  list.element.tabIndex = 0;
  const element = make("div.source-column", { dataset: { side: name }, hidden: true }, make("div.source-head", {}, title, files, make("span.spacer"), choices), note, list.element);
  return { element, show, showFiles, paint: () => side && list.paint(), text: () => side?.text };
}

export default function mount(pane) {
  const [ir, python] = [column(pane, "ir"), column(pane, "python")];
  const waiting = make("div.empty", {}, "Listing the program…");
  pane.el.append(make("div.source-columns", {}, waiting, ir.element, python.element));
  let [shown, listed] = [undefined, false];

  pane.watch("position marks", async (position) => {
    const answer = await pane.call("locate", { file: python.text() ?? 0 });
    if (!answer) return;
    [waiting.hidden, ir.element.hidden, python.element.hidden] = [true, false, !answer.python];
    ir.show(answer.ir, position !== shown);
    if (answer.python) python.show(answer.python, position !== shown);
    shown = position;
    if (answer.python && !listed) (listed = true), python.showFiles((await pane.call("files")) ?? []);
  });
  pane.onResize(() => [ir, python].forEach((each) => each.paint()));
}
