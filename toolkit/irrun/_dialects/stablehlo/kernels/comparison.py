"""Ops that compare elements, or choose between them."""

from __future__ import annotations

import operator

from ...._graph.types import type_of
from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel
from .elements import convert, elementwise, native, require_alike

_DIRECTIONS = {
    "EQ": operator.eq,
    "NE": operator.ne,
    "GE": operator.ge,
    "GT": operator.gt,
    "LE": operator.le,
    "LT": operator.lt,
}


@kernel("stablehlo.compare", widen=False)
def compare(xp: Namespace, lhs: Array, rhs: Array, *, comparison_direction: str, compare_type: str = "") -> Array:
    require_alike(lhs, rhs)
    if comparison_direction not in _DIRECTIONS:
        raise IrrunError(f"Its direction is {comparison_direction}, not one of {', '.join(_DIRECTIONS)}.")
    holds, lhs, rhs = _DIRECTIONS[comparison_direction], native(lhs), native(rhs)
    if lhs.dtype.kind == "c":
        return xp.where(lhs.real == rhs.real, holds(lhs.imag, rhs.imag), holds(lhs.real, rhs.real))
    if compare_type == "TOTALORDER" and lhs.dtype.kind == "f":
        return holds(total_order(xp, lhs), total_order(xp, rhs))
    return holds(lhs, rhs)


def total_order(xp: Namespace, x: Array) -> Array:
    """Integers that order floats as -NaN < -inf < -0 < +0 < +inf < +NaN."""
    x = native(x)
    bits = x.view(f"i{x.dtype.itemsize}")
    return xp.where(bits < 0, bits ^ xp.iinfo(bits.dtype).max, bits)


@elementwise("stablehlo.maximum", kinds="biufc")
def maximum(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    if lhs.dtype.kind == "c":
        return xp.where(compare(xp, lhs, rhs, comparison_direction="GT"), lhs, rhs)
    return _settle_zeros(xp, xp.maximum(lhs, rhs), lhs, rhs, negative=False)


@elementwise("stablehlo.minimum", kinds="biufc")
def minimum(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    if lhs.dtype.kind == "c":
        return xp.where(compare(xp, lhs, rhs, comparison_direction="LT"), lhs, rhs)
    return _settle_zeros(xp, xp.minimum(lhs, rhs), lhs, rhs, negative=True)


def _settle_zeros(xp: Namespace, result: Array, lhs: Array, rhs: Array, *, negative: bool) -> Array:
    """IEEE 754 has -0 below +0, where NumPy picks either."""
    if result.dtype.kind != "f" or not (tied := lhs == rhs).any():
        return result
    return xp.where(tied, xp.where(xp.signbit(lhs) == negative, lhs, rhs), result)


@kernel("stablehlo.clamp", widen=False)
def clamp(xp: Namespace, low: Array, operand: Array, high: Array) -> Array:
    low, high = (bound if bound.ndim else xp.broadcast_to(bound, operand.shape) for bound in (low, high))
    require_alike(low, operand, high)
    return convert(xp, minimum(xp, maximum(xp, native(operand), native(low)), native(high)), operand.dtype)


@kernel("stablehlo.select", widen=False)
def select(xp: Namespace, pred: Array, on_true: Array, on_false: Array) -> Array:
    require_alike(on_true, on_false)
    if pred.dtype.kind != "b" or pred.shape not in ((), on_true.shape):
        raise IrrunError(f"A {type_of(pred)} cannot select among the elements of a {type_of(on_true)}.")
    return xp.where(pred, on_true, on_false)
