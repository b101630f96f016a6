"""A frame as a cell sees it: what it shows as plain values, how it is displayed and saved, and its end."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import traitlets
from IPython import get_ipython
from IPython.display import display

from irrun import IrrunError
from irrun._frontend import CulpritCard, Dump, Redactor, save_page

from ._frame import Frame
from ._judge import Judge
from ._pane import Host
from ._search import BackgroundSearch
from ._static import page
from ._stepping import Stepping

if TYPE_CHECKING:
    from irrun import Attempt, Comparison, Culprit, Program, Stepper


_WAIT_SECONDS = 0.5  # A cell waits that long for verdicts, so that a small program's output is written once.


class _Kept(NamedTuple):
    """What can still be read of a closed view."""

    program: Program
    comparison: Comparison | None
    culprits: Sequence[Culprit]


class _Selected(traitlets.Unicode):
    """The workspace holds the value. It is a trait for the sake of `observe` and `link`."""

    def get(self, view: Any, cls: Any = None) -> Any:
        view._wait_for_opening()
        return view._workspace.selected

    def set(self, view: Any, name: Any) -> None:
        workspace = view._workspace
        if name == workspace.selected:
            workspace.touched = True
        else:
            workspace.select(name)
        workspace.wait(view._observers)


class View(Host):
    """A debugger, or one pane. `selected` names the current op, and is None at the end."""

    selected = _Selected(None, allow_none=True)

    def __init__(self, frame: Frame, parent: View | None = None) -> None:
        self._frame, self._workspace, self._owns = frame, frame.workspace, parent is None
        self._linked: weakref.WeakSet[View] = weakref.WeakSet()
        self._saved: list[Any] = []  # The handles of its static outputs.
        self._saved_news: object = None
        self._kept: _Kept | None = None
        self._observers, self._announced = f"observers of {frame.id}", self._workspace.selected
        super().__init__(frame)
        if parent is not None:
            parent._linked.add(self)
        frame.follow("selected", self._on_selected)
        frame.follow("verdicts culprits search work-around", self._on_news)

    @property
    def program(self) -> Program:
        return self._kept.program if self._kept else self._workspace.program

    @property
    def stepper(self) -> Stepper:
        """The view follows it when it is moved from a cell."""
        self._wait_for_opening()
        return self._workspace.service(Stepping).stepper

    @property
    def comparison(self) -> Comparison | None:
        """It waits for one that is under way. None for IR without a backend, or if the program cannot be compared."""
        self._workspace.wait("judge")
        return self._kept.comparison if self._kept else self._workspace.evidence.comparison

    @property
    def culprits(self) -> list[Culprit]:
        """Those found so far."""
        return list((self._kept or self._workspace).culprits)

    @property
    def attempts(self) -> list[Attempt]:
        """Each call that the search has made of the backend."""
        return self._workspace.service(BackgroundSearch).search.history if self._workspace.has_program else []

    @property
    def dumps(self) -> list[Dump]:
        """Those on the slider, each with its pass's `name`, its `text` and its `program`."""
        return list(getattr(self._frame.panes.get("passes"), "dumps", ()))

    @property
    def finding(self) -> str:
        """The header's sentence, once the comparison has ended."""
        self._workspace.wait("judge")
        return str(self._frame.finding())

    def save_html(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write one file that shows the findings, the graph and the table with no kernel or network; return its path.

        It names no directory, and has no comments, metadata or exact values of the user's.
        It waits for the comparison, but not for a search. Without `overwrite`, it replaces only such a page.
        """
        if not self._frame.panes:
            raise IrrunError("The debugger is closed.")
        self._workspace.wait("judge")
        title = self.program.entry.name if self._workspace.has_program else self._titles()
        safe = Redactor(self._workspace.subject)
        html = page(safe.text(title), safe(self._frame.static_html(whole=True)), self._frame.panes)
        return save_page(path, html, overwrite=overwrite)

    def close(self) -> None:
        """Remove the view. One that is not linked to another also ends its background work, and frees its tensors."""
        if "_frame" in vars(self):  # A widget is closed when it is collected, even one whose making failed.
            for view in list(self._linked):
                view.close()
            if self._owns:
                self._keep_findings()
                self._workspace.close()
            self._frame.close()
            self._saved = []
        super().close()

    def __repr__(self) -> str:
        if not self._frame.panes:
            return "<Pane, closed>"
        return f"<{self._titles()} pane" + (f" of {self.program.entry.name}>" if self._workspace.has_program else ">")

    def _keep_findings(self) -> None:
        workspace = self._workspace
        with workspace.lock:
            if workspace.has_program:
                comparison = workspace.evidence.without_values().comparison
                self._kept = _Kept(workspace.program, comparison, workspace.culprits)

    def _titles(self) -> str:
        return ", ".join(pane.title for pane in self._frame.panes.values())

    def _wait_for_opening(self) -> None:
        """Wait for the op that the view opens on, so that a cell sees it. A compiler is not waited for."""
        workspace = self._workspace
        is_opening = workspace.judging and not workspace.touched and not workspace.closed
        if is_opening and not workspace.service(Judge).takes_a_compiler:
            workspace.wait("judge")

    def _on_selected(self) -> None:
        """Tell the user's observers, in a lane: they may do anything, so not under the workspace's lock."""
        old, new = self._announced, self._workspace.selected
        self._announced = new
        if old != new and any(self._trait_notifiers.get("selected", {}).values()):
            self._workspace.submit(self._observers, lambda: self._notify_trait("selected", old, new))

    def _on_news(self) -> None:
        if self._saved and self._news() != self._saved_news:
            self._saved_news = self._news()
            self._workspace.submit("static", self._refresh, key=self._frame.id)

    def _news(self) -> object:
        """What the static output depends on. Each attempt of a search is no reason to write it again."""
        state = self._frame.state
        explained = [CulpritCard(culprit).is_explained for culprit in self._workspace.culprits]
        job = self._workspace.work_around
        return state.get("finding"), state.get("judging"), state.get("searching"), explained, job.running

    def _refresh(self) -> None:
        bundle = self._static_bundle()
        for handle in self._saved if not self._workspace.closed else ():
            handle.update(bundle, raw=True)

    def _repr_mimebundle_(self, **kwargs: Any) -> tuple[dict, dict]:
        live, metadata = self._live_bundle()
        self._wait_for_opening()
        return {**live, **self._static_bundle()}, metadata

    def _ipython_display_(self) -> None:
        # Two outputs: given one, JupyterLab picks the widget even when no kernel has it, and shows only an error.
        live, metadata = self._live_bundle()
        display(live, metadata=metadata, raw=True)
        if in_notebook() and self._frame.panes:
            self._workspace.wait("judge", None if is_unattended() else _WAIT_SECONDS)
            with self._workspace.lock:
                self._saved_news = self._news()
            self._saved.append(display(self._static_bundle(), raw=True, display_id=True))
            with self._workspace.lock:
                self._on_news()

    def _live_bundle(self) -> tuple[dict, dict]:
        return (self.comm is not None and super()._repr_mimebundle_()) or ({"text/plain": repr(self)}, {})

    def _static_bundle(self) -> dict[str, str]:
        if not self._frame.panes:
            return {}
        workspace, safe = self._workspace, Redactor(self._workspace.subject)
        bundle = {"text/html": safe(f'<div class="{self._marker}">{self._frame.static_html()}</div>')}
        if "graph" in self._frame.panes:  # For what shows no HTML, such as a PDF.
            focus = [workspace.selected] if workspace.selected else []
            bundle["image/svg+xml"] = safe(workspace.drawing(focus))
        return bundle


def in_notebook() -> bool:
    return hasattr(get_ipython(), "kernel")


def is_unattended() -> bool:
    """As under nbconvert or papermill, which take no input, and keep no output that comes after the last cell."""
    return _cell_request().get("content", {}).get("allow_stdin") is False


def cell_and_run() -> tuple[str, str]:
    """The cell's id, if the front end gives one, and an id of this execution of it."""
    request = _cell_request()
    return str(request.get("metadata", {}).get("cellId") or ""), request.get("header", {}).get("msg_id", "")


def _cell_request() -> dict[str, Any]:
    return getattr(get_ipython(), "parent_header", None) or {}
