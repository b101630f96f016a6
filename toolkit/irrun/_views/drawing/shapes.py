"""The parts of a drawing and the edges that join them, with their sizes in pixels and without their places."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ..._graph.model import Value
from ..._graph.types import TupleType, Type
from ..._support.text import columns, count, shorten

LINE_HEIGHT = 14
TITLE_SIZE, TEXT_SIZE = 12, 10.5
# All text is monospaced, so that its width is known here whatever fonts the reader has. This suits the widest in use.
_ASPECT = 0.61

_MOST_LABELS = 3
_NEAR = 3  # Distances count the boxes between a value and its user.
_MOST_DISTANT_USERS = 3
_TOTAL_DISTANCE = 500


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


@dataclass(eq=False)
class Part:
    """A box, the values that it reads, makes and changes, the op whose region it starts, and its constants."""

    box: Box
    reads: Sequence[Value] = ()
    makes: Sequence[Value] = ()
    writes: Sequence[Value] = ()
    after: Box | None = None
    stub: Box | None = None


@dataclass(eq=False)
class _Bundle:
    """The values that share one label, and what each user, by position, takes from them."""

    maker: int
    values: Sequence[Value]
    users: dict[int, list[Value]] = field(default_factory=dict)
    stubbed: set[int] = field(default_factory=set)


def wire(title: str, parts: Sequence[Part], makers: Mapping[str, int]) -> Scene:
    """Join the parts into a scene. `makers` has the position of each value's op, to which its stubs lead."""
    bundles = _bundles(parts)
    _choose_stubs(bundles)
    made, taken = defaultdict(list), defaultdict(list)
    for bundle in bundles:
        made[bundle.maker].append(bundle)
        for user in bundle.users:
            taken[user].append(bundle)

    scene, labels = Scene(title), dict[_Bundle, Box]()
    for position, part in enumerate(parts):
        sources = [(labels[b], b.users[position]) for b in taken[position] if position not in b.stubbed]
        if distant := [value for b in taken[position] if position in b.stubbed for value in b.users[position]]:
            scene.boxes.append(_stub(distant, part.box.clusters, makers))
            sources.append((scene.boxes[-1], distant))
        if part.stub:
            scene.boxes.append(part.stub)
            sources.append((part.stub, []))
        scene.boxes.append(part.box)
        written = {value.name for value in part.writes}
        for source, values in sources:
            scene.edges.append(Edge(source, part.box, "write" if any(v.name in written for v in values) else "data"))
        if part.after:
            scene.edges.append(Edge(part.after, part.box, "control"))
        for bundle in made[position]:
            labels[bundle] = _label(bundle, part)
            scene.boxes.append(labels[bundle])
            scene.edges.append(Edge(part.box, labels[bundle], "stem"))
    return scene


def listing(values: Sequence[Value], prefix: str = "", limit: int = 12) -> str:
    lines = [f"{prefix}{value.name}: {value.type}" for value in values[:limit]]
    return "\n".join(lines + [f"{prefix}and {len(values) - limit} more"] * (len(values) > limit))


def _brief(declared: Type) -> str:
    text = str(declared)
    return f"tuple of {len(declared.items)}" if isinstance(declared, TupleType) and len(text) > 40 else shorten(text)


def _bundles(parts: Sequence[Part]) -> list[_Bundle]:
    readers: dict[str, set[int]] = defaultdict(set)
    for position, part in enumerate(parts):
        for value in part.reads:
            readers[value.name].add(position)
    bundles = []
    for position, part in enumerate(parts):
        users = {value.name: sorted(user for user in readers[value.name] if user > position) for value in part.makes}
        shown = [value for value in part.makes if users[value.name] or part.box.kind != "fold"]
        for values in [[value] for value in shown] if len(shown) <= _MOST_LABELS else [shown]:
            bundles.append(_Bundle(position, values))
            for value in values:
                for user in users[value.name]:
                    bundles[-1].users.setdefault(user, []).append(value)
    return bundles


def _choose_stubs(bundles: Sequence[_Bundle]) -> None:
    kept = []
    for bundle in bundles:
        distant = {user for user in bundle.users if user - bundle.maker > _NEAR}
        if len(distant) > _MOST_DISTANT_USERS:
            bundle.stubbed = distant
        else:
            kept += [(user - bundle.maker, user, bundle) for user in sorted(distant)]
    total = 0
    for distance, user, bundle in sorted(kept, key=lambda edge: edge[0]):
        total += distance
        if total > _TOTAL_DISTANCE:
            bundle.stubbed.add(user)


def _label(bundle: _Bundle, maker: Part) -> Box:
    first = bundle.values[0]
    lines = [Line(_brief(first.type) if len(bundle.values) == 1 else count(len(bundle.values), "value"))]
    if bundle.stubbed:
        name = shorten(first.name, 28) + " " if len(bundle.values) == 1 else ""
        lines.append(Line(f"{name}⇢ {count(len(bundle.stubbed), 'distant user')}"))
    position = maker.box.position if maker.box.kind == "op" else None
    return Box("label", tuple(lines), maker.box.clusters, listing(bundle.values), position=position)


def _stub(values: Sequence[Value], clusters: tuple[Cluster, ...], makers: Mapping[str, int]) -> Box:
    text = f"{values[0].name} {_brief(values[0].type)}" if len(values) == 1 else count(len(values), "distant value")
    return Box("stub", (Line(shorten(f"⇢ {text}")),), clusters, listing(values), position=makers.get(values[0].name))
