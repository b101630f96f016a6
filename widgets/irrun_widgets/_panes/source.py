"""The program's text beside the user's Python.

Lines go to the browser only as replies to calls. They are never state, which a notebook may save with its widgets.
"""

from __future__ import annotations

from typing import Any

from irrun._frontend import Sources, escape

from .._pane import Pane, call
from .._workspace import Workspace

_STATIC_ROWS = 20  # On each side of the current op.


class SourcePane(Pane):
    """A text goes by a number: 0 is the program's, and the Python files follow."""

    kind, title = "source", "Source"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._sources = Sources(workspace.subject)
        self._revision = 0
        self.follow("selected", lambda: self.push(position=workspace.position))
        self.follow("breakpoints verdicts culprits", self._marks_changed)

    @call(lane="source", latest=True)
    def locate(self, file: int = 0) -> dict[str, Any]:
        """Both texts, around the selected op. If it has no Python line, `file` stays."""
        number = self._sources.number_of(self.workspace.node) or file or 1
        return {"ir": self.look_at(0), "python": self.look_at(number) if self._sources.files else None}

    @call(lane="source")
    def files(self) -> list[str]:
        return self._sources.titles

    @call(lane="source")
    def look_at(self, text: int) -> dict[str, Any]:
        workspace = self.workspace
        faults = [*workspace.blamed, *workspace.evidence.faults]
        return self._sources.around(text, workspace.node, workspace.breakpoints, faults)

    @call(lane="source")
    def open_file(self, text: int) -> dict[str, Any]:
        self._sources.open_file(text)
        return self.look_at(text)

    @call(lane="source")
    def page(self, text: int, number: int) -> list[list[Any]]:
        return self._sources.page(text, number)

    @call(lane="source")
    def click(self, text: int, row: int) -> None:
        """Select the line's op that is nearest to the current one; on another click, its next."""
        if nodes := self._sources.nodes_at(text, row):
            here = self.workspace.node
            node = nodes[(nodes.index(here) + 1) % len(nodes)] if here in nodes else self._sources.nearest(nodes, here)
            self.workspace.select(node.name)

    @call(lane="source")
    def toggle_breakpoint(self, text: int, row: int) -> None:
        workspace, nodes = self.workspace, self._sources.nodes_at(text, row)
        marked = [node for node in nodes if node.name in workspace.breakpoints]
        for node in marked or ([self._sources.nearest(nodes, workspace.node)] if nodes else []):
            workspace.toggle_breakpoint(node.name)

    def static_html(self, *, whole: bool = False) -> str:
        node = self.workspace.node
        if not whole or node is None or not (text := self._sources.excerpt(node, _STATIC_ROWS)):
            return ""
        return f'<p>{escape(node.describe())}</p><pre style="white-space:pre;overflow-x:auto">{escape(text)}</pre>'

    def close(self) -> None:
        super().close()
        vars(self).pop("_sources", None)

    def _marks_changed(self) -> None:
        self._revision += 1
        self.push(marks=self._revision)
