"""The graph: it follows the selected op, and folds, searches and colours as the user asks."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from irrun import IrrunError
from irrun._frontend import Explorer

from .._judge import Judge
from .._pane import Pane, call
from .._static import image
from .._workspace import Workspace

_LANE = "graph"
_COLOURS = ("verdict", "error", "time", "ranking")


class GraphPane(Pane):
    """`explorer` holds what is on show. It is made, and changed, in the background."""

    kind, title = "graph", "Graph"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.explorer: Explorer | None = None
        self._lock = threading.Lock()  # Guards `explorer`. The workspace's is never taken inside it.
        self._closed = self._moved = False
        self._colour = "ranking" if workspace.subject.ranking else "verdict"
        self._coloured_by: tuple[str, object] = ("verdict", None)
        self.push(is_ranked=workspace.subject.ranking is not None)
        self.follow("selected", self._on_selected)
        self.follow("verdicts culprits comparison", self._refresh_soon)
        self.follow("breakpoints", self._on_breakpoints)

    @call()
    def toggle_breakpoint(self, position: int) -> None:
        self.workspace.toggle_breakpoint(self.workspace.nodes[position].name)

    @call(lane=_LANE)
    def unfold(self, key: str) -> None:
        self._refresh(lambda explorer: {"from": key, "to": explorer.unfold(key)})

    @call(lane=_LANE)
    def fold(self, key: str) -> None:
        self._refresh(lambda explorer: {"from": key, "to": explorer.fold(key)})

    @call(lane=_LANE)
    def fold_all(self) -> None:
        self._refresh(Explorer.fold_all)

    @call(lane=_LANE)
    def reveal(self) -> None:
        self._moved = True
        self._refresh()

    @call(lane=_LANE, latest=True)
    def show_repeats(self, once: bool) -> None:
        self._refresh(lambda explorer: explorer.show_repeats(once))

    @call(lane=_LANE, latest=True)
    def show_neighbours(self, depth: int) -> None:
        self._refresh(lambda explorer: explorer.show_neighbours(depth))

    @call(lane=_LANE, latest=True)
    def colour(self, by: str) -> None:
        if by not in _COLOURS:
            raise IrrunError(f"The graph is coloured by {', '.join(_COLOURS)}, not by {by!r}.")
        self._colour = by
        if by == "time":
            self.workspace.service(Judge).measure()
        self._refresh()

    @call(lane=_LANE, latest=True)
    def find(self, query: str) -> list[int]:
        """The positions of the ops that match."""
        with self._lock:
            return self.explorer.find(query) if self.explorer else []

    def static_html(self, *, whole: bool = False) -> str:
        workspace = self.workspace
        focus = [workspace.selected] if workspace.selected and workspace.position else []
        svg = workspace.drawing(focus, 120 if whole else 40)
        return f'<div class="irrun-graph-whole">{svg}</div>' if whole else image(svg, "The graph")

    def close(self) -> None:
        super().close()
        with self._lock:
            if self.explorer is not None:
                self.explorer.close()
            self._closed, self.explorer, self._coloured_by = True, None, ("verdict", None)

    def _on_selected(self) -> None:
        self._moved = True
        self.push(position=self.workspace.position)
        self._refresh_soon()

    def _on_breakpoints(self) -> None:
        positions = self.workspace.positions
        self.push(breakpoints=sorted(positions[name] for name in self.workspace.breakpoints if name in positions))

    def _refresh_soon(self) -> None:
        self.workspace.submit(_LANE, self._refresh, key=self.id)

    def _refresh(self, change: Callable[[Explorer], Any] = lambda _: None) -> None:
        """`change` may return the keys of a group before and after it, which the browser keeps in one place."""
        workspace = self.workspace
        with workspace.lock:
            if workspace.closed:
                return
            program, selected, evidence = workspace.program, workspace.selected, workspace.evidence
            marks = evidence.marks(workspace.blamed)
            moved, self._moved = self._moved, False
            colour, seconds, ranking = self._colour, workspace.seconds, workspace.subject.ranking
            source = {"error": evidence.comparison, "time": seconds}.get(colour)
        with self._lock:
            if self._closed:
                return
            explorer = self.explorer = self.explorer or Explorer(program, selected, marks)
            explorer.mark(marks)
            if moved:
                explorer.select(selected)
            if colour != self._coloured_by[0] or source is not self._coloured_by[1]:
                if colour == "error":
                    explorer.colour("error", evidence.errors)
                elif colour == "time":
                    explorer.colour("time", seconds)
                elif colour == "ranking" and ranking is not None:
                    explorer.colour(*ranking.numbers)
                else:
                    explorer.colour(None, {})
                self._coloured_by = colour, source
            anchor = change(explorer)
            state = {"legend": explorer.legend(), "depth": explorer.depth, "repeats": explorer.repeats}
            if explorer.svg is not self.state.get("svg"):
                state.update(svg=explorer.svg, anchor=anchor)
            state.update(trail=[] if explorer.depth else explorer.trail(), host=explorer.host)
            state.update(can_fold=explorer.can_fold, has_repeats=explorer.has_repeats)
        self.push(**state, colour=colour, has_errors=evidence.comparison is not None)
