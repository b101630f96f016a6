"""The debugger: one cursor that the graph, the stepper, the table and the search all follow."""

from __future__ import annotations

import contextlib
import threading
import uuid
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anywidget
import traitlets
from IPython import get_ipython
from IPython.display import display

import irrun
from irrun._backends.spec import resolve
from irrun._draw import draw
from irrun._draw.facts import is_combining
from irrun._draw.marks import WORTH_A_VISIT
from irrun._draw.text import count, escape
from irrun._engine.trace import UnknownName

from ._panes import culprit_pane, search_pane, table_pane
from ._search import BackgroundSearch
from ._static import static_html
from ._stepping import WatchedStepper, describe, describe_current, describe_unreached, failed_step, go_to
from ._survey import caveats, survey
from ._text import one_line

if TYPE_CHECKING:
    from irrun import Comparison, Culprit, Node, Program, Stepper

_ASSETS = Path(__file__).with_name("_assets")
_BOXES = 100
_MOVES = ("back", "next", "into", "out")


def debug(source: Any, args: Any = None, *, backend: Any = None, wait: bool = False, **options: Any) -> Debugger:
    """Open the debugger on `source`, as one widget. `options` are those of `irrun.load`.

    With a `backend`, the search for the culprit starts at once, in the background. `wait=True` searches before
    returning, so that a saved notebook holds the finding.
    """
    if isinstance(backend, str):
        backend = irrun.backend(backend)  # A misspelt name should not cost an export.
    with warnings.catch_warnings():  # What `load` has to say of a damaged text is shown in the view.
        warnings.filterwarnings("ignore", category=UserWarning, module=__name__)
        program = irrun.load(source, args, **options)
    if backend is not None:
        resolve(backend, program)  # It raises if the backend does not take the program.
    debugger = Debugger(program, backend)
    if debugger._search.possible and (backend is not None or wait):
        debugger._find()
        if wait:
            debugger._wait()
    return debugger


