"""Products, windows, reductions and resizing. Images have their channels last."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...._graph.model import Node
from ...._graph.types import Type, is_float
from ...maths import accumulate, contraction, convolution, normalization, pooling, resampling
from ...maths.windows import Window
from ...quantization import rounds_operand
from ...registry import Array, Namespace, NotCovered, kernel
from ...stablehlo.kernels.constraints import element_type
from .movement import ints


def _window(node: Node, extents: Sequence[int], size: Sequence[int]) -> Window:
    """With `SAME`, the odd element of padding goes at the end."""
    axes = "dhw"[-len(size) :]
    stride = tuple(node.attrs[f"stride_{axis}"] for axis in axes)
    dilation = tuple(node.attrs.get(f"dilation_{axis}_factor", 1) for axis in axes)
    lacking = [
        max((-(-extent // step) - 1) * step + (taps - 1) * gap + 1 - extent, 0) * (node.attrs["padding"] == "SAME")
        for extent, step, taps, gap in zip(extents, stride, size, dilation, strict=True)
    ]
    return Window(tuple(size), stride, dilation, tuple(n // 2 for n in lacking), tuple(n - n // 2 for n in lacking))


def _first(x: Array) -> Array:
    return np.moveaxis(x, -1, 1)


def _biased(x: Array, bias: Array | None) -> Array:
    return x if bias is None else x + bias


def _as_multiplied(node: Node, x: Array, axes: tuple[int, ...]) -> Array:
    """Beside integer weights, XNNPACK rounds floats to eight bits, with a range for each slice over `axes`."""
    if not rounds_operand(node) or not x.size:
        return x
    low, high = np.minimum(x.min(axes, keepdims=True), 0), np.maximum(x.max(axes, keepdims=True), 0)
    step = (high - low) / 255
    return np.where(step > 0, np.rint(x / step) * step, x)


@kernel("tflite.FULLY_CONNECTED")
def fully_connected(
    xp: Namespace, x: Array, weight: Array, bias: Any = None, *, keep_num_dims: bool = False, node: Node
) -> Array:
    if node.attrs.get("weights_format", "DEFAULT") != "DEFAULT":
        raise NotCovered("Its weights are shuffled, which irrun does not undo.")
    rows = x if keep_num_dims else x.reshape(-1, weight.shape[-1])
    return contraction.affine(xp, _as_multiplied(node, rows, (-1,)), weight, bias)


@kernel("tflite.BATCH_MATMUL")
def batch_matmul(xp: Namespace, x: Array, y: Array, *, adj_x: bool = False, adj_y: bool = False, node: Node) -> Array:
    return contraction.matmul(xp, _as_multiplied(node, x.mT if adj_x else x, (-1,)), y.mT if adj_y else y)


@kernel("tflite.CONV_2D", "tflite.DEPTHWISE_CONV_2D", "tflite.CONV_3D")
def conv(xp: Namespace, x: Array, weight: Array, bias: Any = None, *, node: Node) -> Array:
    """Weights are [out, *taps, in]; depthwise, [1, *taps, out]; and in three dimensions, [*taps, in, out]."""
    if node.op != "tflite.CONV_2D":
        weight = weight.swapaxes(0, -1) if x.ndim == 4 else np.moveaxis(weight, -1, 0)
    image, window = _first(_as_multiplied(node, x, (1, 2, 3))), _window(node, x.shape[1:-1], weight.shape[1:-1])
    result = convolution.convolve(xp, image, _first(weight), window, x.shape[-1] // weight.shape[-1])
    return _biased(np.moveaxis(result, 1, -1), bias)


@kernel("tflite.TRANSPOSE_CONV")
def transpose_conv(xp: Namespace, shape: Array, weight: Array, x: Array, bias: Any = None, *, node: Node) -> Array:
    extents = ints(shape)[1:3]
    window = _window(node, extents, weight.shape[1:3])
    result = convolution.convolve_transposed(xp, _first(x), weight.transpose(3, 0, 1, 2), window, 1, extents)
    return _biased(np.moveaxis(result, 1, -1), bias)


@kernel("tflite.MAX_POOL_2D", "tflite.AVERAGE_POOL_2D")
def pool(xp: Namespace, x: Array, *, filter_height: int, filter_width: int, node: Node) -> Array:
    """Padding does not count."""
    image, window = _first(x), _window(node, x.shape[1:3], (filter_height, filter_width))
    if "MAX" in node.op:
        return np.moveaxis(pooling.reduce_windows(xp, np.maximum, image, window, pooling.lowest(xp, x.dtype)), 1, -1)
    counts = pooling.coverage(xp, window, image.shape, (0, 0), (0, 0)).astype(x.dtype)
    return np.moveaxis(pooling.reduce_windows(xp, np.add, image, window, 0) / counts, 1, -1)


@kernel("tflite.RESIZE_BILINEAR", "tflite.RESIZE_NEAREST_NEIGHBOR")
def resize(
    xp: Namespace, x: Array, sizes: Array, *, align_corners: bool = False, half_pixel_centers: bool = False, node: Node
) -> Array:
    """Positions are computed in float32, which decides the nearest pixel at a tie."""
    half = 0.5 * half_pixel_centers
    for axis, count in zip((-3, -2), ints(sizes), strict=True):
        extent, ends = x.shape[axis], int(align_corners and count > 1)
        positions = (np.arange(count, dtype=np.float32) + half) * (np.float32(extent - ends) / (count - ends))
        if "NEAREST" in node.op:
            x = x.take(np.minimum(positions + 0.5 * align_corners, extent - 1).astype(int), axis)
        else:
            x = resampling.resample(xp, x, axis, resampling.linear_taps(xp, positions - half))
    return x


def _reduced(how: Any, xp: Namespace, x: Array, axes: Array, *, keep_dims: bool = False) -> Array:
    distinct = tuple({each % x.ndim for each in ints(axes)}) if x.ndim else ()
    return np.asarray(how(x, distinct, keepdims=keep_dims)).astype(x.dtype)


def _mean(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    return accumulate.mean(np, x, axes, keepdims) if is_float(x.dtype) else np.mean(x, axes, keepdims=keepdims)


for _name, _how in {
    "SUM": partial(accumulate.total, np),
    "MEAN": _mean,
    "REDUCE_PROD": np.prod,
    "REDUCE_MAX": np.max,
    "REDUCE_MIN": np.min,
    "REDUCE_ANY": np.any,
    "REDUCE_ALL": np.all,
}.items():
    kernel(f"tflite.{_name}")(partial(_reduced, _how))


@kernel("tflite.ARG_MAX", "tflite.ARG_MIN")
def arg_extreme(xp: Namespace, x: Array, axis: Array, *, node: Node, result_type: Type) -> Array:
    found = x.argmax(axis.item()) if "MAX" in node.op else x.argmin(axis.item())
    return np.asarray(found).astype(element_type(result_type))


@kernel("tflite.CUMSUM")
def cumsum(xp: Namespace, x: Array, axis: Array, *, exclusive: bool = False, reverse: bool = False) -> Array:
    order = slice(None, None, -1 if reverse else 1)
    terms = np.moveaxis(x, axis.item(), 0)[order]
    sums = np.cumulative_sum(terms, axis=0, dtype=accumulate.accumulator(x.dtype), include_initial=exclusive)
    return np.moveaxis(sums[: len(terms)][order], 0, axis.item()).astype(x.dtype)


@kernel("tflite.SOFTMAX")
def softmax(xp: Namespace, x: Array, *, beta: float = 0.0) -> Array:
    return normalization.softmax(xp, x * beta, -1)


@kernel("tflite.LOG_SOFTMAX")
def log_softmax(xp: Namespace, x: Array) -> Array:
    return normalization.log_softmax(xp, x, -1)


@kernel("tflite.L2_NORMALIZATION")
def l2_normalization(xp: Namespace, x: Array) -> Array:
    return x / np.maximum(accumulate.vector_norm(xp, x, 2, (x.ndim - 1,), keepdims=True), 1e-6)
