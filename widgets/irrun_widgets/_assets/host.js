// Connects panes to Python. `<kind>.js` has `export default function mount(pane)`, which is called once for each view.
//
//   pane.el                    the pane's own element: a flex column of a given size, and a CSS size container
//   pane.toolbar               a place for a few controls that stay in sight while the pane is behind another tab
//   pane.alone                 whether it is shown without the rest of the debugger
//   pane.get(key)              a value that Python pushed
//   pane.watch("a b", f)       calls f(a, b) at the start and when either changes. While the pane is hidden the call is
//                              put off, unless a third argument says { always: true }
//   pane.call(method, args)    a promise of the result of a Python `@call`, in which `bytes` are ArrayBuffers. It gives
//                              undefined if the call failed (the error is shown) or gave way to a later one
//   pane.keys({ n: f })        keys, while the focus is anywhere in this debugger but in a text field. Names are those
//                              of `event.key`; named keys take "Shift+", and any takes "Ctrl+" or "Alt+" first
//   pane.onResize(f)           calls f when the pane is first laid out, changes size, or comes back into sight
//   pane.onTheme(f)            calls f when light and dark change over, for what is painted on a canvas
//   pane.color("accent")       the present value of a variable of base.css; `pane.dark` tells the theme
//   pane.onClose(f)            calls f when the view goes
//   pane.mount(id, parent)     draws a pane that Python embedded, inside `parent`; the result has `.close()`

import { make } from "./base.js";
import { holdKeyboard, keyScope } from "./keyboard.js";

const DARK = '[data-jp-theme-light="false"], .vscode-dark, .vscode-high-contrast:not(.vscode-high-contrast-light), html[theme="dark"] body';

function withBuffers(data, buffers) {
  if (data === null || typeof data !== "object" || !buffers?.length) return data;
  if (Array.isArray(data)) return data.map((item) => withBuffers(item, buffers));
  if (!("$buffer" in data)) return Object.fromEntries(Object.entries(data).map(([key, value]) => [key, withBuffers(value, buffers)]));
  const view = buffers[data.$buffer]; // It may lie at any offset, which typed arrays do not take.
  return ArrayBuffer.isView(view) ? view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength) : view;
}

function mount(view, id, parent, { toolbar, keys, alone = false }) {
  const { model, modules, root } = view;
  const kind = id.replace(/-\d+$/, "");
  const el = make("div.pane", { dataset: { pane: kind } });
  const ownToolbar = make(toolbar ? "div.tools" : "div.tools.bar");
  const [cleanups, resizers, due] = [[], [], new Set()];
  let closed = false;
  if (kind === "workspace" || !keys) keys = keyScope(kind === "workspace" ? el : root);
  (toolbar ?? parent).append(ownToolbar);
  parent.append(el);

  function flush() {
    for (const watcher of [...due]) {
      if (closed || !(watcher.always || el.clientWidth)) continue;
      due.delete(watcher);
      watcher.run();
    }
  }

  function watchPane(paneId, names, listener, { always = false } = {}) {
    const full = names.split(" ").map((name) => `${paneId}/${name}`);
    const watcher = { always, run: () => listener(...full.map((key) => model.get(key))) };
    const changed = () => (due.add(watcher), queueMicrotask(flush));
    for (const key of full) {
      model.on(`change:${key}`, changed);
      cleanups.push(() => model.off(`change:${key}`, changed));
    }
    changed();
  }

  const pane = {
    el, alone, watchPane,
    toolbar: ownToolbar,
    get dark() { return root.classList.contains("irrun-dark"); },
    get: (key) => model.get(`${id}/${key}`),
    watch: (...rest) => watchPane(id, ...rest),
    call: (method, args = {}) => view.call({ pane: id, method, args }),
    color: (name) => getComputedStyle(root).getPropertyValue(`--${name}`).trim(),
    onResize: (listener) => resizers.push(listener),
    onClose: (listener) => cleanups.push(listener),
    onTheme(listener) {
      view.themed.add(listener);
      cleanups.push(() => view.themed.delete(listener));
    },
    keys(actions) {
      for (const [name, action] of Object.entries(actions)) {
        keys.set(name, action);
        cleanups.push(() => keys.get(name) === action && keys.delete(name));
      }
    },
    mount(childId, childParent, options = {}) {
      const child = mount(view, childId, childParent, { keys, ...options });
      cleanups.push(child.close);
      return child;
    },
    close() {
      closed = true;
      for (const cleanup of cleanups.splice(0)) cleanup();
      for (const each of [el, ownToolbar]) each.remove();
    },
  };

  // A view is rendered before it is in the page, and a notebook detaches cells that are out of sight. What is done in
  // the observer itself may change sizes again, which browsers report as an error.
  const observer = new ResizeObserver(() => requestAnimationFrame(() => {
    flush();
    if (!closed && el.clientWidth) for (const listener of resizers) listener();
  }));
  observer.observe(el);
  cleanups.push(() => observer.disconnect());
  modules[kind].default(pane);
  return pane;
}

function render(modules, model, el) {
  const root = make("div", { className: "irrun" }, make("style", {}, `.${model.get("_marker")} { display: none; }`));
  const [waiting, themed] = [new Map(), new Set()];
  const prefix = Math.random().toString(36).slice(2); // Every view of the widget hears every reply.
  let [calls, gesture] = [0, false];

  const call = (request) => new Promise((resolve) => {
    const id = `${prefix}-${calls++}`;
    waiting.set(id, resolve);
    model.send({ ...request, id, gesture });
    gesture = false;
  });
  function onReply({ reply, done, result }, buffers) {
    waiting.get(reply)?.(done ? withBuffers(result, buffers) : undefined);
    waiting.delete(reply);
  }
  model.on("msg:custom", onReply);
  for (const name of ["pointerdown", "keydown"]) root.addEventListener(name, () => (gesture = true), true);

  function followTheme() {
    if (root.classList.contains("irrun-dark") === document.body.matches(DARK)) return;
    root.classList.toggle("irrun-dark");
    for (const listener of themed) listener();
  }
  const observer = new MutationObserver(followTheme);
  for (const element of [document.documentElement, document.body]) observer.observe(element, { attributes: true });
  followTheme();

  el.append(root);
  const releaseKeyboard = holdKeyboard(root);
  const pane = mount({ model, modules, root, call, themed }, model.get("_root"), root, { alone: true });
  return () => {
    releaseKeyboard();
    pane.close();
    observer.disconnect();
    model.off("msg:custom", onReply);
  };
}

export function widget(modules) {
  return { render: ({ model, el }) => render(modules, model, el) };
}
