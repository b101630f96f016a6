"""Batch normalization."""

from __future__ import annotations

from ...maths.accumulate import count, moments, total
from ...registry import Array, Namespace, kernel
from .constraints import other_axes, require_axes, require_same


@kernel("stablehlo.batch_norm_inference")
def batch_norm_inference(
    xp: Namespace,
    operand: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    feature_index: int,
) -> Array:
    scale, offset, mean, variance = _per_feature(operand, feature_index, scale, offset, mean, variance)
    return (operand - mean) / xp.sqrt(variance + epsilon) * scale + offset


@kernel("stablehlo.batch_norm_training")
def batch_norm_training(
    xp: Namespace, operand: Array, scale: Array, offset: Array, *, epsilon: float, feature_index: int
) -> list[Array]:
    axes = tuple(other_axes(operand.ndim, [feature_index]))
    variance, mean = (each.astype(operand.dtype) for each in moments(xp, operand, axes, 0, False))
    result = batch_norm_inference(
        xp, operand, scale, offset, mean, variance, epsilon=epsilon, feature_index=feature_index
    )
    return [result, mean, variance]


@kernel("stablehlo.batch_norm_grad")
def batch_norm_grad(
    xp: Namespace,
    operand: Array,
    scale: Array,
    mean: Array,
    variance: Array,
    grad_output: Array,
    *,
    epsilon: float,
    feature_index: int,
) -> list[Array]:
    require_same("The shapes of the operand and its gradient", [operand.shape, grad_output.shape])
    scale, mean, variance = _per_feature(operand, feature_index, scale, mean, variance)
    axes, deviation = tuple(other_axes(operand.ndim, [feature_index])), xp.sqrt(variance + epsilon)
    normalized = (operand - mean) / deviation
    grad_scale, grad_offset = total(xp, grad_output * normalized, axes, True), total(xp, grad_output, axes, True)
    grad_operand = scale / deviation * (grad_output - (grad_offset + normalized * grad_scale) / count(operand, axes))
    return [grad_operand, grad_scale.reshape(-1), grad_offset.reshape(-1)]


def _per_feature(operand: Array, axis: int, *vectors: Array) -> list[Array]:
    require_axes("feature_index", [axis], operand.ndim)
    require_same("The numbers of features", [(operand.shape[axis],), *(vector.shape for vector in vectors)])
    return [vector.reshape(len(vector), *(1,) * (operand.ndim - axis - 1)) for vector in vectors]
