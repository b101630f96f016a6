// Python decides what is shown; this draws it and reports clicks. A model's text enters the page only as text nodes,
// or inside the SVG, where Python has escaped it.

const ROW_HEIGHT = 22;
const MOVES = {
  back: ["← Back", "Go to the previous op"],
  next: ["Next →", "Go to the next op, over any call, branch or loop"],
  into: ["↳ Into", "Enter this op's call, branch or loop"],
  out: ["↰ Out", "Leave this call, branch or loop; outside any, run to the end"],
};

function make(description, properties = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes.map((name) => `irrun-${name}`));
  element.append(...children.filter(Boolean));
  return element;
}

function graphPane(select) {
  const canvas = make("div.canvas");
  let svg, size;
  let scale = null;

  function zoom(wanted, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
    const [frame, before] = [canvas.getBoundingClientRect(), svg.getBoundingClientRect()];
    const [across, down] = [(frame.left + x - before.left) / before.width, (frame.top + y - before.top) / before.height];
    scale = Math.min(Math.max(wanted, 0.02), 3);
    svg.style.width = `${size.width * scale}px`;
    svg.style.height = `${size.height * scale}px`;
    canvas.scrollTo(across * size.width * scale - x, down * size.height * scale - y);
  }

  // Not `scrollIntoView`, which would also scroll the notebook.
  function reveal(always) {
    const node = svg.querySelector(".irrun-current");
    if (!node) return;
    const [frame, box] = [canvas.getBoundingClientRect(), node.getBoundingClientRect()];
    const [x, y] = [box.left - frame.left, box.top - frame.top];
    if (always || x < 0 || y < 30 || x + box.width > canvas.clientWidth || y + box.height > canvas.clientHeight - 30) {
      canvas.scrollBy(x - (canvas.clientWidth - box.width) / 2, y - (canvas.clientHeight - box.height) / 2);
    }
  }

  function settle() {
    if (!svg || !canvas.clientWidth) return;
    zoom(scale ?? Math.min(1, Math.max(0.85, canvas.clientWidth / size.width)));
    reveal(true);
  }

  function update(source, position) {
    const isNew = source !== size?.source;
    if (isNew) {
      canvas.innerHTML = source;
      svg = canvas.firstElementChild;
      size = { source, width: svg.viewBox.baseVal.width, height: svg.viewBox.baseVal.height };
    }
    for (const each of svg.querySelectorAll(".irrun-current")) each.classList.remove("irrun-current");
    for (const each of svg.querySelectorAll(`[data-op="${position}"]`)) each.classList.add("irrun-current");
    if (isNew) settle();
    else reveal(false);
  }

  let drag = null;
  canvas.onpointerdown = (event) => {
    const onScrollbar = event.target === canvas && (event.offsetX >= canvas.clientWidth || event.offsetY >= canvas.clientHeight);
    if (event.button || onScrollbar) return;
    drag = { x: event.clientX, y: event.clientY, left: canvas.scrollLeft, top: canvas.scrollTop, moved: false };
  };
  canvas.onpointermove = (event) => {
    if (!drag || !event.buttons) return;
    const [x, y] = [event.clientX - drag.x, event.clientY - drag.y];
    drag.moved ||= Math.hypot(x, y) > 4;
    if (!drag.moved) return;
    canvas.setPointerCapture(event.pointerId);
    canvas.scrollTo(drag.left - x, drag.top - y);
  };
  canvas.onclick = (event) => {
    const node = event.target.closest("[data-op], [data-opens]");
    if (node && !drag?.moved) select(Number(node.dataset.op ?? node.dataset.opens));
    drag = null;
  };
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const frame = canvas.getBoundingClientRect();
    zoom(scale * Math.exp(-event.deltaY / 300), event.clientX - frame.left, event.clientY - frame.top);
  };

  const fit = () => zoom(Math.min(1, canvas.clientWidth / size.width, canvas.clientHeight / size.height) * 0.99);
  const actual = () => (zoom(1), reveal(true));
  const tools = make("div.zoom", {},
    make("button", { title: "Zoom in (Ctrl+wheel)", onclick: () => zoom(scale * 1.3) }, "+"),
    make("button", { title: "Zoom out (Ctrl+wheel)", onclick: () => zoom(scale / 1.3) }, "−"),
    make("button", { title: "Show the whole graph", onclick: fit }, "Fit"),
    make("button", { title: "Show the current op at full size", onclick: actual }, "1:1"));
  return { element: make("div.drawing", {}, canvas, tools), update, settle };
}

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

function sourceLine({ location, code }) {
  return (location || code) && make("div.source", {}, make("span.faint", {}, location), make("code", {}, code));
}

function values(heading, rows) {
  if (!rows?.length) return [];
  return [make("div.heading", {}, heading), ...rows.map((row) => make("div.value", {},
    make("div", {}, make("b", {}, row.name), make("span.faint", {}, row.type), row.warning && make("span.warning", {}, row.warning)),
    make("div", {}, row.first),
    row.range && make("div.faint", {}, row.range)))];
}

