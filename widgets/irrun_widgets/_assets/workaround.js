// A work-around: its summary, changes and code, beside one replaced op and what took its place.

import { copyButton, fill, make, sentence, sentences } from "./base.js";
import { picture } from "./picture.js";
import { saver } from "./saving.js";

function beforeAndAfter(pane, places) {
  const sides = ["Before", "After"].map((word) => ({ word, caption: make("span.label", {}, word), graph: picture(() => {}, { smallest: 0.4 }) }));
  const place = make("select", { "aria-label": "Replaced op", onchange: draw }, ...places.map((text) => make("option", {}, text)));

  async function draw() {
    const pictures = await pane.call("pictures", { place: place.selectedIndex });
    pictures?.forEach(({ svg, caption }, index) => {
      sides[index].caption.textContent = `${sides[index].word}: ${caption}`;
      sides[index].graph.show(svg);
    });
  }

  draw();
  return make("div.workaround-graphs", {}, make("div.bar", {}, places.length > 1 ? place : make("span.faint.clip", {}, places[0])),
    ...sides.map(({ caption, graph }) => make("div.workaround-side", {}, caption, graph.element)));
}

function files(pane) {
  const code = make("pre.listing");
  const saving = saver("Write the patched model and its code", () => pane.call("save", { folder: saving.folder.value }));
  const texts = pane.call("texts").then((reply) => {
    if (reply) [code.textContent, saving.folder.value] = [reply.code, saving.folder.value || reply.folder];
    return reply;
  });
  return [make("div.tools", {}, copyButton("Copy code", async () => (await texts)?.code), saving.element), saving.said, code];
}

function page(pane, { ok, changes, tried, checked, places }) {
  const fold = (title, all, open) => all.length > 0 && make("details", { open }, make("summary.faint", {}, title), sentences(all));
  const words = make("div.scroll.workaround-words", {}, changes.length > 0 && sentences(changes),
    fold(`Tried in vain (${tried.length})`, tried, !ok), fold("What was checked", checked, false), ...(changes.length ? files(pane) : []));
  return [words, places.length > 0 && beforeAndAfter(pane, places)];
}

export default function mount(pane) {
  const [head, body] = [make("div.workaround-head", { role: "status" }), make("div.workaround-body")];
  const [verdict, words, button] = [make("span"), make("div.spacer"), make("button")];
  head.append(verdict, words, button);
  pane.el.append(head, body);
  let shown = null;

  function offer(label, title, method, args) {
    Object.assign(button, { hidden: false, textContent: label, title, onclick: () => pane.call(method, args) });
  }

  pane.watch("progress result", (progress, result) => {
    if (!progress) return;
    const { running, status, settings } = progress;
    const [style, word] = result?.ok ? ["good", "✓ works"] : ["failed", "✗ not solved"];
    fill(verdict, running ? make("span.spinner") : result && make(`span.chip.${style}`, {}, word));
    fill(words, ...(result ? sentence(result.summary) : [status || "Look for a change that the backend gets right."]));
    head.classList.toggle("irrun-failed", progress.failed);

    if (running) offer("Stop", "", "stop");
    else if (progress.has_setting) offer("Change the model instead", "Look again, and leave the backend's settings as they were", "start", { settings: false });
    else if (!result) offer(status ? "Try again" : "Work around", "", "start", { settings });
    else if (!result.ok && !settings) offer("Allow a setting", "Look again, and try the backend's settings first", "start", { settings: true });
    else button.hidden = true;

    if (shown === (result?.key ?? null)) return;
    shown = result?.key ?? null;
    fill(body, ...(result ? page(pane, result) : []));
  });
}
