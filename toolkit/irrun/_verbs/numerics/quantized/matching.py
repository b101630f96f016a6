"""Which values of a quantized program stand for which of the float one.

Ops are twins by what they compute and what they read. Names and weights only choose among equals, so a layer is
found however wrong its numbers are. What twins read in the same place is the same value, whatever was fused or
spelled out on the way there.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...._graph.dataflow import Op, Pair, Slot
from ...._graph.ops import info
from ...._graph.types import Dim, TensorType, Type
from ...._judge.alignment.matching import Alignment, Twins
from ...._support.errors import IrrunError
from ...._support.text import count
from .side import Side, kind, real_operands

# What a quantizer may drop, or fold into the op before it, if it has one operand that is data.
_FOLDED = ("relu", "clamp", "batch_norm", "add", "sub", "mul", "div", "identity", "dropout", "copy", "cast")
_MOST_SKIPPED = 200  # Ops of the float program that one op of the other may stand for.
_SAMPLE = 512


def align(floats: Side, quantized: Side) -> Alignment:
    inputs = _paired("input", floats.graph.inputs, quantized.graph.inputs)
    results = _paired("output", floats.graph.outputs, quantized.graph.outputs)
    for old, new in inputs:
        if not _may_share_shape(old.type, new.type):
            raise IrrunError(
                f"Input {old.name} is {old.type} in the float model and {new.type} in the quantized one, "
                "so they are not two forms of one model."
            )
    return Alignment(floats.graph, quantized.graph, inputs, results).complete([_SameFlow(floats, quantized)])


def same_values(alignment: Alignment, floats: Side, quantized: Side) -> list[Pair]:
    """Pairs of a float value and the unconverted one that stands for it, in the order of the float program."""
    read = alignment.read_alike(lambda old, new: _data_pairs(floats, quantized, old, new))
    pairs = [(old, quantized.root(new)) for old, new in read if floats.is_data(old) and quantized.is_data(new)]
    return sorted(dict.fromkeys(pairs), key=lambda pair: (pair[0].position, pair[1].position))


def is_folded(side: Side, op: Op) -> bool:
    return kind(op) in _FOLDED and len({slot for slot in op.inputs if side.is_data(slot)}) == 1


def _paired(noun: str, olds: Sequence[Slot], news: Sequence[Slot]) -> list[Pair]:
    if len(olds) != len(news):
        raise IrrunError(
            f"The float model has {count(len(olds), noun)} and the quantized one has {len(news)}, "
            "so they are not two forms of one model."
        )
    named = {slot.name: slot for slot in news}
    if noun == "input" and named.keys() == {slot.name for slot in olds}:
        return [(old, named[old.name]) for old in olds]
    return list(zip(olds, news, strict=True))


def _may_share_shape(one: Type, other: Type) -> bool:
    if not (isinstance(one, TensorType) and isinstance(other, TensorType)):
        return True
    fixed = (sizes for sizes in zip(one.shape, other.shape, strict=False) if not any(isinstance(n, Dim) for n in sizes))
    return len(one.shape) == len(other.shape) and all(ours == theirs for ours, theirs in fixed)


def _data_pairs(floats: Side, quantized: Side, old: Op, new: Op) -> Iterator[Pair]:
    for ours, theirs in zip(real_operands(old), real_operands(new), strict=False):
        if ours and theirs and floats.is_data(ours) and quantized.is_data(theirs):
            yield ours, theirs


class _SameFlow:
    """Evidence: one sweep that follows the data through both programs."""

    def __init__(self, floats: Side, quantized: Side) -> None:
        self._floats, self._quantized = floats, quantized
        self._named = {op.node.name: op for op in floats.graph.ops}
        self._after: dict[Slot, Slot] = {}  # The last float value that a quantized one is known to follow.
        self._unexplained: set[Slot] = set()  # Those with an op that has no twin since then.
        self._unbiased: set[Slot] = set()  # Products whose twin has a bias, which is yet to be added.

    def __call__(self, alignment: Alignment) -> Iterator[Twins]:
        side = self._quantized
        self._after.update(alignment.source)
        for new in side.graph.ops:
            if side.converts(new) or not any(map(side.is_data, new.outputs)):
                continue
            read = [side.root(slot) for slot in new.inputs if side.is_data(slot)]
            is_bias = kind(new) == "add" and not self._unbiased.isdisjoint(read)
            is_part = is_bias or self._rescales(new)
            if not is_part and (old := self._twin_for(new, alignment)):
                yield old, new
                self._after.update(zip(new.outputs, old.outputs, strict=False))
                if _has_bias(old) and not _has_bias(new):
                    self._unbiased.update(new.outputs)
            elif first := next((slot for slot in read if slot in self._after), None):
                self._after.update(dict.fromkeys(new.outputs, self._after[first]))
                if not is_part or first in self._unexplained:
                    self._unexplained.update(new.outputs)
                if first in self._unbiased and not is_bias:
                    self._unbiased.update(new.outputs)

    def _rescales(self, op: Op) -> bool:
        """Whether it turns a product of integers back into real numbers."""
        if kind(op) == "mul":
            return not self._quantized.scales.isdisjoint(op.inputs)
        return kind(op) == "cast" and any(
            slot.op and info(slot.op.node).name == "integer_product" for slot in op.inputs
        )

    def _twin_for(self, new: Op, alignment: Alignment) -> Op | None:
        side = self._quantized
        roots = {index: side.root(slot) for index, slot in enumerate(real_operands(new)) if slot and side.is_data(slot)}
        reached = {index: self._reach(root, alignment) for index, root in roots.items() if root in self._after}

        def fits(old: Op) -> bool:
            operands = real_operands(old)
            is_free = old not in alignment.twin and kind(old) == kind(new)
            return is_free and all(index < len(operands) and operands[index] in reached[index] for index in reached)

        first = next(iter(reached.values()), {})
        found = list(filter(fits, dict.fromkeys(op for slot in first for op in self._floats.readers(slot))))
        if len(found) > 1:
            return max(found, key=lambda old: self._likeness(old, new))  # Among equals, the nearest.
        if found:
            return found[0]
        named = self._named.get(new.node.name)
        return named if named and named not in alignment.twin and named.node.op == new.node.op else None

    def _reach(self, root: Slot, alignment: Alignment) -> dict[Slot, None]:
        """The float values that `root` may stand for, nearest first."""
        found = {self._after[root]: None}
        pending = deque(found)
        while pending and len(found) < _MOST_SKIPPED:
            for op in self._floats.readers(pending.popleft()):
                if op not in alignment.twin and (root in self._unexplained or is_folded(self._floats, op)):
                    pending += [slot for slot in op.outputs if slot not in found]
                    found.update(dict.fromkeys(op.outputs))
        return found

    def _likeness(self, old: Op, new: Op) -> tuple[int, int, bool]:
        """How many constants are alike, how alike the names are, and whether the attributes are the same."""
        constants = 0
        for ours, theirs in zip(real_operands(old), real_operands(new), strict=False):
            if ours in self._floats.constants and theirs and theirs in self._quantized.constants:
                stored = self._quantized.constant(self._quantized.root(theirs))
                constants += _are_alike(self._floats.constant(ours), stored)
        names = _name_likeness(old.node.name, new.node.name) + _name_likeness(old.outputs[0].name, new.outputs[0].name)
        return constants, names, repr(old.node.attrs) == repr(new.node.attrs)


def _has_bias(op: Op) -> bool:
    is_product = kind(op) in ("matmul", "conv") and info(op.node).name != "integer_product"
    return is_product and any(each is not None for each in op.operands[2:])


def _name_likeness(old: str, new: str) -> int:
    """Quantizers add words to a name, where exporters add numbers to tell one op from the next."""
    if old == new:
        return 2
    return int(new.startswith(f"{old}_") and not new[len(old) + 1 :][:1].isdigit())


def _are_alike(ours: Any, stored: Any) -> bool:
    """Whether `stored` is `ours` on some scale, perhaps transposed."""
    if not isinstance(ours, np.ndarray) or not isinstance(stored, np.ndarray):
        return False
    if ours.size < 16 or ours.dtype.kind != "f":
        return np.array_equal(ours, stored)
    places = np.linspace(0, ours.size - 1, min(ours.size, _SAMPLE), dtype=int)
    for each in (stored, stored.T):
        if each.shape == ours.shape:
            with np.errstate(all="ignore"):
                if np.corrcoef(ours.flat[places], each.flat[places].astype(np.float64))[0, 1] > 0.7:
                    return True
    return False
