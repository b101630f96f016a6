"""Pooling over the trailing axes. A window is a box, so it is reduced one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ..registry import Array, Namespace
from .windows import Window, along, pad, patches


def reduce_windows(xp: Namespace, combine: Any, operand: Array, window: Window, identity: Any) -> Array:
    """Fold each window with `combine`, an associative and commutative ufunc. Padding holds `identity`."""
    result = pad(xp, operand, window.low, window.high, identity)
    for axis in range(-window.rank, 0):
        line = Window((window.size[axis],), (window.stride[axis],), (window.dilation[axis],), (0,), (0,))
        taps = xp.moveaxis(patches(xp, xp.moveaxis(result, axis, -1), line), (-2, -1), (0, axis))
        few = len(taps) <= taps.shape[axis]  # A reduction over a short axis is slower than a few whole-array ops.
        result = reduce(combine, taps[1:], taps[0].copy()) if few else combine.reduce(taps, 0, dtype=taps.dtype)
    return result


def lowest(xp: Namespace, dtype: Any) -> Any:
    """The identity of a maximum."""
    return xp.iinfo(dtype).min if dtype.kind in "iu" else -math.inf


def coverage(xp: Namespace, window: Window, shape: Sequence[int], low: Sequence[int], high: Sequence[int]) -> Array:
    """How many taps of each window fall on the data, or within `low` and `high` of its ends."""
    tables = window.positions(xp, shape)
    inside = [
        (tables[axis] >= -low[axis]) & (tables[axis] < shape[axis] + high[axis]) for axis in range(-len(tables), 0)
    ]
    return math.prod(along(mask.sum(1), axis) for axis, mask in enumerate(inside, -len(tables)))


def adaptive_positions(xp: Namespace, extent: int, count: int) -> Array:
    """The [window, tap] positions of `count` windows that cover `extent` evenly. Short ones are filled with -1."""
    starts, ends = xp.arange(count) * extent // max(count, 1), -(-xp.arange(1, count + 1) * extent // max(count, 1))
    table = starts[:, None] + xp.arange(int((ends - starts).max()) if count else 1)
    return xp.where(table < ends[:, None], table, -1)


def adaptive_average(xp: Namespace, operand: Array, counts: Sequence[int]) -> Array:
    if all(count == 1 for count in counts):
        return operand.mean(tuple(range(-len(counts), 0)), keepdims=True)
    for axis, count in enumerate(counts, -len(counts)):
        table = adaptive_positions(xp, operand.shape[axis], count)
        total = xp.where(along(table >= 0, axis), xp.take(operand, table, axis), 0).sum(axis)
        operand = total / along((table >= 0).sum(1), axis).astype(total.dtype)
    return operand


def argmax_windows(xp: Namespace, operand: Array, tables: Sequence[Array]) -> tuple[Array, Array]:
    """Each window's maximum, and its row-major position among the spatial axes: the first such, or the last NaN.

    `tables` holds the [window, tap] positions for each axis. Every window needs one that is in range.
    """
    extents = operand.shape[-len(tables) :]
    values, indices = operand, xp.broadcast_to(xp.arange(math.prod(extents)).reshape(extents), operand.shape)
    for axis in range(-1, -len(tables) - 1, -1):  # Innermost first, so that ties go to the row-major first.
        table = tables[axis]
        inside = (table >= 0) & (table < extents[axis])
        first = xp.take_along_axis(table, inside.argmax(1)[:, None], 1)[:, 0]
        best, where = xp.take(values, first, axis), xp.take(indices, first, axis)
        for positions, valid in zip(table.T[1:], inside.T[1:], strict=True):
            positions = xp.where(valid, positions, first)
            candidate = xp.take(values, positions, axis)
            wins = ((candidate > best) | (candidate != candidate)) & along(valid, axis)
            best, where = xp.where(wins, candidate, best), xp.where(wins, xp.take(indices, positions, axis), where)
        values, indices = best, where
    return values, indices
