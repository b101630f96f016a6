"""Batch, instance, layer, group and RMS normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...maths.accumulate import total
from ...maths.normalization import center, mean, scale_and_shift
from ...maths.windows import Sizes, along
from ...registry import Array, Namespace, Updated, fusible, kernel


def _by_channel(vector: Array | None, like: Array) -> Array | None:
    return None if vector is None else along(vector, 1 - like.ndim)


def _trailing(normalized_shape: Sizes) -> Sizes:
    return tuple(range(-len(normalized_shape), 0))


@fusible
def _inverse_deviation(xp: Namespace, variance: Array, eps: float, weight: Array | None) -> Array:
    return scale_and_shift(1 / xp.sqrt(variance + eps), weight, None)


@fusible
def _normalized(xp: Namespace, input: Array, average: Array, scale: Array, bias: Array | None) -> Array:
    result = input - average
    result *= scale
    if bias is not None:
        result += bias
    return result


@fusible
def _rescaled(xp: Namespace, centered: Array, inverse: Array, weight: Array | None, bias: Array | None) -> Array:
    return scale_and_shift(centered * inverse, weight, bias)


def _normalize_channels(
    xp: Namespace,
    axes: Sizes,
    input: Array,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array | None,
    running_var: Array | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Updated:
    """The result, the mean and the inverse deviation. On the CPU the last two are empty unless training."""
    if not training:
        assert running_mean is not None and running_var is not None
        scale = _inverse_deviation(xp, running_var, eps, weight)
        result = _normalized(xp, input, *(_by_channel(each, input) for each in (running_mean, scale, bias)))
        return Updated((result, xp.empty(0, input.dtype), xp.empty(0, input.dtype)), {})
    centered, average, variance = center(xp, input, axes)
    inverse = 1 / xp.sqrt(variance + eps)
    if not eps:
        inverse = xp.where(variance == 0, 0, inverse)
    result = scale_and_shift(centered * inverse, _by_channel(weight, input), _by_channel(bias, input))
    count = math.prod(input.shape[axis] for axis in axes)
    batch = {"running_mean": (running_mean, average), "running_var": (running_var, variance * count / (count - 1))}
    updates = {
        name: (1 - momentum) * old + momentum * new.mean(0).ravel()
        for name, (old, new) in batch.items()
        if old is not None and input.size
    }
    return Updated((result, average.ravel(), inverse.ravel()), updates)


@kernel("aten.native_batch_norm.default", "aten._native_batch_norm_legit.default")
def native_batch_norm(xp: Namespace, input: Array, *arguments: Any) -> Updated:
    return _normalize_channels(xp, (0, *range(2, input.ndim)), input, *arguments)


@kernel("aten.batch_norm.default")
def batch_norm(xp: Namespace, *arguments: Any) -> Updated:
    native = native_batch_norm(xp, *arguments[:-1])  # The last is `cudnn_enabled`.
    return Updated(native.results[0], native.operands)


@kernel("aten.instance_norm.default")
def instance_norm(xp: Namespace, input: Array, *arguments: Any) -> Updated:
    native = _normalize_channels(xp, tuple(range(2, input.ndim)), input, *arguments[:-1])
    return Updated(native.results[0], native.operands)


@kernel("aten._native_batch_norm_legit.no_stats")
def batch_norm_no_stats(xp: Namespace, input: Array, weight: Array, bias: Array, *options: Any) -> Sequence[Array]:
    return native_batch_norm(xp, input, weight, bias, None, None, *options).results


@kernel("aten._native_batch_norm_legit_no_training.default")
def batch_norm_no_training(xp: Namespace, *arguments: Any) -> Sequence[Array]:
    *tensors, momentum, eps = arguments
    return native_batch_norm(xp, *tensors, False, momentum, eps).results


@kernel("aten._native_batch_norm_legit_functional.default")
def batch_norm_functional(
    xp: Namespace, input: Array, weight: Array, bias: Array, running_mean: Array, running_var: Array, *options: Any
) -> Sequence[Array]:
    native = native_batch_norm(xp, input, weight, bias, running_mean, running_var, *options)
    after = {"running_mean": running_mean, "running_var": running_var, **native.operands}
    return (*native.results, *after.values())


@kernel("aten._batch_norm_no_update.default")
def batch_norm_no_update(xp: Namespace, *arguments: Any) -> Sequence[Array]:
    return (*batch_norm_no_training(xp, *arguments), xp.empty(0, xp.uint8))  # Space that only cuDNN reserves.


@kernel("aten._batch_norm_with_update.default")
def batch_norm_with_update(xp: Namespace, *arguments: Any) -> Updated:
    *tensors, momentum, eps = arguments
    native = native_batch_norm(xp, *tensors, True, momentum, eps)
    return Updated((*native.results, xp.empty(0, xp.uint8)), native.operands)


@kernel("aten._batch_norm_with_update_functional.default")
def batch_norm_with_update_functional(xp: Namespace, *arguments: Any) -> Sequence[Array]:
    updated = batch_norm_with_update(xp, *arguments)
    return (*updated.results, *updated.operands.values())


@kernel("aten.native_layer_norm.default")
def native_layer_norm(
    xp: Namespace, input: Array, normalized_shape: Sizes, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array, Array]:
    centered, average, variance = center(xp, input, _trailing(normalized_shape))
    if 0 in normalized_shape:
        average = xp.zeros_like(average)
    inverse = _inverse_deviation(xp, variance, eps, None)
    return _rescaled(xp, centered, inverse, weight, bias), average, inverse


@kernel("aten.layer_norm.default")
def layer_norm(xp: Namespace, *arguments: Any) -> Array:
    return native_layer_norm(xp, *arguments[:-1])[0]


@kernel("aten.native_group_norm.default")
def native_group_norm(
    xp: Namespace, input: Array, weight: Array, bias: Array, n: int, c: int, hxw: int, group: int, eps: float
) -> tuple[Array, Array, Array]:
    centered, average, variance = center(xp, input.reshape(n, group, c // group * hxw), (2,))
    inverse = 1 / xp.sqrt(variance + eps)
    normalized = (centered * inverse).reshape(input.shape)
    result = scale_and_shift(normalized, _by_channel(weight, input), _by_channel(bias, input))
    return result, average[..., 0], inverse[..., 0]


@kernel("aten.group_norm.default")
def group_norm(xp: Namespace, input: Array, num_groups: int, weight: Array, bias: Array, eps: float, _: bool) -> Array:
    n, c, *spatial = input.shape
    return native_group_norm(xp, input, weight, bias, n, c, math.prod(spatial), num_groups, eps)[0]


@kernel("aten._fused_rms_norm.default")
def fused_rms_norm(
    xp: Namespace, input: Array, normalized_shape: Sizes, weight: Array | None, eps: float | None
) -> tuple[Array, Array]:
    eps = float(xp.finfo(input.dtype).eps) if eps is None else eps  # That of float32 for narrow floats too.
    inverse = 1 / xp.sqrt(mean(xp, input * input, _trailing(normalized_shape)) + eps)
    return scale_and_shift(input * inverse, weight, None).astype(input.dtype, copy=False), inverse


@kernel("aten.rms_norm.default")
def rms_norm(xp: Namespace, *arguments: Any) -> Array:
    return fused_rms_norm(xp, *arguments)[0]


@kernel("aten._weight_norm.default")
def weight_norm(xp: Namespace, v: Array, g: Array, dim: int) -> Array:
    axes = tuple(axis for axis in range(v.ndim) if dim == -1 or axis != dim % v.ndim)  # Here -1 means the whole tensor.
    return v * (g / xp.sqrt((abs(v) ** 2).sum(axes, keepdims=True)))


def _standardize_backward(xp: Namespace, gradient: Array, normalized: Array, rstd: Array, axes: Sizes) -> Array:
    return rstd * (gradient - mean(xp, gradient, axes) - normalized * mean(xp, gradient * normalized, axes))


@kernel("aten.native_layer_norm_backward.default")
def native_layer_norm_backward(
    xp: Namespace,
    grad_out: Array,
    input: Array,
    normalized_shape: Sizes,
    mean: Array,
    rstd: Array,
    weight: Array | None,
    bias: Array | None,
    output_mask: Sequence[bool],
) -> list[Array | None]:
    outer = tuple(range(input.ndim - len(normalized_shape)))
    kept = (*input.shape[: len(outer)], *(1,) * len(normalized_shape))
    normalized = (input - mean.reshape(kept)) * rstd.reshape(kept)
    scaled = scale_and_shift(grad_out, weight, None)
    grad_input = _standardize_backward(xp, scaled, normalized, rstd.reshape(kept), _trailing(normalized_shape))
    gradients = grad_input, (grad_out * normalized).sum(outer), grad_out.sum(outer)
    return [gradient if wanted else None for gradient, wanted in zip(gradients, output_mask, strict=True)]


@kernel("aten.native_group_norm_backward.default")
def native_group_norm_backward(
    xp: Namespace,
    grad_out: Array,
    input: Array,
    mean: Array,
    rstd: Array,
    weight: Array | None,
    n: int,
    c: int,
    hxw: int,
    group: int,
    output_mask: Sequence[bool],
) -> list[Array | None]:
    grouped = (n, group, c // group, hxw)
    mean, rstd, gradient = mean.reshape(n, group, 1, 1), rstd.reshape(n, group, 1, 1), grad_out.reshape(grouped)
    normalized = (input.reshape(grouped) - mean) * rstd
    scaled = scale_and_shift(grad_out, _by_channel(weight, input), None).reshape(grouped)
    grad_input = _standardize_backward(xp, scaled, normalized, rstd, (2, 3)).reshape(input.shape)
    gradients = grad_input, (gradient * normalized).sum((0, 3)).ravel(), gradient.sum((0, 3)).ravel()
    return [gradient if wanted else None for gradient, wanted in zip(gradients, output_mask, strict=True)]


@kernel("aten.native_batch_norm_backward.default", "aten.batch_norm_backward.default")
def native_batch_norm_backward(
    xp: Namespace,
    grad_out: Array,
    input: Array,
    weight: Array | None,
    running_mean: Array | None,
    running_var: Array | None,
    save_mean: Array | None,
    save_invstd: Array | None,
    train: bool,
    eps: float,
    output_mask: Sequence[bool],
    *reserve: Array,
) -> list[Array | None]:
    axes = (0, *range(2, input.ndim))
    statistics = (save_mean, save_invstd) if train else (running_mean, _inverse_deviation(xp, running_var, eps, None))
    average, rstd = (_by_channel(each, input) for each in statistics)
    normalized = (input - average) * rstd
    scale = scale_and_shift(rstd, _by_channel(weight, input), None)
    grad_input = _standardize_backward(xp, grad_out, normalized, scale, axes) if train else grad_out * scale
    gradients = grad_input, total(xp, grad_out * normalized, axes), total(xp, grad_out, axes)
    return [gradient if wanted else None for gradient, wanted in zip(gradients, output_mask, strict=True)]


@kernel("aten._fused_rms_norm_backward.default")
def fused_rms_norm_backward(
    xp: Namespace,
    grad_out: Array,
    input: Array,
    normalized_shape: Sizes,
    rstd: Array,
    weight: Array | None,
    output_mask: Sequence[bool],
) -> list[Array | None]:
    normalized, scaled = input * rstd, scale_and_shift(grad_out, weight, None)
    grad_input = rstd * (scaled - normalized * mean(xp, scaled * normalized, _trailing(normalized_shape)))
    gradients = grad_input, total(xp, grad_out * normalized, tuple(range(input.ndim - len(normalized_shape))))
    return [gradient if wanted else None for gradient, wanted in zip(gradients, output_mask, strict=True)]


@kernel("aten._weight_norm_interface.default")
def weight_norm_interface(xp: Namespace, v: Array, g: Array, dim: int) -> tuple[Array, Array]:
    norms = xp.sqrt(total(xp, v * v, tuple(axis for axis in range(v.ndim) if axis != dim), keepdims=True))
    return v * (g.reshape(norms.shape) / norms), norms.reshape(g.shape)


@kernel("aten._weight_norm_interface_backward.default")
def weight_norm_backward(xp: Namespace, grad: Array, v: Array, g: Array, norms: Array, dim: int) -> tuple[Array, Array]:
    along_v = total(xp, grad * v, tuple(axis for axis in range(v.ndim) if axis != dim), keepdims=True)
    norms = norms.reshape(along_v.shape)
    grad_v = g.reshape(norms.shape) / norms * (grad - v * (along_v / (norms * norms)))
    return grad_v, (along_v / norms).reshape(g.shape)
