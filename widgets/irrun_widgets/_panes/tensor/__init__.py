"""The tensor inspector. It pushes only a revision; the browser pulls a picture, and only while the pane is seen."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

from irrun import IrrunError, Node
from irrun._graph.checks import is_check
from irrun._views.heatmaps.inspection import Inspection
from irrun._views.heatmaps.view import View

from ..._pane import Pane, call
from ..._stepping import Stepping
from ..._workspace import Stop, Workspace
from .picture import picture, reading, still
from .values import Choice, References, choices, nearest

if TYPE_CHECKING:
    from irrun._verbs.compare.comparison import Tensors

_AGAINST = ("isolated", "accumulated", "nothing")


@dataclass(frozen=True)
class _Showing:
    """`wanted` is the op whose tensors have yet to come from the comparison."""

    actual: Any = None
    expected: Any = None
    titles: dict[str, str] = field(default_factory=lambda: _titles("irrun's engine"))
    note: str = ""
    compared: bool = False
    wanted: Node | None = None


class TensorPane(Pane):
    """Follows the workspace's current op, unless the workspace's result is an `Inspection`."""

    kind, title = "tensor", "Tensor"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._given = workspace.result if isinstance(workspace.result, Inspection) else None
        self._lock = threading.RLock()
        self._against = "isolated"
        self._references: References | None = None
        self._choices: list[Choice] = []
        self._seen: tuple[Any, Any, Inspection] | None = None
        self._view: View | None = None  # None until the user changes it: the slice of the worst element.
        if self._given is None:
            workspace.service(Stepping)
        self.follow("selected", lambda: workspace.abandon("reference"))
        self.follow("stop inspected comparison", self._changed)

    @classmethod
    def fits(cls, workspace: Workspace) -> bool:
        return workspace.has_program or isinstance(workspace.result, Inspection)

    @property
    def inspection(self) -> Inspection | None:
        """What is on show, once the engine and the comparison have delivered it."""
        self.workspace.wait("engine")
        self.fetch()
        return self._current()[1]

    @call(lane="tensor")
    def draw(self, height: int, width: int) -> dict[str, Any] | None:
        """None while the engine is on its way, so that the last picture stays."""
        if self._given is None and self.workspace.stop is None:
            return None
        with self._lock:
            showing, seen, chosen = self._current()
            head = {
                "choices": [[each.place.side, each.label] for each in self._choices],
                "chosen": self._choices.index(chosen) if chosen else None,
                "against": self._against if showing.compared else None,
                "pending": showing.wanted is not None,
                "note": " ".join(filter(None, (showing.note, seen.note if seen else ""))),
            }
        if seen is None or not seen.actual.size:
            return {**head, "note": "", "empty": "The tensor is empty." if seen else showing.note or "It has no value."}
        return {**head, **picture(seen, self._view_of(seen), showing.titles, height, width)}

    @call(lane="reference", latest=True)
    def fetch(self) -> None:
        wanted, references = self._current()[0].wanted, self._references
        if wanted is not None and references is not None:
            references.fetch(wanted)
            self._changed()

    @call(lane="tensor", latest=True)
    def probe(self, key: str, row: int, column: int, height: int, width: int) -> dict[str, Any] | None:
        """The element that gives a cell its colour."""
        seen = self._current()[1]
        if seen is None or key not in seen.fields or not seen.actual.size:
            return None
        view = self._view_of(seen)
        index = seen.fields[key].worst(cell := view.cell(view.window(height, width), row, column))
        return None if index is None else {**reading(seen, index), "among": _size(cell)}

    @call(lane="tensor")
    def pick(self, rows: int, columns: int, **cell: Any) -> None:
        if found := self.probe(**cell):
            self.go_to(found["index"], rows, columns)

    @call()
    def choose(self, choice: int) -> None:
        if 0 <= choice < len(among := self._choices):
            self.workspace.inspect(among[choice].place)

    @call()
    def compare_with(self, against: str) -> None:
        if against not in _AGAINST:
            raise IrrunError(f"The reference is one of {', '.join(_AGAINST)}, not {against!r}.")
        self._against = against
        self._changed()

    @call(lane="tensor")
    def pick_axes(self, rows: int | None, columns: int | None) -> None:
        self._move(lambda view, seen: view.with_axes(rows, columns, seen.worst))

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
        self._move(lambda view, seen: view.around(tuple(index or seen.worst or ()), rows, columns))

    def static_html(self, *, whole: bool = False) -> str:
        seen = self._given
        return "" if seen is None else still(seen, self._view_of(seen), _titles("actual", "expected"))

    def close(self) -> None:
        super().close()
        self._given = self._seen = self._references = None
        self._choices = []

    def _changed(self) -> None:
        with self.workspace.lock:
            if not self.workspace.closed:
                self.push(revision=self.state.get("revision", 0) + 1)

    def _view_of(self, seen: Inspection) -> View:
        """The user's view lasts while the shape does, so that one element can be followed from op to op."""
        view = self._view
        return view if view and view.shape == seen.actual.shape else View.of(seen.actual.shape, seen.worst)

    def _move(self, change: Callable[[View, Inspection], View]) -> None:
        if (seen := self._current()[1]) is not None and seen.actual.size:
            self._view = change(self._view_of(seen), seen)
            self._changed()

    def _current(self) -> tuple[_Showing, Inspection | None, Choice | None]:
        if self._given is not None:
            return _Showing(titles=_titles("actual", "expected")), self._given, None
        with self._lock:
            showing, chosen = self._look()
            if showing.actual is None:
                self._seen = None
            elif not self._seen or self._seen[0] is not showing.actual or self._seen[1] is not showing.expected:
                self._seen = showing.actual, showing.expected, Inspection(showing.actual, showing.expected)
            return showing, self._seen[2] if self._seen else None, chosen

    def _look(self) -> tuple[_Showing, Choice | None]:
        with (workspace := self.workspace).lock:
            stop, inspected, comparison = workspace.stop, workspace.inspected, workspace.comparison
            if stop is None:
                return _Showing(), None
            program = workspace.program
        self._choices = choices(program, stop)
        if (chosen := nearest(self._choices, inspected)) is None:
            return _Showing(note=stop.reason or "This op has no tensors."), None
        if not self._references or self._references.comparison is not comparison:
            self._references = None if comparison is None else References(comparison)
        if stop.node and is_check(stop.node) and len(stop.inputs or ()) == 2 == len(self._choices):
            (other,) = (each for each in self._choices if each is not chosen)
            return _Showing(chosen.content, other.content, _titles(chosen.value.name, other.value.name)), chosen
        alone = _Showing(chosen.content, note=stop.reason if chosen.content is None else "")
        return self._beside_reference(alone, chosen, stop), chosen

    def _beside_reference(self, alone: _Showing, chosen: Choice, stop: Stop) -> _Showing:
        if (references := self._references) is None:
            return alone
        if isinstance(place := references.locate(chosen, stop.node), str):
            return replace(alone, note=alone.note or place)
        (node, number), alone = place, replace(alone, compared=True)
        if self._against == "nothing":
            return alone
        if (held := references.held(node)) is None:
            return replace(alone, wanted=node)
        if isinstance(held, str) or number >= len(held):
            return replace(alone, note=held if isinstance(held, str) else "The comparison did not see this value.")
        actual, isolated, accumulated = cast("Tensors", held[number])
        if stop.edited:  # The comparison knows nothing of the edit, so it has no reference on these inputs.
            note = "A value was edited, so the reference is that of the unedited run."
            return _Showing(chosen.content, accumulated, _titles("edited", references.reference), note)
        if actual is None:
            return replace(alone, note=f"The comparison has no value from {references.subject} here.")
        expected = isolated if self._against == "isolated" else accumulated
        return _Showing(actual, expected, _titles(references.subject, references.reference), compared=True)


def _titles(subject: str, reference: str = "") -> dict[str, str]:
    return {"actual": subject, "expected": reference, "difference": "difference"}


def _size(cell: tuple[range, ...]) -> int:
    return math.prod(map(len, cell))
