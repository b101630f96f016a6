// The groups of failures, as a table whose rows are the bars of a chart, and the cases of the chosen one.

import { fill, make, virtualList } from "./base.js";
import { patientButton, showOpened } from "./opened.js";

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export default function mount(pane) {
  const [groups, totals] = [pane.get("groups"), Object.entries(pane.get("totals")).filter(([, count]) => count)];
  const own = make("div.own", {}, make("div.triage-top", {}, make("div", {}, pane.get("summary")),
    make("div.triage-totals", {}, ...totals.map(([kind, count]) => make("span", { dataset: { kind }, style: { flexGrow: count }, title: `${count} ${kind}` },
      make("i"), `${count.toLocaleString("en")} ${kind}`)))));
  showOpened(pane, own, "Triage");
  if (!groups.length) return own.append(make("div.empty", {}, "No case failed."));

  const most = groups.reduce((count, group) => Math.max(count, group.count), 0);
  const rows = groups.map((group, index) => make("button.triage-group", { title: [group.message, group.ops].filter(Boolean).join("\n\n"), dataset: { stage: group.stage }, onclick: () => pane.call("select", { group: index }) },
    make("span.triage-count", {}, group.count.toLocaleString("en")), make("span", {}, make("i.triage-bar", { style: { width: `${(100 * group.count) / most}%` } })),
    make("span.triage-count.faint", {}, group.share), make("span", {}, group.stage), make("span.mono.clip", {}, group.op), make("code.triage-message", {}, group.message)));
  const head = make("div.triage-group.triage-head", {}, make("span.triage-count", {}, "Cases"), make("span"),
    make("span.triage-count", { title: "Of the failures" }, "Share"), ...["Stage", "Op", "Message"].map((name) => make("span", {}, name)));
  let cases = [];
  const list = virtualList(58, (index) => {
    const { case: name, entry, ops, message } = cases[index];
    const open = patientButton("button.link.clip", name, "Open this case in the debugger", () => pane.call("debug", { case: name }));
    return make("div.triage-case", { onclick: () => getSelection().isCollapsed && open.click() },
      make("div", {}, open, make("span.faint.clip", {}, [entry, ops ? counted(ops, "op") : ""].filter(Boolean).join(" · "))), make("code.triage-message", { title: message }, message));
  });
  const heading = make("div.bar.triage-heading");
  own.append(make("div.scroll.triage-groups", {}, head, ...rows), heading, list.element);

  pane.watch("group", async (group) => {
    if (group === null) return;
    rows.forEach((row, index) => row.setAttribute("aria-pressed", index === group));
    const found = await pane.call("cases", { group });
    if (!found || group !== pane.get("group")) return;
    cases = found;
    fill(heading, make("span.label", {}, counted(cases.length, "case")), make("span.faint", {}, "Smallest first. Click one to open it in the debugger."));
    list.element.scrollTop = 0;
    list.setCount(cases.length);
  });
  pane.onResize(list.paint);
  pane.watch("opened", (opened) => opened || list.paint());
}
