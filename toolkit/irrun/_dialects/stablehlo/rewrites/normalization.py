"""Rewrites of batch normalization."""

from __future__ import annotations

from functools import partial

from ..kernels.constraints import other_axes
from .basic import sqrt, total, widened
from .equivalence import equivalence
from .tensor import Tensor

_in_arithmetic = partial(equivalence, "written as sums and elementwise arithmetic", kinds="f")


def _per_feature(x: Tensor, axis: int, *vectors: Tensor) -> list[Tensor]:
    return [widened(each).reshape(each.size, *[1] * (x.ndim - axis - 1)) for each in vectors]


def _sum(x: Tensor, axis: int) -> Tensor:
    return total(x, *other_axes(x.ndim, [axis]))


def _mean(x: Tensor, axis: int) -> Tensor:
    return _sum(x, axis) / (x.size // max(x.shape[axis], 1))


@_in_arithmetic("batch_norm_inference")
def inference(x: Tensor, *vectors: Tensor, epsilon: float, feature_index: int) -> Tensor:
    scale, offset, mean, variance = _per_feature(x, feature_index, *vectors)
    return (widened(x) - mean) / sqrt(variance + epsilon) * scale + offset


@_in_arithmetic("batch_norm_training")
def training(x: Tensor, scale: Tensor, offset: Tensor, *, epsilon: float, feature_index: int) -> list[Tensor]:
    mean = _mean(widened(x), feature_index)
    centered = widened(x) - _per_feature(x, feature_index, mean)[0]
    variance = _mean(centered * centered, feature_index)
    return [inference(x, scale, offset, mean, variance, epsilon=epsilon, feature_index=feature_index), mean, variance]


@_in_arithmetic("batch_norm_grad")
def gradient(
    x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, grad: Tensor, *, epsilon: float, feature_index: int
) -> list[Tensor]:
    scale, mean, variance = _per_feature(x, feature_index, scale, mean, variance)
    grad, deviation = widened(grad), sqrt(variance + epsilon)
    normalized = (widened(x) - mean) / deviation
    shift, slope = _per_feature(x, feature_index, _mean(grad, feature_index), _mean(grad * normalized, feature_index))
    of_operand = scale / deviation * (grad - shift - normalized * slope)
    return [of_operand, _sum(grad * normalized, feature_index), _sum(grad, feature_index)]
