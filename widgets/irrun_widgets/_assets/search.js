import { make } from "./base.js";

function sourceLine({ location, code }) {
  return (location || code) && make("div.source", {}, make("span.faint", {}, location), make("code", {}, code));
}

function explanationPane({ sentences, lowered }) {
  const items = sentences.map((parts) => make("li", {}, ...parts.map((text, i) => (i % 2 ? make("code", {}, text) : text))));
  return make("div.explanation", {}, make("ul", {}, ...items),
    lowered && make("details", {}, make("summary", {}, "What it was lowered to"),
      make("div.lowered", {}, make("img", { src: lowered, alt: "What the culprit was lowered to" }))));
}

function culpritCard(culprit, number, select, explain) {
  const code = make("pre.code", {}, culprit.code);
  const copy = make("button.copy", {}, "Copy");
  copy.onclick = async () => {
    try {
      await navigator.clipboard.writeText(culprit.code);
      copy.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code); // Only secure pages have a clipboard.
      copy.textContent = "Selected";
    }
  };
  const ops = culprit.ops.map((op) => make("div.blame", {},
    make("button.link", { title: "Go to this op", onclick: () => select(op.position) }, op.title),
    make("span.faint", {}, [op.name, op.module].filter(Boolean).join(" in ")),
    sourceLine(op)));
  return make("div.culprit", {},
    make("div.blame", {}, make("b.badge", {}, `◆ Culprit ${number}`), make("span", {}, `${culprit.backend} fails at stage `, make("b.stage", {}, culprit.stage)),
      make("span.faint", {}, culprit.facts)),
    make("div.ops", {}, ...ops, culprit.more && make("div.faint", {}, `and ${culprit.more} more ops`)),
    make("pre.message", {}, culprit.message),
    culprit.explanation ? explanationPane(culprit.explanation)
      : make("button.explain", { title: "Try small changes, to see what the failure depends on", onclick: explain }, "Explain"),
    make("details", {}, make("summary", {}, "Reproducer"), make("div.listing", {}, code, copy)));
}

export default function mount(pane) {
  const find = make("button.primary", { onclick: () => pane.call(pane.get("progress").button.action) });
  const [status, findings] = [make("span", { role: "status" }), make("div.scroll")];
  const select = (position) => pane.call("select", { position });
  pane.el.append(make("div.bar", {}, find, status), findings);
  pane.watch("progress", ({ button, status: text }) => {
    Object.assign(find, { textContent: button.label, disabled: button.disabled, hidden: Boolean(button.hidden) });
    status.textContent = text;
  });
  pane.watch("findings", (all) => findings.replaceChildren(...all.map((each, index) =>
    culpritCard(each, index + 1, select, () => pane.call("explain", { index })))));
}
