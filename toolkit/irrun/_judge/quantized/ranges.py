"""Whether the range of a grid suits the values that are put on it."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..._dialects.quantization import Grid
from ..._graph.dataflow import Pair
from ..._graph.ops import info
from ..metrics import sum_of_squares
from .grids import Key, key_of

# Other inputs than those of the calibration always pass its ranges a little, and seldom fill them.
_MOST_LOST = 0.01
_MOST_CLIPPED = 0.25
_MOST_REACH = 2
_MOST_WASTE = 5
_ENOUGH_STEPS = 64
_FEWEST_VALUES = 16
_FEWEST_RANGES = 4


@dataclass(frozen=True)
class Range:
    """How the float value of a `pair` lies in the range of the quantized one.

    `reach` is 1 if it just touches an end. `clipped` is the share of its non-zero elements past an end, and `lost` the
    share of its energy that those lose.
    """

    pair: Pair
    grid: Grid
    size: int
    reach: float = 0.0
    clipped: float = 0.0
    lost: float = 0.0

    @property
    def clips_much(self) -> bool:
        is_far = self.reach > _MOST_REACH and self.size >= _FEWEST_VALUES
        return self.lost > _MOST_LOST and (is_far or (self.clipped > _MOST_CLIPPED and self.reach > _MOST_REACH**0.5))

    @property
    def is_fixed(self) -> bool:
        """Whether it is that of a softmax or a sigmoid, which quantizers give it whatever the data."""
        op = self.pair[0].op
        return op is not None and info(op.node).saturates and round(self.grid.high, 1) == 1

    def __str__(self) -> str:
        return f"its range, {self.grid.low:.4g} to {self.grid.high:.4g},"


def range_of(pair: Pair, exact: np.ndarray, grid: Grid) -> Range:
    values = exact[np.isfinite(exact) & (exact != 0)].astype(np.float64)
    if not values.size:
        return Range(pair, grid, exact.size)
    half = grid.step / 2
    reach = max(values.max() / max(grid.high, half), values.min() / min(grid.low, -half))
    excess = np.abs(values - np.clip(values, grid.low, grid.high))
    lost = sum_of_squares(excess) / sum_of_squares(values)
    return Range(pair, grid, exact.size, float(reach), float(np.mean(excess > half)), lost)


def range_faults(ranges: Iterable[Range]) -> dict[Key, tuple[Range, str]]:
    """By grid, the first value for which it is far too narrow or too wide, and a phrase on that.

    One is too wide only beside the others: if no range is filled, it is the inputs that are small.
    """
    shared: dict[Key, list[Range]] = defaultdict(list)
    for each in ranges:
        shared[key_of(each.grid)].append(each)
    reaches = {key: max(each.reach for each in alike) for key, alike in shared.items()}
    usual = min(statistics.median(reaches.values()), 1) if len(reaches) >= _FEWEST_RANGES else 0
    found = {}
    for key, alike in shared.items():
        first, reach = alike[0], reaches[key]
        is_telling = first.size >= _FEWEST_VALUES and not first.is_fixed
        is_coarse = reach * (first.grid.most - first.grid.least) < _ENOUGH_STEPS
        if narrow := next((each for each in alike if each.clips_much), None):
            found[key] = (
                narrow,
                f"{narrow} clips {narrow.clipped:.1%} of the values and {narrow.lost:.0%} of their energy",
            )
        elif is_telling and is_coarse and 0 < reach * _MOST_WASTE < usual:
            found[key] = first, f"{first} is {1 / reach:.3g} times as wide as the values need"
    return found
