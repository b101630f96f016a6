"""Rewrites of powers and of the elementary and special functions of real numbers.

They use exponentials, logarithms, square roots and series, and are good to a few units in the last place.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np

from ...registry import KERNELS
from .basic import copysign, cos, exp, floor, is_inf, is_nan, log, maximum, minimum, sign_bit, sin, sqrt, widened
from .equivalence import equivalence
from .tensor import Tensor, full_like, where

_Function = Callable[..., Tensor]


def _formula(title: str, name: str, **facts: bool) -> Callable[[_Function], _Function]:
    """Declare a function of floats of at least 32 bits. Portable StableHLO has some CHLO ops as custom calls."""

    def declare(function: _Function) -> _Function:
        names = [name, encoded] if (encoded := f"custom_call.mhlo.{name}") in KERNELS else [name]
        equivalence(title, *names, kinds="f", **facts)(lambda *operands: function(*map(widened, operands)))
        return function

    return declare


def _terms(x: Tensor, single: int, double: int) -> range:
    return range(double if x.bits == 64 else single)


def _polynomial(x: Tensor, coefficients: Iterable[float]) -> Tensor:
    """From the constant term on."""
    *lower, highest = coefficients
    result = full_like(x, highest)
    for coefficient in reversed(lower):
        result = result * x + coefficient
    return result


@_formula("written as a series and an exponential", "exponential_minus_one")
def expm1(x: Tensor) -> Tensor:
    series = x * _polynomial(x, (1 / math.factorial(n + 1) for n in _terms(x, 8, 15)))
    return where(abs(x) < 0.5, series, exp(x) - 1)


@_formula("written as a series and a logarithm", "log_plus_one")
def log1p(x: Tensor) -> Tensor:
    ratio = x / (2 + x)
    series = 2 * ratio * _polynomial(ratio * ratio, (1 / (2 * n + 1) for n in _terms(x, 8, 17)))
    return where(abs(x) < 1e-20, x, where(abs(x) < 0.5, series, log(1 + x)))


@_formula("written with an exponential", "logistic")
def logistic(x: Tensor) -> Tensor:
    small = exp(-abs(x))
    return where(x >= 0, 1, small) / (1 + small)


@_formula("written with an exponential", "tanh")
def tanh(x: Tensor) -> Tensor:
    below = expm1(-2 * abs(x))
    return copysign(abs(below) / (2 + below), x)


def _half_exp(x: Tensor) -> Tensor:
    """It is finite a little beyond where the exponential is."""
    root = exp(0.5 * x)
    return (0.5 * root) * root


@_formula("written with exponentials", "sinh")
def sinh(x: Tensor) -> Tensor:
    above = expm1(abs(x))
    return copysign(where(abs(x) < 20, 0.5 * (above + above / (above + 1)), _half_exp(abs(x))), x)


@_formula("written with exponentials", "cosh")
def cosh(x: Tensor) -> Tensor:
    return _half_exp(x) + _half_exp(-x)


@_formula("written with logarithms", "asinh")
def asinh(x: Tensor) -> Tensor:
    size = abs(x)
    near = log1p(size + x * x / (1 + sqrt(1 + x * x)))
    return copysign(where(size < 1e9, near, log(size) + math.log(2)), x)


@_formula("written with logarithms", "acosh")
def acosh(x: Tensor) -> Tensor:
    near = log1p((x - 1) + sqrt(x - 1) * sqrt(x + 1))
    return where(x < 1e9, near, log(x) + math.log(2))


@_formula("written with logarithms", "atanh")
def atanh(x: Tensor) -> Tensor:
    return 0.5 * (log1p(x) - log1p(-x))


@_formula("written as a sine over a cosine", "tan")
def tan(x: Tensor) -> Tensor:
    return sin(x) / cos(x)


@_formula("written as one over a square root", "rsqrt")
def rsqrt(x: Tensor) -> Tensor:
    return 1 / sqrt(x)


@_formula("written with a logarithm and a step of Newton's method", "cbrt")
def cbrt(x: Tensor) -> Tensor:
    guess = exp(log(abs(x)) / 3)
    root = guess + (abs(x) / (guess * guess) - guess) / 3
    return where(x.eq(0) | is_inf(x), x, copysign(root, x))


@_formula("written as a series", "atan2")
def atan2(y: Tensor, x: Tensor) -> Tensor:
    """The angle is folded into the first octant, and halved twice."""
    low, high = minimum(abs(y), abs(x)), maximum(abs(y), abs(x))
    slope = where(high.eq(0), 0, where(is_inf(low), 1, low / high))
    quarter = slope / (1 + sqrt(1 + slope * slope))
    quarter = quarter / (1 + sqrt(1 + quarter * quarter))
    series = quarter * _polynomial(quarter * quarter, (4 * (-1) ** n / (2 * n + 1) for n in _terms(x, 6, 12)))
    angle = where(slope < 1e-20, slope, series)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = where(sign_bit(x), math.pi - angle, angle)
    return where(is_nan(y) | is_nan(x), np.nan, copysign(angle, y))


@_formula("written as a series", "atan")
def atan(x: Tensor) -> Tensor:
    return atan2(x, full_like(x, 1))


@_formula("written as a series", "asin")
def asin(x: Tensor) -> Tensor:
    return atan2(x, sqrt((1 - x) * (1 + x)))


@_formula("written as a series", "acos")
def acos(x: Tensor) -> Tensor:
    return atan2(sqrt((1 - x) * (1 + x)), x)


@_formula("written with an exponential and a logarithm", "power", lossy=True)
def power(base: Tensor, exponent: Tensor) -> Tensor:
    """The error of the logarithm grows with the exponent."""
    is_whole = floor(exponent).eq(exponent)
    is_odd = is_whole & floor(exponent * 0.5).ne(exponent * 0.5)
    size = where(abs(base).eq(1) & is_inf(exponent), 1, exp(exponent * log(abs(base))))
    signed = where(is_odd & sign_bit(base), -size, size)
    signed = where((base < 0) & ~is_inf(base) & ~is_whole, np.nan, signed)
    return where(base.eq(1) | exponent.eq(0), 1, signed)


def _erf_near_zero(x: Tensor) -> Tensor:
    """For sizes up to 1."""
    coefficients = ((-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in _terms(x, 11, 19))
    return x * _polynomial(x * x, (2 / math.sqrt(math.pi) * each for each in coefficients))


def _erfc_far_out(x: Tensor) -> Tensor:
    """From 1 on, by a continued fraction. The square is split, since the exponential would magnify its rounding."""
    x = minimum(x, 30)
    square, tail = x * x, full_like(x, 0)
    for n in reversed(_terms(x, 24, 100)[1:]):
        tail = n * (n - 0.5) / (square + (2 * n + 0.5) - tail)
    high = floor(x * 16) / 16
    return exp(-(high * high)) * exp((high - x) * (high + x)) * (x / math.sqrt(math.pi) / (square + 0.5 - tail))


@_formula("written as a series and a continued fraction", "erf")
def erf(x: Tensor) -> Tensor:
    return where(abs(x) >= 1, copysign(1 - _erfc_far_out(abs(x)), x), _erf_near_zero(x))


@_formula("written as a series and a continued fraction", "erfc")
def erfc(x: Tensor) -> Tensor:
    far = _erfc_far_out(abs(x))
    return where(abs(x) >= 1, where(x < 0, 2 - far, far), 1 - _erf_near_zero(x))
