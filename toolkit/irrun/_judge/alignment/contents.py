"""Evidence from contents: which values of one run are equal to those of another."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from ..._graph.dataflow import Slot
from ..._graph.types import is_inexact
from ..metrics import differing, distance, typical
from ..tolerance import Tolerance, judge, plain_tolerance

_SAMPLE = 256
_NEIGHBOURS = 6
_NEAR = 0.1  # Of a typical element.
_MARGIN = 4
_SAMPLE_OF_RIVALS = 509


class Contents(Protocol):
    """The runs of both programs. `values` has the slots that were computed, and are not random."""

    @property
    def values(self) -> Mapping[Slot, Any]: ...

    def comparable(self, old: Slot, new: Slot) -> bool: ...

    def agree(self, old: Slot, new: Slot) -> bool: ...

    def narrowed_to(self, old: Slot, new: Slot) -> np.dtype | None:
        """The narrower floats that a conversion has had one of them computed in, if any."""


class EqualValues:
    """Finds the slots that hold a value, up to rounding, without trying each.

    They are sorted by a weighted sum of their elements, so values that differ by rounding are neighbours.
    """

    def __init__(self, slots: Iterable[Slot], values: Contents) -> None:
        self._values = values
        self._by_size: dict[int, list[tuple[float, int, Slot]]] = defaultdict(list)
        for order, slot in enumerate(slots):
            if sketch := self._sketch(slot):
                self._by_size[sketch[0]].append((sketch[1], order, slot))
        for bucket in self._by_size.values():
            bucket.sort()

    def to(self, new: Slot) -> list[Slot]:
        """Those that hold what `new` does, in the order of the program. They may have another shape."""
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
        actual = self._values.values[new].ravel() if near else None
        return [old for _, old in sorted(near) if self._same(old, new, actual)]

    def _same(self, old: Slot, new: Slot, actual: Any) -> bool:
        expected = self._values.values[old].ravel()
        if (narrow := self._values.narrowed_to(old, new)) is not None:
            rtol = plain_tolerance(narrow)[0]
            return not judge(
                actual, expected, tolerance=Tolerance(rtol), any_width=is_inexact(actual.dtype), brief=True
            )
        return actual.dtype == expected.dtype and not judge(actual, expected, brief=True)

    def _sketch(self, slot: Slot) -> tuple[int, float, float] | None:
        """Its size, its weighted sum and that sum's scale. None for masks, splats and counts, which agree by chance."""
        value = self._values.values.get(slot)
        if not isinstance(value, np.ndarray) or not value.size or value.dtype.kind in "OSU":
            return None
        sample = np.asarray(value.flat[:: value.size // _SAMPLE + 1])
        with np.errstate(all="ignore"):
            sample = np.nan_to_num(sample.real.astype(np.float64), nan=0, posinf=0, neginf=0).clip(-1e300, 1e300)
            is_telling = len(np.unique(sample)) > 3 or (is_inexact(value.dtype) and (sample * 16 % 1).any())
        weighted = sample * _weights()[: sample.size]
        return (value.size, float(weighted.sum()), float(np.abs(weighted).sum())) if is_telling else None


def nearest(olds: Sequence[Any], news: Sequence[Any]) -> list[tuple[int, int]]:
    """The positions of values that are clearly nearer to each other than to any rival. Duplicates go in order.

    It chooses among a few values, which an earlier fault may have moved by more than rounding.
    """
    found: list[tuple[float, int, int]] = []
    for i, old in enumerate(olds):
        if isinstance(old, np.ndarray):
            rivals = [apart / _MARGIN for each in olds if each is not old and (apart := _apart(each, old))]
            most = min([_NEAR * typical(old), *rivals])
            found += [(apart, j, i) for j, new in enumerate(news) if (apart := _apart(new, old)) <= most]
    pairs: dict[int, int] = {}
    for _, j, i in sorted(found):
        if i not in pairs and j not in pairs.values():
            pairs[i] = j
    return list(pairs.items())


def _apart(one: Any, other: np.ndarray) -> float:
    """The mean distance. A sample tells it, unless that shows none."""
    if not isinstance(one, np.ndarray) or one.shape != other.shape:
        return np.inf
    places = np.linspace(0, other.size - 1, min(other.size, _SAMPLE_OF_RIVALS), dtype=int)
    with np.errstate(all="ignore"):
        sampled = distance(one.flat[places], other.flat[places])
        if sampled.any():
            return float(sampled.mean())
        return sum(float(distance(*parts).sum()) for _, parts in differing(one, other)) / max(other.size, 1)


@lru_cache
def _weights() -> np.ndarray:
    return np.random.default_rng(0).uniform(0.5, 1.5, _SAMPLE)
