import { make } from "./base.js";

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

export default function mount(pane) {
  const graph = graphPane((position) => pane.call("select", { position }));
  pane.el.append(graph.element);
  pane.watch("svg position", (svg, position) => svg && graph.update(svg, position));
  pane.onResize(graph.settle);
}
