"""A program's dataflow with the values of one run, and what kinds of op matter to quantization."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._dialects.quantization import form_of
from ..._graph.dataflow import Graph, Op, Slot, downstream
from ..._graph.model import Function
from ..._graph.ops import info
from ..._graph.program import Program
from ..._graph.types import is_float

_MOST_FOLLOWED = 128
MOST_LAYERS = 2


def quantizes(function: Function) -> bool:
    return any(map(form_of, function.walk()))


def kind_of(op: Op) -> str:
    """The canonical name of the float op that it is, or stands for."""
    form = form_of(op.node)
    return form.name if form else info(op.node).name


def converts(op: Op) -> bool:
    return kind_of(op) in ("quantize", "dequantize")


def clamps(op: Op) -> bool:
    """Whether a quantizer may leave it to the ends of a grid."""
    return kind_of(op) in ("relu", "clamp")


def read_by_value(op: Op) -> list[Slot]:
    return op.inputs[: info(op.node).reads]


@dataclass(eq=False)
class Flow:
    program: Program
    graph: Graph
    values: Mapping[Slot, Any]

    @cached_property
    def varying(self) -> set[Slot]:
        """The slots that hang on an input."""
        return downstream(self.graph, self.graph.inputs)

    def holds_floats(self, slot: Slot) -> bool:
        value = self.values.get(slot)
        return isinstance(value, np.ndarray) and is_float(value.dtype)

    def has_weights(self, op: Op) -> bool:
        return op in self._weighted

    def following(self, sources: Collection[Slot]) -> Iterator[Slot]:
        """In order, the near slots that are computed from all of `sources`, or are one and computed from the rest.

        Without sources, it starts from the floats that are made of integers alone, such as embeddings and masks.
        """
        reached = {slot: ({slot} & {*sources}, 0) for slot in sources or self._roots}
        pending = [(op.position, id(op), op) for slot in reached for op in self.graph.readers.get(slot, ())]
        heapq.heapify(pending)
        # An early source, such as a mask, reaches every layer. Those before the last source are counted apart.
        last = max((slot.position for slot in sources), default=-1)
        before: set[Op] = set()
        after: set[Op] = set()
        while pending and len(after) < _MOST_FOLLOWED:
            op = heapq.heappop(pending)[-1]
            earlier = [reached[slot] for slot in read_by_value(op) if slot in reached]
            seen = after if op.position > last else before
            if op in seen or not earlier or len(seen) == _MOST_FOLLOWED:
                continue
            seen.add(op)
            if (layers := max(count for _, count in earlier) + self.has_weights(op)) > MOST_LAYERS:
                continue
            for slot in op.outputs:
                own = {slot} & {*sources}
                reached[slot] = own.union(*(found for found, _ in earlier)), 0 if own else layers
                for reader in self.graph.readers.get(slot, ()):
                    heapq.heappush(pending, (reader.position, id(reader), reader))
        ordered = sorted(reached, key=lambda slot: (slot.position, slot.index))
        return (slot for slot in ordered if len(reached[slot][0]) == len(sources))

    @cached_property
    def _roots(self) -> list[Slot]:
        floats = {slot for slot in self.varying if self.holds_floats(slot)}
        ops = (op for op in self.graph.ops if floats.isdisjoint(read_by_value(op)))
        return [slot for op in ops for slot in op.outputs if slot in floats]

    @cached_property
    def _weighted(self) -> set[Op]:
        def is_weight(slot: Slot) -> bool:
            return slot not in self.varying and np.ndim(self.values.get(slot, 0)) > 1

        return {op for op in self.graph.ops if info(op.node).mixes and any(map(is_weight, op.inputs))}
