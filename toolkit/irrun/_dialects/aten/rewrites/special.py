"""The error function, gamma and Bessel functions, by series and quadrature that reach the precision of the dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import positions
from ._numbers import constant, in_floats
from .exponentials import log1p_of, terms_for, unit_sign
from .trigonometry import sin_pi

BY_SUM = "written as a short sum of fractions"
BY_SERIES = "written as a series"
BY_ITERATION = "written as an estimate and three steps of Halley's method"
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # The numbers 2, 4, ..., 14.


def erfcx_sum(x: Tensor) -> Tensor:
    """The midpoint rule, in steps of a half, for the integral that gives `exp(x * x) * erfc(x)`.

    For `x` from 0 to 2 pi it falls short by what a pole of the integrand adds, `2 * exp(x * x) / (1 + exp(4 pi x))`.
    """
    nodes = (positions(terms_for(x, 9, 13), x).to(x.dtype) / 2 + 0.25) ** 2
    return x * constant(1 / math.pi, x) * ((-nodes).exp() / (nodes + (x * x).unsqueeze(-1))).sum(-1)


def erf_of(x: Tensor) -> Tensor:
    x = torch.where(x.abs() > 8, 8 * unit_sign(x), x)
    return (x * constant(2 * math.pi, x)).tanh() - (-x * x).exp() * erfcx_sum(x)


def erfcx_of_positive(x: Tensor) -> Tensor:
    near, is_huge = torch.where(x > 6, 6, x), x > 2**28
    pole = 2 * (near * near).exp() / (1 + (near * constant(4 * math.pi, x)).exp())
    far = constant(math.pi**-0.5, x) / torch.where(is_huge, x, 1)
    return torch.where(is_huge, far, erfcx_sum(torch.where(is_huge, 0, x)) + torch.where(x > 6, 0, pole))


def erfc_of(x: Tensor) -> Tensor:
    tail = (-x * x).exp() * erfcx_of_positive(x * unit_sign(x))
    return torch.where(x < 0, 2 - tail, tail)


def ndtr_of(x: Tensor) -> Tensor:
    return erfc_of(x * constant(-(0.5**0.5), x)) / 2


@rewrite(BY_SUM, "aten.erf.default", "aten.special_erf.default")
def erf_by_sum(x: Tensor) -> Any:
    return in_floats(erf_of, x)


@rewrite(BY_SUM, "aten.erfc.default", "aten.special_erfc.default")
def erfc_by_sum(x: Tensor) -> Any:
    return in_floats(erfc_of, x)


@rewrite(BY_SUM, "aten.special_erfcx.default")
def erfcx_by_sum(x: Tensor) -> Any:
    def formula(x: Tensor) -> Tensor:
        scaled, negative = erfcx_of_positive(x * unit_sign(x)), torch.where(x < 0, x, 0)
        return torch.where(x < 0, 2 * (negative * negative).exp() - scaled, scaled)

    return in_floats(formula, x)


@rewrite(BY_SUM, "aten.special_ndtr.default")
def ndtr_by_sum(x: Tensor) -> Any:
    return in_floats(ndtr_of, x)


@rewrite(BY_SUM, "aten.special_log_ndtr.default")
def log_ndtr_by_sum(x: Tensor) -> Any:
    def formula(x: Tensor) -> Tensor:
        scaled = erfcx_of_positive(x * unit_sign(x) * constant(0.5**0.5, x)) / 2
        return torch.where(x < 0, scaled.log() - x * x / 2, log1p_of(-scaled * (-x * x / 2).exp()))

    return in_floats(formula, x)


def inverse_erf(head: Tensor, tail: Tensor) -> Tensor:
    """The `x` with `erf(x) == head` and `erfc(x) == tail`, each of which is used where it is the more precise."""
    is_central, is_end = head < 0.5, tail == 0
    tail = torch.where(is_end, 0.5, tail)
    log_tail = tail.log()
    spread = -(log_tail + (1 + head).log())
    middle = 4.375 - spread / 2  # Winitzki's estimate.
    x = torch.where(
        is_central, head * 0.875, ((middle * middle + spread * 6.875).sqrt() - middle).abs().sqrt()
    ).detach()
    for _ in range(3):
        erf_gap = (x * x).exp() * (head - erf_of(x))
        gap = torch.where(is_central, erf_gap, erfcx_of_positive(x) - (x * x + log_tail).exp())
        step = gap * constant(math.pi**0.5 / 2, x)
        x = x + step / (1 - x * step)
    return torch.where(is_end, math.inf, x)


@rewrite(BY_ITERATION, "aten.erfinv.default", "aten.special_erfinv.default")
def erfinv_by_iteration(x: Tensor) -> Any:
    return in_floats(lambda x: unit_sign(x) * inverse_erf(x * unit_sign(x), 1 - x * unit_sign(x)), x)


@rewrite(BY_ITERATION, "aten.special_ndtri.default")
def ndtri_by_iteration(x: Tensor) -> Any:
    def formula(p: Tensor) -> Tensor:
        sign = unit_sign(p - 0.5)
        return sign * constant(2**0.5, p) * inverse_erf(sign * (2 * p - 1), 2 * torch.where(p < 0.5, p, 1 - p))

    return in_floats(formula, x)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The first coefficient is the constant one."""
    total = constant(coefficients[-1], x)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + constant(coefficient, x)
    return total


