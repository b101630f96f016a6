"""Convolutions, and the unfolding of images into columns and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...maths.convolution import convolve, convolve_transposed, weight_gradient
from ...maths.windows import Sizes, Window, along, overlap_add, patches, per_axis, symmetric
from ...registry import Array, Namespace, kernel


def _window(weight: Array, stride: Sizes, padding: Sizes | str, dilation: Sizes) -> Window:
    window = symmetric(weight.ndim - 2, weight.shape[2:], stride, dilation, 0 if isinstance(padding, str) else padding)
    if padding != "same":
        return window
    spans = window.span  # An odd amount of padding puts the extra element at the end.
    return replace(window, low=tuple((span - 1) // 2 for span in spans), high=tuple(span // 2 for span in spans))


@kernel("aten.convolution.default", "aten._convolution.default", "aten._convolution.deprecated")
def convolution(
    xp: Namespace,
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    *backend_flags: bool,
) -> Array:
    window = _window(weight, stride, padding, dilation)
    batched = input if input.ndim == weight.ndim else input[None]
    if transposed:
        extra = per_axis(output_padding, window.rank)
        axes = zip(batched.shape[2:], window.stride, window.span, window.low, extra, strict=True)
        extents = [(count - 1) * step + span - 2 * low + more for count, step, span, low, more in axes]
        result = convolve_transposed(xp, batched, weight, window, groups, extents)
    else:
        result = convolve(xp, batched, weight, window, groups)
    if bias is not None:
        result += along(bias, -window.rank - 1)
    return result if batched is input else result[0]


@kernel(
    *(f"aten.conv{rank}d.{overload}" for rank in (1, 2, 3) for overload in ("default", "padding")),
    "aten._convolution_mode.default",
)
def conv(
    xp: Namespace, input: Array, weight: Array, bias: Array, stride: Sizes, padding: Any, dilation: Sizes, groups: int
) -> Array:
    return convolution(xp, input, weight, bias, stride, padding, dilation, False, (0,), groups)


@kernel("aten.conv_transpose1d.default", "aten.conv_transpose2d.input", "aten.conv_transpose3d.input")
def conv_transpose(
    xp: Namespace,
    input: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Array:
    return convolution(xp, input, weight, bias, stride, padding, dilation, True, output_padding, groups)


@kernel("aten.conv_tbc.default")
def conv_tbc(xp: Namespace, self: Array, weight: Array, bias: Array, pad: int) -> Array:
    return conv(xp, self.transpose(1, 2, 0), weight.transpose(2, 1, 0), bias, (1,), pad, (1,), 1).transpose(2, 0, 1)


@kernel("aten.convolution_backward.default")
def convolution_backward(
    xp: Namespace,
    grad_output: Array,
    input: Array,
    weight: Array,
    bias_sizes: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    output_mask: Sequence[bool],
) -> tuple[Array, Array, Array]:
    window = _window(weight, stride, padding, dilation)
    grad_input = grad_weight = grad_bias = None
    if output_mask[0] and transposed:  # Output padding can make room for windows that the input never had.
        grad_input = convolve(xp, grad_output, weight, window, groups)[..., *map(slice, input.shape[2:])]
    elif output_mask[0]:
        grad_input = convolve_transposed(xp, grad_output, weight, window, groups, input.shape[2:])
    if output_mask[1]:
        wide, narrow = (grad_output, input) if transposed else (input, grad_output)
        grad_weight = weight_gradient(xp, wide, narrow, window, groups)
    if output_mask[2]:
        grad_bias = grad_output.sum((0, *range(2, grad_output.ndim)), dtype=grad_output.dtype)
    return grad_input, grad_weight, grad_bias


@kernel("aten.im2col.default", widen=False)
def im2col(xp: Namespace, self: Array, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Array:
    windows = patches(xp, self, symmetric(2, kernel_size, stride, dilation, padding))
    return windows.copy().reshape(*self.shape[:-3], math.prod(windows.shape[-5:-2]), math.prod(windows.shape[-2:]))


@kernel("aten.col2im.default")
def col2im(
    xp: Namespace, self: Array, output_size: Sizes, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Array:
    window, extents = symmetric(2, kernel_size, stride, dilation, padding), per_axis(output_size, 2)
    channels = self.shape[-2] // math.prod(window.size)
    pieces = self.reshape(*self.shape[:-2], channels, *window.size, *window.counts(extents))
    return overlap_add(xp, pieces, window, extents)
