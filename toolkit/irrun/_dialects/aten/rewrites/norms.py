"""Normalization layers as sums over one axis, in two passes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast, widened
from ._numbers import constant, is_empty, op_name, rows_of
from .reductions import moments_of

BY_SUMS = "written with plain sums"


def standardized(rows: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Each row with mean 0 and variance 1, its mean, and the factor that scaled it."""
    variance, mean = moments_of(widened(rows))
    factor = 1 / (variance + constant(eps, variance)).sqrt()
    return (widened(rows) - mean.unsqueeze(-1)) * factor.unsqueeze(-1), mean, factor


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, like: Tensor) -> Tensor:
    x = x.reshape(like.shape)
    if weight is not None:
        x = x * widened(weight)
    return cast(x if bias is None else x + widened(bias), like.dtype)


def by_channel(x: Tensor, *vectors: Tensor | None) -> list[Any]:
    """Vectors in the shape that broadcasts along the second axis of `x`."""
    return [None if each is None else each.reshape([-1] + [1] * (x.ndim - 2)) for each in vectors]


def last_axes(x: Tensor, normalized_shape: Sequence[int]) -> Tensor:
    return x.flatten(x.ndim - len(normalized_shape))


@rewrite(BY_SUMS, "aten.layer_norm.default")
def layer_norm_by_sums(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    return affine(standardized(last_axes(x, normalized_shape), eps)[0], weight, bias, x)


@rewrite(BY_SUMS, "aten.native_layer_norm.default")
def native_layer_norm_by_sums(
    x: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Any:
    if widened(x).dtype != x.dtype or is_empty(x):  # The dtype of the statistics depends on the device.
        return NotImplemented
    rows, mean, factor = standardized(last_axes(x, normalized_shape), eps)
    shape = [*mean.shape, *[1] * len(normalized_shape)]
    return affine(rows, weight, bias, x), mean.reshape(shape).detach(), factor.reshape(shape).detach()


@rewrite(BY_SUMS, "aten.rms_norm.default")
def rms_norm_by_sums(
    x: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Any:
    if x.is_complex():
        return NotImplemented
    rows = widened(last_axes(x, normalized_shape))
    eps = torch.finfo(rows.dtype).eps if eps is None else eps
    mean_square = (rows * rows).sum(-1, keepdim=True) / rows.shape[-1]
    return affine(rows / (mean_square + constant(eps, rows)).sqrt(), weight, None, x)


def groups_of(x: Tensor, groups: int) -> Tensor:
    return x.reshape(x.shape[0], groups, x.shape[1] // groups * math.prod(x.shape[2:]))


@rewrite(BY_SUMS, "aten.group_norm.default")
def group_norm_by_sums(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Any:
    weight, bias = by_channel(x, weight, bias)
    return affine(standardized(groups_of(x, num_groups), eps)[0], weight, bias, x)


@rewrite(BY_SUMS, "aten.native_group_norm.default")
def native_group_norm_by_sums(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, N: int, C: int, HxW: int, group: int, eps: float
) -> Any:
    if widened(x).dtype != x.dtype or is_empty(x):  # The dtype of the statistics depends on the device.
        return NotImplemented
    rows, mean, factor = standardized(groups_of(x, group), eps)
    weight, bias = by_channel(x, weight, bias)
    return affine(rows, weight, bias, x), mean, factor


def with_statistics(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, eps: float) -> Tensor:
    weight, bias, mean, variance = by_channel(x, weight, bias, widened(mean), widened(variance))
    return affine((widened(x) - mean) / (variance + constant(eps, variance)).sqrt(), weight, bias, x)


@rewrite("written as elementwise arithmetic", "aten.batch_norm.default", "aten.instance_norm.default")
def channel_norm_by_sums(
    op: Any,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    from_input: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Any:
    if not from_input:
        return with_statistics(x, weight, bias, running_mean, running_var, eps)
    if running_mean is not None or running_var is not None:  # The op updates them.
        return NotImplemented
    if "instance" in op_name(op):
        return group_norm_by_sums(x, x.shape[1], weight, bias, eps)
    variance, mean = moments_of(widened(rows_of(x, [0, *range(2, x.ndim)])))
    return with_statistics(x, weight, bias, mean, variance, eps)


@rewrite("written as elementwise arithmetic", "aten._native_batch_norm_legit_no_training.default")
def frozen_batch_norm_by_arithmetic(
    x: Tensor, weight: Any, bias: Any, running_mean: Tensor, running_var: Tensor, momentum: float, eps: float
) -> Any:
    result = with_statistics(x, weight, bias, running_mean, running_var, eps)
    return result, running_mean.new_zeros(0), running_mean.new_zeros(0)
