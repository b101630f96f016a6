// The frame around the panes: a header with the finding, and docks with tabs.

import { fill, make, makeSvg } from "./base.js";

const SIGNS = { culprit: "◆", fault: "✗", doubt: "?", good: "✓" };
const [ENLARGE, RESTORE] = ["M7 1h4v4M11 1 7.2 4.8M5 11H1V7M1 11l3.8-3.8", "M11 5H7V1M7 5l4-4M1 7h4v4M5 7l-4 4"];
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// A line that is cut to fit, and opens on a click.
function opening(description) {
  const line = make(description, { onclick: ({ target }) => target.closest("button") || line.classList.toggle("irrun-clip") });
  return line;
}

function header(pane, toolbar) {
  const [sign, sentence, detail] = [make("span.head-sign"), make("div.head-sentence"), opening("div.head-detail.faint.clip")];
  const finding = make("div.head-finding", { role: "status" }, sign, make("div.head-words", {}, sentence, detail));
  const [work, notes] = [make("div.head-work.faint"), opening("div.head-notes.faint.clip")];
  const error = make("div.head-error.failed", { role: "alert" });

  pane.watch("finding", (found) => {
    finding.hidden = !found;
    if (!found) return;
    const { tone, before, subject, after, position } = found;
    const link = { title: "Go to this op", onclick: () => pane.call("select_op", { position }) };
    finding.dataset.tone = tone;
    Object.assign(sign, { textContent: SIGNS[tone] ?? "", hidden: !SIGNS[tone] });
    fill(sentence, before, subject && (position === null ? subject : make("button.link", link, subject)), after);
    Object.assign(detail, { textContent: found.detail, title: found.detail });
  });
  pane.watch("judging stopped searching", (judging, stopped, searching) => {
    const text = searching ? (judging ? "Searching and comparing…" : "Searching…") : judging;
    const judge = (on, label) => make("button.quiet", { onclick: () => pane.call("judge", { on }) }, label);
    fill(work, text && make("span.spinner"), text, judging && !searching && judge(false, "Stop"), stopped && judge(true, "Compare again"));
  });
  pane.watch("notes", (all) => Object.assign(notes, { textContent: all.join(" · "), title: all.join("\n") }));
  pane.watch("error", (text) => fill(error, text));
  return make("div.head", {}, finding, make("div.head-row", {}, toolbar, notes, work), error);
}

// `move` gets the pixels that the grip has gone along its axis.
function grip(name, label, axis, move) {
  const element = make("div.grip", {
    role: "separator", tabIndex: 0, dataset: { grip: name },
    "aria-label": label, "aria-orientation": axis === "X" ? "vertical" : "horizontal",
  });
  let last = null;
  element.onpointerdown = (event) => {
    event.preventDefault();
    element.setPointerCapture(event.pointerId);
    last = event[`client${axis}`];
  };
  element.onpointermove = (event) => {
    if (last === null) return;
    move(event[`client${axis}`] - last);
    last = event[`client${axis}`];
  };
  element.onlostpointercapture = () => (last = null);
  element.onkeydown = (event) => {
    const step = { ArrowLeft: -20, ArrowUp: -20, ArrowRight: 20, ArrowDown: 20 }[event.key];
    if (!step) return;
    event.preventDefault();
    move(step);
  };
  return element;
}

function dock(pane, place, tabs, { toolbar, enlarge, single }) {
  const pages = tabs.map(() => make("div.dock-page", { role: "tabpanel" }));
  const buttons = tabs.map((tab) => {
    const extra = make("span.tab-extra", { "aria-hidden": "true" });
    const button = make("button.tab", { role: "tab", onclick: () => front(tab) }, tab.title, extra);
    pane.watchPane(tab.id, "badge busy absent", (badge, busy, absent) => {
      button.hidden = Boolean(absent);
      fill(extra, busy ? make("span.spinner") : badge && make("span.chip", {}, String(badge)));
    });
    return button;
  });
  const icon = makeSvg("path");
  const size = make("button.quiet.dock-size", { onclick: () => enlarge(place, "toggle") }, makeSvg("svg", { viewBox: "0 0 12 12" }, icon));
  const strip = make("div.dock-tabs", { hidden: single }, make("div", { role: "tablist" }, ...buttons), size);
  const element = make("div.dock", { dataset: { dock: place } }, strip, ...pages);
  let current;

  function front(tab) {
    if (Boolean(tab.wide) !== Boolean(current?.wide)) enlarge(place, tab.wide);
    current = tab;
    tabs.forEach((each, index) => {
      pages[index].hidden = each !== tab;
      buttons[index].setAttribute("aria-selected", each === tab);
    });
  }

  function showSize(large) {
    element.hidden = large !== null && large !== place;
    icon.setAttribute("d", large === place ? RESTORE : ENLARGE);
    size.title = large === place ? "Show the other panes again" : "Enlarge";
  }

  tabs.forEach((tab, index) => pane.mount(tab.id, pages[index], { toolbar, alone: single }));
  return { place, element, tabs, front, showSize };
}

export default function mount(pane) {
  const [toolbar, grid] = [make("div.tools"), make("div.docks")];
  const tabs = pane.get("tabs");
  pane.el.append(header(pane, toolbar), grid);

  let large = null;
  function enlarge(place, on) {
    large = (on === "toggle" ? large !== place : on) ? place : null;
    grid.classList.toggle("irrun-docks-one", large !== null || docks.length === 1);
    for (const each of docks) each.showSize(large);
  }

  const docks = [...new Set(tabs.map((tab) => tab.dock))].map((place) =>
    dock(pane, place, tabs.filter((tab) => tab.dock === place), { toolbar, enlarge, single: tabs.length === 1 }));
  const at = (place) => docks.find((each) => each.place === place)?.element;
  const share = (name, pixels, whole) => grid.style.setProperty(name, `${clamp((100 * pixels) / whole, 12, 85)}%`);
  grid.append(...docks.map((each) => each.element));
  at("side")?.append(grip("side", "Width of the graph", "X", (by) => share("--side", at("side").offsetWidth - by, grid.offsetWidth)));
  at("bottom")?.append(grip("bottom", "Height of the graph", "Y", (by) => share("--bottom", at("bottom").offsetHeight - by, grid.offsetHeight)));
  enlarge(null, false);
  for (const each of docks) each.front(each.tabs[0]);

  pane.watch("front", (front) => {
    const holder = docks.find((each) => each.tabs.some((tab) => tab.id === front?.id));
    if (!holder) return;
    if (large !== holder.place) enlarge(null, false);
    holder.front(holder.tabs.find((tab) => tab.id === front.id));
  });

  if (!pane.alone) return;
  // By the screen, since in VS Code and Colab the window is a frame that grows with its content.
  const root = pane.el.parentElement;
  const resize = (height) => (root.style.height = `${height}px`);
  if (tabs.length > 1 || tabs[0]?.wide) resize(clamp(screen.availHeight - 200, 640, 820));
  pane.el.append(grip("height", "Height of the debugger", "Y", (by) => resize(clamp(root.offsetHeight + by, 240, 4000))));
}
