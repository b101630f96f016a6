"""The tensors at the current op, and where a comparison holds their reference."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any

from irrun._engine.executors import reference_name
from irrun._graph.analysis import Dependencies
from irrun._graph.model import ABSENT, Node, Value
from irrun._graph.types import OpaqueType, leaves, type_of
from irrun._views.heatmaps.elements import tensors_within

from ..._text import one_line
from ..._workspace import Inspected, Stop

if TYPE_CHECKING:
    from irrun import Comparison, Program

_MOST_ITEMS = 500


@dataclass(frozen=True, eq=False)
class Choice:
    """`content` is the engine's, or None where it has none. `value` is what the tensor is, or is item `number` of."""

    place: Inspected
    value: Value
    label: str
    content: Any
    number: int = 0


def choices(program: Program, stop: Stop) -> list[Choice]:
    """Results first."""
    node = stop.node
    sides: Any = {"outputs": (program.entry.outputs, stop.outputs)}
    if node is not None:
        sides = {"outputs": (node.outputs, stop.outputs), "inputs": (node.reads, stop.inputs)}
    return [choice for side, (values, contents) in sides.items() for choice in _choices(side, values, contents)]


def _choices(side: Any, values: Sequence[Value], contents: Sequence[Any] | None) -> Iterator[Choice]:
    for index, value in enumerate(values):
        if value.name == ABSENT.name:
            continue
        if contents is None or index >= len(contents):
            yield Choice(Inspected(side, index), value, f"{value.name}  {value.type}", None)
            continue
        for number, (path, content) in enumerate(islice(tensors_within(contents[index]), _MOST_ITEMS)):
            name = value.name + "".join(f"[{key!r}]" for key in path)
            yield Choice(Inspected(side, index, path), value, f"{name}  {type_of(content)}", content, number)


def nearest(among: Sequence[Choice], wanted: Inspected) -> Choice | None:
    """A tuple stands for its first tensor, and an op that has no result for its first operand."""
    same = [each for each in among if (each.place.side, each.place.index) == (wanted.side, wanted.index)]
    inside = [each for each in same if each.place.item[: len(wanted.item)] == wanted.item]
    return next(iter(inside or same or among), None)


class References:
    """Fetches an op's tensors from a comparison, which replays the program for them, and keeps the last few."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        findings = comparison._findings
        self.subject = findings.sides.subject.removesuffix(" on the engine") if findings else ""
        replayed = findings.replay.program if findings and findings.replay else comparison.program
        self.reference = reference_name(replayed)
        self._foreign = findings is not None and findings.counterparts is not None
        self._fetched: Mapping[Node, Sequence[Any] | str] = {}

    def locate(self, choice: Choice, current: Node | None) -> tuple[Node, int] | str:
        """The op that made the tensor, and its place among that op's; or why the comparison does not have it.

        A reference that belongs to another value would show differences that are not there, so doubt means none.
        """
        node = current if choice.place.side == "outputs" and current else self._maker(choice.value, current)
        if isinstance(node, str):
            return node
        if node not in self._positions and self._judged[node.name] != 1:
            return (
                "The op is in a loop, a branch or a function with several callers, so no one reference belongs to it."
            )
        if self._foreign and len(node.outputs) > 1:  # Its counterpart in the module may order its results otherwise.
            return ""
        earlier = takewhile(lambda value: value.name != choice.value.name, node.outputs)
        types = list(leaves(value.type for value in earlier if value.name != ABSENT.name))
        if any(isinstance(each, OpaqueType) for each in types) or isinstance(choice.content, tuple | list):
            return ""
        return node, len(types) + choice.number

    def held(self, node: Node) -> Sequence[Any] | str | None:
        """Its tensors, or why there are none; None until they are fetched."""
        return self._fetched.get(node)

    def fetch(self, node: Node) -> None:
        if node not in self._fetched:
            found: Sequence[Any] | str
            try:
                found = self.comparison.tensors(node.name)
            except Exception as error:  # The engine's value is still worth showing.
                found = f"No reference: {one_line(error)}"
            self._fetched = dict([*self._fetched.items(), (node, found)][-3:])

    def _maker(self, value: Value, current: Node | None) -> Node | str:
        entry = self.comparison.program.entry
        if value.name not in entry.producers or not (current is None or current in self._positions):
            return ""
        made, now = entry.producers[value.name], self._positions.get(current, len(entry.nodes))
        if any(made < each < now for each in self._dependencies.writers.get(self._dependencies.base(value.name), ())):
            return "It has been written to since it was made. The op that wrote it has its reference."
        return entry.nodes[made]

    @cached_property
    def _positions(self) -> dict[Node | None, int]:
        return {node: position for position, node in enumerate(self.comparison.program.nodes)}

    @cached_property
    def _judged(self) -> Counter[str]:
        return Counter(self.comparison.expanded["name"])

    @cached_property
    def _dependencies(self) -> Dependencies:
        return Dependencies(self.comparison.program.entry)
