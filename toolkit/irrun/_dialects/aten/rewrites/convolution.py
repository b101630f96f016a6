"""Convolutions as products, and as plainer convolutions.

Each way to write one is a function of a batch, with no padding and no bias; `convolve` adds those.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ...rewrites import rewrite
from ._axes import MOST_SLICES, along, cast, cropped, dilated, padded, per_axis, spread, widened, window_slices
from .folding import overlap_add, stacked_slices

_FORWARD = [f"aten.conv{rank}d.{overload}" for rank in (1, 2, 3) for overload in ("default", "padding")]
_TRANSPOSED = ["aten.conv_transpose1d.default", "aten.conv_transpose2d.input", "aten.conv_transpose3d.input"]
_EITHER = ["aten.convolution.default", "aten._convolution.default"]


def convolution_settings(op: Any, weight: torch.Tensor, given: Sequence[Any]) -> dict[str, Any]:
    """The arguments that follow the weight, by name, whichever way the op is spelled."""
    names = ["bias", "stride", "padding", "dilation", "groups"]
    if "transpose" in str(op):
        names = ["bias", "stride", "padding", "output_padding", "groups", "dilation"]
    elif "convolution" in str(op):
        names = ["bias", "stride", "padding", "dilation", "transposed", "output_padding", "groups"]
    defaults = {"bias": None, "stride": 1, "padding": 0, "dilation": 1, "output_padding": 0, "groups": 1}
    settings: dict[str, Any] = {
        **defaults,
        "transposed": "transpose" in str(op),
        **dict(zip(names, given, strict=False)),
    }
    for name in ("stride", "padding", "dilation", "output_padding"):
        settings[name] = per_axis(settings[name], weight.ndim - 2)
    return settings


def convolve(forward: Any, transposed: Any, op: Any, input: torch.Tensor, weight: torch.Tensor, *given: Any) -> Any:
    """A convolution, from bare ones: `forward` and `transposed`, either of which may be None."""
    settings = convolution_settings(op, weight, given)
    bare = transposed if settings["transposed"] else forward
    if bare is None or not input.is_floating_point() or input.dtype != weight.dtype:
        return NotImplemented
    x = widened(input if input.ndim == weight.ndim else input[None])
    if not settings["transposed"]:
        for axis, (padding, dilation) in enumerate(zip(settings["padding"], settings["dilation"], strict=True), 2):
            reach = dilation * (weight.shape[axis] - 1)
            if padding == "same":
                x = padded(x, axis, reach // 2, reach - reach // 2)
            elif padding != "valid":
                x = padded(x, axis, padding, padding)
    x = bare(x, widened(weight), settings["stride"], settings["dilation"], settings["groups"])
    if x is NotImplemented:
        return NotImplemented
    if settings["transposed"]:
        for axis, (padding, extra) in enumerate(zip(settings["padding"], settings["output_padding"], strict=True), 2):
            x = cropped(padded(x, axis, 0, max(extra - padding, 0)), axis, padding, max(padding - extra, 0))
    if settings["bias"] is not None:
        x = x + along(settings["bias"], 1 - x.ndim)
    return cast(x if input.ndim == weight.ndim else x[0], input.dtype)


def product_of_windows(
    x: torch.Tensor, weight: torch.Tensor, stride: Sequence[int], dilation: Sequence[int], groups: int
) -> Any:
    if sum(weight.shape[2:]) > MOST_SLICES:
        return NotImplemented
    for axis in range(2, x.ndim):  # The taps join the channels.
        taps = window_slices(x, axis, weight.shape[axis], dilation[axis - 2], stride[axis - 2])
        x = torch.stack(taps, 2).flatten(1, 2)
    columns = x.reshape(x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:]))
    rows = weight.reshape(groups, weight.shape[0] // groups, -1)
    return (rows @ columns).reshape(x.shape[0], weight.shape[0], *x.shape[2:])


def overlapped_products(
    x: torch.Tensor, weight: torch.Tensor, stride: Sequence[int], dilation: Sequence[int], groups: int
) -> Any:
    batch, channels, *sizes = x.shape
    rows = weight.reshape(groups, channels // groups, -1).transpose(1, 2)
    x = rows @ x.reshape(batch, groups, channels // groups, math.prod(sizes))
    planes = batch * groups * weight.shape[1]
    for axis in reversed(range(len(sizes))):  # The last axis of taps that is left goes into its axis of the image.
        kernel, size = weight.shape[2 + axis], sizes[axis]
        outer, before, after = (
            planes * math.prod(weight.shape[2 : 2 + axis]),
            math.prod(sizes[:axis]),
            math.prod(sizes[axis + 1 :]),
        )
        x = x.reshape(outer, kernel, before, size * after).transpose(1, 2).reshape(outer * before, kernel, size, after)
        sizes[axis] = (size - 1) * stride[axis] + (kernel - 1) * dilation[axis] + 1
        x = overlap_add(x, dilation[axis], stride[axis]).narrow(1, 0, sizes[axis])
    return x.reshape(batch, groups * weight.shape[1], *sizes)


@rewrite("written as slices and a product of matrices", *_FORWARD, *_TRANSPOSED, *_EITHER)
def convolution_by_products(op: Any, *args: Any) -> Any:
    return convolve(product_of_windows, overlapped_products, op, *args)


def planar_convolution(
    x: torch.Tensor, weight: torch.Tensor, stride: Sequence[int], dilation: Sequence[int], groups: int
) -> Any:
    """A convolution of any rank, by those of two axes."""
    if x.ndim == 3:
        return F.conv2d(x[:, :, None], weight[:, :, None], None, (1, *stride), 0, (1, *dilation), groups).squeeze(2)
    if x.ndim == 4:
        return F.conv2d(x, weight, None, stride, 0, dilation, groups)
    if weight.shape[2] > MOST_SLICES:
        return NotImplemented
    # The taps of the depth join the channels, and the depth joins the batch.
    x = stacked_slices(x, 2, weight.shape[2], dilation[0], stride[0]).flatten(1, 2).transpose(1, 2)
    planes = F.conv2d(x.flatten(0, 1), weight.flatten(1, 2), None, stride[1:], 0, dilation[1:], groups)
    return planes.unflatten(0, x.shape[:2]).transpose(1, 2)


def spread_convolution(
    x: torch.Tensor, weight: torch.Tensor, stride: Sequence[int], dilation: Sequence[int], groups: int
) -> Any:
    """A transposed convolution, as a forward one of the input with zeros between its pixels."""
    for axis in range(2, x.ndim):
        reach, step = dilation[axis - 2] * (weight.shape[axis] - 1), stride[axis - 2]
        x = padded(cropped(spread(x, axis, step), axis, 0, step - 1), axis, reach, reach)
    turned = weight.flatten(2).flip(2).unflatten(0, (groups, -1)).transpose(1, 2)
    turned = turned.reshape(groups * weight.shape[1], weight.shape[0] // groups, *weight.shape[2:])
    return planar_convolution(x, turned, [1] * len(stride), dilation, groups)


@rewrite("written as a plain 2-d convolution, with padding and bias apart", *_FORWARD, *_TRANSPOSED, *_EITHER)
def convolution_in_a_plane(op: Any, input: torch.Tensor, weight: torch.Tensor, *given: Any) -> Any:
    settings = convolution_settings(op, weight, given)
    is_bare = settings["bias"] is None and settings["padding"] == [0, 0] and not settings["transposed"]
    if is_bare and input.ndim == 4:
        return NotImplemented
    return convolve(planar_convolution, spread_convolution, op, input, weight, *given)


def group_by_group(
    x: torch.Tensor, weight: torch.Tensor, stride: Sequence[int], dilation: Sequence[int], groups: int
) -> Any:
    if groups == 1 or groups * math.prod(weight.shape[2:-2]) > MOST_SLICES:
        return NotImplemented
    parts = zip(x.chunk(groups, 1), weight.chunk(groups), strict=True)
    return torch.cat([planar_convolution(part, kernels, stride, dilation, 1) for part, kernels in parts], 1)


@rewrite("written as a convolution for each group", *_FORWARD, *_EITHER)
def convolution_by_groups(op: Any, *args: Any) -> Any:
    return convolve(group_by_group, None, op, *args)


def with_wide_kernels(
    x: torch.Tensor, weight: torch.Tensor, stride: Sequence[int], dilation: Sequence[int], groups: int
) -> Any:
    if max(dilation) == 1:
        return NotImplemented
    return planar_convolution(x, dilated(weight, dilation), stride, [1] * len(dilation), groups)


@rewrite("written with zeros in its kernels for the dilation", *_FORWARD, *_EITHER, caveat="spreads infinities and NaN")
def convolution_undilated(op: Any, *args: Any) -> Any:
    return convolve(with_wide_kernels, None, op, *args)
