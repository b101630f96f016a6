// The stepper's buttons and keys, and the op that it stands on.

import { make, fill } from "./base.js";
import { onKeys } from "./keyboard.js";
import { breakpointList } from "./stepper-breakpoints.js";
import { valueList } from "./stepper-values.js";

// Key, what it does, and the label of its button in the toolbar.
const MOVES = {
  restart: ["r", "Go to the first op, and drop all edits", "Restart"],
  back: ["b", "Go to the previous op", "← Back"],
  next: ["n", "Go to the next op, over any call, branch or loop", "Next →"],
  into: ["i", "Enter this op's call, branch or loop", "Into"],
  out: ["o", "Leave this call, branch or loop; outside any, run to the end", "Out"],
  resume: ["c", "Run to the next breakpoint, or else to the end", "Continue"],
  previous_iteration: ["[", "Go to this op in the previous iteration"],
  next_iteration: ["]", "Go to this op in the next iteration"],
};
const OTHER_KEYS = [["t", "Set or clear a breakpoint on this op"], ["x", "Stop a long run"], ["?", "Show or hide these keys"]];
const PATIENCE_MS = 300;

function callStack(pane, stack, move) {
  const innermost = stack.findLast((level) => level.iteration !== null);
  const button = (name, label) => make("button.quiet", { title: `${MOVES[name][1]} (${MOVES[name][0]})`, "aria-label": name.replace("_", " "), onclick: () => move(name) }, label);
  function iteration(level) {
    const [at, of] = [level.iteration, level.iterations];
    if (level !== innermost) return make("span.faint", {}, at > of ? "final test" : `iteration ${at} of ${of}`);
    const field = make("input", { value: at, inputMode: "numeric", "aria-label": "Iteration", style: { width: `${String(of).length + 3}ch` } });
    field.onchange = () => pane.call("iterate", { number: /^\d+$/.test(field.value.trim()) ? Number(field.value) : field.value });
    const words = at > of ? [`final test, after ${of}`] : ["iteration", field, `of ${of}`];
    return make("span.stepper-iteration", {}, button("previous_iteration", "‹"), ...words, button("next_iteration", "›"));
  }
  return make("div.stepper-stack", { "aria-label": "Call stack" }, ...stack.map((level, depth) => make("div", { style: { paddingLeft: `${Math.min(depth, 6) * 10}px` } },
    make("span.faint", {}, "in"),
    make("button.link.clip", { title: "Go out to this op", onclick: () => pane.call("select", { name: level.name }) }, level.name),
    make("span.faint.clip", {}, [level.op, level.function].filter(Boolean).join(" · ")),
    level.iteration !== null && iteration(level))));
}

function findings(op) {
  return [
    op.hit && make("div.stepper-finding.doubtful", { role: "status" }, `● ${op.hit}`),
    ...(op.problems ?? []).map((problem) => make("div.stepper-finding.doubtful", {}, `⚠ ${problem}`)),
    ...(op.checks ?? []).map((check) => make(`div.stepper-finding.${check.passed ? "good" : "failed"}`, {}, check.text)),
    op.note && make("div.stepper-note", {}, op.note),
    op.reason && make("div.stepper-finding.failed", {}, op.reason),
    op.edited?.length > 0 && make("div.stepper-note", {}, `✎ Edited in this run: ${op.edited.join(", ")}. Restart drops the edits.`),
  ];
}

