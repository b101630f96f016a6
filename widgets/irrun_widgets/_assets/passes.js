// A slider over pass dumps, and the chosen one beside the dump before.

import { fill, make, makeSvg } from "./base.js";
import { patientButton, showOpened } from "./opened.js";
import { sideBySide, verdictChip } from "./sides.js";

const number = (index) => (index + 1).toLocaleString("en");
const named = (dump) => dump.title + (dump.of ? ` · @${dump.of}` : "");

export default function mount(pane) {
  const [dumps, blamed, finding] = ["dumps", "blamed", "finding"].map(pane.get);
  const own = make("div.own", {}, finding && make("div.sides-finding.passes-finding", {},
    make(finding.message ? "span.chip.failed" : "span.chip", {}, finding.named ? "✗ pass at fault" : "no pass named"),
    make("div", {}, finding.named && make("button.link", { title: "Go to this pass", disabled: blamed === null, onclick: () => go(blamed) }, finding.title),
      ` ${finding.reason}`, finding.message && make("pre", {}, finding.message))));
  showOpened(pane, own, "Passes");
  pane.el.dataset.failed = dumps.some((dump) => dump.failed);
  if (!dumps.length) return own.append(make("div.empty", {}, "There is no IR to show from around the pass."));

  const kindOf = (dump, at) => (at === blamed || dump.failed ? "failed" : dump.cut ? "cut" : dump.changed === false ? "" : "changed");
  const stops = dumps.flatMap((dump, at) => (kindOf(dump, at) ? [at] : []));
  let [index, unanswered] = [null, 0];

  const slider = make("input", { type: "range", min: 0, max: dumps.length - 1, "aria-label": "Dump", oninput: () => go(slider.valueAsNumber) });
  const ticks = makeSvg("svg.passes-ticks", { "aria-hidden": true }, ...["changed", "cut", "failed"].flatMap((kind) =>
    stops.filter((at) => kindOf(dumps[at], at) === kind).map((at) => {
      const x = `${(100 * at) / Math.max(1, dumps.length - 1)}%`;
      return makeSvg("line", { x1: x, x2: x, y1: kind === "changed" ? 6 : 0, y2: 12, "data-kind": kind });
    })));
  const suffix = (dump, at) => (at === blamed ? "  ✗ found" : dump.failed ? "  ✗ failed" : dump.cut ? "  (cut short)" : dump.changed === false ? "  (no change)" : "");
  const list = make("select.passes-list", { "aria-label": "Pass", onchange: () => go(list.selectedIndex) },
    ...dumps.map((dump, at) => make("option", {}, `${number(at)}. ${named(dump)}${suffix(dump, at)}`)));
  const previous = make("button", { title: "The last dump that changed anything ([)", onclick: () => jump(-1) }, "‹ Previous change");
  const next = make("button", { title: "The next dump that changes anything (])", onclick: () => jump(1) }, "Next change ›");
  const [place, lines, trouble, verdict] = [make("span.faint.clip"), make("span.faint"), make("div.passes-trouble"), make("div.sides-finding")];
  const compare = patientButton("button", "Compare values", "Run both on irrun's engine, and find the first value that differs", () => pane.call("compare", { index }));
  const debug = patientButton("button", "Debug", "Open this dump in the debugger", () => pane.call("debug", { index }));
  const sides = sideBySide(pane, { words: ["From", "To"], onLines: (summary) => (lines.textContent = summary) });
  const below = make("div.sides-below", {}, make("div.bar", {}, make("span.label", {}, "What changed"), lines, make("span.spacer"), compare), verdict, sides.changes);
  own.append(
    make("div.bar", { hidden: dumps.length < 2 }, previous, make("div.passes-track", { title: "A tick is a dump that changed; a tall one failed or is cut short" }, ticks, slider), next),
    make("div.bar.passes-name", {}, list, place, make("span.spacer"), debug, sides.views), trouble, sides.element, below);

  const stopFrom = (step) => (step > 0 ? stops.find((at) => at > index) : stops.findLast((at) => at < index));
  const jump = (step) => go(stopFrom(step));

  // Python's echo of an earlier place must not pull the slider back from under the pointer.
  async function go(at) {
    if (!dumps[at] || at === index) return;
    show(at);
    unanswered++;
    await pane.call("select", { index: at });
    unanswered--;
  }

  function show(at) {
    const [dump, compared] = [dumps[at], pane.get("compared")];
    const alone = dump.since === null && !(at === blamed && pane.get("paired"));
    slider.value = list.selectedIndex = index = at;
    slider.setAttribute("aria-valuetext", named(dump));
    [previous.disabled, next.disabled] = [-1, 1].map((step) => stopFrom(step) === undefined);
    place.textContent = [`of ${dumps.length.toLocaleString("en")}`, dump.place].filter(Boolean).join(" · ");
    [below.hidden, verdict.hidden, lines.textContent] = [alone, compared?.index !== at, ""];
    if (!verdict.hidden) fill(verdict, verdictChip(compared.verdict), make("div", {}, compared.summary));
    fill(trouble, dump.failed && at !== blamed && make("div.failed", {}, "✗ The log marks this pass as failed."),
      dump.cut && make("div.doubtful", {}, `⚠ This dump is cut short.${alone ? "" : " What it lacks may look as if the pass removed it."}`),
      dumps[dump.since]?.cut && make("div.doubtful", {}, "⚠ The dump before is cut short. What it lacks may look as if this pass added it."),
      ...(dump.messages ?? []).filter((message) => message !== finding?.message).map((message) => make("pre", {}, message)));
    const before = dump.since === null ? "" : `${number(dump.since)}. ${named(dumps[dump.since])}`;
    const title = `${number(at)}. ${named(dump)}${alone && dumps.length > 1 ? " (no earlier dump holds it)" : ""}`;
    const nothing = dump.changed === false ? "This dump is the same as the one before." : "The drawn function has the same ops, once calls are inlined and constants taken as operands. Text shows the rest.";
    sides.load({ index: at }, { titles: [before, title], alone, nothing });
  }

  pane.watch("index", (at) => !unanswered && at !== null && at !== index && show(at));
  pane.watch("compared", (compared) => compared && compared.index === index && show(index));
  pane.keys({ "[": () => own.hidden || jump(-1), "]": () => own.hidden || jump(1) });
}
