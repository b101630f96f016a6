"""Sorting, for every dialect. NaN is the largest value."""

from __future__ import annotations

from ..registry import Array, Namespace


def stable_order(xp: Namespace, x: Array, axis: int, descending: bool) -> Array:
    """The indices that sort `x`, with equal elements in their original order in either direction."""
    if not descending:
        return xp.argsort(x, axis, kind="stable")
    # Negating the keys would misplace NaN, unsigned integers and the most negative integer.
    return x.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(x, axis), axis, kind="stable"), axis)


def run_starts(xp: Namespace, rows: Array) -> Array:
    """For each entry along the first axis, whether it differs from the one before. NaN differs from itself."""
    starts = xp.ones(len(rows), bool)
    starts[1:] = (rows[1:] != rows[:-1]).any(axis=tuple(range(1, rows.ndim)))
    return starts
