"""A debugger, or one pane, in Chromium without Jupyter. The page talks to the Python object in this process.

    with chromium() as browser:                      # In a test, the fixture `show` does this line.
        view = Shown(browser, GraphPane(opened(program)), dark=True, width=900)
        view.page.get_by_role("button", name="Fit").click()
        view.screenshot("graph.png")
        assert view.errors == []

Messages move only while Playwright is being called, so wait with `expect` or `view.settle()`.
"""

import base64
import collections
import contextlib
import json
import shutil

from irrun._frontend import Subject
from irrun_widgets._judge import Judge
from irrun_widgets._pane import Host
from irrun_widgets._workspace import Workspace

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
HOSTILE = """<img src=x onerror=alert(1)>"'{}\\"""
_FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"

_PAGE = """async ({ state }) => {
  state = JSON.parse(state);
  const listeners = {};
  const emit = (name, ...values) => [...(listeners[name] ?? [])].forEach((listener) => listener(...values));
  window.unanswered = 0;
  const model = {
    get: (key) => state[key],
    on: (name, listener) => (listeners[name] ??= new Set()).add(listener),
    off: (name, listener) => listeners[name]?.delete(listener),
    send: (content) => { window.unanswered++; window.toPython(JSON.stringify(content)); },
  };
  window.pump = async () => {
    const messages = await window.fromPython();
    for (const [text, buffers] of messages) {
      const message = JSON.parse(text);
      if (message.method === "update") {
        const changed = Object.keys(message.state).filter((key) => JSON.stringify(state[key]) !== JSON.stringify(message.state[key]));
        Object.assign(state, message.state);
        for (const key of changed) emit(`change:${key}`);
      } else {
        window.unanswered--;
        emit("msg:custom", message.content, buffers.map((each) => new DataView(Uint8Array.from(atob(each), (c) => c.charCodeAt(0)).buffer)));
      }
      await null;
    }
    return messages.length;
  };
  document.head.append(Object.assign(document.createElement("style"), { textContent: state._css }));
  const module = await import(URL.createObjectURL(new Blob([state._esm], { type: "text/javascript" })));
  window.closeView = module.default.render({ model, el: document.querySelector("main") });
  (async () => { for (;;) { await window.pump(); await new Promise((resolve) => setTimeout(resolve, 30)); } })();
}"""  # noqa: E501
_QUIET = """async () => {
  const moved = await window.pump();
  for (const _ of [0, 1, 2]) await new Promise(requestAnimationFrame);
  return !moved && !window.unanswered;
}"""


def opened(program=None, backend=None, result=None):
    """A workspace whose comparison, or run on the engine, has ended. A bare `Workspace` has no verdicts."""
    workspace = Workspace(Subject(program, backend, result))
    if program is not None:
        workspace.service(Judge).start()
    workspace.wait()
    return workspace


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=[*_FLAGS.split(), "--disable-sync"])
        yield browser
        browser.close()


class Shown:
    """`errors` collects the page's errors, its dialogs, and any message that is not strict JSON."""

    def __init__(self, browser, subject, *, dark=False, width=1366, height=None):
        """`subject` is a debugger or a `Pane`. `height` replaces the widget's own, to try a pane at a dock's size."""
        self.host = subject if isinstance(subject, Host) else subject.host or Host(subject)
        self.errors, self._outbox = [], collections.deque()
        self.host._send = self._post
        page = self.page = browser.new_page(viewport={"width": width, "height": (height or 900) + 16})
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("dialog", lambda dialog: (self.errors.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        size = f".irrun {{ height: {height}px !important }}" if height else ""
        page.set_content(
            f"<!doctype html><style>[data-jp-theme-light=false] {{ background: #111 }} {size}</style><main>"
        )
        page.expose_function("toPython", lambda text: self.host._handle_custom_msg(json.loads(text), []))
        page.expose_function("fromPython", lambda: [self._outbox.popleft() for _ in range(len(self._outbox))])
        self.theme(dark=dark)
        page.evaluate(_PAGE, {"state": json.dumps(self.host.get_state(), allow_nan=False)})
        self.root = page.locator(".irrun")

    def pane(self, kind):
        return self.page.locator(f'[data-pane="{kind}"]')

    def theme(self, *, dark):
        self.page.evaluate("light => { document.body.dataset.jpThemeLight = light }", not dark)

    def settle(self):
        """Wait until the lanes are at rest, every call is answered, and the page has drawn. A search may go on."""
        while True:
            at_rest = all(pane.workspace.wait(seconds=0.05) for pane in list(self.host._attached.values()))
            if self.page.evaluate(_QUIET) and at_rest and not self._outbox:
                return

    def screenshot(self, path):
        self.settle()
        self.root.screenshot(path=path)

    def close(self):
        self.page.close()
        self.host._pane.workspace.close()
        self.host._pane.close()
        self.host.close()

    def _post(self, message, buffers=None):
        try:
            text = json.dumps(message, allow_nan=False)
        except (TypeError, ValueError) as error:
            self.errors.append(f"not JSON: {error}")
            raise
        self._outbox.append((text, [base64.b64encode(each).decode() for each in buffers or ()]))