class Debugger(anywidget.AnyWidget):
    """A program's graph, stepper, comparison and culprits. `selected` names the current op, and is None at the end."""

    _esm = _ASSETS / "debugger.js"
    _css = _ASSETS / "debugger.css"

    selected = traitlets.Unicode(None, allow_none=True)

    _marker = traitlets.Unicode().tag(sync=True)
    _svg = traitlets.Unicode().tag(sync=True)
    _current: Any = traitlets.Dict().tag(sync=True)
    _notes: Any = traitlets.List().tag(sync=True)
    _table: Any = traitlets.Dict().tag(sync=True)
    _progress: Any = traitlets.Dict().tag(sync=True)
    _findings: Any = traitlets.List().tag(sync=True)
    _error = traitlets.Unicode().tag(sync=True)

    def __init__(self, program: Program, backend: Any = None) -> None:
        self._program = program
        self._nodes = list(program.entry.walk())
        self._positions = {node.name: position for position, node in enumerate(self._nodes)}
        # Cells, clicks and the search each come on their own thread.
        self._lock = threading.RLock()
        self._following = self._waited = self._browsing = False
        self._search = BackgroundSearch(program, backend, self._show_progress, self._show_culprits)
        self._stepper = WatchedStepper(program, self._moving)
        super().__init__(_marker=f"irrun-static-{uuid.uuid4().hex}", _progress=search_pane(self._search))
        self._notes = [note for note in (program.title, *program.notes, *caveats(program)) if note]
        self._comparison = None
        if program.format == "aten":  # Any other comparison takes a compiler, which opening a view should not start.
            self._comparison = self._compare()
            rows = self._table.get("rows", ())
            self._verdicts = {self._nodes[row["position"]].name: row["verdict"] for row in rows}
        else:
            self._table, self._verdicts = survey(program, self._positions)
        self._at_fault = self._first_trouble()
        self._select(next(iter(self._at_fault or self._positions), None))
        self.on_msg(self._on_message)

    @property
    def program(self) -> Program:
        return self._program

    @property
    def stepper(self) -> Stepper:
        """The view follows it when it is moved from a cell."""
        return self._stepper

    @property
    def comparison(self) -> Comparison | None:
        """The engine against the reference, or None if there is none or the program cannot be run."""
        return self._comparison

    @property
    def culprits(self) -> list[Culprit]:
        """Those found so far."""
        return list(self._search.culprits)

    def find_culprit(self, *, another: bool = False, wait: bool = True) -> Culprit | None:
        """The first culprit, or with `another=True` one more; None if there is none.

        It joins a search that is under way. With `wait=False` it returns at once, with None unless it has the answer.
        """
        search = self._search
        index = search.finished if another else 0
        while search.finished <= index and not search.exhausted:
            self._find()
            if not wait:
                break
            self._wait()
            if search.error is not None:
                raise search.error
            if search.stopped:
                break
        self._waited |= wait
        return next(iter(search.culprits[index:]), None)

    def close(self) -> None:
        """Stop the search and remove the view."""
        self._search.close()
        super().close()

    def __repr__(self) -> str:
        facts = [count(len(self._nodes), "op")]
        # A background search is left out, since the line would then depend on when it is shown.
        if self._waited and self.culprits:
            facts += [f"culprit {' + '.join(each.ops[:5])} ({each.outcome.stage})" for each in self.culprits]
        elif self._waited:
            facts.append(f"the search failed: {self._search.status}" if self._search.error else "no culprit")
        return f"<Debugger of {self._program.entry.name}: {', '.join(facts)}>"

    def _repr_mimebundle_(self, **kwargs: Any) -> tuple[dict, dict]:
        live, metadata = self._live_bundle()
        return {**live, **self._static_bundle()}, metadata

    def _ipython_display_(self) -> None:
        # Two outputs: given one, JupyterLab picks the widget even when no kernel has it, and shows only an error.
        live, metadata = self._live_bundle()
        display(live, metadata=metadata, raw=True)
        if _in_notebook():
            display(self._static_bundle(), raw=True)

    def _live_bundle(self) -> tuple[dict, dict]:
        return (self.comm is not None and super()._repr_mimebundle_()) or ({"text/plain": repr(self)}, {})

    def _static_bundle(self) -> dict[str, str]:
        svg = draw(self._program, focus=self._at_fault, verdicts=self._verdicts, culprit=self._blamed())
        unfinished = "The search was still running. With --wait or wait=True, its finding is saved here."
        notes = [unfinished if self._search.running else self._search.status, *caveats(self._program)]
        notes.append(self._table.get("error") or ("" if self._comparison else self._table["summary"]))
        return {
            "text/html": static_html(self._marker, svg, self.culprits, self._comparison, notes),
            "image/svg+xml": svg,
        }

    def _compare(self) -> Comparison | None:
        try:
            comparison = irrun.compare(self._program)
        except irrun.IrrunError as error:
            self._table = {"error": f"No comparison: {one_line(error)}"}
            return None
        self._table = table_pane(comparison, self._program, self._positions)
        return comparison

    def _first_trouble(self) -> list[str]:
        """Not a call that is only marked for what happens in it."""
        marked = [node for node in self._nodes if node.problems or self._verdicts.get(node.name) in WORTH_A_VISIT]
        names = {node.name for node in marked}
        for node in marked:
            if node.problems or not any(inner.name in names for region in node.regions for inner in region.nodes):
                return [node.name]
        return []

    def _move(self, move: str) -> None:
        """Where the engine does not get to, Back and Next go through the ops as they are written."""
        if self._browsing:
            position = self._positions.get(self.selected or "", len(self._nodes)) + (-1 if move == "back" else 1)
            return self._select(self._nodes[min(max(position, 0), len(self._nodes) - 1)].name)
        try:
            getattr(self._stepper, move)()
        except irrun.IrrunError:
            if (step := failed_step(self._stepper)) is None:
                raise
            self._select(step.name)

    def _on_message(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        action, self._error = message.get("action"), ""
        try:
            if action in _MOVES:
                self._move(action)
            elif action == "select":
                self._select(self._nodes[message["position"]].name)
            elif action == "find":
                self._find()
            elif action == "explain":
                self._search.explain(self.culprits[message["index"]])
            elif action == "stop":
                self._search.stop()
        except Exception as error:  # A traceback from here would go to a log that nobody has open.
            self._error = one_line(error)

    @traitlets.validate("selected")
    def _check_selected(self, proposal: Any) -> str | None:
        if proposal.value is not None and proposal.value not in self._positions:
            raise UnknownName.among(proposal.value, list(self._positions), "op")
        return proposal.value

    @traitlets.observe("selected")
    def _on_selected(self, change: Any) -> None:
        with self._lock:
            if not self._following:
                self._select(change.new)

    def _select(self, name: str | None) -> None:
        node = None if name is None else self._nodes[self._positions[name]]
        with self._lock:
            try:
                if go_to(self._stepper, node):
                    return self._show(name, describe_current(self._stepper))
            except irrun.IrrunError as failure:
                error = one_line(failure)
                end = {"title": "End of the program", "reason": error, "moves": ["back"] * bool(self._nodes)}
                self._show(name, describe_unreached(self._stepper, node, error) if node else end, error)
                self._browsing = True
            else:
                assert node is not None
                self._show(name, {**describe(node), "note": self._why_not_run(node)})

    def _why_not_run(self, node: Node) -> str:
        if any(node in region.nodes for each in self._nodes if is_combining(each) for region in each.regions):
            return "The engine applies this region to whole tensors, so the op has no values of its own."
        return "It does not run on these inputs."

    @contextlib.contextmanager
    def _moving(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            finally:  # `run_until` may have gone some way before it failed.
                node = self._stepper.node
                self._show(node.name if node else None, describe_current(self._stepper))

    def _show(self, name: str | None, pane: dict[str, Any], error: str = "") -> None:
        position, self._browsing = None if name is None else self._positions[name], False
        place = "" if position is None else f"op {position + 1:,} of {len(self._nodes):,}"
        with self.hold_sync():
            if not self._svg or (position is not None and f' data-op="{position}"' not in self._svg):
                focus = [name] if name else []
                self._svg = draw(
                    self._program, focus=focus, verdicts=self._verdicts, culprit=self._blamed(), limit=_BOXES
                )
            self._current, self._error = {**pane, "position": position, "place": place}, error
        self._following = True
        try:
            self.selected = name
        finally:
            self._following = False

    def _blamed(self) -> list[str]:
        return [node.name for culprit in self._search.culprits for node in culprit.nodes]

    def _find(self) -> None:
        had = self.culprits
        self._search.start()
        if had and not self._search.culprits:
            self._show_culprits()

    def _wait(self) -> None:
        """Interrupting the cell stops the search, which then leaves its best result so far."""
        line = display({}, raw=True, display_id=True) if _in_notebook() else None
        shown = ""
        try:
            while not self._search.wait(0.25):
                if line and shown != self._search.status:
                    shown = self._search.status
                    line.update({"text/html": f"<code>{escape(shown)}</code>"}, raw=True)
        except KeyboardInterrupt:
            self._search.stop()
            self._search.wait()
        finally:
            if line:
                line.update({}, raw=True)
        self._waited = True

    def _show_progress(self) -> None:
        with self._lock:  # `hold_sync` can lose what another thread sets meanwhile.
            self._progress = search_pane(self._search)

    def _show_culprits(self) -> None:
        culprits = self.culprits
        findings = [culprit_pane(culprit, self._positions) for culprit in culprits]
        newest = culprits[-1].nodes if culprits else ()
        with self._lock, self.hold_sync():
            if findings and [each["code"] for each in findings] == [each["code"] for each in self._findings]:
                # One has been explained, which is no reason to move the cursor.
                self._findings = findings
                return
            self._findings, self._svg = findings, ""
            self._select(newest[0].name if newest else self.selected)


def _in_notebook() -> bool:
    return hasattr(get_ipython(), "kernel")
