// Two programs side by side, as graphs or as text, over a list of what changed. Places are [before, after] positions.

import { fill, make, segmented } from "./base.js";
import { picture } from "./picture.js";

function cells(side) {
  const [number, ...pieces] = side ?? [""];
  return [
    make("span.sides-number", {}, String(number)),
    make("code", { dataset: { absent: !side } }, ...pieces.map((text, index) => (index % 2 ? make("mark", {}, text) : text))),
  ];
}

function textRows(rows, more) {
  const SIGNS = { removed: "−", added: "+", changed: "~" };
  return rows.map(({ kind, old, new: fresh, gap, differs }) => {
    if (!gap) return make("div.sides-line", { dataset: { kind } }, ...cells(old), make("b", {}, SIGNS[kind]), ...cells(fresh));
    const label = `${(gap[1] - gap[0]).toLocaleString("en")} ${differs ? "more lines, with changes" : "unchanged lines"}`;
    const button = make("button.quiet.sides-gap", {}, `⋯ ${label}`);
    button.onclick = async () => {
      button.disabled = true;
      const page = await more(gap, !differs);
      button.disabled = false;
      if (page) button.replaceWith(...textRows(page.rows, more));
    };
    return button;
  });
}

// `load(args)` shows the pair that Python's `graphs`, `picture` and `lines` give for `args`.
export function sideBySide(pane, { words = ["Before", "After"], onLines = () => {}, onChanges = () => {}, onChosen = () => {} } = {}) {
  const pictures = [0, 1].map((side) => picture((position) => chooseOp(side, position)));
  const headings = [0, 1].map(() => make("span.clip"));
  const head = make("div.sides-head", {}, ...words.map((word, side) => make("div", {}, make("span.label", {}, word), headings[side])));
  const graphs = make("div.sides-graphs", {}, ...pictures.map((each) => each.element));
  const text = make("div.scroll.sides-text", { hidden: true });
  const element = make("div.sides", {}, head, graphs, text);
  const changes = make("div.scroll.sides-changes");
  const views = segmented({ graphs: "Graphs", text: "Text" }, showView);
  let [args, shown, round, choice] = [{}, null, 0, 0];

  function showView(view) {
    views.choose(view);
    [graphs.hidden, text.hidden] = [view !== "graphs", view !== "text"];
  }

  function chooseOp(side, position) {
    if (!shown) return;
    const others = shown.links[side][position] ?? [];
    const change = shown.changes.findIndex((each) => each.places[side].includes(position));
    choose(side ? [others, [position]] : [[position], others], change);
  }

  function markChange(change) {
    [...changes.children].forEach((row, index) => row.matches("button") && row.setAttribute("aria-pressed", index === change));
    const row = changes.children[change];
    if (row && (row.offsetTop < changes.scrollTop || row.offsetTop + row.offsetHeight > changes.scrollTop + changes.clientHeight)) changes.scrollTop = row.offsetTop;
  }

  // An op that is folded away has its side drawn again, around it.
  function choose(places, change = -1) {
    const mine = ++choice;
    markChange(change);
    onChosen(places);
    places.forEach(async (positions, side) => {
      if (positions.length && !pictures[side].has(positions[0])) {
        const svg = await pane.call("picture", { ...args, side, focus: positions });
        if (mine !== choice || !svg) return;
        return pictures[side].show(svg, positions);
      }
      pictures[side].mark(positions);
    });
  }

  async function loadText(mine) {
    const own = args;
    const page = await pane.call("lines", own);
    if (mine !== round || !page) return;
    const more = (gap, whole) => pane.call("lines", { ...own, gap, whole });
    fill(text, page.error ? make("div.empty", {}, page.error) : make("div", {}, ...textRows(page.rows, more)));
    text.scrollTop = 0;
    text.removeAttribute("aria-busy");
    onLines(page.summary);
  }

  async function loadGraphs(mine, nothing) {
    const reply = await pane.call("graphs", args);
    if (mine !== round) return;
    for (const each of [graphs, changes]) each.removeAttribute("aria-busy");
    shown = reply;
    pictures.forEach((each, side) => each.show(reply?.svgs[side] ?? "", reply?.first[side], reply?.errors[side] || "It could not be drawn."));
    if (!reply) return fill(changes);
    const rows = reply.changes.map((change, index) =>
      make("button.sides-change", { onclick: () => (showView("graphs"), choose(change.places, index)) }, change.text));
    const rest = reply.count - rows.length;
    const note = reply.note || (reply.errors.some(Boolean) ? "The graphs cannot be compared." : rest ? `and ${rest} more` : !rows.length && nothing);
    fill(changes, ...rows, note && make("div.faint.sides-note", {}, note));
    changes.scrollTop = 0;
    onChosen(reply.first);
    markChange(reply.changes.findIndex((each) => each.places[0].includes(reply.first[0][0])));
    onChanges(reply.count);
  }

  function load(newArgs, { titles, alone = false, nothing = "No op differs." }) {
    [args, shown, round, choice] = [newArgs, null, round + 1, choice + 1];
    element.dataset.alone = alone;
    headings.forEach((heading, side) => Object.assign(heading, { textContent: titles[side], title: titles[side] }));
    for (const each of [graphs, text, changes]) each.setAttribute("aria-busy", true);
    loadText(round);
    loadGraphs(round, nothing);
  }

  showView("graphs");
  return { element, views, changes, load, choose: (places) => shown && (showView("graphs"), choose(places)) };
}

export function verdictChip(verdict) {
  const [style, words] = { same: ["good", "✓ same results"], different: ["failed", "✗ results differ"], unknown: ["doubtful", "? not known"] }[verdict];
  return make(`span.chip.${style}`, {}, words);
}
