"""The graph."""

from __future__ import annotations

from irrun._draw import draw

from .._pane import Pane, call
from .._static import image
from .._workspace import Workspace

_BOXES = 100


class GraphPane(Pane):
    kind, title = "graph", "Graph"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.follow("verdicts culprits", self._redraw)
        self.follow("selected", self._mark)

    @call()
    def select(self, position: int) -> None:
        self.workspace.select(self.workspace.nodes[position].name, by=self)

    def static_html(self, *, whole: bool = False) -> str:
        return image(self._svg(40), "The graph")

    def _mark(self) -> None:
        position = self.workspace.position
        self.push(position=position)
        if position is not None and f' data-op="{position}"' not in self.state.get("svg", ""):
            self._redraw()

    def _redraw(self) -> None:
        self.workspace.submit("graph", lambda: self.push(svg=self._svg(_BOXES)), key=self.id)

    def _svg(self, limit: int) -> str:
        workspace = self.workspace
        focus = [workspace.selected] if workspace.selected else []
        return draw(workspace.program, focus=focus, verdicts=workspace.verdicts, culprit=workspace.blamed, limit=limit)
