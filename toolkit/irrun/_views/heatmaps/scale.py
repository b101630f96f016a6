"""Colour scales and histograms. Both cover the ordinary finite values, and count the rest apart."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .field import Field

# A shade is a signed byte: up to `SHADES` either way for a value on the scale. heatmap.js has the same numbers.
SHADES, BEYOND, INFINITE, NAN = 120, 125, 127, -128
BINS = 48

_SMALLEST_MASK = 2.0**13  # The mildest of attention masks is -10000.
_GAP = 7  # In powers of two.
_EXPONENTS = 1075


@dataclass(frozen=True)
class Histogram:
    """`counts` are of equal bins from the scale's `low` to its `high`. `beyond` counts the finite values outside."""

    counts: list[int]
    beyond: int


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    origin: float  # The value that has no colour.

    @classmethod
    def of(cls, fields: Sequence[Field]) -> Scale:
        ranges = [(each.statistics.low, each.statistics.high) for each in fields]
        ends = [end for pair in ranges for end in pair if not math.isnan(end)] or [0.0]
        subtracted = fields[0].minus is not None  # There a huge value is the finding, and should bleach the rest.
        if not subtracted and max(map(abs, ends)) >= _SMALLEST_MASK and (ceiling := _ceiling(fields)):
            ends = []
            for _, values in (piece for each in fields for piece in each.pieces()):
                if (ordinary := values[np.abs(values) < ceiling]).size:
                    ends += [float(ordinary.min()), float(ordinary.max())]
        low, high = min(ends), max(ends)
        nearest = min(max(0.0, low), high)
        # Values from 100 to 101 would all have one colour on a scale that starts at zero.
        if ranges[0][0] < ranges[0][1] and low < high and abs(nearest) > max(-low, high) / 2 and not subtracted:
            return cls(low, high, nearest)
        return cls(min(low, 0.0), max(high, 0.0), 0.0)

    def shades(self, values: np.ndarray) -> np.ndarray:
        """The shade of each value.

        By the square root, so that a few outliers do not bleach the rest. Only the origin gets no colour.
        """
        reach = max(self.high - self.origin, self.origin - self.low) or 1.0
        with np.errstate(all="ignore"):
            offsets = values - self.origin
            sizes = np.clip(np.ceil(np.sqrt(np.abs(offsets) / reach) * SHADES), 1, SHADES)
            sizes = np.where((values < self.low) | (values > self.high), BEYOND, sizes)
            sizes = np.where(np.isinf(values), INFINITE, sizes)
            return np.where(np.isnan(values), NAN, np.sign(offsets) * sizes).astype(np.int8)

    def histogram(self, field: Field) -> Histogram:
        facts = field.statistics
        finite = field.array.size - facts.nans - facts.above - facts.below
        all_within = finite == field.array.size and self.low <= facts.low and facts.high <= self.high
        unit = max(-self.low, self.high) or 1.0  # `high - low` may overflow.
        low, width = self.low / unit, (self.high / unit - self.low / unit) or 1.0
        counts = np.zeros(BINS + 1, np.int64)
        for _, values in field.pieces():
            places = (values.ravel() if all_within else values[(values >= self.low) & (values <= self.high)]) / unit
            places -= low
            places *= BINS / width
            counts += np.bincount(places.astype(np.intp), minlength=BINS + 1)
        counts[BINS - 1] += counts[BINS]
        return Histogram(counts[:BINS].tolist(), finite - int(counts[:BINS].sum()))


def _ceiling(fields: Sequence[Field]) -> float | None:
    """The size from which values are masks or sentinels: they are huge, and a wide gap parts them from the rest."""
    counts = np.zeros(2 * _EXPONENTS, np.int64)
    for _, values in (piece for each in fields for piece in each.pieces()):
        exponents = np.frexp(values[np.isfinite(values) & (values != 0)])[1]
        counts += np.bincount(exponents + _EXPONENTS, minlength=len(counts))
    taken = np.flatnonzero(counts) - _EXPONENTS - 1
    for lower, upper in zip(taken.tolist(), taken[1:].tolist(), strict=False):
        huge = counts[upper + _EXPONENTS + 1 :]
        # Masks come in a size or two; many sizes are the tensor's real values, above a few stray small ones.
        if upper - lower > _GAP and 2.0**upper >= _SMALLEST_MASK and np.count_nonzero(huge) <= 4:
            return 2.0**upper
    return None
