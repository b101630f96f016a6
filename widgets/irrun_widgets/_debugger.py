"""`debug`, `pane` and `inspect`, and the debugger's part in the search for a culprit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from IPython.display import display

from irrun._frontend import Subject, count, escape

from ._frame import Frame
from ._judge import Judge
from ._search import BackgroundSearch
from ._view import View, in_notebook
from ._workspace import Workspace

if TYPE_CHECKING:
    from irrun import Culprit, WorkAround


def debug(source: Any, args: Any = None, *, backend: Any = None, wait: bool = False, **options: Any) -> Debugger:
    """Open the debugger, as one widget, on a source or on the result of another verb.

    That is a Comparison, Trace, Culprit, WorkAround, ranking by precision, Diff, FoundPass or Triage.
    `options` are those of `irrun.load`, and `inputs`, `reference`, `rtol`, `atol` and `tolerances` as in `compare`.
    With a `backend`, its comparison and the search for its culprit start at once, in the background. `wait=True`
    finishes both before returning.
    """
    workspace = Workspace(Subject.open(source, args, backend, options))
    debugger = Debugger(workspace)
    if wait and workspace.has_program:
        if debugger._background.search.possible and not workspace.culprits:
            debugger._background.start()
        debugger._wait(for_comparison=True)
        debugger._waited = debugger._background.search.possible
    return debugger


def pane(kind: str, source: Any, args: Any = None, *, backend: Any = None, **options: Any) -> View:
    """One pane by itself. The other arguments are those of `debug`.

    `kind` is "graph", "stepper", "source", "tensor", "comparison", "search", "workaround", "precision", "diff",
    "passes" or "triage".
    """
    return View(Frame.opened(Workspace(Subject.open(source, args, backend, options)), kind))


def inspect(actual: Any, expected: Any = None) -> View:
    """Show a NumPy, torch, JAX or CuPy tensor as a heatmap; with `expected`, beside that and their difference.

    The tensors are copied, so that what a later cell writes to them does not change the view.
    """
    return View(Frame(Workspace(Subject.of_tensors(actual, expected)), "tensor"))


class Debugger(View):
    """A program's graph, stepper, comparison and culprits. `selected` names the current op, and is None at the end."""

    def __init__(self, workspace: Workspace) -> None:
        self._waited = False
        super().__init__(Frame.opened(workspace))

    def pane(self, kind: str) -> View:
        """One of its panes, to show in another cell. The two stay linked, and it closes with the debugger."""
        return View(Frame(self._workspace, kind), self)

    def find_culprit(self, *, another: bool = False, wait: bool = True) -> Culprit | None:
        """The first culprit, or with `another=True` one more; None if there is none.

        It joins a search that is under way. With `wait=False` it returns at once, with None unless it has the answer.
        """
        search = self._background.search
        index = search.finished if another else 0
        while search.finished <= index and not search.exhausted:
            self._background.start()
            if not wait:
                break
            is_interrupted = not self._wait()
            if search.error is not None:
                raise search.error
            if is_interrupted or search.stopped or self._workspace.closed:
                break
        self._waited |= wait
        return next(iter(search.culprits[index:]), None)

    def work_around(self, *, settings: bool | None = None) -> WorkAround | None:
        """The work-around that the debugger shows. It joins one that is under way, or else finds one; None if stopped.

        `settings` is as for `irrun.work_around`. Without it, a result of either kind serves.
        """
        workspace = self._workspace
        if workspace.subject.kind == "WorkAround":
            return workspace.subject.result
        workspace.require_program()
        if not self._wait():
            return None
        wanted = workspace.work_around.settings if settings is None else settings
        if not self._background.has_work_around(settings=wanted):
            self._background.work_around(settings=wanted)
            workspace.show("workaround")
            self._wait()
        if (error := workspace.work_around.error) is not None:
            raise error
        return workspace.work_around.result

    def __repr__(self) -> str:
        workspace = self._workspace
        if not workspace.has_program:
            return "<Debugger, closed>" if workspace.closed else f"<Debugger: {self._titles()}>"
        facts = [count(len(workspace.nodes), "op")]
        # A background search is left out, since the line would then depend on when it is shown.
        if self._waited and self.culprits:
            facts += [f"culprit {' + '.join(each.ops[:5])} ({each.outcome.stage})" for each in self.culprits]
        elif self._waited:
            search = self._background.search
            facts.append(f"the search failed: {search.status}" if search.error else "no culprit")
        return f"<Debugger of {self.program.entry.name}: {', '.join(facts)}>"

    @property
    def _background(self) -> BackgroundSearch:
        return self._workspace.service(BackgroundSearch)

    def _wait(self, *, for_comparison: bool = False) -> bool:
        """Wait, showing the status. Interrupting the cell stops the search with its best result, and gives False."""
        workspace, background = self._workspace, self._background
        line = display({}, raw=True, display_id=True) if in_notebook() else None
        shown = ""
        try:
            while not background.wait(0.25) or (for_comparison and not workspace.wait("judge", 0.25)):
                if line and shown != (status := self._status()):
                    shown = status
                    line.update({"text/html": f"<code>{escape(shown)}</code>"}, raw=True)
        except KeyboardInterrupt:
            if for_comparison:
                workspace.service(Judge).stop()
            background.stop()
            background.wait()
            return False
        finally:
            if line:
                line.update({}, raw=True)
        return True

    def _status(self) -> str:
        workspace, background = self._workspace, self._background
        if workspace.work_around.running:
            return workspace.work_around.status
        return background.search.status if background.running else workspace.judging
