"""Exponentials, logarithms and hyperbolic functions, in terms of `exp` and `log`, as precise near zero as the ops."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast
from ._numbers import constant, in_floats

BY_EXP = "written with exp"
BY_LOG = "written with log"


def terms_for(x: Tensor, in_float32: int, in_float64: int) -> int:
    """How many terms of a series reach the precision of `x`."""
    return in_float64 if x.dtype == torch.float64 else in_float32


def expm1_of(x: Tensor) -> Tensor:
    is_small = x.abs() < 0.5
    small = torch.where(is_small, x, 0)
    series = 1
    for n in range(terms_for(x, 8, 14), 1, -1):
        series = 1 + small / n * series
    return torch.where(is_small, small * series, x.exp() - 1)


def odd_series(x: Tensor, square: Tensor) -> Tensor:
    """`x * (1 + square / 3 + square**2 / 5 + ...)`, for `x` up to a fifth: atanh, or with a negated square atan."""
    series = 1
    for n in range(terms_for(x, 5, 11), 0, -1):
        series = 1 + square * (2 * n - 1) / (2 * n + 1) * series
    return x * series


def log1p_of(x: Tensor) -> Tensor:
    is_small = x.abs() < 0.25
    small = torch.where(is_small, x, 0)
    ratio = small / (2 + small)
    return torch.where(is_small, 2 * odd_series(ratio, ratio * ratio), (1 + x).log())


def unit_sign(x: Tensor) -> Tensor:
    """-1 for a negative number, and otherwise 1. Unlike `abs`, a product with it has a gradient at zero."""
    return 1 - 2 * cast(x < 0, x.dtype)


def tanh_of(x: Tensor) -> Tensor:
    sign = unit_sign(x)
    decay = expm1_of(-2 * sign * x)
    return -sign * decay / (decay + 2)


def softplus_of(x: Tensor) -> Tensor:
    return torch.where(x > 0, x, 0) + log1p_of(torch.where(x > 0, -x, x).exp())


def logaddexp_of(a: Tensor, b: Tensor) -> Tensor:
    high, low = torch.where(a > b, a, b), torch.where(a > b, b, a)
    gap = torch.where((a == b) & (a.abs() == math.inf), 0, low - high)
    return high + log1p_of(gap.exp())


@rewrite("written with exp and a series", "aten.expm1.default", "aten.special_expm1.default")
def expm1_by_exp(x: Tensor) -> Any:
    return in_floats(expm1_of, x)


@rewrite("written with log and a series", "aten.log1p.default", "aten.special_log1p.default")
def log1p_by_log(x: Tensor) -> Any:
    return in_floats(log1p_of, x)


@rewrite("written as a power", "aten.exp2.default", "aten.special_exp2.default")
def exp2_by_pow(x: Tensor) -> Any:
    return in_floats(lambda x: torch.full_like(x, 2) ** x, x)


@rewrite(BY_LOG, "aten.log2.default", caveat="is not exact at powers of two")
def log2_by_log(x: Tensor) -> Any:
    return in_floats(lambda x: x.log() / constant(math.log(2), x), x)


@rewrite(BY_LOG, "aten.log10.default", caveat="is not exact at powers of ten")
def log10_by_log(x: Tensor) -> Any:
    return in_floats(lambda x: x.log() / constant(math.log(10), x), x)


@rewrite(BY_EXP, "aten.tanh.default")
def tanh_by_exp(x: Tensor) -> Any:
    return in_floats(tanh_of, x)


def half_exp(x: Tensor) -> Tensor:
    """`exp(x) / 2`, also where `exp(x)` overflows."""
    root = (x / 2).exp()
    return root / 2 * root


def sinh_of(x: Tensor) -> Tensor:
    is_small = x.abs() < 1
    grown = expm1_of(torch.where(is_small, x, 0))
    return torch.where(is_small, (grown + grown / (grown + 1)) / 2, half_exp(x) - half_exp(-x))


@rewrite(BY_EXP, "aten.sinh.default")
def sinh_by_exp(x: Tensor) -> Any:
    return in_floats(sinh_of, x)


@rewrite(BY_EXP, "aten.cosh.default")
def cosh_by_exp(x: Tensor) -> Any:
    return in_floats(lambda x: half_exp(x) + half_exp(-x), x)


def asinh_of(x: Tensor) -> Tensor:
    sign = unit_sign(x)
    is_huge = sign * x > 2**28  # Its square may overflow, and one is nothing beside it.
    size, huge = torch.where(is_huge, 0, sign * x), torch.where(is_huge, sign * x, 1)
    near = log1p_of(size + size * size / (1 + (1 + size * size).sqrt()))
    return sign * torch.where(is_huge, huge.log() + constant(math.log(2), x), near)


@rewrite(BY_LOG, "aten.asinh.default", "aten.arcsinh.default")
def asinh_by_log(x: Tensor) -> Any:
    return in_floats(asinh_of, x)


@rewrite(BY_LOG, "aten.acosh.default", "aten.arccosh.default")
def acosh_by_log(x: Tensor) -> Any:
    return in_floats(lambda x: 2 * asinh_of(((x - 1) / 2).sqrt()), x)


@rewrite(BY_LOG, "aten.atanh.default", "aten.arctanh.default")
def atanh_by_log(x: Tensor) -> Any:
    return in_floats(lambda x: (log1p_of(x) - log1p_of(-x)) / 2, x)


@rewrite("written with exp and log", "aten.logaddexp.default")
def logaddexp_by_log(x: Tensor, other: Tensor) -> Any:
    return in_floats(logaddexp_of, x, other)


@rewrite("written with exp and log", "aten.logaddexp2.default")
def logaddexp2_by_log(x: Tensor, other: Tensor) -> Any:
    def formula(a: Tensor, b: Tensor) -> Tensor:
        scale = constant(math.log(2), a)
        return logaddexp_of(a * scale, b * scale) / scale

    return in_floats(formula, x, other)


def times_log(x: Tensor, y: Tensor, logarithm: Tensor) -> Tensor:
    return torch.where((x == 0) & (y == y), 0, x * logarithm)


@rewrite(
    BY_LOG,
    *[f"aten.xlogy.{each}" for each in ("Tensor", "Scalar_Self", "Scalar_Other")],
    *[f"aten.special_xlogy.{each}" for each in ("default", "self_scalar", "other_scalar")],
)
def xlogy_by_log(x: Any, other: Any) -> Any:
    return in_floats(lambda x, y: times_log(x, y, y.log()), x, other)


@rewrite(BY_LOG, *[f"aten.special_xlog1py.{each}" for each in ("default", "self_scalar", "other_scalar")])
def xlog1py_by_log(x: Any, other: Any) -> Any:
    return in_floats(lambda x, y: times_log(x, y, log1p_of(y)), x, other)


@rewrite(BY_LOG, "aten.logit.default", "aten.special_logit.default")
def logit_by_log(x: Tensor, eps: float | None = None) -> Any:
    def formula(x: Tensor) -> Tensor:
        if eps is not None and eps >= 0:
            low, high = constant(eps, x), constant(1 - eps, x)
            x = torch.where(x < low, low, torch.where(x > high, high, x))
        return (x / (1 - x)).log()

    return in_floats(formula, x)
