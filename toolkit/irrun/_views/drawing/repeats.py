"""Find where a sequence repeats itself, in time that grows little faster than its length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_PERIODS_PER_LEVEL = 6
_MOST_STRETCHES = 500  # A long sequence has thousands of tiny ones by chance.


class Stretch(NamedTuple):
    """From `start` to `stop`, items that are `period` apart are equal. It may end in part of a period."""

    start: int
    stop: int
    period: int

    @property
    def copies(self) -> int:
        return (self.stop - self.start) // self.period


def stretches(tokens: Sequence[int]) -> list[Stretch]:
    """Those of two periods or more, in order. Of two that overlap, the one that saves more items keeps the overlap."""
    if len(set(tokens)) == len(tokens):
        return []
    items = np.asarray(tokens, np.int64)
    found = [
        Stretch(start, stop + period, period)
        for period in _likely_periods(items)
        for start, stop in _runs(items[period:] == items[:-period], period)
    ]
    free, chosen = np.ones(len(items), bool), list[Stretch]()
    for start, stop, period in sorted(found, key=lambda each: (-(each.copies - 1) * each.period, each.period)):
        if len(chosen) < _MOST_STRETCHES and free[start:stop].any():
            for first, last in _runs(free[start:stop], 2 * period):
                chosen.append(Stretch(start + first, start + last, period))
                free[start + first : start + last] = False
    return sorted(chosen)


def _likely_periods(items: np.ndarray) -> list[int]:
    """The commonest distances between equal windows, for windows of 1, 2, 4, ... items."""
    windows, width, periods = np.unique(items, return_inverse=True)[1], 1, set()
    while 2 * width <= len(items):
        order = np.argsort(windows, kind="stable")
        distances = np.diff(order)[np.diff(windows[order]) == 0]
        if not distances.size:
            break
        values, counts = np.unique(distances, return_counts=True)
        periods.update(values[np.argsort(-counts, kind="stable")[:_PERIODS_PER_LEVEL]].tolist())
        windows = np.unique(windows[:-width] * len(items) + windows[width:], return_inverse=True)[1]
        width *= 2
    return sorted(periods)


def _runs(flags: np.ndarray, shortest: int) -> list[list[int]]:
    """The start and stop of each run of at least `shortest` true flags."""
    edges = np.flatnonzero(np.diff(np.concatenate(([False], flags, [False])))).reshape(-1, 2)
    return edges[edges[:, 1] - edges[:, 0] >= shortest].tolist()
