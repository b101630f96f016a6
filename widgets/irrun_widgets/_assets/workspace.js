// The frame around the panes: a header, and docks with tabs.

import { make } from "./base.js";

export default function mount(pane) {
  const [toolbar, error, docks] = [make("div.bar"), make("div.bar.failed", { role: "alert" }), make("div.docks")];
  pane.el.append(toolbar, error, docks);
  const fronts = {};
  for (const place of ["main", "side", "bottom"]) {
    const tabs = pane.get("tabs").filter((tab) => tab.dock === place);
    if (!tabs.length) continue;
    const [strip, pages] = [make("div.bar", { role: "tablist", hidden: tabs.length < 2 }), tabs.map(() => make("div.page"))];
    docks.append(make("div.dock", { dataset: { dock: place } }, strip, ...pages));
    tabs.forEach((tab, index) => {
      fronts[tab.id] = () => pages.forEach((page, each) => (page.hidden = each !== index));
      strip.append(make("button", { role: "tab", onclick: fronts[tab.id] }, tab.title));
      pane.mount(tab.id, pages[index], { toolbar });
    });
    fronts[tabs[0].id]();
  }
  pane.watch("front", (front) => front && fronts[front.id]());
  pane.watch("error", (text) => Object.assign(error, { textContent: text, hidden: !text }));
}
