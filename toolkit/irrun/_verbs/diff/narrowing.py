"""Whether one program is the other converted to narrower floats, and what follows for aligning and judging them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._graph.dataflow import Graph, Op, Slot, downstream
from ..._graph.types import is_float
from ..._judge.budgets import family_of, unit
from ..._judge.metrics import limits

_MASK = -1e8  # What is further down is there to be ignored, whatever its size.


@dataclass(frozen=True)
class Narrowing:
    """A conversion of one program to the narrower floats of `dtype`.

    `side` is 0 if `before` is the narrower one. `slots` are those of that side that hang on a value of `dtype`.
    """

    dtype: np.dtype
    side: int
    slots: frozenset[Slot]
    casts: frozenset[Op]  # Of both sides, between `dtype` and other floats.

    def uncast(self, slot: Slot) -> Slot:
        while slot.op and slot.op in self.casts:
            slot = slot.op.inputs[0]
        return slot

    def in_range(self, actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """`expected`, but for what a converter has rightly made the largest number, or a mask's infinity."""
        largest = float(limits(self.dtype).max)
        with np.errstate(all="ignore"):
            actual = actual.astype(expected.dtype)
            is_extreme = (np.abs(expected) > largest) & (actual * np.sign(expected) > 0.98 * largest)
            return np.where(is_extreme & (np.isfinite(actual) | (expected < _MASK)), actual, expected)


def narrowing_of(
    graphs: Sequence[Graph], values: Mapping[Slot, Any], inputs: Sequence[tuple[Slot, Slot]]
) -> Narrowing | None:
    """The conversion between the two programs, if there is one.

    A conversion takes narrower inputs, or narrows a good part of the weights and ops. One stray op is a fault.
    """

    def dtype(slot: Slot) -> np.dtype | None:
        value = values.get(slot)
        return value.dtype if isinstance(value, np.ndarray) and is_float(value.dtype) else None

    def is_counted(op: Op) -> bool:
        return op.is_literal or bool(op.regions) or family_of(op.node) not in ("casts", "exact")

    counts = [Counter(dtype(x) for op in graph.ops if is_counted(op) for x in op.outputs) for graph in graphs]
    given = [(dtype(old), dtype(new)) for old, new in inputs]
    kinds = {each for pair in given for each in pair} | {*counts[0], *counts[1]}
    floats = [each for each in kinds if each is not None]
    for narrow in sorted(floats, key=lambda each: (-unit(each), each.name)):
        wider = [each for each in floats if unit(each) < unit(narrow)]
        for side in (1, 0):
            was, left = (sum(counts[each][kind] for kind in wider) for each in (1 - side, side))
            gained = counts[side][narrow] - counts[1 - side][narrow]
            is_converted = left < was and 4 * gained >= was and (gained > 1 or left <= gained)
            takes_narrower = any(
                pair[side] is not None
                and pair[1 - side] is not None
                and pair[side] == narrow
                and pair[1 - side] in wider
                for pair in given
            )
            if is_converted or takes_narrower:
                own = {slot for slot in values if (kind := dtype(slot)) is not None and kind == narrow}
                casts = {
                    op
                    for op in (op for graph in graphs for op in graph.ops if op.inputs and op.outputs)
                    if family_of(op.node) == "casts" and not op.node.writes
                    if all(dtype(each) is not None for each in (op.inputs[0], op.outputs[0]))
                    if not own.isdisjoint((op.inputs[0], op.outputs[0]))
                }
                graph = graphs[side]
                own.intersection_update([*graph.inputs, *(slot for op in graph.ops for slot in op.outputs)])
                return Narrowing(narrow, side, frozenset(downstream(graph, own)), frozenset(casts))
    return None
