"""Normalizations."""

from __future__ import annotations

import math

from ...._formats.onnx.types import dtype_of
from ...maths.normalization import center, mean, scale_and_shift
from ...maths.pooling import reduce_windows
from ...maths.windows import Sizes, Window
from ...registry import Array, Namespace, Unsupported, kernel
from .arguments import axis_in
from .geometry import per_channel

_FLOAT = 1  # Of TensorProto.DataType.


@kernel("onnx.BatchNormalization")
def batch_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    b: Array,
    input_mean: Array,
    input_var: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    n_outputs: int = 1,
    opset: int,
) -> tuple[Array, ...]:
    if not spatial or opset < 7 or n_outputs > 3:  # What the last two results hold differs among runtimes.
        raise Unsupported
    if training_mode or (opset < 14 and n_outputs > 1):
        centered, average, variance = center(xp, x, (0, *range(2, x.ndim)))
        pairs = (input_mean, average), (input_var, variance)
        running = [old * momentum + new.reshape(-1).astype(old.dtype) * (1 - momentum) for old, new in pairs]
    else:
        centered, variance, running = x - per_channel(input_mean.astype(x.dtype), x.ndim), input_var, []
    centered *= per_channel(scale / xp.sqrt(variance.reshape(-1) + epsilon), x.ndim)
    centered += per_channel(b, x.ndim)
    return centered, *running


@kernel("onnx.InstanceNormalization")
def instance_normalization(xp: Namespace, x: Array, scale: Array, b: Array, *, epsilon: float = 1e-5) -> Array:
    centered, _, variance = center(xp, x, tuple(range(2, x.ndim)))
    return centered * (per_channel(scale, x.ndim) / xp.sqrt(variance + epsilon)) + per_channel(b, x.ndim)


@kernel("onnx.GroupNormalization")
def group_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
    opset: int,
) -> Array:
    groups = _stashed(xp, x, stash_type).reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    centered, _, variance = center(xp, groups, (2,))
    if opset < 21 and len(scale) == num_groups:  # They were given for each group at first.
        scale, bias = (xp.repeat(each, x.shape[1] // num_groups) for each in (scale, bias))
    normalized = (centered / xp.sqrt(variance + epsilon)).reshape(x.shape).astype(x.dtype, copy=False)
    return normalized * per_channel(scale, x.ndim) + per_channel(bias, x.ndim)


@kernel("onnx.LayerNormalization", widen=False)
def layer_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    b: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> tuple[Array, Array, Array]:
    centered, average, variance = center(xp, _stashed(xp, x, stash_type), _axes_from(x, axis))
    inverse = 1 / xp.sqrt(variance + epsilon)
    centered *= inverse
    stash = dtype_of(stash_type)
    return scale_and_shift(centered, scale, b).astype(x.dtype, copy=False), average.astype(stash), inverse.astype(stash)


@kernel("onnx.SimplifiedLayerNormalization", widen=False)  # ONNX Runtime's, though it is in the default domain.
def simplified_layer_normalization(
    xp: Namespace, x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _FLOAT
) -> tuple[Array, Array]:
    wide = _stashed(xp, x, stash_type)
    inverse = 1 / xp.sqrt(mean(xp, wide * wide, _axes_from(x, axis)) + epsilon)
    return (wide * inverse * scale).astype(scale.dtype, copy=False), inverse.astype(dtype_of(stash_type))


@kernel("onnx.RMSNormalization", widen=False)
def rms_normalization(
    xp: Namespace, x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _FLOAT
) -> Array:
    return simplified_layer_normalization(xp, x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)[0]


@kernel("onnx.LpNormalization")
def lp_normalization(xp: Namespace, x: Array, *, axis: int = -1, p: int = 2) -> Array:
    norm = (abs(x) ** p).sum(axis, keepdims=True) ** (1 / p)
    return xp.where(norm == 0, 0, x / norm)


@kernel("onnx.MeanVarianceNormalization")
def mean_variance_normalization(xp: Namespace, x: Array, *, axes: Sizes = (0, 2, 3), epsilon: float = 1e-9) -> Array:
    centered, _, variance = center(xp, x, tuple(axes or range(x.ndim)))
    return centered / (xp.sqrt(variance) + epsilon)


@kernel("onnx.LRN")
def lrn(xp: Namespace, x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Array:
    window = Window((size,), (1,), (1,), ((size - 1) // 2,), (size // 2,))
    squares = xp.moveaxis(reduce_windows(xp, xp.add, xp.moveaxis(x * x, 1, -1), window, 0), -1, 1)
    return x / (bias + alpha / size * squares) ** beta


def _stashed(xp: Namespace, x: Array, stash_type: int) -> Array:
    """`x` in the precision of its statistics, which here is never less than float32 or than its own."""
    return x.astype(xp.float64 if xp.float64 in (x.dtype, dtype_of(stash_type)) else xp.float32, copy=False)


def _axes_from(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(range(axis_in(x.ndim, axis), x.ndim))
