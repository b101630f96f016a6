"""Sorting, selecting by rank, searching and counting."""

from __future__ import annotations

import math
from typing import Any

from ...._support.errors import IrrunError
from ...maths.indices import check_range
from ...maths.ordering import run_starts, stable_order
from ...registry import Array, Namespace, Unsupported, kernel
from .memory import axis_of
from .promotion import promote

_ALWAYS_STABLE = 16  # Up to this length, torch's unstable sort is an insertion sort.


def _sorted(xp: Namespace, x: Array, axis: int, descending: bool) -> list[Array]:
    """The values and their indices, with `axis` moved to the front."""
    order = stable_order(xp, x, axis, descending)
    return [xp.moveaxis(each, axis, 0) for each in (xp.take_along_axis(x, order, axis), order)]


def _refuse_ties(xp: Namespace, values: Array) -> None:
    """Which equal element torch puts where is an accident of its algorithm, and ours would show as a difference."""
    if ((values[1:] == values[:-1]) | (xp.isnan(values[1:]) & xp.isnan(values[:-1]))).any():
        raise Unsupported("a choice among equal elements")


@kernel("aten.sort.default", "aten.sort.stable")
def sort(xp: Namespace, x: Array, dim: int, descending: bool, *, stable: bool | None = None) -> list[Array]:
    axis = axis_of(dim, x.ndim)
    values, indices = _sorted(xp, xp.atleast_1d(x), axis, descending)
    if not stable and len(values) > _ALWAYS_STABLE:
        _refuse_ties(xp, values)
    return [xp.moveaxis(each, 0, axis).reshape(x.shape) for each in (values, indices)]


@kernel("aten.argsort.default", "aten.argsort.stable")
def argsort(xp: Namespace, x: Array, dim: int, descending: bool, *, stable: bool = False) -> Array:
    return sort(xp, x, dim, descending, stable=stable)[1]


@kernel("aten.msort.default")
def msort(xp: Namespace, x: Array) -> Array:
    return sort(xp, x, 0, False, stable=True)[0]


def _ranked(xp: Namespace, x: Array, axis: int, descending: bool, start: int, end: int) -> list[Array]:
    """The values and indices of the ranks from `start` up to `end`."""
    values, indices = _sorted(xp, xp.atleast_1d(x), axis, descending)
    if not 0 <= start <= end <= len(values):
        raise IrrunError(f"k = {end} is out of range for dimension {axis} with size {len(values)}.")
    _refuse_ties(xp, values[max(start - 1, 0) : end + 1])
    return [xp.moveaxis(each[start:end], 0, axis) for each in (values, indices)]


@kernel("aten.topk.default")
def topk(xp: Namespace, x: Array, k: int, dim: int, largest: bool, is_sorted: bool) -> list[Array]:
    if not is_sorted and k > 1:
        raise Unsupported("results in no particular order")
    results = _ranked(xp, x, axis_of(dim, x.ndim), largest, 0, k if x.ndim else 1)
    return results if x.ndim else [each.reshape(()) for each in results]


@kernel("aten.kthvalue.default")
def kthvalue(xp: Namespace, x: Array, k: int, dim: int, keepdim: bool) -> list[Array]:
    axis = axis_of(dim, x.ndim)
    return [each if keepdim and x.ndim else each.squeeze(axis) for each in _ranked(xp, x, axis, False, k - 1, k)]


def _runs(xp: Namespace, rows: Array, order: Array) -> tuple[Array, Array, Array]:
    """With `rows` taken in `order`: the first of each run of equal rows, the run of each row, and the runs' lengths."""
    starts = run_starts(xp, rows[order])
    inverse = xp.empty(len(rows), xp.int64)
    inverse[order] = xp.cumsum(starts) - 1
    return rows[order[starts]], inverse, xp.diff(xp.flatnonzero(starts), append=len(rows))


@kernel("aten._unique2.default")
def unique(
    xp: Namespace, x: Array, is_sorted: bool, return_inverse: bool, return_counts: bool
) -> tuple[Array, Array, Array]:
    flat = x.reshape(-1)
    if (return_inverse or return_counts) and xp.isnan(flat).sum() > 1:
        raise Unsupported("the order of several NaNs")
    values, inverse, counts = _runs(xp, flat, stable_order(xp, flat, 0, False))
    return values, inverse.reshape(x.shape) if return_inverse else inverse[:0], counts if return_counts else counts[:0]


@kernel("aten._unique.default")
def unique_without_counts(xp: Namespace, x: Array, is_sorted: bool, return_inverse: bool) -> tuple[Array, Array]:
    return unique(xp, x, is_sorted, return_inverse, False)[:2]


