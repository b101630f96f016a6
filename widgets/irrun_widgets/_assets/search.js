// The search for a culprit: a page for its attempts, and one for each culprit, beside the graph that is left.

import { attemptViews } from "./attempts.js";
import { fill, make, segmented } from "./base.js";
import { culpritCard } from "./culprit.js";
import { picture } from "./picture.js";

const ATTEMPTS = -1;

export default function mount(pane) {
  let [page, cards, places, drawn, drawing, keys] = [ATTEMPTS, new Map(), [], null, false, null];
  const find = make("button", { onclick: () => pane.call(pane.get("progress").button.action) });
  const choices = pane.get("choices");
  const backend = make("select", { "aria-label": "Backend", hidden: !choices.length, onchange: () => pane.call("choose", { backend: backend.value }) },
    ...choices.map((name) => make("option", {}, name)));
  const [tabs, status, idle] = [make("span"), make("div.search-status", { role: "status" }), make("div.empty")];
  const attempts = attemptViews();
  const graph = picture((at) => Number.isInteger(places[at]) && (graph.mark([at]), pane.call("select_op", { position: places[at] })), { smallest: 0.4 });
  const [caption, head, rest] = [make("span.label"), make("div.search-head"), make("div.search-rest")];
  const body = make("div.search-body", {}, head, make("div.search-graph", {}, caption, graph.element), rest);
  const between = make("div.spacer");
  pane.el.append(make("div.bar.search-bar", {}, tabs, between, backend, find), idle, body);

  // One picture at a time, and then a rest three times as long, so that the search keeps the machine.
  async function redraw() {
    const [progress, findings] = [pane.get("progress"), pane.get("findings")];
    if (drawing || !progress || body.hidden || !pane.el.clientWidth) return;
    const kept = pane.get("attempts").findLast((attempt) => attempt[4]);
    const culprit = page === ATTEMPTS ? !progress.running && findings.at(-1) : findings[page];
    const wanted = `${progress.round} ${culprit ? culprit.key : `after ${kept?.[0]}`}`;
    if (wanted === drawn) return;
    drawing = true;
    const started = performance.now();
    const reply = await pane.call("picture", { index: culprit ? findings.indexOf(culprit) : null });
    drawn = wanted;
    if (reply) {
      places = reply.places;
      graph.show(reply.svg);
      caption.textContent = reply.caption;
    }
    setTimeout(() => ((drawing = false), redraw()), pane.get("progress")?.running ? Math.min(3000, 3 * (performance.now() - started)) : 0);
  }

  function showPage(wanted) {
    const findings = pane.get("findings");
    page = wanted;
    const card = page === ATTEMPTS ? { head: attempts.chart, rest: attempts.list } : cards.get(findings[page].key);
    body.dataset.page = page === ATTEMPTS ? "attempts" : "culprit";
    tabs.firstChild?.choose(page);
    if (head.firstChild !== card.head) {
      fill(head, card.head);
      fill(rest, card.rest);
      body.scrollTop = 0;
      attempts.paint();
    }
    card.update?.(findings[page], pane.get("progress"));
    redraw();
  }

  let wasRunning = false;
  pane.watch("progress findings attempts", (progress, findings, rows) => {
    if (!progress) return;
    const { button, running } = progress;
    Object.assign(find, { textContent: button.label, disabled: button.disabled });
    find.classList.toggle("irrun-primary", !running && !findings.length && !button.disabled);
    Object.assign(backend, { value: progress.backend, disabled: running });
    fill(status, running && make("span.spinner"), progress.status && make("span", {}, progress.status));
    if (findings.length) idle.before(status);
    else between.append(status);
    status.classList.toggle("irrun-failed", progress.failed);
    body.hidden = !(running || rows.length || findings.length);
    idle.hidden = !body.hidden || Boolean(progress.status);
    idle.textContent = progress.backend ? `Run the program on ${progress.backend}, and if it fails, cut it down to the smallest one that fails in the same way.`
      : choices.length ? "Choose a backend to run this program on." : "No backend takes this program. Open it with backend= to search.";
    attempts.show(rows);

    let wanted = running && !wasRunning ? ATTEMPTS : page;
    if (keys !== (keys = findings.map((each) => each.key).join())) {
      cards = new Map(findings.map((each, index) => [each.key, cards.get(each.key) ?? culpritCard(pane, each, index)]));
      const names = findings.map((each, index) => [index, each.finished ? `◆ Culprit ${index + 1}` : "Best so far"]);
      fill(tabs, findings.length > 0 && segmented({ ...Object.fromEntries(names), ...(progress.round ? { [ATTEMPTS]: "Attempts" } : {}) }, (value) => showPage(Number(value))));
      wanted = findings.length - 1;
    }
    wasRunning = running;
    showPage(wanted);
  });
  pane.onResize(() => (attempts.paint(), redraw()));
}
