"""Cuts of a compiler's IR, where constants are nodes and not every value can be fed in."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from . import roles
from .analysis import Dependencies
from .edit import Cut, Cutter, is_bounded
from .model import Function, Node, Value
from .program import Program
from .types import TensorType, UnrankedType, type_of


class IrCutter(Cutter):
    """A cut names only ops. The constants and the plumbing that they need come along, as the user wrote them.

    `unknown` are the positions of nodes whose recorded results are made up: those are never taken for constants.
    """

    def __init__(
        self,
        program: Program,
        reads: Sequence[Sequence[Any]],
        results: Sequence[Sequence[Any]],
        unknown: Collection[int] = (),
    ) -> None:
        super().__init__(program, reads, results)
        entry = program.entry
        self.whole = Cut(frozenset(p for p, node in enumerate(self.nodes) if not roles.is_plumbing(node)))
        # A compiler knows the size of a static tensor, whatever it holds.
        known = tuple(replace(node, inputs=node.inputs[1:]) if _asks_static_size(node) else node for node in self.nodes)
        sources = {*unknown, *(position for position, node in enumerate(self.nodes) if node.unstable)}
        names = (value.name for value in entry.inputs)
        self._varying = Dependencies(replace(entry, nodes=known)).tainted_from(names, sources)
        self._unknown = self.dependencies.tainted_from(positions=unknown)
        for node in reversed(self.nodes):
            if roles.is_packer(node) and any(value.name in self._outputs for value in node.outputs):
                self._outputs.update(value.name for value in node.inputs)

    def positions(self, cut: Cut) -> list[int]:
        if cut == self.whole:
            return list(range(len(self.nodes)))
        producers = self.program.entry.producers
        passed = (producers.get(self.nodes[position].reads[operand].name, -1) for position, operand in cut.passed)
        roots = cut.keep | {p for p in passed if p >= 0 and self.nodes[p].role == "constant"}
        roots |= {p for p in self._unpacked_outputs if self._is_linked(cut, p)}
        return sorted({each for position in roots for each in self._with_plumbing(cut, position)})

    def can_feed(self, value: Value, position: int, operand: int) -> bool:
        """Whether what a node reads can come from outside the cut, and still be an input or a constant as before."""
        content, is_constant = self.reads[position][operand], not self._varies(value, position)
        if self.program.format == "onnx" and isinstance(value.type, UnrankedType) and value.name in self._unknown:
            return False  # An input must have a type, and a guessed one could be a failure of our own making.
        return not is_bounded(value) and self.program._format.can_hold(value, content, constant=is_constant)

    def shows(self, position: int) -> bool:
        node = self.nodes[position]
        has_effect = bool(node.writes) or all(each is None for each in self.results[position])
        return has_effect or any(map(self._is_shown, node.outputs))

    @cached_property
    def _unpacked_outputs(self) -> list[int]:
        unpackers = (position for position, node in enumerate(self.nodes) if roles.is_unpacker(node))
        return [p for p in unpackers if any(value.name in self._outputs for value in self.nodes[p].outputs)]

    def _with_plumbing(self, cut: Cut, position: int) -> set[int]:
        producers = self.program.entry.producers
        found, pending = {position}, [position]
        while pending:
            for value, reader, operand in self._sources(cut, pending.pop()):
                producer = producers.get(value.name)
                if producer is None or producer in found or not roles.is_plumbing(node := self.nodes[producer]):
                    continue
                is_spare = roles.is_unpacker(node) and self.can_feed(value, reader, operand)
                if not is_spare or self._is_linked(cut, producer):
                    found.add(producer)
                    pending.append(producer)
        return found

    def _is_linked(self, cut: Cut, position: int) -> bool:
        """Whether plumbing alone leads here from an op of the cut."""
        producers = self.program.entry.producers
        pending, seen = {position}, set[int]()
        while pending and pending.isdisjoint(cut.keep):
            seen |= pending
            plumbing = (self.nodes[each] for each in pending if roles.is_plumbing(self.nodes[each]))
            pending = {producers[v.name] for node in plumbing for v in node.inputs if v.name in producers} - seen
        return bool(pending)

    def _needs(self, cut: Cut) -> Iterator[tuple[int, Collection[int]]]:
        producers = self.program.entry.producers
        for position in cut.keep:
            group = self._with_plumbing(cut, position)
            for value, reader, operand in (source for each in group for source in self._sources(cut, each)):
                producer = producers.get(value.name)
                is_outside = producer is not None and producer not in cut.keep and producer not in group
                if is_outside and not self.can_feed(value, reader, operand):
                    yield producers[value.name], (position,)

    def _fed(self, value: Value, content: Any, position: int, cut: Cut) -> Value:
        if not isinstance(content, np.ndarray) or is_bounded(value):
            return value
        # ONNX declares few types. What has none is as static as the inputs are.
        is_inferable = self.program.format == "onnx" and isinstance(value.type, UnrankedType) and self._is_static
        if not (is_inferable or cut.static or not self._varies(value, position)):
            return value
        type = value.type
        return Value(
            value.name, replace(type, shape=content.shape) if isinstance(type, TensorType) else type_of(content)
        )

    @cached_property
    def _is_static(self) -> bool:
        return all(map(_has_static_shape, self.program.entry.inputs))

    def _divide(self, fed: dict[str, tuple[Value, Any, int]], body: Function, cut: Cut) -> tuple[dict, dict]:
        order = {value.name: index for index, value in enumerate(self.program.entry.inputs)}
        inputs: dict[str, Any] = {}
        constants: dict[str, Any] = {}
        for name in sorted(fed, key=lambda name: order.get(name, len(order))):
            value, content, position = fed[name]
            (inputs if self._varies(value, position) else constants)[name] = content
        return inputs, constants

    def _results(self, body: Function, cut: Cut, watched: Collection[str]) -> tuple[Value, ...]:
        """The original's outputs, and what would otherwise go unseen. Nothing more: watching a value changes fusion."""
        consumed: set[str] = set()
        results: list[Value] = []
        for node in reversed(body.nodes):
            shown = [v for v in node.outputs if self._is_shown(v) and v.name not in cut.hidden]
            wanted = [v for v in shown if v.name in self._outputs or (v.name in self._used and v.name not in consumed)]
            is_live = any(value.name in consumed for value in node.outputs)
            if not roles.is_plumbing(node):
                wanted = wanted or ([] if is_live else shown)
            elif not roles.is_unpacker(node):
                wanted = []
            results += reversed(wanted)
            if wanted or is_live or node.writes:
                consumed.update(value.name for value in node.reads)
        return tuple(reversed(results))

    def _is_shown(self, value: Value) -> bool:
        position = self.program.entry.producers[value.name]
        names = [each.name for each in self.nodes[position].outputs]
        content = self.results[position][names.index(value.name)]
        can_return = self.program._format.can_hold(value, content, constant=False)
        return can_return or (value.name in self._outputs and isinstance(content, np.ndarray | int | float))


def _has_static_shape(value: Value) -> bool:
    return isinstance(value.type, TensorType) and not value.type.is_dynamic


def _asks_static_size(node: Node) -> bool:
    return roles.asks_size(node) and _has_static_shape(node.inputs[0])
