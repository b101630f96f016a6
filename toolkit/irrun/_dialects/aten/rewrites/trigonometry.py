"""Trigonometric functions and their inverses, in terms of arithmetic and square roots."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast
from ._numbers import constant, in_floats
from .exponentials import odd_series, terms_for, unit_sign

BY_SERIES = "written as a series"
LARGE_ANGLES = "loses precision for angles beyond some thousands"


def is_negative(x: Tensor) -> Tensor:
    """The sign bit of a float that is not NaN. Only its reciprocal tells -0 from 0."""
    return (x < 0) | (1 / x < 0)


def small_atan(x: Tensor) -> Tensor:
    """For `x` from -1 to 1. Halving the angle twice brings it within reach of the series."""
    for _ in range(2):
        x = x / (1 + (1 + x * x).sqrt())
    return 4 * odd_series(x, -x * x)


def atan2_of(y: Tensor, x: Tensor) -> Tensor:
    x_sign, y_sign = 1 - 2 * cast(is_negative(x), x.dtype), 1 - 2 * cast(is_negative(y), x.dtype)
    across, up = x * x_sign, y * y_sign
    is_steep = up > across
    near, far = torch.where(is_steep, across, up), torch.where(is_steep, up, across)
    slope = torch.where((near == math.inf) & (far == math.inf), 1, near / torch.where(far == 0, 1, far))
    angle = small_atan(slope)
    angle = torch.where(is_steep, constant(math.pi / 2, x) - angle, angle)
    return y_sign * torch.where(x_sign < 0, constant(math.pi, x) - angle, angle)


def atan_of(x: Tensor) -> Tensor:
    is_steep = x.abs() > 1
    angle = small_atan(torch.where(is_steep, 1 / torch.where(is_steep, x, 1), x))
    return torch.where(is_steep, unit_sign(x) * constant(math.pi / 2, x) - angle, angle)


@rewrite(BY_SERIES, "aten.atan.default", "aten.arctan.default")
def atan_by_series(x: Tensor) -> Any:
    return in_floats(atan_of, x)


@rewrite(BY_SERIES, "aten.atan2.default", "aten.arctan2.default")
def atan2_by_series(y: Tensor, other: Tensor) -> Any:
    return in_floats(atan2_of, y, other)


@rewrite(BY_SERIES, "aten.asin.default", "aten.arcsin.default")
def asin_by_series(x: Tensor) -> Any:
    return in_floats(lambda x: 2 * small_atan(x / (1 + ((1 - x) * (1 + x)).sqrt())), x)


@rewrite(BY_SERIES, "aten.acos.default", "aten.arccos.default")
def acos_by_series(x: Tensor) -> Any:
    return in_floats(lambda x: 2 * atan_of(((1 - x) / (1 + x)).sqrt()), x)


def small_sin(x: Tensor) -> Tensor:
    """For angles of up to a quarter turn."""
    square, series = x * x, 1
    for n in range(terms_for(x, 6, 11), 0, -1):
        series = 1 - square / (2 * n * (2 * n + 1)) * series
    return x * series


def alternating(n: Tensor) -> Tensor:
    """-1 to the power of a whole number."""
    return 1 - 2 * (n - 2 * (n / 2).floor())


def sin_pi(x: Tensor) -> Tensor:
    """`sin(pi * x)`, precise near every whole number."""
    whole = (x + 0.5).floor()
    return alternating(whole) * small_sin((x - whole) * constant(math.pi, x))


def shifted_sin(x: Tensor, shift: float) -> Tensor:
    """`sin(x + shift * pi)`. Pi is taken off in parts whose multiples are exact."""
    whole = (x * constant(1 / math.pi, x) + shift + 0.5).floor()
    turns, head = whole - shift, 201 / 64
    middle = math.floor((math.pi - head) * 2**21) / 2**21
    tail = math.pi - head - middle + math.sin(math.pi)  # The sine is what a float64 lacks of pi.
    return alternating(whole) * small_sin(x - turns * head - turns * middle - turns * constant(tail, x))


@rewrite(BY_SERIES, "aten.sin.default", caveat=LARGE_ANGLES)
def sin_by_series(x: Tensor) -> Any:
    return in_floats(lambda x: shifted_sin(x, 0), x)


@rewrite(BY_SERIES, "aten.cos.default", caveat=LARGE_ANGLES)
def cos_by_series(x: Tensor) -> Any:
    return in_floats(lambda x: shifted_sin(x, 0.5), x)


@rewrite(BY_SERIES, "aten.tan.default", caveat=LARGE_ANGLES)
def tan_by_series(x: Tensor) -> Any:
    return in_floats(lambda x: shifted_sin(x, 0) / shifted_sin(x, 0.5), x)


@rewrite("written as a sine over a cosine", "aten.tan.default")
def tan_by_quotient(x: Tensor) -> Any:
    return in_floats(lambda x: x.sin() / x.cos(), x)


@rewrite(BY_SERIES, "aten.sinc.default", "aten.special_sinc.default")
def sinc_by_series(x: Tensor) -> Any:
    def formula(x: Tensor) -> Tensor:
        safe = torch.where(x == 0, 1, x)
        return torch.where(x == 0, 1, sin_pi(safe) / (safe * constant(math.pi, x)))

    return in_floats(formula, x)


def hypot_of(a: Tensor, b: Tensor) -> Tensor:
    a, b = a.abs(), b.abs()
    near, far = torch.where(a > b, b, a), torch.where(a > b, a, b)
    slope = near / torch.where(far == 0, 1, far)
    return torch.where((a == math.inf) | (b == math.inf), math.inf, far * (1 + slope * slope).sqrt())


@rewrite("written with a square root", "aten.hypot.default")
def hypot_by_sqrt(x: Tensor, other: Tensor) -> Any:
    return in_floats(hypot_of, x, other)
