import { make } from "./base.js";

const MOVES = {
  back: ["← Back", "Go to the previous op"],
  next: ["Next →", "Go to the next op, over any call, branch or loop"],
  into: ["↳ Into", "Enter this op's call, branch or loop"],
  out: ["↰ Out", "Leave this call, branch or loop; outside any, run to the end"],
};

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

export default function mount(pane) {
  const moves = Object.entries(MOVES).map(([move, [label, title]]) =>
    make("button", { title, name: move, onclick: () => pane.call("move", { move }) }, label));
  const details = make("div.op");
  pane.toolbar.append(...moves);
  pane.el.append(details);
  pane.keys({ n: () => pane.call("move", { move: "next" }) });
  pane.watch("op", (op) => op && details.replaceChildren(...currentOp(op)));
  pane.watch("op", (op) => moves.forEach((button) => (button.disabled = !op?.moves?.includes(button.name))), { always: true });
}
