"""Tell a mask's huge numbers from data, so that they neither hide an op's error nor count as an overflow."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..._graph.model import Node
from ..._graph.ops import info
from . import ops
from .causes import LEAST_MASK

_NO_DATA = 1e30  # Below minus this, a number is a mask wherever it came from.
_LEAST_POSITIVE = 1e9  # As in `scores - 1e9 * hidden`. Smaller ones are scales.
_LEAST_INDEX = 2**62  # The end of a slice that has none.
_MOST_SIZES = 16


class Masks:
    """A number is a mask only if it is near one that the program spells out: data may be as large."""

    least_power = LEAST_MASK**2  # A tensor whose squares add up to less has none.

    def __init__(self) -> None:
        self._sizes: set[float] = set()

    def learn(self, numbers: Iterable[float]) -> None:
        for number in numbers:
            if (number <= -LEAST_MASK or number >= _LEAST_POSITIVE) and len(self._sizes) < _MOST_SIZES:
                self._sizes.update([abs(number)] if abs(number) < _NO_DATA else [])

    def learn_from(self, array: np.ndarray) -> None:
        """An input or a constant spells a mask out if it has one huge number, and only zeros beside it."""
        if array.size and array.dtype.kind != "c":
            reals = ops.numbers(array)
            least = float(reals.min())
            if reals.size == 1 or (least <= -LEAST_MASK and not reals[reals != least].any()):
                self.learn([least])

    def learn_at(self, node: Node, operands: Sequence[Any], result: np.ndarray) -> None:
        scales = info(node).name in ("mul", "div")
        numbers = [each for each in ops.literals(node, operands) if each < _LEAST_INDEX]
        tensors = ops.floats(operands)
        if numbers and (not scales or all(np.isin(ops.numbers(each), (-1, 0, 1)).all() for each in tensors)):
            self.learn(numbers)
        for operand in tensors if scales else ():  # Scores are sometimes scaled after they were masked.
            if operand.shape == result.shape and (where := self.of(operand) & ~self.of(result)).any():
                self.learn([float(np.median(ops.numbers(result)[where]))])

    def of(self, array: np.ndarray) -> np.ndarray:
        """The finite elements that are masks."""
        reals = ops.numbers(array)
        found = np.zeros(array.shape, bool)
        if not array.size or (reals.min() > -LEAST_MASK and reals.max() < _LEAST_POSITIVE):
            return found
        found |= np.isfinite(reals) & (reals <= -_NO_DATA)
        for size in self._sizes:
            found |= (np.abs(reals + size) < size / 50) | (np.abs(reals + 2 * size) < size / 50)
            found |= (reals == size) & (size >= _LEAST_POSITIVE)
        return found
