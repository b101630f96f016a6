"""Arithmetic, rounding, comparisons and bits, in terms of each other."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from ...._graph.types import dtype_named, finfo
from .builder import Declined, Tensor, apply, clamp, concat, product, require, where
from .formulas import Op, formula, limits, widened
from .functions import bounded, exp, log, sqrt


def is_nan(x: Tensor) -> Tensor:
    return ~((x < np.inf) | (x > 0))


def larger(x: Tensor, y: Tensor) -> Tensor:
    """NaN wins."""
    return where((x > y) | is_nan(x) if x.is_float else x > y, x, y)


def smaller(x: Tensor, y: Tensor) -> Tensor:
    """NaN wins."""
    return where((x < y) | is_nan(x) if x.is_float else x < y, x, y)


def rounded(x: Tensor) -> Tensor:
    """To the nearest integer, and from halfway to the even one."""
    below = apply("Floor", x)
    rest, is_odd = x - below, apply("Floor", below / 2) * 2 < below
    return where((rest > 0.5) | (~(rest < 0.5) & is_odd), below + 1, below)


def _truncated(x: Tensor) -> Tensor:
    """Floats of more digits than the dtype has are whole already."""
    has_fraction = abs(x) < 2.0 ** finfo(dtype_named(x.dtype)).nmant
    whole = where(has_fraction, x, 0).to("int64" if x.dtype == "float64" else "int32")
    return where(has_fraction, whole.to(x.dtype), x)


_SELECTIONS: dict[str, Callable[..., Tensor]] = {
    "Relu": lambda x: where(x < 0, 0, x),
    "PRelu": lambda x, slope: where(x < 0, slope * x, x),
    "Abs": lambda x: where(x > 0, x, 0 - x),
    "Sign": lambda x: where(x > 0, 1, where(x < 0, -1, x)),
    "Max": lambda *operands: reduce(larger, operands),
    "Min": lambda *operands: reduce(smaller, operands),
    "Floor": lambda x: _truncated(x) - (_truncated(x) > x).to(x.dtype),
    "Ceil": lambda x: _truncated(x) + (_truncated(x) < x).to(x.dtype),
    "Round": rounded,
    "IsNaN": is_nan,
    "GreaterOrEqual": operator.ge,
    "LessOrEqual": operator.le,
    "Greater": lambda x, y: y < x,
    "Less": lambda x, y: y > x,
    "Equal": lambda x, y: ~((x < y) | (x > y) | is_nan(x) | is_nan(y) if x.is_float else (x < y) | (x > y)),
}

_ARITHMETIC: dict[str, Callable[..., Tensor]] = {
    "Neg": lambda x: x * -1,
    "Sub": lambda x, y: x + y * -1,
    "Reciprocal": lambda x: 1 / x,
    "Sum": lambda *operands: reduce(operator.add, operands),
    "Mean": lambda *operands: reduce(operator.add, operands) / len(operands),
    "Not": lambda x: x.to("int32") < 1,
    "And": lambda x, y: x.to("int32") + y.to("int32") > 1,
    "Or": lambda x, y: x.to("int32") + y.to("int32") > 0,
    "Xor": lambda x, y: (x.to("int32") + y.to("int32")).eq(1),
    "BitwiseNot": lambda x: -1 - x.to("int64" if "64" in x.dtype else x.dtype),
}


@formula("written as comparisons and selections", *_SELECTIONS)
def selected(op: Op, *operands: Tensor) -> Tensor:
    require(operands[0].dtype != "uint64" or op.name != "Sign")
    return _SELECTIONS[op.name](*(each.to("int32") if each.dtype == "bool" else each for each in operands))


@formula("written as other arithmetic", *_ARITHMETIC)
def arithmetic(op: Op, *operands: Tensor) -> Tensor:
    return _ARITHMETIC[op.name](*operands)


@formula("written as comparisons", "IsInf")
def is_infinite(op: Op, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    x = x if x.dtype == "float64" else x.to("float32")
    largest = limits(x.dtype)[1]
    return (x > (largest if detect_positive else np.inf)) | (x < (-largest if detect_negative else -np.inf))


@formula("written as comparisons and selections", "Clip")
def clip_by_selection(op: Op, x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    return bounded(x, *_bounds(op, x, min, max))


@formula("written as Max and Min", "Clip", "Relu")
def clip_by_extremes(op: Op, x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    require(x.is_float)
    return apply("Max", x, 0) if op.name == "Relu" else clamp(x, *_bounds(op, x, min, max))


def _bounds(op: Op, x: Tensor, *given: Tensor | None) -> list[Tensor]:
    pairs = zip(given, limits(op.result_types[0][0]), strict=True)
    return [x.like(limit if bound is None else bound).reshape([]) for bound, limit in pairs]


@formula("written as a gather from both choices", "Where", widen=False)
def where_by_gather(op: Op, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """It needs no kernel for their dtype but those that move data."""
    first, second = product(x.sizes), product(y.sizes)
    indices = where(condition, op.arange(first).reshape(x.sizes), (op.arange(second) + first).reshape(y.sizes))
    return concat([x.flatten(), y.flatten()], 0).take(indices)


@formula("written as a division and a subtraction", "Mod")
def integer_remainder(op: Op, x: Tensor, y: Tensor, *, fmod: int = 0) -> Tensor:
    require(not x.is_float)
    return _signed_as_asked(x % y, y, fmod)


@formula("written as a division in float64", "Mod", caveat="is off where the quotient is past 2**29")
def float_remainder(op: Op, x: Tensor, y: Tensor, *, fmod: int = 0) -> Tensor:
    """Up to there, float64 holds the product of the quotient and the divisor exactly."""
    require(x.dtype == "float32")
    x, y = x.to("float64"), y.to("float64")
    return _signed_as_asked(where(abs(x) < abs(y), x, x - _truncated(x / y) * y), y, fmod)


def _signed_as_asked(rest: Tensor, divisor: Tensor, fmod: int) -> Tensor:
    if fmod or rest.dtype == "uint64":
        return rest
    return where(((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0)), rest + divisor, rest)


@formula("written as products", "Pow")
def power_by_products(op: Op, x: Tensor, y: Tensor) -> Tensor:
    """For one small exponent that is whole, or else half."""
    require(y.value is not None and y.value.size == 1 and y.rank <= x.rank)
    exponent = float(y.value.item())
    if exponent == 0.5 and x.is_float:
        return where(x < limits(x.dtype)[0], np.inf, sqrt(x))
    require(exponent.is_integer() and 0 < abs(exponent) <= 16 and (x.is_float or (exponent > 0 and not y.is_float)))
    base, count = x if exponent > 0 else 1 / x, abs(int(exponent))
    factors = []
    while count:
        factors += [base] * (count % 2)
        base, count = base * base, count // 2
    return reduce(operator.mul, factors)


@formula("written as repeated squaring", "Pow")
def power_by_squaring(op: Op, x: Tensor, y: Tensor) -> Tensor:
    require(not x.is_float and not y.is_float and y.dtype != "uint64")
    result, base, rest = x.like(1), x, abs(y)
    for _ in range(8 * dtype_named(y.dtype).itemsize - 1):
        result, base, rest = where(rest % 2 > 0, result * base, result), base * base, rest // 2
    return where((y < 0) & ~abs(x).eq(1), 0, result)


@formula("written as Exp and Log", "Pow", caveat="loses digits where the result is huge or tiny")
def power_by_logarithm(op: Op, x: Tensor, y: Tensor) -> Tensor:
    require(x.is_float)
    y = y.to(x.dtype)
    size = where(y.eq(0) | abs(x).eq(1), 1, exp(y * log(abs(x))))
    is_whole, is_even = apply("Floor", y).eq(y), apply("Floor", y / 2).eq(y / 2)
    return where((x < 0) & ~is_even, where(is_whole, -size, np.nan), size)


@formula("written as arithmetic on each bit", "BitwiseAnd BitwiseOr BitwiseXor", widen=False)
def bitwise(op: Op, x: Tensor, y: Tensor) -> Tensor:
    bits = 8 * dtype_named(x.dtype).itemsize
    dtype = "int32" if bits < 32 or x.dtype == "int32" else "int64"
    x, y = x.to(dtype), y.to(dtype)
    shared, left, right = x.like(0), x, y
    for weight in np.left_shift(np.int64(1), np.arange(bits)):
        low, other = abs(left % 2), abs(right % 2)
        shared, left, right = shared + low * other * weight, (left - low) // 2, (right - other) // 2
    return {"BitwiseAnd": shared, "BitwiseOr": x + y - shared, "BitwiseXor": x + y - shared * 2}[op.name]


@formula("written as a product or a quotient", "BitShift", widen=False)
def shift(op: Op, x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    require(x.dtype.startswith("uint"))
    bits, x = 8 * dtype_named(x.dtype).itemsize, widened(x)
    steps = y.to("int64")
    is_within = (steps < bits) & (steps > -1)
    factor = x.like(np.left_shift(np.uint64(1), np.arange(bits, dtype=np.uint64))).take(where(is_within, steps, 0))
    return (x * factor if direction == "LEFT" else x // factor) * is_within.to(x.dtype)


@formula("written as two casts", "Cast CastLike", widen=False)
def cast_in_two_steps(op: Op, x: Tensor, like: Tensor | None = None, *, to: int = 0, saturate: int = 1) -> Tensor:
    """Through a common dtype that holds each value of the operand. Booleans are a comparison."""
    target = op.result_types[0][0]
    require(target != "object" and x.dtype not in ("object", target) and (saturate or "float8" not in target))
    if target == "bool":
        return ~widened(x).eq(0)
    if x.dtype in ("bool", "int4", "uint4"):
        return x.to("int32")
    if widened(x).dtype not in (x.dtype, target):
        return widened(x)
    if target == "float16" and x.dtype in ("int32", "int64"):
        return x.to("float32")  # An integer that this rounds is infinite in float16.
    raise Declined
