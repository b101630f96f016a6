"""Pools."""

from __future__ import annotations

import math

from ...maths.normalization import mean
from ...maths.pooling import argmax_windows, coverage, lowest, reduce_windows
from ...maths.windows import Sizes
from ...registry import Array, Namespace, Unsupported, kernel
from .geometry import explicit_window, require_fit, window_over


@kernel("onnx.MaxPool")
def max_pool(
    xp: Namespace,
    x: Array,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
    n_outputs: int = 1,
) -> Array | tuple[Array, Array]:
    window = window_over(x.shape, kernel_shape, strides, dilations, pads, auto_pad)
    window = window.rounded_up(x.shape) if ceil_mode else window
    if n_outputs == 1:
        return reduce_windows(xp, xp.maximum, x, window, lowest(xp, x.dtype))
    if not coverage(xp, window, x.shape, (0,) * window.rank, (0,) * window.rank).all():
        raise ValueError("a window holds only padding, so its maximum has no index")
    values, indices = argmax_windows(xp, x, window.positions(xp, x.shape))
    extents = x.shape[2:]
    if storage_order:
        indices = xp.ravel_multi_index(xp.unravel_index(indices, extents), extents, order="F")
    planes = xp.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *(1,) * window.rank)
    return values, indices + planes * math.prod(extents)


@kernel("onnx.AveragePool")
def average_pool(
    xp: Namespace,
    x: Array,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Array:
    declared = window_over(x.shape, kernel_shape, strides, dilations, pads, auto_pad)
    window = declared.rounded_up(x.shape) if ceil_mode else declared
    if count_include_pad and window != declared and max(window.dilation) > 1:
        # Does what `ceil_mode` adds count as padding? Not in PyTorch, which the spec cites, but that has no dilation.
        raise Unsupported
    none = (0,) * window.rank
    low, high = (declared.low, declared.high) if count_include_pad else (none, none)
    return reduce_windows(xp, xp.add, x, window, 0) / coverage(xp, window, x.shape, low, high).astype(x.dtype)


@kernel("onnx.LpPool")
def lp_pool(
    xp: Namespace,
    x: Array,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    p: float = 2,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Array:
    window = window_over(x.shape, kernel_shape, strides, dilations, pads, auto_pad)
    window = window.rounded_up(x.shape) if ceil_mode else window
    return reduce_windows(xp, xp.add, abs(x) ** p, window, 0) ** (1 / p)


@kernel("onnx.GlobalAveragePool")
def global_average_pool(xp: Namespace, x: Array) -> Array:
    return mean(xp, x, tuple(range(2, x.ndim)))


@kernel("onnx.GlobalMaxPool")
def global_max_pool(xp: Namespace, x: Array) -> Array:
    return x.max(tuple(range(2, x.ndim)), keepdims=True)


@kernel("onnx.GlobalLpPool")
def global_lp_pool(xp: Namespace, x: Array, *, p: float = 2) -> Array:
    return (abs(x) ** p).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / p)


@kernel("onnx.MaxUnpool", widen=False)
def max_unpool(
    xp: Namespace,
    x: Array,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: Sizes,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Array:
    if output_shape is None:
        window = explicit_window(kernel_shape, strides, (), pads)
        axes = zip(x.shape[2:], window.stride, window.size, window.low, window.high, strict=True)
        shape = [*x.shape[:2], *((count - 1) * stride + size - low - high for count, stride, size, low, high in axes)]
    else:
        shape = output_shape.tolist()
    require_fit(shape)
    result = xp.zeros(math.prod(shape), x.dtype)
    if indices.size and not 0 <= indices.min() <= indices.max() < result.size:
        raise ValueError(f"an index lies outside the result's {result.size} elements")
    result[indices] = x
    return result.reshape(shape)
