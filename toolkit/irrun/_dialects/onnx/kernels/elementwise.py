"""Arithmetic, comparisons and logic."""

from __future__ import annotations

import functools
from collections.abc import Callable

import ml_dtypes
import numpy as np

from ...._graph.memory import allocatable
from ...._graph.types import is_float
from ...._support.errors import IrrunError
from ...maths import arithmetic, special
from ...registry import Array, Namespace, kernel
from ...results import widen

_UNARY = {
    "Abs": "abs",
    "Acos": "arccos",
    "Acosh": "arccosh",
    "Asin": "arcsin",
    "Asinh": "arcsinh",
    "Atan": "arctan",
    "Atanh": "arctanh",
    "BitwiseNot": "invert",
    "Ceil": "ceil",
    "Cos": "cos",
    "Cosh": "cosh",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "IsNaN": "isnan",
    "Log": "log",
    "Log1p": "log1p",
    "Neg": "negative",
    "Not": "logical_not",
    "Reciprocal": "reciprocal",
    "Round": "rint",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Tan": "tan",
    "Tanh": "tanh",
}
_BINARY = {
    "Add": "add",
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Or": "logical_or",
    "Sub": "subtract",
    "Xor": "logical_xor",
}
_VARIADIC = {"Max": "maximum", "Min": "minimum", "Sum": "add"}


def _unary(name: str) -> Callable[..., Array]:
    return lambda xp, x: getattr(xp, name)(x)


def _binary(name: str) -> Callable[..., Array]:
    return lambda xp, a, b, *, broadcast=0, axis=None: getattr(xp, name)(a, _aligned(a, b, broadcast, axis))


def _variadic(name: str) -> Callable[..., Array]:
    return lambda xp, *operands: functools.reduce(getattr(xp, name), operands)


for _table, _make in ((_UNARY, _unary), (_BINARY, _binary), (_VARIADIC, _variadic)):
    for _op, _name in _table.items():
        kernel(f"onnx.{_op}")(_make(_name))


def _aligned(a: Array, b: Array, broadcast: int, axis: int | None) -> Array:
    """Before opset 7, `axis` said where in `a` the dimensions of `b` begin."""
    if broadcast and axis is not None:
        b = b.reshape(b.shape + (1,) * (a.ndim - axis % a.ndim - b.ndim))
    if a.size * b.size > 1 << 28:
        allocatable(np.broadcast_shapes(a.shape, b.shape), a.dtype)
    return b


def _divisor(b: Array) -> Array:
    if b.dtype.kind in "iu" and not b.all():
        raise IrrunError("An integer is divided by zero, which ONNX leaves undefined.")
    return b


@kernel("onnx.Div")
def div(xp: Namespace, a: Array, b: Array, *, broadcast: int = 0, axis: int | None = None) -> Array:
    b = _aligned(a, _divisor(b), broadcast, axis)
    return arithmetic.truncating_divide(xp, a, b) if a.dtype.kind in "iu" else a / b


@kernel("onnx.Mod")
def mod(xp: Namespace, a: Array, b: Array, *, fmod: int = 0) -> Array:
    return (xp.fmod if fmod else xp.mod)(a, _divisor(b))


@kernel("onnx.Pow")
def power(xp: Namespace, x: Array, y: Array, *, broadcast: int = 0, axis: int | None = None) -> Array:
    y = _aligned(x, y, broadcast, axis)
    if x.dtype.kind in "iu" and y.dtype.kind in "iu":
        return arithmetic.integer_power(xp, x.astype("int64"), y.astype("int64")).astype(x.dtype)
    if x.dtype.kind == "f" and y.ndim == 0 and float(y) in (2, 3):  # Many times faster than pow, and in every GELU.
        return x * x if y == 2 else x * x * x
    return xp.power(x, y)


@kernel("onnx.Mean")
def mean(xp: Namespace, *operands: Array) -> Array:
    return functools.reduce(xp.add, operands) / len(operands)


@kernel("onnx.BitShift")
def bit_shift(xp: Namespace, x: Array, y: Array, *, direction: str) -> Array:
    return {"LEFT": arithmetic.shift_left, "RIGHT": arithmetic.shift_right}[direction](xp, x, y)


@kernel("onnx.Erf")
def erf(xp: Namespace, x: Array) -> Array:
    return special.erf(xp, x)


@kernel("onnx.IsInf")
def is_inf(xp: Namespace, x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return xp.isinf(x) & xp.where(x > 0, bool(detect_positive), bool(detect_negative))


@kernel("onnx.Clip", widen=False)
def clip(xp: Namespace, x: Array, min: Array = None, max: Array = None) -> Array:
    """Where the bounds cross, the upper one wins. An absent bound is the type's extreme, which clips an infinity."""
    if is_float(x.dtype):
        largest = float(ml_dtypes.finfo(x.dtype).max)
        x = widen(x)
        min = xp.asarray(-largest, x.dtype) if min is None else min
        max = xp.asarray(largest, x.dtype) if max is None else max
    clipped = x if min is None else xp.maximum(x, xp.reshape(min, ()).astype(x.dtype))
    return clipped if max is None else xp.minimum(clipped, xp.reshape(max, ()).astype(x.dtype))


@kernel("onnx.Where", widen=False)
def where(xp: Namespace, condition: Array, x: Array, y: Array) -> Array:
    return xp.where(condition, x, y)
