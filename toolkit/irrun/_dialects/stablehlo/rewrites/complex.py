"""Rewrites of elementwise ops on complex numbers, as arithmetic on their real and imaginary parts."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from . import functions
from .basic import complex_product, copysign, cos, exp, is_inf, log, maximum, minimum, sin, sqrt
from .equivalence import equivalence
from .original import Original
from .tensor import Tensor, elementwise, full_like, make_complex, only_if, where

_TITLE = "written in real arithmetic"

_exact = partial(equivalence, _TITLE, kinds="c")
_for_finite = partial(_exact, caveat="may differ where a part of an operand or of the result is not finite")


@_exact("multiply")
def multiply(a: Tensor, b: Tensor) -> Tensor:
    return complex_product(Tensor.__mul__, a, b)


@_exact("conj")
def conj(z: Tensor) -> Tensor:
    return z.conj()


@_exact("abs")
def size_of(z: Tensor) -> Tensor:
    """The squares of the parts may overflow where this does not."""
    low, high = minimum(abs(z.real), abs(z.imag)), maximum(abs(z.real), abs(z.imag))
    size = where(high.eq(0), 0, high * sqrt(1 + (low / high) * (low / high)))
    return where(is_inf(z.real) | is_inf(z.imag), np.inf, size)


@equivalence(_TITLE, "convert")
def convert(x: Tensor, *, op: Original) -> Tensor:
    """What is not complex takes the real part."""
    only_if("c" in (x.kind, op.result.kind))
    if op.result.kind != "c":
        return x.real
    dtype = op.result.real.dtype
    return make_complex(x.real.astype(dtype), x.imag.astype(dtype))


@_exact("compare")
def compare(a: Tensor, b: Tensor, *, comparison_direction: str) -> Tensor:
    holds = partial(elementwise, "compare", dtype="bool", comparison_direction=comparison_direction)
    return where(a.real.eq(b.real), holds(a.imag, b.imag), holds(a.real, b.real))


@_exact("maximum", "minimum")
def extreme(a: Tensor, b: Tensor, *, op: Original) -> Tensor:
    is_first = compare(a, b, comparison_direction="GT" if op.name == "maximum" else "LT")
    return _where(is_first, a, b)


def _where(condition: Tensor, chosen: Any, other: Tensor) -> Tensor:
    return make_complex(where(condition, chosen.real, other.real), where(condition, chosen.imag, other.imag))


def _shifted(z: Tensor, by: float) -> Tensor:
    return make_complex(z.real + by, z.imag)


def _one(z: Tensor) -> Tensor:
    return make_complex(full_like(z.real, 1), full_like(z.real, 0))


@_for_finite("square")
def square(z: Tensor) -> Tensor:
    return make_complex((z.real - z.imag) * (z.real + z.imag), 2 * (z.real * z.imag))


@_for_finite("divide")
def divide(a: Tensor, b: Tensor) -> Tensor:
    """The divisor is scaled down first, so that its square does not overflow."""
    scale = maximum(abs(b.real), abs(b.imag))
    unit = make_complex(b.real / scale, b.imag / scale)
    product, norm = multiply(a, unit.conj()), unit.real * b.real + unit.imag * b.imag
    return make_complex(product.real / norm, product.imag / norm)


@_for_finite("sign")
def sign(z: Tensor) -> Tensor:
    size = size_of(z)
    return _where(size.eq(0), 0j, make_complex(z.real / size, z.imag / size))


@_for_finite("exponential")
def exponential(z: Tensor) -> Tensor:
    return make_complex(exp(z.real) * cos(z.imag), exp(z.real) * sin(z.imag))


@_for_finite("exponential_minus_one")
def expm1(z: Tensor) -> Tensor:
    half = sin(0.5 * z.imag)
    return make_complex(functions.expm1(z.real) * cos(z.imag) - 2 * half * half, exp(z.real) * sin(z.imag))


@_for_finite("log")
def logarithm(z: Tensor) -> Tensor:
    """Near a size of 1, the logarithm of the size would be all rounding."""
    low, high = minimum(abs(z.real), abs(z.imag)), maximum(abs(z.real), abs(z.imag))
    near = 0.5 * functions.log1p((high - 1) * (high + 1) + low * low)
    return make_complex(where(abs(high - 1) < 0.5, near, log(size_of(z))), functions.atan2(z.imag, z.real))


@_for_finite("log_plus_one")
def log1p(z: Tensor) -> Tensor:
    far = logarithm(_shifted(z, 1))
    near = 0.5 * functions.log1p(z.real * (2 + z.real) + z.imag * z.imag)
    return make_complex(where(size_of(z) < 0.5, near, far.real), far.imag)


@_for_finite("sqrt")
def root(z: Tensor) -> Tensor:
    larger = sqrt(0.5 * size_of(z) + 0.5 * abs(z.real))
    smaller = where(larger.eq(0), 0, abs(z.imag) / (2 * larger))
    return make_complex(where(z.real >= 0, larger, smaller), copysign(where(z.real >= 0, smaller, larger), z.imag))


@_for_finite("rsqrt")
def rsqrt(z: Tensor) -> Tensor:
    return divide(_one(z), root(z))


@equivalence(_TITLE, "power", kinds="c", lossy=True)
def power(base: Tensor, exponent: Tensor) -> Tensor:
    result = _where(size_of(base).eq(0) & (exponent.real > 0), 0j, exponential(multiply(exponent, logarithm(base))))
    return _where(size_of(exponent).eq(0), 1 + 0j, result)


@_for_finite("sine")
def sine(z: Tensor) -> Tensor:
    return make_complex(sin(z.real) * functions.cosh(z.imag), cos(z.real) * functions.sinh(z.imag))


@_for_finite("cosine")
def cosine(z: Tensor) -> Tensor:
    return make_complex(cos(z.real) * functions.cosh(z.imag), -(sin(z.real) * functions.sinh(z.imag)))


@_for_finite("tanh")
def tanh(z: Tensor) -> Tensor:
    """In terms of what falls off with the real part, and so cannot overflow."""
    small, below = exp(-2 * abs(z.real)), functions.expm1(-2 * abs(z.real))
    norm = below * below + 4 * small * (cos(z.imag) * cos(z.imag))
    return make_complex(copysign(abs(below) * (1 + small) / norm, z.real), 4 * small * sin(z.imag) * cos(z.imag) / norm)


@_for_finite("tan")
def tan(z: Tensor) -> Tensor:
    turned = tanh(make_complex(-z.imag, z.real))
    return make_complex(turned.imag, -turned.real)


@_for_finite("logistic")
def logistic(z: Tensor) -> Tensor:
    is_right = z.real >= 0
    small = exponential(_where(is_right, make_complex(-z.real, -z.imag), z))
    return divide(_where(is_right, 1 + 0j, small), _shifted(small, 1))
