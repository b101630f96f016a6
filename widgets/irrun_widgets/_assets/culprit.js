// What was found: the ops and the user's line, the message, the explanation, and the files to take away.

import { copyButton, fill, make, sentences } from "./base.js";
import { saver } from "./saving.js";

function opRow(pane, op) {
  const title = op.position === null || pane.alone ? make("b", {}, op.title)
    : make("button.link", { title: "Go to this op", onclick: () => pane.call("select_op", { position: op.position }) }, op.title);
  return make("div.culprit-op", {}, make("div", {}, title, make("span.faint", {}, op.name)),
    (op.location || op.code) && make("div.culprit-source", {}, make("span.faint", {}, op.location), make("code", {}, op.code)));
}

// It is kept while the culprit is explained, so that what the user has typed or unfolded stays.
export function culpritCard(pane, culprit, index) {
  const [code, report, lowered] = [make("pre.listing"), make("pre.listing"), make("img", { alt: "What the culprit was lowered to" })];
  const fold = (title, content) => make("details", { ontoggle: () => wanted() }, make("summary", {}, title), content);
  const loweredFold = Object.assign(fold("What it was lowered to", make("div.culprit-lowered", {}, lowered)), { hidden: true });
  const explanation = make("div.culprit-explanation");
  const saving = saver("Write repro.py, report.md, the program and its inputs", async () => {
    await wanted();
    return pane.call("save", { index, folder: saving.folder.value });
  });
  const workAround = make("button.primary", { title: "Look for a change that the backend gets right", hidden: pane.alone, onclick: () => pane.call("work_around") }, "Work around");
  const warning = make("div.doubtful.said.culprit-private", { role: "note" });
  const disclose = (text) => Object.assign(warning, { textContent: text && `Before you post the reproducer: ${text}`, hidden: !text });
  disclose(culprit.private);
  let [texts, explained, state] = [null, null, ""];

  // Ahead of the click: a browser lets a page copy only in the moment after one.
  async function fetchTexts() {
    const reply = await pane.call("texts", { index });
    if (!reply) return reply;
    [code.textContent, report.textContent, loweredFold.hidden] = [reply.code, reply.report, !reply.lowered];
    saving.folder.value ||= reply.folder;
    disclose(reply.private);
    if (reply.lowered) lowered.src = reply.lowered;
    return reply;
  }

  // Those of a search that was stopped take a compile, and so wait until they are asked for.
  const wanted = () => (texts ??= fetchTexts());

  function update({ explanation: said, finished }, { running, explaining, unexplained, working_around }) {
    if (explained !== Boolean(said)) [explained, texts] = [Boolean(said), culprit.made ? fetchTexts() : null];
    const now = JSON.stringify([explained, running, explaining, unexplained[index], working_around]);
    if (now === state) return;
    state = now;
    workAround.disabled = running;
    const isFree = !running && !working_around && explaining === null;
    const explain = () => pane.call("explain", { index });
    if (said) {
      fill(explanation, sentences(said));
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
    culprit.note && make("div.doubtful.said", {}, culprit.note),
    make("div.tools", {}, workAround, copyButton("Copy reproducer", async () => (await wanted())?.code), copyButton("Copy report", async () => (await wanted())?.report),
      saving.element), saving.said, explanation);
  return { head, rest: make("div.culprit-rest", {}, loweredFold, fold("Reproducer", code), fold("Report", report)), update };
}
