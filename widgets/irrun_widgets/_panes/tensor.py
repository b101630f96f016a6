"""The tensor inspector. It pushes only a revision; the browser pulls a picture, and only while the pane is seen."""

from __future__ import annotations

import base64
import threading
from collections.abc import Callable
from typing import Any

from irrun._frontend import TensorView, escape

from .._pane import Pane, call
from .._stepping import Stepping
from .._workspace import Workspace


class TensorPane(Pane):
    """Follows the workspace's current op, unless the subject is tensors of the user's own."""

    kind, title, shows = "tensor", "Tensor", ("program", "Inspection")

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._tensors = TensorView(None if workspace.has_program else workspace.subject.result)
        self._lock = threading.Lock()
        if workspace.has_program:
            workspace.service(Stepping)
        self.follow("selected", lambda: workspace.cancel("reference"))
        self.follow("stop inspected comparison", self._changed)

    @call(lane="tensor")
    def draw(self, height: int, width: int) -> dict[str, Any] | None:
        """None while the engine is on its way, so that the last picture stays."""
        if self.workspace.has_program and self.workspace.stop is None:
            return None
        return self._tensors.picture(self._shown(), height, width)

    @call(lane="reference", latest=True)
    def fetch(self) -> None:
        if self._tensors.fetch(self._shown()):
            self._changed()

    @call(lane="tensor", latest=True)
    def probe(self, key: str, row: int, column: int, height: int, width: int) -> dict[str, Any] | None:
        return self._tensors.probe(self._shown(), key, row, column, height, width)

    @call(lane="tensor")
    def pick(self, rows: int, columns: int, **cell: Any) -> None:
        if found := self.probe(**cell):
            self.go_to(found["index"], rows, columns)

    @call()
    def choose(self, choice: int) -> None:
        if place := self._tensors.place(choice):
            self.workspace.inspect(place)

    @call()
    def compare_with(self, against: str) -> None:
        self._tensors.compare_with(against)
        self._changed()

    @call(lane="tensor")
    def pick_axes(self, rows: int | None, columns: int | None) -> None:
        self._move(lambda view, worst: view.with_axes(rows, columns, worst))

    @call(lane="tensor", latest=True)
    def slide(self, axis: int, index: int | None) -> None:
        self._move(lambda view, _: view.at(axis, index))

    @call(lane="tensor")
    def zoom(self, rows: tuple[int, int], columns: tuple[int, int]) -> None:
        self._move(lambda view, _: view.region(rows, columns))

    @call(lane="tensor")
    def zoom_out(self, fit: bool = False) -> None:
        self._move(lambda view, _: view.fitted() if fit else view.wider())

    @call(lane="tensor")
    def go_to(self, index: list[int] | None = None, rows: int = 5, columns: int = 3) -> None:
        """Close up on an element, or on the worst."""
        self._move(lambda view, worst: view.around(tuple(index or worst or ()), rows, columns))

    def static_html(self, *, whole: bool = False) -> str:
        if (still := self._tensors.still()) is None:
            return ""
        caption, maps = still
        cells = "".join(
            f'<td style="text-align:left"><b>{escape(title)}</b><br>'
            f'<img alt="{escape(title)}" src="data:image/png;base64,{base64.b64encode(png).decode()}"><br>{words}</td>'
            for title, png, words in maps
        )
        return f"<p>{escape(caption)}</p>" + (f"<table><tr>{cells}</tr></table>" if cells else "")

    def close(self) -> None:
        super().close()
        self._tensors = TensorView()

    def _changed(self) -> None:
        with self.workspace.lock:
            if not self.workspace.closed:
                self.push(revision=self.state.get("revision", 0) + 1)

    def _move(self, change: Callable[[Any, Any], Any]) -> None:
        if self._tensors.move(self._shown(), change):
            self._changed()

    def _shown(self) -> Any:
        with self._lock:
            with (workspace := self.workspace).lock:
                state = workspace.stop, workspace.inspected, workspace.evidence.comparison
            return self._tensors.look(*state)