function currentOp(op) {
  return [
    make("div.title", {}, op.title),
    make("div.faint", {}, [op.name, op.module].filter(Boolean).join(" in ")),
    op.attributes && make("code", {}, op.attributes),
    sourceLine(op),
    ...(op.problems ?? []).map((problem) => make("div.finding.problem", {}, `⚠ ${problem}`)),
    ...(op.checks ?? []).map((check) => make(check.passed ? "div.finding.passed" : "div.finding.failed", {}, check.text)),
    op.note && make("div.note", {}, op.note),
    op.reason && make("div.finding.failed", {}, op.reason),
    ...values("Outputs", op.outputs),
    ...values("Inputs", op.inputs),
  ].filter(Boolean);
}

function explanationPane({ sentences, lowered }) {
  const items = sentences.map((parts) => make("li", {}, ...parts.map((text, i) => (i % 2 ? make("code", {}, text) : text))));
  return make("div.explanation", {}, make("ul", {}, ...items),
    lowered && make("details", {}, make("summary", {}, "What it was lowered to"),
      make("div.lowered", {}, make("img", { src: lowered, alt: "What the culprit was lowered to" }))));
}

function culpritCard(culprit, number, select, explain) {
  const code = make("pre.code", {}, culprit.code);
  const copy = make("button.copy", {}, "Copy");
  copy.onclick = async () => {
    try {
      await navigator.clipboard.writeText(culprit.code);
      copy.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code); // Only secure pages have a clipboard.
      copy.textContent = "Selected";
    }
  };
  const ops = culprit.ops.map((op) => make("div.blame", {},
    make("button.link", { title: "Go to this op", onclick: () => select(op.position) }, op.title),
    make("span.faint", {}, [op.name, op.module].filter(Boolean).join(" in ")),
    sourceLine(op)));
  return make("div.culprit", {},
    make("div.blame", {}, make("b.badge", {}, `◆ Culprit ${number}`), make("span", {}, `${culprit.backend} fails at stage `, make("b.stage", {}, culprit.stage)),
      make("span.faint", {}, culprit.facts)),
    make("div.ops", {}, ...ops, culprit.more && make("div.faint", {}, `and ${culprit.more} more ops`)),
    make("pre.message", {}, culprit.message),
    culprit.explanation ? explanationPane(culprit.explanation)
      : make("button.explain", { title: "Try small changes, to see what the failure depends on", onclick: explain }, "Explain"),
    make("details", {}, make("summary", {}, "Reproducer"), make("div.listing", {}, code, copy)));
}

function followTheme(root) {
  const apply = () => root.classList.toggle("irrun-dark",
    document.body.matches('[data-jp-theme-light="false"], .vscode-dark, html[theme="dark"] body'));
  const observer = new MutationObserver(apply);
  for (const element of [document.documentElement, document.body]) observer.observe(element, { attributes: true });
  apply();
  return observer;
}

function render({ model, el }) {
  const select = (position) => model.send({ action: "select", position });
  const graph = graphPane(select);
  const table = tablePane(select, model.get("_table"));
  const moves = Object.entries(MOVES).map(([action, [label, title]]) =>
    make("button", { title, name: action, onclick: () => model.send({ action }) }, label));
  const find = make("button.find", { onclick: () => model.send({ action: model.get("_progress").button.action }) });
  const [place, details, findings] = [make("span.place.faint"), make("div.op"), make("div.findings")];
  const [status, error] = [make("div.status", { role: "status" }), make("div.status.failed", { role: "alert" })];
  const root = make("div.debugger", {},
    make("style", {}, `.${model.get("_marker")} { display: none; }`),
    make("div.toolbar", {}, ...moves, place, find), status, error, findings,
    make("div.notes", {}, ...model.get("_notes").map((note) => make("div", {}, note))),
    make("div.panes", {}, graph.element, details), table.element);

  function showCurrent() {
    const op = model.get("_current");
    graph.update(model.get("_svg"), op.position);
    table.update(op.position, model.get("_findings"));
    details.replaceChildren(...currentOp(op));
    place.textContent = op.place;
    showError();
    for (const button of moves) button.disabled = !op.moves?.includes(button.name);
  }

  function showError() {
    error.textContent = model.get("_error") === model.get("_current").reason ? "" : model.get("_error");
  }

  function showProgress() {
    const progress = model.get("_progress");
    const { label, disabled, hidden } = progress.button;
    Object.assign(find, { textContent: label, disabled, hidden: Boolean(hidden) });
    status.textContent = progress.status;
    status.classList.toggle("irrun-running", progress.running);
    status.classList.toggle("irrun-failed", progress.failed);
    for (const button of findings.querySelectorAll(".irrun-explain")) button.disabled = progress.running;
  }

  function showFindings() {
    findings.replaceChildren(...model.get("_findings").map((each, index) =>
      culpritCard(each, index + 1, select, () => model.send({ action: "explain", index }))));
    showProgress();
  }

  const views = {
    _svg: showCurrent,
    _current: showCurrent,
    _progress: showProgress,
    _error: showError,
    _findings: showFindings,
  };
  el.append(root);
  for (const [trait, show] of Object.entries(views)) {
    model.on(`change:${trait}`, show);
    show();
  }
  // A view is rendered before it is in the page, and a notebook detaches cells that are out of sight.
  const resized = new ResizeObserver(() => (graph.settle(), showCurrent()));
  resized.observe(graph.element);
  const theme = followTheme(root);
  return () => {
    for (const observer of [resized, theme]) observer.disconnect();
    for (const [trait, show] of Object.entries(views)) model.off(`change:${trait}`, show);
  };
}

export default { render };
