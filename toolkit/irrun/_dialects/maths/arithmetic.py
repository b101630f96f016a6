"""Arithmetic that NumPy spells differently from C, or refuses. Operands are arrays of one dtype."""

from __future__ import annotations

from ..registry import Array, Namespace


def truncating_divide(xp: Namespace, x: Array, y: Array) -> Array:
    """The quotient rounded towards zero. What an integer divided by zero gives is the dialect's to decide."""
    if x.dtype.kind in "iu":
        return (x - xp.fmod(x, y)) // y  # Going through floats would lose the low bits of int64.
    return xp.trunc(x / y)


def flooring_remainder(xp: Namespace, x: Array, y: Array) -> Array:
    """The remainder with the divisor's sign. A zero keeps the dividend's sign, where NumPy gives it the divisor's."""
    rest = xp.fmod(x, y)
    return xp.where((rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def integer_power(xp: Namespace, base: Array, exponent: Array) -> Array:
    """Wraps on overflow. A negative exponent gives the truncated reciprocal: zero, unless the base is 1 or -1."""
    negative = exponent < 0
    result = xp.power(base, xp.where(negative, exponent & 1, exponent))
    return xp.where(negative & (xp.abs(base) != 1), xp.zeros_like(result), result)


def shift_left(xp: Namespace, x: Array, count: Array) -> Array:
    """A count that is negative, or not below the width, shifts every bit out."""
    inside = (count >= 0) & (count < 8 * x.dtype.itemsize)
    return xp.where(inside, x << xp.where(inside, count, xp.zeros_like(count)), xp.zeros_like(x))


def shift_right(xp: Namespace, x: Array, count: Array) -> Array:
    """Arithmetic for signed integers and logical for unsigned ones; counts as in `shift_left`."""
    inside = (count >= 0) & (count < 8 * x.dtype.itemsize)
    return xp.where(inside, x >> xp.where(inside, count, xp.zeros_like(count)), -(x < 0).astype(x.dtype))


def sigmoid(xp: Namespace, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x))


def softplus(xp: Namespace, x: Array) -> Array:
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))