export default function mount(pane) {
  let [waiting, slow, timer] = [0, false, null];
  const can = (name) => !slow && pane.get("op")?.moves?.includes(name);

  // What is possible is known only once the moves under way have ended. A held key does not pile up more.
  async function move(name, event) {
    if (slow || (waiting ? event?.repeat : !can(name) && !pane.get("heading"))) return;
    waiting++;
    await pane.call("move", { move: name });
    waiting--;
  }

  // Not `disabled`, with which a button would lose the focus.
  const buttons = Object.entries(MOVES).filter(([, each]) => each[2]).map(([name, [key, title, label]]) =>
    make("button.stepper-move", { name, title: `${title} (${key})`, "aria-keyshortcuts": key, onclick: () => move(name) }, label));
  const stop = make("button.stepper-stop", { hidden: true, title: "Stop the run (x)", onclick: () => pane.call("interrupt") }, make("span.spinner"), "Stop run");
  const resume = buttons.at(-1);
  pane.toolbar.append(buttons[0], make("span.segmented", {}, ...buttons.slice(1, -1)), resume, stop);
  buttons[0].classList.add("irrun-quiet");

  const keys = make("div.stepper-keys", { hidden: true }, ...[...Object.values(MOVES), ...OTHER_KEYS].flatMap(([key, title]) => [make("kbd", {}, key), make("span", {}, title)]));
  const toggleKeys = () => {
    keys.hidden = !keys.hidden;
    help.setAttribute("aria-pressed", !keys.hidden);
    body.scrollTop = 0;
  };
  const help = make("button.quiet", { title: "Keyboard keys (?)", onclick: toggleKeys }, "Keys");
  const target = make("input", { placeholder: "Run to…", "aria-label": "Run to", title: "The name of a node, a value, an op type or a @function, then Enter", spellcheck: false });
  target.onkeydown = onKeys({ Enter: () => target.value.trim() && pane.call("run_to", { target: target.value }) });

  const [title, verdict, facts] = [make("span.stepper-title.clip"), make("span.chip"), make("div.stepper-facts")];
  const values = valueList(pane);
  const body = make("div.scroll.stepper-body", {}, keys, facts, values.element);
  const points = breakpointList(pane);
  pane.el.tabIndex = -1;
  pane.el.append(make("div.bar.stepper-head", {}, title, make("span.spacer"), target, help), body, points.element);

  const location = (op) => op.location && (pane.alone
    ? make("span.faint", {}, op.location)
    : make("button.link", { title: "Show the source", onclick: () => pane.call("show_source") }, op.location));

  function showButtons() {
    const focused = pane.el.getRootNode().activeElement;
    for (const button of buttons) button.setAttribute("aria-disabled", !can(button.name));
    [resume.hidden, stop.hidden] = [slow, !slow];
    if (focused === resume || focused === stop) (slow ? stop : resume).focus({ preventScroll: true });
    body.classList.toggle("irrun-stepper-stale", slow);
    title.title = title.textContent = (slow && pane.get("heading")) || pane.get("op")?.title || pane.get("heading") || "";
  }

  pane.keys({
    ...Object.fromEntries(Object.entries(MOVES).map(([name, [key]]) => [key, (event) => move(name, event)])),
    t: () => pane.call("toggle_breakpoint"),
    x: () => pane.call("interrupt"),
    "?": toggleKeys,
  });
  pane.watch("op heading", showButtons, { always: true });
  pane.watch("running", (running) => {
    clearTimeout(timer);
    if (running) timer = setTimeout(() => ((slow = true), showButtons()), PATIENCE_MS);
    else (slow = false), showButtons();
  }, { always: true });
  pane.onClose(() => clearTimeout(timer));
  pane.watch("verdict", (mark) => {
    Object.assign(verdict, { hidden: !mark, textContent: mark?.text ?? "" }).classList.toggle("irrun-failed", Boolean(mark?.bad));
  });
  pane.watch("op", (op) => op && fill(facts,
    op.name && make("div", {}, make("code", {}, op.name), op.module && make("span.faint", {}, ` in ${op.module}`), " ", verdict),
    op.stack?.length > 0 && callStack(pane, op.stack, move),
    (op.location || op.code) && make("div.clip", { title: op.code }, location(op), " ", make("span.mono", {}, op.code)),
    op.attributes && make("code.faint", {}, op.attributes),
    ...findings(op)));
  pane.watch("op values", (op, rows) => op && values.show(op, rows));
  pane.watch("breakpoints", (list) => points.show(list));
}