def lgamma_of(x: Tensor) -> Tensor:
    """Stirling's series, after a reflection of negative numbers and a shift of small ones."""
    positive = torch.where(x < 0, -x, x)
    shift = terms_for(x, 3, 10)
    is_small = positive < shift
    small, z = torch.where(is_small, positive, 1), torch.where(is_small, positive + shift, positive)
    passed = functools.reduce(torch.mul, [small + n for n in range(shift)])
    series = polynomial(1 / (z * z), [each / ((2 * n + 2) * (2 * n + 1)) for n, each in enumerate(BERNOULLI)]) / z
    stirling = (z - 0.5) * (z.log() - 1) + constant(math.log(2 * math.pi) / 2 - 0.5, x) + series
    result = stirling - torch.where(is_small, passed.log(), 0)
    negative = torch.where(x < 0, x, -0.5)
    reflected = constant(math.log(math.pi), x) - sin_pi(negative).abs().log() - (-negative).log() - result
    result = torch.where(x < 0, reflected, result)
    return torch.where(
        x.abs() == math.inf, math.inf, torch.where((x == 1) | (x == 2), result - result.detach(), result)
    )


@rewrite(BY_SERIES, "aten.lgamma.default", "aten.special_gammaln.default")
def lgamma_by_series(x: Tensor) -> Any:
    return in_floats(lgamma_of, x)


@rewrite(BY_SERIES, "aten.mvlgamma.default", "aten.special_multigammaln.default")
def mvlgamma_by_series(x: Tensor, p: int) -> Any:
    def formula(x: Tensor) -> Tensor:
        terms = lgamma_of(x.unsqueeze(-1) - positions(p, x).to(x.dtype) / 2)
        return terms.sum(-1) + constant(p * (p - 1) * math.log(math.pi) / 4, x)

    return in_floats(formula, x)


def digamma_of(x: Tensor) -> Tensor:
    positive, shift = torch.where(x < 0, 1 - x, x), terms_for(x, 4, 10)
    z = positive + shift
    series = polynomial(1 / (z * z), [each / (2 * n + 2) for n, each in enumerate(BERNOULLI)]) / (z * z)
    passed = 1 / positive + sum([1 / (positive + n) for n in range(1, shift)])
    negative = torch.where(x < 0, x - (x + 0.5).floor(), 0.5)
    reflection = constant(math.pi, x) * sin_pi(0.5 - negative.abs()) / sin_pi(negative)
    return z.log() - 0.5 / z - series - passed - torch.where(negative == 0, math.nan, reflection * (x < 0))


