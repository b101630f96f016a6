"""The values that a layer rounds, beside the range that it rounds them to."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .. import ops

_SAMPLE = 4096
_BINS = 64


@dataclass(frozen=True)
class Histogram:
    """The float values `of` a layer's result or input, and the range from `low` to `high` that they are quantized to.

    `edges` span the least value to the greatest. `counts` are the shares of a sample between them.
    """

    edges: list[float]
    counts: list[float]
    low: float
    high: float
    of: Literal["result", "input"]


class Range:
    """Counts what is clipped, and keeps a sample of bounded size."""

    def __init__(self, of: Literal["result", "input"]) -> None:
        self.of = of
        self._low = self._least = math.inf
        self._high = self._greatest = -math.inf
        self._clipped = self._seen = 0
        self._sample = np.zeros(0, np.float32)

    @property
    def clipped(self) -> float:
        return self._clipped / (self._seen or 1)

    @property
    def reach(self) -> float:
        """How far the values go towards the nearer end of the range: 1 if they touch it."""
        ends = ((self._greatest, self._high), (self._least, self._low))
        return max((value / end for value, end in ends if end and self._seen), default=0.0)

    def add(self, array: np.ndarray, low: float, high: float, step: float) -> None:
        """A value is clipped if it is further than rounding from the range."""
        flat = ops.numbers(array).ravel("K")
        if not math.isfinite(flat.sum()):
            flat = flat[np.isfinite(flat)]
        if not flat.size:
            return
        least, greatest = float(flat.min()), float(flat.max())
        self._low, self._high = min(self._low, low), max(self._high, high)
        self._least, self._greatest = min(self._least, least), max(self._greatest, greatest)
        slack = step * 0.501
        if least < low - slack or greatest > high + slack:
            self._clipped += int(np.count_nonzero((flat < low - slack) | (flat > high + slack)))
        self._seen += flat.size
        rng = np.random.default_rng(self._seen)
        if self._seen <= _SAMPLE:
            self._sample = np.concatenate([self._sample, flat])
        else:
            fresh = math.ceil(_SAMPLE * flat.size / self._seen)
            earlier = rng.permutation(self._sample)[: _SAMPLE - fresh]
            self._sample = np.concatenate([earlier, flat[rng.integers(flat.size, size=fresh)]])

    def histogram(self) -> Histogram | None:
        if not self._seen:
            return None
        margin = 0 if self._least < self._greatest else max(abs(self._least), 1) / 2
        edges = np.linspace(self._least - margin, self._greatest + margin, _BINS + 1)
        counts, _ = np.histogram(self._sample.astype(np.float64), edges)
        return Histogram(edges.tolist(), (counts / counts.sum()).tolist(), self._low, self._high, self.of)
