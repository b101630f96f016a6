"""The power of a signal and of its error, and their ratio in decibels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._graph.types import is_inexact
from ..._judge.metrics import sum_of_squares
from . import ops
from .masks import Masks


class Signal:
    """An exact tensor, against which errors are measured. Its masks, NaNs and infinities do not count.

    Integers and booleans have a power of 1 for each element, and an error of 1 for each that changes.
    """

    def __init__(self, exact: np.ndarray, masks: Masks) -> None:
        self._shape, self._is_inexact = exact.shape, is_inexact(exact.dtype)
        self._counted: np.ndarray | None = None
        self.power = float(exact.size)
        if self._is_inexact:
            self.power = _power(exact)
            if not self.power < masks.least_power:
                self._counted = np.isfinite(exact) & ~masks.of(exact)
                self.power = _power(exact[self._counted])

    def counted(self, array: np.ndarray) -> np.ndarray:
        return array if self._counted is None else array[self._counted]

    def error(self, actual: np.ndarray, expected: np.ndarray) -> float:
        """The power of their difference: infinite if `actual` has another shape, or a new NaN or infinity."""
        if actual is expected:
            return 0.0
        if not actual.shape == expected.shape == self._shape:
            return math.inf
        if not self._is_inexact:
            return float(np.count_nonzero(actual != expected))
        actual, expected = (_ordinary(self.counted(each)) for each in (actual, expected))
        power = _power(actual - expected)
        if not math.isfinite(power):
            finite = np.isfinite(expected)
            power = _power(actual[finite].astype(np.result_type(actual, np.float64)) - expected[finite])
        return power if math.isfinite(power) else math.inf


def ratio(noise: float, signal: float) -> float:
    """Noise over signal. Against a signal of zeros, any finite noise counts as 1."""
    return noise if noise in (0, math.inf) else noise / (signal or noise)


def decibels(noise_ratio: float) -> float:
    return -10 * math.log10(noise_ratio) + 0.0 if noise_ratio else math.inf


def noise_ratio(actual: Sequence[Any], exact: Sequence[Any], masks: Masks) -> float:
    """That of the worst tensor."""
    ours, theirs = ops.arrays(actual), ops.arrays(exact)
    if len(ours) != len(theirs):
        return math.inf
    signals = [Signal(each, masks) for each in theirs]
    return max((ratio(s.error(a, b), s.power) for s, a, b in zip(signals, ours, theirs, strict=True)), default=0.0)


def _ordinary(array: np.ndarray) -> np.ndarray:
    return array if array.dtype.kind == "c" else ops.numbers(array)


def _power(array: np.ndarray) -> float:
    flat = np.abs(array).ravel() if array.dtype.kind == "c" else _ordinary(np.asarray(array)).ravel("K")
    power = sum_of_squares(flat)
    if 1e-20 < power < 1e30 or not flat.any():  # Otherwise float32 may not hold the squares.
        return power
    return sum_of_squares(flat.astype(np.float64))
