"""Constants get no boxes: a named one is a line in its user's box, and a constant op a line in a stub above that."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from ..._graph.constant import Constant, Constants
from ..._graph.model import Node, Value
from ..._graph.ops import info
from ..._graph.program import Program
from ..._graph.types import TensorType
from ..._support.text import shorten
from .facts import lacks_values, literal, small_values
from .shapes import Box, Cluster, Line

_MOST_WEIGHTS = 4
_MOST_IN_STUB = 8
_LONGEST_NAME = 18


def may_be_inlined(node: Node) -> bool:
    return node.role == "constant" or info(node).name == "list"


def inlined(nodes: Sequence[Node], outputs: Sequence[Value], boxed: Collection[str]) -> frozenset[int]:
    """The positions of the constants, and lists of them, that are drawn at their users. One without users is not."""
    used = {value.name for node in nodes for value in node.inputs} | {value.name for value in outputs}
    used.update(value.name for node in nodes for region in node.regions for value in region.outputs)
    positions, names = set(), set()
    for position, node in enumerate(nodes):
        if not may_be_inlined(node):
            continue
        if len(node.outputs) != 1 or node.regions or node.problems or node.name in boxed:
            continue
        if node.outputs[0].name in used and all(value.name in names for value in node.inputs):
            positions.add(position)
            names.add(node.outputs[0].name)
    return frozenset(positions)


class ConstantLines:
    def __init__(self, program: Program, nodes: Sequence[Node], positions: Iterable[int]) -> None:
        self._named = program.constants.entries if isinstance(program.constants, Constants) else program.constants
        self._ops = {nodes[position].outputs[0].name: (position, nodes[position]) for position in positions}

    def __contains__(self, value: Value) -> bool:
        return value.name in self._ops or value.name in self._named

    def weights(self, values: Iterable[Value]) -> list[Line]:
        weights = [value for value in values if value.name in self._named]
        shown, rest = _first(weights, _MOST_WEIGHTS)
        return [*map(self._weight, shown), *rest]

    def stub(self, values: Iterable[Value], clusters: tuple[Cluster, ...]) -> Box | None:
        constants = [value for value in values if value.name in self._ops]
        if not constants:
            return None
        shown, rest = _first(constants, _MOST_IN_STUB)
        tooltip = "\n".join(f"{value.name} = {self._ops[value.name][1].op}: {value.type}" for value in shown)
        return Box("constant", (*map(self._op, shown), *rest), clusters, tooltip)

    def _weight(self, value: Value) -> Line:
        entry, text = self._named[value.name], f"{_ending(value.name)} {value.type}"
        if not isinstance(entry, Constant):
            return Line(shorten(text))
        if entry.missing:
            return Line(f"{shorten(text, 42)} missing", "alarm")
        return Line(_with_value(text, small_values(entry)))

    def _op(self, value: Value) -> Line:
        position, node = self._ops[value.name]
        name = _ending(value.name.rpartition("/")[2] if value.name.startswith("@") else value.name)
        if lacks_values(node):
            return Line(f"{shorten(f'{name} {value.type}', 42)} missing", "alarm", position)
        content = self._literal(node)
        kind = f" {value.type}" if isinstance(value.type, TensorType) or not content else ""
        return Line(_with_value(name + kind, content), "faint", position)

    def _literal(self, node: Node) -> str:
        if info(node).name != "list":
            return literal(node)
        items = [literal(self._ops[value.name][1]) or "·" for value in node.inputs[:_MOST_IN_STUB]]
        return f"[{', '.join(items)}{', …' * (len(node.inputs) > len(items))}]"


def _with_value(text: str, content: str) -> str:
    """Numbers with their middle cut out would mislead, so they are given whole or not at all."""
    return f"{shorten(text)} = {content}" if content and len(text) + len(content) <= 56 else shorten(text)


def _first(values: Sequence[Value], limit: int) -> tuple[Sequence[Value], list[Line]]:
    if len(values) <= limit:
        return values, []
    return values[: limit - 1], [Line(f"and {len(values) - limit + 1} more constants")]


def _ending(name: str) -> str:
    """A weight's name starts with its module's path, which the box shows already."""
    if len(name) <= _LONGEST_NAME:
        return name
    ending = name[-_LONGEST_NAME:]
    return "…" + (re.sub(r"^[^_./]*[_./]", "", ending) or ending)
