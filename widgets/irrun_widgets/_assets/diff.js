// A Diff: its verdict, both programs, and below them the changes or the table.

import { make, segmented, virtualList } from "./base.js";
import { sideBySide, verdictChip } from "./sides.js";

const COLUMNS = ["Before", "After", "Change", "Type", "Verdict", "Largest error"];

export default function mount(pane) {
  let [all, rows, chosen] = [null, [], null];
  const sides = sideBySide(pane, {
    onChanges: (count) => (tabs.firstChild.textContent = `Changes (${count})`),
    onChosen: (places) => ((chosen = places), markRow()),
  });
  const isChosen = (row) => Boolean(chosen) && row.places.some((positions, side) => positions.length && positions[0] === chosen[side][0]);
  const list = virtualList(22, (index) => {
    const row = rows[index];
    return make("div.diff-row", { role: "row", "aria-selected": isChosen(row), dataset: { verdict: row.verdict }, onclick: () => sides.choose(row.places) },
      ...row.cells.map((cell) => make("span.clip", { role: "cell", title: [cell, row.note].filter(Boolean).join("\n") }, cell)));
  });
  const head = make("div.diff-row.diff-head", {}, ...COLUMNS.map((name) => make("span.clip", {}, name)));
  const none = make("div.faint.sides-note", { hidden: true }, "Every op is unchanged, and none differs in value.");
  const table = make("div.diff-table", { role: "table", hidden: true }, head, none, list.element);
  const only = make("input", { type: "checkbox", checked: true, onchange: filter });
  const onlyLabel = make("label.faint.tools", { hidden: true }, only, "Only what differs");
  const tabs = segmented({ changes: "Changes", table: "Table" }, showTab);

  function markRow() {
    const index = rows.findIndex(isChosen);
    if (index < 0) list.paint();
    else list.reveal(index);
  }

  function filter() {
    rows = (all ?? []).filter((row) => row.notable || !only.checked);
    none.hidden = !all || rows.length > 0;
    list.setCount(rows.length);
    markRow();
  }

  async function showTab(tab) {
    [sides.changes.hidden, table.hidden, onlyLabel.hidden] = [tab === "table", tab !== "table", tab !== "table"];
    if (tab !== "table") return;
    all ??= await pane.call("table");
    filter();
  }

  tabs.choose("changes");
  pane.el.append(
    make("div.sides-finding", {}, verdictChip(pane.get("verdict")), make("div", {}, pane.get("summary")), sides.views),
    sides.element,
    make("div.sides-below", {}, make("div.bar", {}, tabs, onlyLabel), sides.changes, table));
  pane.watch("titles", (titles) => titles && sides.load({}, { titles }));
  pane.onResize(list.paint);
}
