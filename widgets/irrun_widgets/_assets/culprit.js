// What was found: the ops and the user's line, the message, the explanation, and the files to take away.

import { copyButton, fill, make } from "./base.js";
import { onKeys } from "./keyboard.js";
import { patientButton } from "./opened.js";

function opRow(pane, op) {
  const title = op.position === null || pane.alone ? make("b", {}, op.title)
    : make("button.link", { title: "Go to this op", onclick: () => pane.call("select_op", { position: op.position }) }, op.title);
  return make("div.culprit-op", {}, make("div", {}, title, make("span.faint", {}, op.name)),
    (op.location || op.code) && make("div.culprit-source", {}, make("span.faint", {}, op.location), make("code", {}, op.code)));
}

// It is kept while the culprit is explained, so that what the user has typed or unfolded stays.
export function culpritCard(pane, culprit, index) {
  const [code, report, lowered] = [make("pre.culprit-text"), make("pre.culprit-text"), make("img", { alt: "What the culprit was lowered to" })];
  const fold = (title, content) => make("details", { ontoggle: () => wanted() }, make("summary", {}, title), content);
  const loweredFold = Object.assign(fold("What it was lowered to", make("div.culprit-lowered", {}, lowered)), { hidden: true });
  const [explanation, said] = [make("div.culprit-explanation"), make("div.culprit-said", { role: "status", hidden: true })];
  const folder = make("input", { "aria-label": "Folder to save into", title: "A folder on the kernel's machine", spellcheck: false, onkeydown: onKeys({ Enter: () => save.click() }) });
  const save = patientButton("button", "Save", "Write repro.py, report.md, the program and its inputs", async () => {
    await wanted();
    const reply = await pane.call("save", { index, folder: folder.value });
    if (!reply) return;
    Object.assign(said, { textContent: reply.text, hidden: false });
    said.classList.toggle("irrun-failed", !reply.saved);
  });
  const warning = make("div.doubtful.culprit-said.culprit-private", { role: "note" });
  const disclose = (text) => Object.assign(warning, { textContent: text && `Before you post the reproducer: ${text}`, hidden: !text });
  disclose(culprit.private);
  let [texts, explained, state] = [null, null, ""];

  // Ahead of the click: a browser lets a page copy only in the moment after one.
  async function fetchTexts() {
    const reply = await pane.call("texts", { index });
    if (!reply) return reply;
    [code.textContent, report.textContent, loweredFold.hidden] = [reply.code, reply.report, !reply.lowered];
    folder.value ||= reply.folder;
    disclose(reply.private);
    if (reply.lowered) lowered.src = reply.lowered;
    return reply;
  }

  // Those of a search that was stopped take a compile, and so wait until they are asked for.
  const wanted = () => (texts ??= fetchTexts());

  function update({ explanation: sentences, finished }, { running, explaining, unexplained }) {
    if (explained !== Boolean(sentences)) [explained, texts] = [Boolean(sentences), culprit.made ? fetchTexts() : null];
    const now = JSON.stringify([explained, running, explaining, unexplained[index]]);
    if (now === state) return;
    state = now;
    const isFree = !running && explaining === null;
    const explain = () => pane.call("explain", { index });
    if (sentences) {
      fill(explanation, make("ul", {}, ...sentences.map((parts) => make("li", {}, ...parts.map((text, at) => (at % 2 ? make("code", {}, text) : text))))));
    } else if (explaining === index) {
      fill(explanation, make("div.tools", {}, make("span.spinner"), make("span.faint", {}, "Trying small changes, to see what it depends on…"),
        make("button.quiet", { onclick: () => pane.call("stop") }, "Skip")));
    } else {
      fill(explanation, make("div.tools", {}, make("button", { title: "Try small changes, to see what the failure depends on", disabled: !isFree, onclick: explain }, "Explain"),
        make("span.faint", {}, unexplained[index])));
      if (isFree && finished && !unexplained[index]) explain();
    }
  }

  const head = make("div.culprit-head", {}, warning,
    make("div", {}, make("b", {}, `${culprit.backend} fails at stage ${culprit.stage}`), culprit.ops.length ? " on" : " on a program with no ops"),
    make("div.culprit-ops", {}, ...culprit.ops.map((op) => opRow(pane, op)), culprit.more > 0 && make("div.faint", {}, `and ${culprit.more} more`)),
    make("pre.culprit-message", {}, culprit.message), make("div.faint.culprit-facts", {}, culprit.facts),
    culprit.note && make("div.doubtful.culprit-said", {}, culprit.note),
    make("div.tools.culprit-files", {}, copyButton("Copy reproducer", async () => (await wanted())?.code), copyButton("Copy report", async () => (await wanted())?.report),
      make("span.tools", {}, folder, save)), said, explanation);
  return { head, rest: make("div.culprit-rest", {}, loweredFold, fold("Reproducer", code), fold("Report", report)), update };
}
