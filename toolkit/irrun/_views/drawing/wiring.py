"""Join boxes with edges. Long edges are what makes Graphviz slow and a picture tangled, so some become stubs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..._graph.model import Value
from ..._graph.types import TupleType, Type
from ..._support.text import count, shorten
from .shapes import Box, Cluster, Edge, Line, Scene

_MOST_LABELS = 3
_NEAR = 3  # Distances count the boxes between a value and its user.
_MOST_DISTANT_USERS = 3
_TOTAL_DISTANCE = 500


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
