"""A real JupyterLab or Notebook on 127.0.0.1, and a Chromium to drive it."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import time

import nbformat

from widgets.harness import chromium

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
}


class Lab:
    def __init__(self, folder, url, token, browser):
        self.folder, self.url, self.token, self.browser = folder, url, token, browser
        self.errors = []

    def write(self, name, *cells):
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(notebook, self.folder / name)

    def open(self, name, height=1000):
        page = self.browser.new_page(viewport={"width": 1366, "height": height})
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("dialog", lambda dialog: (self.errors.append(f"dialog: {dialog.message}"), dialog.dismiss()))
        page.goto(f"{self.url}{name}?reset&token={self.token}")
        page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'")
        return page


def command(page, name):
    page.evaluate("name => { window.jupyterapp.commands.execute(name) }", name)


@contextlib.contextmanager
def running_lab(folder, app="jupyterlab", browser=None):
    """`app` may also be "notebook". A thread can have only one Playwright, so a second server borrows its `browser`."""
    for plugin, settings in _SETTINGS.items():
        path = folder / ".settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    token, log = secrets.token_hex(16), folder / ".log"
    homes = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTERLAB_WORKSPACES_DIR", "IPYTHONDIR"]
    environment = {
        **os.environ,
        **{name: str(folder / f".{name.lower()}") for name in homes},
        "JUPYTERLAB_SETTINGS_DIR": str(folder / ".settings"),
        "JUPYTER_TOKEN": token,
    }
    arguments = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"]
    arguments += ["--LabApp.extension_manager=readonly", "--LabApp.news_url=None"]  # Both would go online.
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", app, *arguments], cwd=folder, env=environment, stdout=output, stderr=output
        )
    try:
        url = _url_of(server, folder / ".jupyter_runtime_dir", log)
        with contextlib.nullcontext(browser) if browser else chromium() as browser:
            yield Lab(folder, url + ("lab/tree/" if app == "jupyterlab" else "notebooks/"), token, browser)
    finally:
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


def _url_of(server, runtime, log):
    for _ in range(600):
        assert server.poll() is None, log.read_text()
        if "is running at" in log.read_text():
            return json.loads(next(runtime.glob("jpserver-*.json")).read_text())["url"]
        time.sleep(0.2)
    raise AssertionError(f"JupyterLab did not start:\n{log.read_text()}")
