"""A tensor, or the difference of two, read in pieces so that no large copy is ever made."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .elements import differences, exact, exact_difference, is_whole, numbers

Index = tuple[int, ...]
# A range for each axis. Its step is how many elements along that axis share a cell.
Window = tuple[range, ...]

PIECE = 1 << 17


@dataclass(frozen=True)
class Statistics:
    """A field's summary. `low`, `high` and `mean` are of the finite values, and NaN where there is none."""

    nans: int
    above: int  # Elements that are +inf.
    below: int
    nonzero: int
    low: float
    high: float
    mean: float
    worst: Index | None


@dataclass(frozen=True, eq=False)
class Field:
    """`array`, less `minus` if that is given. The worst of some values is a NaN, or else the furthest from zero."""

    array: np.ndarray
    minus: np.ndarray | None = None

    @property
    def whole(self) -> Window:
        return tuple(map(range, self.array.shape))

    def text(self, index: Index) -> str:
        at: Any = (*index, ...)
        return exact(self.array[at]) if self.minus is None else exact_difference(self.array[at], self.minus[at])

    def pieces(self, window: Window | None = None) -> Iterator[tuple[Index, np.ndarray]]:
        """The window's values in float64 and in row-major order, each piece with the index of its first."""
        for slices in _cut(self.whole if window is None else window):
            at: Any = (*slices, ...)
            values = numbers(self.array[at]) if self.minus is None else differences(self.array[at], self.minus[at])
            yield tuple(each.start for each in slices), values

    def pooled(self, window: Window) -> np.ndarray:
        """The worst value in each cell of the window."""
        shape = tuple(map(len, window))
        highs, lows = np.full(shape, -np.inf), np.full(shape, np.inf)
        for corner, values in self.pieces(window):
            cells: Any = []
            starts = []
            for span, first, size in zip(window, corner, values.shape, strict=True):
                offset = first - span.start
                cells.append(slice(offset // span.step, (offset + size - 1) // span.step + 1))
                starts.append(np.maximum(np.arange(-(offset % span.step), size, span.step), 0))
            for pick, result in ((np.maximum, highs), (np.minimum, lows)):
                part = result[(*cells, ...)]
                with np.errstate(invalid="ignore"):
                    pick(part, _reduce(pick, values, starts), out=part)
        return np.where(highs >= -lows, highs, lows)

    def worst(self, window: Window) -> Index | None:
        """The index of the worst value in the window, or of the first of several that are as bad."""
        found, size = None, -1.0
        for corner, values in self.pieces(window):
            place = int(np.argmax(np.abs(values)))  # It stops at a NaN.
            if not (candidate := abs(float(values.flat[place]))) <= size:
                inner = np.unravel_index(place, values.shape)
                found, size = tuple(int(a + b) for a, b in zip(corner, inner, strict=True)), candidate
            if math.isnan(size):
                break
        return found

    @cached_property
    def statistics(self) -> Statistics:
        nans = above = below = nonzero = 0
        low, high, mean, size = math.inf, -math.inf, 0.0, self.array.size
        worst, worst_size = None, -1.0
        for corner, values in self.pieces():
            nonzero += int(np.count_nonzero(values != 0))
            least, most = float(values.min()), float(values.max())
            if not math.isnan(worst_size) and not (candidate := max(most, -least)) <= worst_size:
                worst = tuple(range(first, first + n) for first, n in zip(corner, values.shape, strict=True))
                worst_size = candidate
            if not (math.isfinite(least) and math.isfinite(most)):
                nans += int(np.isnan(values).sum())
                above += int((values == np.inf).sum())
                below += int((values == -np.inf).sum())
                values = values[np.isfinite(values)]
                least, most = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
            low, high = min(low, least), max(high, most)
            with np.errstate(all="ignore"):
                total = float(values.sum())
                mean += total / size if math.isfinite(total) else float((values / size).sum())
        finite = size - nans - above - below
        low, high, mean = (low, high, mean * (size / finite)) if finite else (math.nan,) * 3
        return Statistics(nans, above, below, nonzero, low, high, mean, None if worst is None else self.worst(worst))

    @cached_property
    def extremes(self) -> tuple[int, int] | None:
        """The least and the greatest of 64-bit integers, which `statistics` has only rounded."""
        if self.minus is None and self.array.size and is_whole(self.array) and self.array.itemsize == 8:
            return int(self.array.min()), int(self.array.max())
        return None


def _cut(window: Window) -> Iterator[tuple[slice, ...]]:
    room = PIECE
    axes = []
    for span in reversed(window):
        length = max(1, min(span.stop - span.start, room))
        axes.append([slice(first, min(first + length, span.stop)) for first in range(span.start, span.stop, length)])
        room = room // length if length == span.stop - span.start else 1
    return itertools.product(*reversed(axes))


def _reduce(pick: np.ufunc, values: np.ndarray, starts: list[np.ndarray]) -> np.ndarray:
    for axis, firsts in enumerate(starts):
        if len(firsts) == values.shape[axis]:
            continue
        if len(firsts) <= 64:  # Along any axis but the last, `reduceat` is many times slower than `reduce`.
            parts = [pick.reduce(part, axis, keepdims=True) for part in np.split(values, firsts[1:], axis)]
            values = np.concatenate(parts, axis)
        else:
            values = pick.reduceat(values, firsts, axis)
    return values
