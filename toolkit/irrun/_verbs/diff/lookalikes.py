"""Find the slots of one run that hold what a slot of the other holds, without trying every pair."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from ..._graph.types import is_inexact
from ..._judge.tolerance import Tolerance, judge, plain_tolerance
from .graph import Slot
from .values import Values

_SAMPLE = 256
_NEIGHBOURS = 6


class Lookalikes:
    """Slots are sorted by a weighted sum of their elements, so values that differ by rounding are neighbours."""

    def __init__(self, slots: Iterable[Slot], values: Values) -> None:
        self._values = values
        self._by_size: dict[int, list[tuple[float, int, Slot]]] = defaultdict(list)
        for order, slot in enumerate(slots):
            if sketch := self._sketch(slot):
                self._by_size[sketch[0]].append((sketch[1], order, slot))
        for bucket in self._by_size.values():
            bucket.sort()

    def of(self, new: Slot) -> list[Slot]:
        """In the order of the program. They may have another shape."""
        if not (sketch := self._sketch(new)):
            return []
        size, total, scale = sketch
        bucket = self._by_size.get(size, [])
        middle = bisect_left(bucket, (total,))
        near = [
            (order, old)
            for other, order, old in bucket[max(0, middle - _NEIGHBOURS) : middle + _NEIGHBOURS]
            if abs(other - total) <= 0.02 * scale
        ]
        return [old for _, old in sorted(near) if self._same(old, new)]

    def _same(self, old: Slot, new: Slot) -> bool:
        expected, actual = (self._values.values[slot].ravel() for slot in (old, new))
        if narrowing := self._values.narrowing if self._values.is_narrowed(old, new) else None:
            rtol = plain_tolerance(narrowing.dtype)[0]
            return not judge(actual, expected, tolerance=Tolerance(rtol), any_width=is_inexact(actual.dtype))
        return actual.dtype == expected.dtype and (np.array_equal(actual, expected) or not judge(actual, expected))

    def _sketch(self, slot: Slot) -> tuple[int, float, float] | None:
        """None for a value that tells too little: masks, splats and small counts are equal by chance."""
        value = self._values.values.get(slot)
        if not isinstance(value, np.ndarray) or not value.size or value.dtype.kind in "OSU":
            return None
        sample = np.asarray(value.flat[:: value.size // _SAMPLE + 1])
        with np.errstate(all="ignore"):
            sample = np.nan_to_num(sample.real.astype(np.float64), nan=0, posinf=0, neginf=0).clip(-1e300, 1e300)
            is_telling = len(np.unique(sample)) > 3 or (is_inexact(value.dtype) and (sample * 16 % 1).any())
        weighted = sample * _weights()[: sample.size]
        return (value.size, float(weighted.sum()), float(np.abs(weighted).sum())) if is_telling else None


@lru_cache
def _weights() -> np.ndarray:
    return np.random.default_rng(0).uniform(0.5, 1.5, _SAMPLE)
