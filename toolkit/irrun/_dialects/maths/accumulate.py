"""Reductions and scans that need more care than NumPy's own."""

from __future__ import annotations

import math

import numpy as np

from ..registry import Array, Namespace

Axes = tuple[int, ...]


def accumulator(dtype: np.dtype) -> np.dtype:
    """NumPy adds pairwise only along the innermost axis; along the others float32 stalls at 2**24 ones."""
    return np.dtype({"f": "float64", "c": "complex128"}.get(dtype.kind, dtype))


def count(x: Array, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def total(xp: Namespace, x: Array, axes: Axes, keepdims: bool = False) -> Array:
    """The sum, in the dtype of `x`."""
    return xp.sum(x, axes, accumulator(x.dtype), keepdims=keepdims).astype(x.dtype)


def mean(xp: Namespace, x: Array, axes: Axes, keepdims: bool = False) -> Array:
    return (xp.sum(x, axes, accumulator(x.dtype), keepdims=keepdims) / count(x, axes)).astype(x.dtype)


def moments(xp: Namespace, x: Array, axes: Axes, correction: float, keepdims: bool) -> tuple[Array, Array]:
    """The variance and the mean, in double precision."""
    x = x.astype(accumulator(x.dtype))
    centre = mean(xp, x, axes, True)
    squares = xp.sum(xp.square(xp.abs(x - centre)), axes, keepdims=keepdims)
    return squares / max(count(x, axes) - correction, 0), centre.reshape(squares.shape)


def log_sum_exp(xp: Namespace, x: Array, axes: Axes, keepdims: bool = False) -> Array:
    peak = xp.max(x.real, axes, keepdims=True, initial=-math.inf)
    peak = xp.where(xp.isinf(peak), xp.zeros_like(peak), peak)  # Or inf - inf would make a NaN.
    result = xp.log(total(xp, xp.exp(x - peak), axes, keepdims))
    return result + peak.reshape(result.shape)


def vector_norm(xp: Namespace, x: Array, order: float, axes: Axes, keepdims: bool = False) -> Array:
    sizes = xp.abs(x)
    if order == math.inf:
        return xp.max(sizes, axes, keepdims=keepdims, initial=0)
    if order == -math.inf:
        return xp.min(sizes, axes, keepdims=keepdims, initial=math.inf)
    if order == 0:
        return xp.sum(sizes != 0, axes, keepdims=keepdims).astype(sizes.dtype)
    return (xp.sum(sizes.astype("float64") ** order, axes, keepdims=keepdims) ** (1 / order)).astype(sizes.dtype)


def running_extreme(xp: Namespace, x: Array, axis: int, *, largest: bool) -> tuple[Array, Array]:
    """The running maximum or minimum, and the last position at which it was seen. A NaN beats every number."""
    values = (xp.maximum if largest else xp.minimum).accumulate(x, axis)
    positions = xp.arange(x.shape[axis]).reshape([-1 if each == axis else 1 for each in range(x.ndim)])
    return values, xp.maximum.accumulate(xp.where((x == values) | (x != x), positions, 0), axis)


def add_at(xp: Namespace, x: Array, indices: Array, axis: int, extent: int) -> Array:
    """The adjoint of `take`: each slice of `x` along `axis` is added at its index, to zeros of that `extent`."""
    slices = xp.moveaxis(x, axis, 0)
    result = xp.zeros((extent, *slices.shape[1:]), x.dtype)
    xp.add.at(result, indices, slices)
    return xp.moveaxis(result, 0, axis)