@rewrite(BY_SERIES, "aten.digamma.default", "aten.special_digamma.default", "aten.special_psi.default")
def digamma_by_series(x: Tensor) -> Any:
    return in_floats(digamma_of, x)


def zeta_of(s: Any, q: Tensor) -> Tensor:
    """Hurwitz's zeta function for positive `q`: the first terms, and Euler and Maclaurin's formula for the rest."""
    z = q + 12
    factor, rest = s / z / 2, z / (s - 1) + 0.5
    for n, number in enumerate(BERNOULLI):
        rest = rest + constant(number, q) * factor
        factor = factor * (s + 2 * n + 1) * (s + 2 * n + 2) / (z * z * (2 * n + 3) * (2 * n + 4))
    return sum([(q + n) ** -s for n in range(12)]) + rest * z**-s


@rewrite(
    BY_SERIES,
    *[f"aten.special_zeta.{each}" for each in ("default", "self_scalar", "other_scalar")],
    caveat="gives NaN unless the second operand is positive and both are finite",
)
def zeta_by_series(x: Any, other: Any) -> Any:
    def formula(s: Tensor, q: Tensor) -> Tensor:
        return torch.where(s == 1, math.inf, torch.where((s > 1) & (q > 0), zeta_of(s, q), math.nan))

    return in_floats(formula, x, other)


@rewrite(BY_SERIES, "aten.polygamma.default", "aten.special_polygamma.default", caveat="gives NaN unless x is positive")
def polygamma_by_series(n: int, x: Tensor) -> Any:
    def formula(x: Tensor) -> Tensor:
        factor = constant((-1.0) ** (n + 1) * math.factorial(n), x)
        return torch.where(x > 0, factor * zeta_of(n + 1, x), math.nan)

    return in_floats(formula if n else digamma_of, x)


def bessel_i(x: Tensor, order: int, is_scaled: bool) -> Tensor:
    """The modified Bessel function of order 0 or 1: its power series, and the asymptotic one for large numbers."""
    size, limit = x * unit_sign(x), terms_for(x, 9, 19)
    is_small = size < limit
    small, large = torch.where(is_small, size, 0), torch.where(is_small, limit, size)
    square, near, far = small * small / 4, 1, 1
    for n in range(terms_for(x, 17, 35), 0, -1):
        near = 1 + square / (n * (n + order)) * near
    for n in range(terms_for(x, 12, 28), 0, -1):
        far = 1 + ((2 * n - 1) ** 2 - 4 * order) / (8 * n * large) * far
    far = far / (large * constant(2 * math.pi, x)).sqrt()
    near, far = (near * (-small).exp(), far) if is_scaled else (near, far * large.exp())
    return torch.where(is_small, near * x / 2, far * unit_sign(x)) if order else torch.where(is_small, near, far)


@rewrite(BY_SERIES, "aten.i0.default", "aten.special_i0.default", "aten.special_modified_bessel_i0.default")
def i0_by_series(x: Tensor) -> Any:
    return in_floats(lambda x: bessel_i(x, 0, is_scaled=False), x)


@rewrite(BY_SERIES, "aten.special_i0e.default")
def i0e_by_series(x: Tensor) -> Any:
    return in_floats(lambda x: bessel_i(x, 0, is_scaled=True), x)


@rewrite(BY_SERIES, "aten.special_i1.default", "aten.special_modified_bessel_i1.default")
def i1_by_series(x: Tensor) -> Any:
    return in_floats(lambda x: bessel_i(x, 1, is_scaled=False), x)


@rewrite(BY_SERIES, "aten.special_i1e.default")
def i1e_by_series(x: Tensor) -> Any:
    return in_floats(lambda x: bessel_i(x, 1, is_scaled=True), x)
