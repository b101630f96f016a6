"""Convolutions."""

from __future__ import annotations

import math

from ...maths.convolution import convolve, convolve_transposed
from ...maths.resampling import linear_taps, sample
from ...maths.special import library
from ...maths.windows import Sizes, along, patches
from ...registry import Array, Namespace, kernel
from .geometry import explicit_window, per_channel, require_fit, window_over, with_padding


@kernel("onnx.Conv")
def conv(
    xp: Namespace,
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Array:
    window = window_over(x.shape, _kernel_shape(w, kernel_shape), strides, dilations, pads, auto_pad)
    if x.shape[1] != w.shape[1] * group:
        raise ValueError(f"the input has {x.shape[1]} channels, but the weight takes {w.shape[1]} x {group} groups")
    return _add_bias(convolve(xp, x, w, window, group), b)


@kernel("onnx.ConvTranspose")
def conv_transpose(
    xp: Namespace,
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Array:
    window = window_over(x.shape, _kernel_shape(w, kernel_shape), strides, dilations, pads, auto_pad)
    axes = zip(x.shape[2:], window.stride, window.span, output_padding or (0,) * window.rank, strict=True)
    reach = [(count - 1) * stride + span + extra for count, stride, span, extra in axes]
    if output_shape or auto_pad.startswith("SAME"):
        extents = output_shape[-window.rank :] or tuple(map(math.prod, zip(x.shape[2:], window.stride, strict=True)))
        totals = [full - extent for full, extent in zip(reach, extents, strict=True)]
        window = with_padding(window, totals, upper=auto_pad == "SAME_UPPER")
    else:
        extents = tuple(full - low - high for full, low, high in zip(reach, window.low, window.high, strict=True))
    require_fit((len(x), w.shape[1] * group, *map(max, reach, extents)))
    return _add_bias(convolve_transposed(xp, x, w, window, group, extents), b)


@kernel("onnx.DeformConv")
def deform_conv(
    xp: Namespace,
    x: Array,
    w: Array,
    offset: Array,
    b: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    offset_group: int = 1,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Array:
    window = explicit_window(_kernel_shape(w, kernel_shape), strides, dilations, pads)
    rank, counts, images = window.rank, window.counts(x.shape), len(x) * offset_group
    offsets = offset.reshape(images, *window.size, rank, *counts)
    taps = []
    for axis, table in enumerate(window.positions(xp, x.shape)):
        shape = [1] * 2 * rank
        shape[axis], shape[rank + axis] = table.T.shape
        taps.append(linear_taps(xp, table.T.reshape(shape).astype(x.dtype) + xp.take(offsets, axis, 1 + rank)))
    columns = sample(xp, x.reshape(images, x.shape[1] // offset_group, *x.shape[2:]), taps)
    if mask is not None:
        columns = columns * mask.reshape(images, 1, *window.size, *counts)
    depth = math.prod(w.shape[1:])
    product = w.reshape(group, len(w) // group, depth) @ columns.reshape(len(x), group, depth, math.prod(counts))
    return _add_bias(product.reshape(len(x), len(w), *counts), b)


@kernel("onnx.CausalConvWithState")
def causal_conv_with_state(
    xp: Namespace,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    past_state: Array | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Array, Array]:
    if activation not in ("none", "silu", "swish"):
        raise ValueError(f"unknown activation {activation!r}")
    window = explicit_window(weight.shape[2:], (), (dilation,), ())
    if past_state is None:
        past_state = xp.zeros((*x.shape[:2], window.span[0] - 1), x.dtype)
    history = xp.concatenate((past_state, x), 2)
    y = _add_bias((patches(xp, history, window) * along(weight[:, 0], -2)).sum(2), bias)
    return y if activation == "none" else y * library(xp).expit(y), history[..., x.shape[2] :]


def _kernel_shape(w: Array, declared: Sizes) -> Sizes:
    if declared and tuple(declared) != w.shape[2:]:
        raise ValueError(f"kernel_shape is {declared}, but the weight's is {w.shape[2:]}")
    return w.shape[2:]


def _add_bias(fresh: Array, bias: Array | None) -> Array:
    if bias is not None:
        fresh += per_channel(bias, fresh.ndim)
    return fresh
