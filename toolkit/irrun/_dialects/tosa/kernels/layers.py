"""Products, windows, reductions and resizing. Images have their channels last."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...._graph.model import Node
from ...._graph.types import TensorType, Type, is_float
from ...maths import contraction, convolution, pooling
from ...maths.windows import Window
from ...registry import Array, Namespace, kernel
from ...stablehlo.kernels.constraints import element_type
from .elementwise import ignores_nan, scaled, zero_point
from .movement import numbers

Sizes = Sequence[int]


def _centred(node: Node, operands: Sequence[Array], zeros: Sequence[Any], names: Sequence[str]) -> list[Array]:
    """Less their zero points. Integers become float64, in which their sums are exact and BLAS makes them."""
    if is_float(operands[0].dtype):
        return [each.astype(np.result_type(*operands), copy=False) for each in operands]
    given = zip(operands, zeros or [None] * len(operands), names, strict=True)
    return [each.astype(np.float64) - zero_point(node, zero, name) for each, zero, name in given]


def _typed(result: Array, node: Node) -> Array:
    dtype = element_type(node.outputs[0].type)
    return result.astype(dtype if is_float(dtype) else np.int64).astype(dtype, copy=False)


def _window(size: Sizes, stride: Sizes, pad: Sizes, dilation: Sizes = ()) -> Window:
    return Window(tuple(size), tuple(stride), tuple(dilation or [1] * len(size)), tuple(pad[::2]), tuple(pad[1::2]))


def _channels_first(x: Array) -> Array:
    return np.moveaxis(x, -1, 1)


@kernel("tosa.matmul")
def matmul(xp: Namespace, a: Array, b: Array, *zeros: Array, node: Node) -> Array:
    return _typed(contraction.matmul(xp, *_centred(node, (a, b), zeros, ("a_zp", "b_zp"))), node)


@kernel("tosa.fully_connected")
def fully_connected(xp: Namespace, x: Array, weight: Array, bias: Array, *, node: Node) -> Array:
    x, weight = _centred(node, (x, weight), (), ("input_zp", "weight_zp"))
    return _typed(contraction.affine(xp, x, weight, None) + bias, node)


@kernel("tosa.conv2d", "tosa.conv3d", "tosa.depthwise_conv2d")
def conv(
    xp: Namespace,
    x: Array,
    weight: Array,
    bias: Array,
    *zeros: Array,
    pad: Sizes,
    stride: Sizes,
    dilation: Sizes,
    node: Node,
) -> Array:
    """A depthwise weight is [height, width, channels, multiplier]."""
    (x, weight), groups = _centred(node, (x, weight), zeros, ("input_zp", "weight_zp")), 1
    if "depthwise" in node.op:
        weight, groups = np.moveaxis(weight.reshape(*weight.shape[:2], -1, 1), 2, 0), x.shape[-1]
    window = _window(weight.shape[1:-1], stride, pad, dilation)
    result = convolution.convolve(xp, _channels_first(x), _channels_first(weight), window, groups)
    return _typed(np.moveaxis(result, 1, -1) + bias, node)


@kernel("tosa.transpose_conv2d")
def transpose_conv2d(
    xp: Namespace, x: Array, weight: Array, bias: Array, *zeros: Array, out_pad: Sizes, stride: Sizes, node: Node
) -> Array:
    x, weight = _centred(node, (x, weight), zeros, ("input_zp", "weight_zp"))
    window = _window(weight.shape[1:3], stride, [-each for each in out_pad])
    axes = zip(x.shape[1:3], stride, window.size, out_pad[::2], out_pad[1::2], strict=True)
    extents = [(count - 1) * step + size + low + high for count, step, size, low, high in axes]
    result = convolution.convolve_transposed(xp, _channels_first(x), weight.transpose(3, 0, 1, 2), window, 1, extents)
    return _typed(np.moveaxis(result, 1, -1) + bias, node)


@kernel("tosa.max_pool2d")
def max_pool2d(xp: Namespace, x: Array, *, kernel: Sizes, stride: Sizes, pad: Sizes, nan_mode: Any = "") -> Array:
    combine, identity = (np.fmax, np.nan) if ignores_nan(nan_mode, x) else (np.maximum, pooling.lowest(xp, x.dtype))
    return np.moveaxis(
        pooling.reduce_windows(xp, combine, _channels_first(x), _window(kernel, stride, pad), identity), 1, -1
    )


@kernel("tosa.avg_pool2d")
def avg_pool2d(
    xp: Namespace,
    x: Array,
    before: Any = None,
    after: Any = None,
    *,
    kernel: Sizes,
    stride: Sizes,
    pad: Sizes,
    node: Node,
) -> Array:
    """Padding does not count. Integers are divided by way of a fixed-point reciprocal."""
    window, image = _window(kernel, stride, pad), _channels_first(x)
    counts = pooling.coverage(xp, window, image.shape, (0, 0), (0, 0))
    if is_float(x.dtype):
        return np.moveaxis(pooling.reduce_windows(xp, np.add, image, window, 0) / counts.astype(x.dtype), 1, -1)
    sums = pooling.reduce_windows(xp, np.add, image.astype(np.int64) - zero_point(node, before, "input_zp"), window, 0)
    bits = np.ceil(np.log2(counts)).astype(np.int64)
    means = scaled(sums, (((1 << 30) + 1) << bits) // counts, 30 + bits) + zero_point(node, after, "output_zp")
    return np.moveaxis(np.clip(means, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max), 1, -1).astype(x.dtype)


def _reduced(combine: np.ufunc, xp: Namespace, x: Array, *, axis: int, nan_mode: Any = "") -> Array:
    if ignores_nan(nan_mode, x):
        combine = np.fmax if combine is np.maximum else np.fmin
    working = np.float64 if combine is np.add and is_float(x.dtype) else x.dtype
    return combine.reduce(x, axis, working, keepdims=True).astype(x.dtype)


@kernel("tosa.argmax")
def argmax(xp: Namespace, x: Array, *, axis: int, nan_mode: Any = "", result_type: Type) -> Array:
    chosen = np.where(np.isnan(x), -np.inf, x) if ignores_nan(nan_mode, x) else x
    return np.asarray(chosen.argmax(axis)).astype(element_type(result_type))


@kernel("tosa.resize")
def resize(xp: Namespace, x: Array, *given: Array, mode: Any, node: Node, result_type: TensorType) -> Array:
    """Each axis is scaled by a fraction. Bilinear integers come out multiplied by its numerator."""
    names = ("scale", "offset", "border")
    scale, offset, border = (
        numbers(each, node.attrs.get(name)) for each, name in zip(given or [None] * 3, names, strict=True)
    )
    result = x if is_float(x.dtype) else x.astype(np.int64)
    for at, axis in enumerate((1, 2)):
        (above, below), extent = scale[2 * at : 2 * at + 2], x.shape[axis]
        count = ((extent - 1) * above - offset[at] + border[at]) // below + 1
        index, rest = np.divmod(np.arange(count) * below + offset[at], above)
        if "NEAREST" in str(mode):
            result = result.take(np.clip(index + (2 * rest >= above), 0, extent - 1), axis)
            continue
        first, second = (result.take(np.clip(index + step, 0, extent - 1), axis) for step in (0, 1))
        weight = rest.reshape(-1, *[1] * (3 - axis))
        weight, whole = ((weight / above).astype(x.dtype), 1) if is_float(x.dtype) else (weight, above)
        result = first * (whole - weight) + second * weight
    return _typed(result, node)


@kernel("tosa.fft2d", "tosa.rfft2d")
def fft2d(xp: Namespace, real: Array, imag: Any = None, *, inverse: bool = False) -> list[Array]:
    """Neither direction is normalized."""
    if imag is None:
        result = np.fft.rfft2(real.astype(np.float64))
    else:
        x = real + 1j * imag.astype(np.float64)
        result = np.fft.ifft2(x, norm="forward") if inverse else np.fft.fft2(x)
    return [result.real.astype(real.dtype), result.imag.astype(real.dtype)]


for _name, _combine in {
    "sum": np.add,
    "product": np.multiply,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "all": np.logical_and,
    "any": np.logical_or,
}.items():
    kernel(f"tosa.reduce_{_name}")(partial(_reduced, _combine))
