"""The debugger as a cell sees it."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

from IPython import get_ipython
from IPython.display import display

import irrun
from irrun._backends.spec import resolve
from irrun._draw.text import count, escape

from ._frame import Frame
from ._host import Host
from ._search import BackgroundSearch
from ._stepping import Stepping
from ._workspace import Workspace

if TYPE_CHECKING:
    from irrun import Comparison, Culprit, Program, Stepper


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
    if wait and debugger._search.possible:
        debugger._search.start()
        debugger._wait()
    return debugger


class Debugger(Host):
    """A program's graph, stepper, comparison and culprits. `selected` names the current op, and is None at the end."""

    def __init__(self, program: Program, backend: Any = None) -> None:
        self._workspace, self._waited = Workspace(program, backend), False
        self._search = self._workspace.service(BackgroundSearch)
        super().__init__(Frame.opened(self._workspace))

    @property
    def selected(self) -> str | None:
        return self._workspace.selected

    @selected.setter
    def selected(self, name: str | None) -> None:
        self._workspace.select(name)

    @property
    def program(self) -> Program:
        return self._workspace.program

    @property
    def stepper(self) -> Stepper:
        """The view follows it when it is moved from a cell."""
        return self._workspace.service(Stepping).stepper

    @property
    def comparison(self) -> Comparison | None:
        self._workspace.wait("judge")
        return self._workspace.comparison

    @property
    def culprits(self) -> list[Culprit]:
        """Those found so far."""
        return list(self._workspace.culprits)

    def find_culprit(self, *, another: bool = False, wait: bool = True) -> Culprit | None:
        """The first culprit, or with `another=True` one more; None if there is none.

        It joins a search that is under way. With `wait=False` it returns at once, with None unless it has the answer.
        """
        search = self._search
        index = search.finished if another else 0
        while search.finished <= index and not search.exhausted:
            search.start()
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
        self._workspace.close()
        self._pane.close()
        super().close()

    def __repr__(self) -> str:
        facts = [count(len(self._workspace.nodes), "op")]
        # A background search is left out, since the line would then depend on when it is shown.
        if self._waited and self.culprits:
            facts += [f"culprit {' + '.join(each.ops[:5])} ({each.outcome.stage})" for each in self.culprits]
        elif self._waited:
            facts.append(f"the search failed: {self._search.status}" if self._search.error else "no culprit")
        return f"<Debugger of {self.program.entry.name}: {', '.join(facts)}>"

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
        return {"text/html": f'<div class="{self._marker}">{self._pane.static_html()}</div>'}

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


def _in_notebook() -> bool:
    return hasattr(get_ipython(), "kernel")
