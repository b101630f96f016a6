"""Standardization and softmax."""

from __future__ import annotations

import math

from ..registry import Array, Namespace, fusible


def mean(xp: Namespace, operand: Array, axes: tuple[int, ...]) -> Array:
    """Keeps the axes. Sums in double precision, since NumPy's pairwise summation covers only the innermost axis."""
    total = operand.sum(axes, dtype=xp.result_type(operand.dtype, xp.float64), keepdims=True)
    return (total / math.prod(operand.shape[axis] for axis in axes)).astype(operand.dtype)


def center(xp: Namespace, operand: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """`operand` less its mean over `axes`, that mean, and the biased variance."""
    average = mean(xp, operand, axes)
    centered = operand - average
    return centered, average, mean(xp, centered * centered, axes)


def scale_and_shift(operand: Array, scale: Array | None, shift: Array | None) -> Array:
    scaled = operand if scale is None else operand * scale
    return scaled if shift is None else scaled + shift


def softmax(xp: Namespace, operand: Array, axis: int) -> Array:
    if not operand.size:
        return operand
    return _softmax(xp, operand, axis, operand.max(axis, keepdims=True))


@fusible
def _exp_below(xp: Namespace, operand: Array, peak: Array) -> Array:
    return xp.exp(operand - peak)


def _softmax(xp: Namespace, operand: Array, axis: int, peak: Array) -> Array:
    weights = _exp_below(xp, operand, peak)
    weights /= _sum(xp, weights, axis)
    return weights


def log_softmax(xp: Namespace, operand: Array, axis: int) -> Array:
    if not operand.size:
        return operand
    shifted = operand - operand.max(axis, keepdims=True)
    shifted -= xp.log(_sum(xp, xp.exp(shifted), axis))
    return shifted


def safe_softmax(xp: Namespace, operand: Array, axis: int) -> Array:
    """A softmax that gives zeros, and not NaN, where every entry is masked with -inf."""
    if not operand.size:
        return operand
    peak = operand.max(axis, keepdims=True)
    masked, weights = peak == -math.inf, _softmax(xp, operand, axis, peak)
    return xp.where(masked, 0, weights) if masked.any() else weights


def _sum(xp: Namespace, operand: Array, axis: int) -> Array:
    is_pairwise = operand.strides[axis] == operand.itemsize
    return operand.sum(axis, dtype=None if is_pairwise else xp.float64, keepdims=True).astype(operand.dtype, copy=False)
