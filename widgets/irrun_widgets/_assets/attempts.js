// The attempts of a search: a bar for each, as high as its program is large, and a list.

import { fill, make, virtualList } from "./base.js";

const LEGEND = { kept: "fails, kept", passes: "passes", other: "other", again: "repeat" };

function described([number, ops, stage, kind, kept, seconds, message]) {
  const outcome = stage === "ok" ? "passes" : stage === "unknown" ? "not judged" : `fails (${stage})`;
  const [look, words] = kind === "watch" ? ["other", `○ watching all values${stage === "ok" ? "" : ` ${outcome}`}`]
    : kind === "stand-in" ? ["again", `↻ with stand-ins ${outcome}`]
    : kind !== "candidate" ? ["again", `↻ ${kind === "repeat" ? "repeat" : "repro.py"} ${outcome}`]
    : kept ? ["kept", `▼ ${outcome}, kept`] : stage === "ok" ? ["passes", "✓ passes"] : ["other", `○ ${outcome}, not kept`];
  return { number, ops, look, words, message, size: `${ops.toLocaleString("en")} op${ops === 1 ? "" : "s"}`, time: `${seconds.toFixed(seconds < 10 ? 2 : 0)} s` };
}

export function attemptViews() {
  let attempts = [];
  const [bars, top] = [make("div.attempts-bars", { role: "img" }), make("span")];
  const chart = make("div.attempts-chart", {}, make("div.attempts-axis", { title: "Ops in the program, on a logarithmic scale" }, top, make("span", {}, "1 op")), bars,
    make("div.attempts-legend", {}, ...Object.entries(LEGEND).map(([look, words]) => make("span", { dataset: { look } }, make("i"), words))));
  const list = virtualList(20, (index) => {
    const { number, size, look, words, time, message } = attempts[index];
    return make("div.attempt", { dataset: { look }, title: message }, make("span.faint", {}, String(number)), make("span", {}, size),
      make("span.clip", {}, words), make("span.faint", {}, time), make("span.faint.mono.clip", {}, message));
  });
  list.element.classList.add("irrun-attempts-list");
  let following = true;
  list.element.addEventListener("scroll", () => {
    const { scrollTop, clientHeight, scrollHeight } = list.element;
    if (clientHeight) following = scrollTop + clientHeight > scrollHeight - 30;
  });

  function paint() {
    list.setCount(attempts.length);
    if (following) list.element.scrollTop = list.element.scrollHeight;
  }

  function show(rows) {
    attempts = rows.map(described);
    const most = attempts.reduce((ops, each) => Math.max(ops, each.ops), 1);
    top.textContent = most > 1 ? most.toLocaleString("en") : "";
    bars.style.gap = attempts.length > 100 ? "0" : "";
    bars.setAttribute("aria-label", `Ops kept: ${attempts.filter((each) => each.look === "kept").map((each) => each.ops).join(", ")}`);
    fill(bars, ...attempts.map(({ number, ops, size, look, words, time }, index) => make("i", {
      dataset: { look }, title: `Attempt ${number}: ${size}, ${words}, ${time}`, onclick: () => list.reveal(index),
      style: { height: `${ops ? 16 + (84 * Math.log(ops)) / Math.log(Math.max(most, 2)) : 4}%` },
    })));
    paint();
  }

  return { chart, list: list.element, show, paint };
}