@kernel("aten.unique_dim.default")
def unique_dim(xp: Namespace, x: Array, dim: int, *wanted: bool) -> tuple[Array, Array, Array]:
    """Along a dimension, torch gives all three results whichever were asked for."""
    if xp.isnan(x).any():
        raise Unsupported("the order of slices that hold NaN")
    rows = xp.moveaxis(x, dim, 0)
    order = xp.lexsort(rows.reshape(len(rows), -1).T[::-1]) if x.size else xp.arange(len(rows))
    values, inverse, counts = _runs(xp, rows, order)
    return xp.moveaxis(values, 0, dim), inverse, counts


@kernel("aten.unique_dim_consecutive.default")
def unique_dim_consecutive(xp: Namespace, x: Array, dim: int, *wanted: bool) -> tuple[Array, Array, Array]:
    values, inverse, counts = _runs(xp, xp.moveaxis(x, dim, 0), xp.arange(x.shape[dim]))
    return xp.moveaxis(values, 0, dim), inverse, counts


@kernel("aten.unique_consecutive.default")
def unique_consecutive(
    xp: Namespace, x: Array, return_inverse: bool, return_counts: bool, dim: int | None
) -> tuple[Array, Array, Array]:
    if dim is not None and (dim, x.ndim) != (0, 1):
        return unique_dim_consecutive(xp, x, dim)
    values, inverse, counts = _runs(xp, x.reshape(-1), xp.arange(x.size))
    return values, inverse.reshape(x.shape) if return_inverse else inverse[:0], counts if return_counts else counts[:0]


@kernel("aten.searchsorted.Tensor", "aten.searchsorted.Scalar", widen=False)
def searchsorted(
    xp: Namespace,
    sequence: Array,
    values: Any,
    *,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Array | None = None,
) -> Array:
    """Bisects all the rows at once. NumPy's takes one row, and answers differently if it is unsorted or holds NaN."""
    sequence, values = promote(xp, sequence, values)
    length, count = sequence.shape[-1], math.prod(sequence.shape[:-1])
    if sorter is not None:
        check_range(sorter, length, sequence.ndim - 1)
        sequence = xp.take_along_axis(sequence, sorter, -1)
    rows, wanted = sequence.reshape(count, length), values.reshape(count, values.size // max(count, 1))
    low, high = xp.zeros(wanted.shape, xp.int64), xp.full(wanted.shape, length, xp.int64)
    for _ in range(length.bit_length()):
        middle = (low + high) // 2
        found = xp.take_along_axis(rows, xp.minimum(middle, length - 1), 1)
        goes_left = (found > wanted if right or side == "right" else found >= wanted) | (low == high)
        low, high = xp.where(goes_left, low, middle + 1), xp.where(goes_left, middle, high)
    return low.reshape(values.shape).astype(xp.int32 if out_int32 else xp.int64)


@kernel("aten.bucketize.Tensor", "aten.bucketize.Scalar", widen=False)
def bucketize(xp: Namespace, values: Any, boundaries: Array, *, out_int32: bool, right: bool) -> Array:
    return searchsorted(xp, boundaries, values, out_int32=out_int32, right=right)


@kernel("aten.isin.Tensor_Tensor", "aten.isin.Tensor_Scalar", "aten.isin.Scalar_Tensor", widen=False)
def isin(xp: Namespace, elements: Any, test_elements: Any, *, assume_unique: bool, invert: bool) -> Array:
    pair = promote(xp, elements, test_elements)
    return xp.isin(*(x.astype(xp.float32) if x.itemsize < 4 else x for x in pair), invert=invert)


@kernel("aten.bincount.default", widen=False)
def bincount(xp: Namespace, x: Array, weights: Array | None, minlength: int) -> Array:
    if x.size and x.min() < 0:
        raise IrrunError(f"bincount takes no negative values, but was given {x.min()}.")
    if weights is None or not x.size:
        return xp.bincount(x, minlength=minlength)
    sums = xp.bincount(x, weights.astype(xp.float64), minlength)
    return sums.astype(xp.float32) if weights.dtype == xp.float32 else sums


@kernel("aten.histc.default", widen=False)
def histc(xp: Namespace, x: Array, bins: int, low: float, high: float) -> Array:
    if x.itemsize < 4:
        raise Unsupported("bins whose edges are rounded to a narrow float")
    if low == high and x.size:
        low, high = float(x.min()), float(x.max())
    if low == high:
        low, high = low - 1, high + 1
    if not (math.isfinite(low) and math.isfinite(high) and low < high):
        raise IrrunError(f"The range [{low}, {high}] of a histogram must be finite and rising.")
    first, last = x.dtype.type(low), x.dtype.type(high)
    inside = x[(x >= first) & (x <= last)]
    positions = ((inside - first) * bins / (last - first)).astype(xp.int64)
    return xp.bincount(xp.minimum(positions, bins - 1), minlength=bins).astype(x.dtype)
