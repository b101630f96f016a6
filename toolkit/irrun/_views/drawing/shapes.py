"""The parts of a drawing, with their sizes in pixels and without their places."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ..._support.text import columns

LINE_HEIGHT = 14
TITLE_SIZE, TEXT_SIZE = 12, 10.5
# All text is monospaced, so that its width is known here whatever fonts the reader has. This suits the widest in use.
_ASPECT = 0.61


def text_width(text: str, size: float = TEXT_SIZE) -> float:
    return columns(text) * size * _ASPECT


@dataclass(frozen=True, slots=True)
class Line:
    """A line of a box. It may stand for the op at `position`, lead to the one at `opens`, or unfold a group."""

    text: str
    style: Literal["title", "plain", "faint", "strong", "alarm"] = "faint"
    position: int | None = None
    opens: int | None = None
    unfolds: str = ""


@dataclass(frozen=True, eq=False)
class Cluster:
    """The frame of the group with this `key`."""

    kind: str
    title: str
    tooltip: str
    key: str
    folds: bool = False
    module: str = ""


@dataclass(frozen=True, eq=False)
class Box:
    """A node of the drawing.

    A "label" is the type on an edge, shown once however many users the value has. `clusters` go outermost first.
    """

    kind: Literal["op", "fold", "port", "label", "stub", "constant"]
    lines: tuple[Line, ...]
    clusters: tuple[Cluster, ...]
    tooltip: str = ""
    mark: str = ""
    position: int | None = None
    stacked: bool = False
    unfolds: str = ""
    shade: tuple[str, str] = ("", "")  # A CSS class, and a number for its corner. Neither changes the layout.

    @cached_property
    def width(self) -> float:
        widths = (text_width(line.text, TITLE_SIZE if line.style == "title" else TEXT_SIZE) for line in self.lines)
        return max(widths) + (4 if self.kind == "label" else 20)

    @cached_property
    def height(self) -> float:
        return len(self.lines) * LINE_HEIGHT + {"label": 0, "stub": 4, "constant": 4}.get(self.kind, 10)


@dataclass(frozen=True, slots=True)
class Edge:
    """An arrow between two boxes.

    A "stem" joins a box to its label, a "write" leads to an op that changes the value, "control" enters a region.
    """

    tail: Box
    head: Box
    kind: Literal["stem", "data", "write", "control"]


@dataclass
class Scene:
    """All that is drawn. Edges lead from earlier to later `boxes`, and the boxes of a cluster are consecutive."""

    title: str
    boxes: list[Box] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    caption: list[Line] = field(default_factory=list)
