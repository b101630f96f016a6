"""Interpolation: resizing along an axis, and sampling at arbitrary coordinates."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from ..registry import Array, Namespace
from .accumulate import add_at
from .windows import along

Taps = list[tuple[Array, Array]]  # The positions that contribute to each sample, and their weights.


def triangle(xp: Namespace, distance: Array) -> Array:
    return xp.maximum(1 - abs(distance), 0)


def cubic(xp: Namespace, distance: Array, a: float) -> Array:
    """Keys' cubic convolution filter, whose slope at distance 1 is `a`."""
    x = abs(distance)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    return xp.where(x <= 1, near, xp.where(x < 2, far, 0))


def lanczos(xp: Namespace, distance: Array, lobes: int = 3) -> Array:
    return xp.where(abs(distance) < lobes, xp.sinc(distance) * xp.sinc(distance / lobes), 0)


def linear_taps(xp: Namespace, coordinates: Array) -> Taps:
    base = xp.floor(coordinates)
    return [(base, 1 - (coordinates - base)), (base + 1, coordinates - base)]


def cubic_taps(xp: Namespace, coordinates: Array, a: float = -0.75) -> Taps:
    base = xp.floor(coordinates)
    return [(base + offset, cubic(xp, coordinates - base - offset, a)) for offset in (-1, 0, 1, 2)]


def filtered_taps(
    xp: Namespace, centers: Array, extent: int, shape: Callable[[Array], Array], radius: float, stretch: float
) -> Taps:
    """Antialiasing: the filter `shape` is stretched, cut off at the edges, and normalized. Pixel i is at i + 0.5."""
    support = radius * stretch
    starts = xp.maximum(xp.floor(centers - support + 0.5), 0)
    ends = xp.minimum(xp.floor(centers + support + 0.5), extent)
    positions = starts + xp.arange(2 * math.ceil(support) + 1, dtype=centers.dtype)[:, None]
    weights = xp.where(positions < ends, shape((positions - centers + 0.5) / stretch), 0)
    return list(zip(xp.where(positions < ends, positions, math.nan), weights / weights.sum(0), strict=True))


def resample(xp: Namespace, operand: Array, axis: int, taps: Taps) -> Array:
    """The weighted sum of `taps` along the negative `axis`. Positions beyond an edge read the edge.

    A position of NaN reads nothing. A weight of zero would not do for that, since the pixel may be infinite.
    """

    def term(positions: Array, weights: Array) -> Array:
        unused = xp.isnan(positions)
        indices = xp.clip(xp.where(unused, 0, positions), 0, operand.shape[axis] - 1).astype(xp.int64)
        weighted = xp.take(operand, indices, axis) * along(weights, axis)
        return xp.where(along(unused, axis), 0, weighted) if unused.any() else weighted

    return sum(itertools.starmap(term, taps[1:]), term(*taps[0]))


def resample_transposed(xp: Namespace, operand: Array, axis: int, taps: Taps, extent: int) -> Array:
    """The adjoint of `resample`, onto an axis of that `extent`."""

    def term(positions: Array, weights: Array) -> Array:
        (used,) = xp.nonzero(~xp.isnan(positions))
        indices = xp.clip(positions[used], 0, extent - 1).astype(xp.int64)
        return add_at(xp, xp.take(operand, used, axis) * along(weights[used], axis), indices, axis, extent)

    return sum(itertools.starmap(term, taps[1:]), term(*taps[0]))


def reflect(xp: Namespace, coordinates: Array, low: float, high: float) -> Array:
    """Fold coordinates into [low, high], as between two mirrors."""
    if high == low:
        return xp.full_like(coordinates, low)
    period = 2 * (high - low)
    phase = abs(coordinates - low) % period
    return xp.minimum(phase, period - phase) + low


def sample(xp: Namespace, operand: Array, taps: Sequence[Taps]) -> Array:
    """Interpolate [batch, channels, *spatial] with each axis's taps, shaped [batch, *grid]. Outside it is zero."""
    batch, channels, *extents = operand.shape
    grid = taps[0][0][0].shape
    pixels = xp.moveaxis(operand, 1, -1).reshape(batch * math.prod(extents), channels)
    total = xp.zeros((*grid, channels), operand.dtype)
    for corner in itertools.product(*taps):
        index, inside = along(xp.arange(batch), -len(grid)), xp.ones(grid, bool)
        for (positions, _), extent in zip(corner, extents, strict=True):
            inside &= (positions >= 0) & (positions < extent)
            index = index * extent + xp.where(inside, positions, 0).astype(xp.int64)
        weight: Array = math.prod(weights for _, weights in corner)
        total += xp.where(inside[..., None], pixels[index] * weight[..., None], 0)
    return xp.moveaxis(total, -1, 1)
