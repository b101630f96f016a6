"""The ops within a few edges of one op, whatever modules they are in."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..._graph.model import Value
from ..._support.text import count, shorten
from .groups import Group
from .index import Index
from .scene import Composer
from .shapes import Box, Line, Scene
from .wiring import Part, listing

_MOST_EACH_WAY = 24
_MOST_LOOSE_ENDS = 4


def neighbourhood(composer: Composer, index: Index, centre: int, depth: int) -> Scene:
    """Where the graph goes on, a dotted pill leads to the next op."""

    def before(position: int) -> Iterable[int]:
        return (index.makers[v.name] for v in index.nodes[position].reads if v.name in index.makers)

    def after(position: int) -> Iterable[int]:
        return (user for value in index.nodes[position].outputs for user in index.users.get(value.name, ()))

    chosen = _reach(index, centre, depth, before) | _reach(index, centre, depth, after)
    made = {value.name for position in chosen for value in index.nodes[position].outputs} | {""}
    for position in sorted(chosen):
        node = index.nodes[position]
        outer = list({v.name: v for v in node.reads if v.name not in made and v not in index.constants}.values())
        made.update(value.name for value in outer)
        batches = [[value] for value in outer] if len(outer) <= _MOST_LOOSE_ENDS else [outer]
        composer.parts += [Part(_source(index, batch), makes=batch) for batch in batches]
        composer.op(index.holders.get(position) or Group("op", position, position + 1))
        composer.parts += _sinks(index, position, chosen)
    return composer.scene()


def _reach(index: Index, centre: int, depth: int, step: Callable[[int], Iterable[int]]) -> set[int]:
    found, level = {centre}, [centre]
    for _ in range(depth):
        reached = {other for position in level for other in step(position)} - found - index.inlined
        level = sorted(reached, key=lambda other: (abs(other - centre), other))[: _MOST_EACH_WAY + 1 - len(found)]
        found.update(level)
    return found


def _source(index: Index, values: list[Value]) -> Box:
    maker = index.makers.get(values[0].name)
    if len(values) == 1 and maker is None:
        word = "input" if values[0] in index.program.entry.inputs else "argument"
        return Box("port", (Line(shorten(f"{word} {values[0].name}"), "plain"),), (), listing(values))
    text = count(len(values), "value") if values[1:] else values[0].name
    return Box("stub", (Line(shorten(f"⇢ {text}")),), (), listing(values), position=maker)


def _sinks(index: Index, position: int, chosen: set[int]) -> list[Part]:
    outputs, parts = index.nodes[position].outputs, []
    unseen = {value: [user for user in index.users.get(value.name, ()) if user not in chosen] for value in outputs}
    if users := sorted({user for each in unseen.values() for user in each}):
        text = count(len(users), "more user") if users[1:] else index.nodes[users[0]].name
        names = "\n".join(index.nodes[user].name for user in users[:12])
        box = Box("stub", (Line(shorten(f"{text} ⇢")),), (), names, position=users[0])
        parts.append(Part(box, [value for value in outputs if unseen[value]]))
    if results := [value for value in outputs if value.name and value.name in index.returned]:
        function = index.returned[results[0].name]
        caller = index.first_callers.get(function)
        line = Line(shorten(f"result of {function.name}") if caller else "output", "plain")
        box = Box("port", (line,), (), listing(results), position=index.positions[caller.name] if caller else None)
        parts.append(Part(box, results))
    return parts
