"""Time one row and its floor, each in a process that has not imported irrun."""

from __future__ import annotations

import contextlib
import json
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from . import inputs, own
from .rows import Command, Debugger, Job, Python, Way

BENCHMARKS = Path(__file__).parents[1]
_LIMIT = 300  # Seconds.

_PRELUDE = f"import sys, time\nsys.path.append({str(BENCHMARKS)!r})\nfrom verb_bench.own import *"
_TIMED = "started = time.perf_counter()\n{}\nPath('seconds').write_text(str(time.perf_counter() - started))"
_BARE_WIDGET = Debugger(
    "import anywidget\n"
    "class Bare(anywidget.AnyWidget): _esm = 'export default { render({ el }) { el.className = `bare` } }'\n"
    "Bare()",
    ".bare",
)
_RUN_CELL = """(index) => {
  window.jupyterapp.shell.currentWidget.content.activeCellIndex = index;
  return window.jupyterapp.commands.execute("notebook:run-cell");
}"""
_SHOWS = (
    "([selector, text]) => [...document.querySelectorAll(selector)].some((each) => each.textContent.includes(text))"
)


class Wrong(Exception):
    """A row did not give the right answer."""


@dataclass
class Bench:
    """It works in `root`. Inputs are written, floors timed and JupyterLab started when a row first needs them."""

    root: Path
    exits: contextlib.ExitStack

    def __post_init__(self) -> None:
        self._folder, self._script = cache(self._write), cache(self._run_script)

    def seconds(self, job: Job, size: str, way: Way) -> tuple[float, float]:
        """irrun's, and the floor's."""
        folder, setup = self._folder(job.source, size), inputs.SETUP.get(job.source, "")
        floor, floor_process = self._script(folder, f"{setup}\n{_TIMED.format(job.floor.code)}")
        if isinstance(way, Python):
            timed = _TIMED.format(f"import irrun\nfound = {way.call}")
            return self._run_script(folder, f"{setup}\n{timed}\nassert {way.right}, found")[0], floor
        if isinstance(way, Command):
            return _run_command(folder, way), floor_process
        return self._run_cell(folder, f"{setup}\n", way, "import irrun\n"), floor + self._bare_widget

    def _write(self, source: str, size: str) -> Path:
        (folder := self.root / f"{source}-{size}").mkdir()
        with contextlib.chdir(folder):
            Path("facts.json").write_text(json.dumps(inputs.WRITERS[source](size == "large")))
        return folder

    def _run_script(self, folder: Path, code: str) -> tuple[float, float]:
        """The seconds that it times itself, and those of its whole process."""
        seconds, done = _run(folder, [sys.executable, "-c", f"{_PRELUDE}\n{code}"])
        if done.returncode:
            raise Wrong(done.stderr)
        return float((folder / "seconds").read_text()), seconds

    @cached_property
    def _lab(self) -> Any:
        sys.path[0] = str(BENCHMARKS.parent / "tests")  # In the script's folder, `widgets` is another benchmark.
        from widgets.lab import running_lab

        return self.exits.enter_context(running_lab(self.root))

    @cached_property
    def _bare_widget(self) -> float:
        return self._run_cell(self.root, "", _BARE_WIDGET)

    def _run_cell(self, folder: Path, setup: str, way: Debugger, imports: str = "") -> float:
        from playwright.sync_api import TimeoutError

        def wait_for(selector: str, text: str = "") -> None:
            page.wait_for_function(_SHOWS, arg=[selector, text], polling=20, timeout=1000 * _LIMIT)

        name = f"{folder.relative_to(self.root)}/row.ipynb"
        self._lab.write(name, f"{_PRELUDE}\n{setup}", f"{imports}{way.cell}")
        page = self._lab.open(name, height=1400)
        try:
            page.evaluate(_RUN_CELL, 0)
            started = time.perf_counter()
            page.evaluate(f"() => {{ ({_RUN_CELL})(1) }}")
            if way.key:
                wait_for(".irrun-stepper-facts")
                page.locator(".irrun-head-sentence").click()
                page.keyboard.press(way.key)
            wait_for(way.selector, way.text)
            return time.perf_counter() - started
        except TimeoutError:
            raise Wrong(page.locator(".jp-Notebook").inner_text()) from None
        finally:
            page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
            page.close()


def _run_command(folder: Path, way: Command) -> float:
    with contextlib.chdir(folder):
        facts = json.loads(Path("facts.json").read_text())
        words = {name: ",".join(each) if isinstance(each, list) else each for name, each in facts.items()}
        seconds, done = _run(folder, [sys.executable, "-m", "irrun", *shlex.split(way.arguments.format(**words))])
        if done.returncode == 2 or not eval(
            way.right, {**vars(own), "status": done.returncode, "printed": done.stdout}
        ):
            raise Wrong(f"{done.stdout}{done.stderr}status {done.returncode}")
    return seconds


def _run(folder: Path, argv: list[str]) -> tuple[float, subprocess.CompletedProcess[str]]:
    started = time.perf_counter()
    try:
        done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, timeout=_LIMIT)
    except subprocess.TimeoutExpired:
        raise Wrong(f"It had not ended after {_LIMIT} s.") from None
    return time.perf_counter() - started, done
