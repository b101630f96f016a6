"""Activations and softmax, in terms of comparisons, `exp` and `log`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast
from ._numbers import as_tensors, comparable, constant, from_rows, in_floats, is_empty, rows_of
from .arithmetic import clamp_by_comparing
from .exponentials import expm1_of, softplus_of, tanh_of
from .special import erf_of

BY_EXP = "written with exp"
BY_COMPARING = "written with comparisons"
BY_SUM = "written with a maximum, exp and a sum"


def sigmoid_of(x: Tensor) -> Tensor:
    decay = torch.where(x < 0, x, -x).exp()
    return torch.where(x < 0, decay, 1) / (1 + decay)


@rewrite(BY_EXP, "aten.sigmoid.default", "aten.special_expit.default")
def sigmoid_by_exp(x: Tensor) -> Any:
    return in_floats(sigmoid_of, x)


@rewrite(BY_EXP, "aten.silu.default")
def silu_by_exp(x: Tensor) -> Any:
    return in_floats(lambda x: x * sigmoid_of(x), x)


@rewrite(BY_EXP, "aten.glu.default")
def glu_by_exp(x: Tensor, dim: int = -1) -> Any:
    half = x.shape[dim] // 2
    return in_floats(lambda a, b: a * sigmoid_of(b), x.narrow(dim, 0, half), x.narrow(dim, half, half))


def gelu_of(x: Tensor, approximate: str, tanh: Callable[[Tensor], Tensor], erf: Callable[[Tensor], Tensor]) -> Tensor:
    if approximate == "tanh":
        inner = constant(math.sqrt(2 / math.pi), x) * (x + constant(0.044715, x) * x * x * x)
        return x / 2 * (1 + tanh(inner))
    return x / 2 * (1 + erf(x * constant(0.5**0.5, x)))


@rewrite("written as its formula", "aten.gelu.default")
def gelu_by_formula(x: Tensor, *, approximate: str = "none") -> Any:
    return in_floats(lambda x: gelu_of(x, approximate, torch.tanh, torch.erf), x)


@rewrite(BY_EXP, "aten.gelu.default")
def gelu_by_exp(x: Tensor, *, approximate: str = "none") -> Any:
    return in_floats(lambda x: gelu_of(x, approximate, tanh_of, erf_of), x)


@rewrite(BY_EXP, "aten.elu.default")
def elu_by_exp(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    def formula(x: Tensor) -> Tensor:
        below = expm1_of(torch.where(x > 0, 0, x) * constant(input_scale, x)) * constant(alpha, x)
        return torch.where(x > 0, x, below) * constant(scale, x)

    return in_floats(formula, x)


@rewrite(BY_EXP, "aten.celu.default")
def celu_by_exp(x: Tensor, alpha: float = 1.0) -> Any:
    return elu_by_exp(x, alpha, 1, 1 / alpha)


@rewrite(BY_EXP, "aten.selu.default")
def selu_by_exp(x: Tensor) -> Any:
    return elu_by_exp(x, 1.6732632423543772, 1.0507009873554805)


@rewrite("written with exp and log", "aten.softplus.default")
def softplus_by_exp(x: Tensor, beta: float = 1, threshold: float = 20) -> Any:
    def formula(x: Tensor) -> Tensor:
        scale = constant(beta, x)
        return torch.where(x * scale > constant(threshold, x), x, softplus_of(x * scale) / scale)

    return in_floats(formula, x)


@rewrite("written with exp and log", "aten.log_sigmoid.default")
def log_sigmoid_by_exp(x: Tensor) -> Any:
    return in_floats(lambda x: -softplus_of(-x), x)


@rewrite(BY_EXP, "aten.mish.default")
def mish_by_exp(x: Tensor) -> Any:
    def formula(x: Tensor) -> Tensor:
        grown = torch.where(x > 20, 20, x).exp()
        return x * (grown * (grown + 2) / (grown * (grown + 2) + 2))

    return in_floats(formula, x)


@rewrite(BY_COMPARING, "aten.threshold.default", "aten.relu.default")
def threshold_by_comparing(x: Tensor, threshold: Any = 0, value: Any = 0) -> Any:
    wide = comparable(x)
    limit, value = as_tensors(wide.dtype, wide, threshold, value)[1:]
    return cast(torch.where(wide <= limit, value, wide), x.dtype)


@rewrite(BY_COMPARING, "aten.hardtanh.default")
def hardtanh_by_comparing(x: Tensor, min_val: Any = -1, max_val: Any = 1) -> Any:
    if not x.is_floating_point():
        min_val, max_val = int(min_val), int(max_val)
    return clamp_by_comparing(x, min_val, max_val)


@rewrite(BY_COMPARING, "aten.relu6.default")
def relu6_by_comparing(x: Tensor) -> Any:
    return clamp_by_comparing(x, 0, 6)


@rewrite(BY_COMPARING, "aten.hardsigmoid.default")
def hardsigmoid_by_comparing(x: Tensor) -> Any:
    return in_floats(lambda x: clamp_by_comparing(x + 3, 0, 6) / 6, x)


@rewrite(BY_COMPARING, "aten.hardswish.default")
def hardswish_by_comparing(x: Tensor) -> Any:
    return in_floats(lambda x: x * clamp_by_comparing(x + 3, 0, 6) / 6, x)


@rewrite(BY_COMPARING, "aten.leaky_relu.default")
def leaky_relu_by_comparing(x: Tensor, negative_slope: float = 0.01) -> Any:
    return in_floats(lambda x: torch.where(x > 0, x, x * constant(negative_slope, x)), x)


@rewrite(BY_COMPARING, "aten.prelu.default")
def prelu_by_comparing(x: Tensor, weight: Tensor) -> Any:
    slopes = weight.reshape([-1] + [1] * (x.ndim - 2) if x.ndim else [])
    return in_floats(lambda x, slopes: torch.where(x > 0, x, x * slopes), x, slopes)


def centred_on_top(x: Tensor, dim: int) -> Tensor:
    return x - x.detach().amax(dim, keepdim=True)


def softmax_of(x: Tensor, dim: int) -> Tensor:
    weights = centred_on_top(x, dim).exp()
    return weights / weights.sum(dim, keepdim=True)


def safe_softmax_of(x: Tensor, dim: int) -> Tensor:
    """A row that is all masked gives zeros."""
    top = x.detach().amax(dim, keepdim=True)
    weights = (x - torch.where(top == -math.inf, 0, top)).exp()
    total = weights.sum(dim, keepdim=True)
    return weights / torch.where(total == 0, 1, total)


def log_softmax_of(x: Tensor, dim: int) -> Tensor:
    x = centred_on_top(x, dim)
    return x - x.exp().sum(dim, keepdim=True).log()


def along_rows(formula: Callable[[Tensor, int], Tensor], x: Tensor, dim: int, dtype: Any) -> Any:
    """In the place of a dtype, core ATen has a flag that asks for float32."""
    if is_empty(x):
        return NotImplemented
    if dtype:
        x = cast(x, torch.float32 if dtype is True else dtype)
    return in_floats(lambda x: from_rows(formula(rows_of(x, dim), -1), dim, x), x)


@rewrite(BY_SUM, "aten.softmax.int", "aten._softmax.default", "aten.special_softmax.default")
def softmax_by_sum(x: Tensor, dim: int, dtype: Any = None) -> Any:
    return along_rows(softmax_of, x, dim, dtype)


@rewrite(BY_SUM, "aten._safe_softmax.default")
def safe_softmax_by_sum(x: Tensor, dim: int, dtype: Any = None) -> Any:
    return along_rows(safe_softmax_of, x, dim, dtype)


@rewrite(BY_SUM, "aten.log_softmax.int", "aten._log_softmax.default", "aten.special_log_softmax.default")
def log_softmax_by_sum(x: Tensor, dim: int, dtype: Any = None) -> Any:
    return along_rows(log_softmax_of, x, dim, dtype)
