"""Pooling, one axis after another. Adaptive averages are a way of resizing, and are in `resizing`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ...rewrites import rewrite
from ._axes import (
    MOST_SLICES,
    adaptive_slices,
    adaptive_taps,
    along,
    cast,
    gathered,
    padded,
    per_axis,
    pooled_axes,
    positions,
    stretched,
    widened,
    window_gather,
    window_slices,
)

_AVERAGES = [f"aten.avg_pool{rank}d.default" for rank in (1, 2, 3)]
_MAXIMA = [f"aten.max_pool{rank}d{kind}.default" for rank in (1, 2, 3) for kind in ("", "_with_indices")]
_ADAPTIVE_MAXIMA = [f"aten.adaptive_max_pool{rank}d.default" for rank in (1, 2, 3)]
_UNPOOLS = ["aten.max_unpool2d.default", "aten.max_unpool3d.default"]


def pool_windows(
    op: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[tuple[int, ...]]:
    """For each pooled axis, last first: the axis, kernel, dilation, stride, and the padding before and after it."""
    axes = pooled_axes(op)
    settings = [per_axis(each, len(axes)) for each in (kernel_size, dilation, stride or kernel_size, padding)]
    windows: list[tuple[int, ...]] = []
    for axis, kernel, spacing, step, before in zip(axes, *settings, strict=True):
        after = before
        if ceil_mode:  # A last window may hang over the padding, but not start in it.
            after = min(before + step - 1, (kernel - 1) * spacing)
        windows.append((axis, kernel, spacing, step, before, after))
    return windows[::-1]


def average_pool(
    window_sums: Any,
    op: Any,
    self: torch.Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """Average pooling, from a function that sums the windows of one axis."""
    x, divisor = widened(self), 1
    for axis, kernel, _, step, before, after in pool_windows(op, kernel_size, stride, padding, 1, ceil_mode):
        size = x.shape[axis]
        x = window_sums(padded(x, axis, before, after), axis, kernel, step)
        if x is NotImplemented:
            return NotImplemented
        counted = before if count_include_pad else 0
        if after == counted == before:
            divisor = divisor * kernel
        else:
            starts = positions(x.shape[axis], x).to(x.dtype) * step - before
            divisor = divisor * along((starts + kernel).clamp(max=size + counted) - starts.clamp(min=-counted), axis)
    if not self.is_floating_point():
        return torch.div(x, divisor_override or divisor, rounding_mode="trunc")
    return cast(x / (divisor_override or divisor), self.dtype)


def sums_of_slices(x: torch.Tensor, axis: int, kernel: int, stride: int) -> Any:
    if kernel > MOST_SLICES:
        return NotImplemented
    return functools.reduce(torch.add, window_slices(x, axis, kernel, 1, stride))


def sums_of_gathers(x: torch.Tensor, axis: int, kernel: int, stride: int) -> torch.Tensor:
    return window_gather(x, axis, kernel, 1, stride).sum(axis - 1)


def sums_by_convolution(x: torch.Tensor, axis: int, kernel: int, stride: int) -> Any:
    if not x.is_floating_point():
        return NotImplemented
    before, after = x.shape[:axis], x.shape[x.ndim + axis + 1 :]
    planes = x.reshape(math.prod(before), 1, x.shape[axis], math.prod(after))
    sums = F.conv2d(planes, x.new_ones(1, 1, kernel, 1), stride=(stride, 1))
    return sums.reshape(*before, sums.shape[2], *after)


@rewrite("written as sums of slices", *_AVERAGES)
def average_by_slices(op: Any, *args: Any) -> Any:
    return average_pool(sums_of_slices, op, *args)


@rewrite("written as gathers and sums", *_AVERAGES)
def average_by_gathers(op: Any, *args: Any) -> Any:
    return average_pool(sums_of_gathers, op, *args)


@rewrite("written as convolutions", *_AVERAGES)
def average_by_convolutions(op: Any, *args: Any) -> Any:
    return average_pool(sums_by_convolution, op, *args)


def pixel_numbers(x: torch.Tensor, rank: int) -> torch.Tensor:
    """The place of each pixel in its image, which is what the indices of pooling count."""
    return positions(math.prod(x.shape[-rank:]), x).reshape(x.shape[-rank:])


def max_pool(
    window_maxima: Any,
    op: Any,
    self: torch.Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    """Max pooling, from a function that finds the maxima of the windows of one axis. Padding has the index -1."""
    windows = pool_windows(op, kernel_size, stride, padding, dilation, ceil_mode)
    x, index = self, pixel_numbers(self, len(windows)) if "indices" in str(op) else None
    for axis, kernel, spacing, step, before, after in windows:
        x = padded(x, axis, before, after, -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min)
        if index is not None:
            index = padded(index, axis, before, after, -1)
        found = window_maxima(x, index, axis, kernel, spacing, step)
        if found is NotImplemented:
            return NotImplemented
        x, index = found
    return x if index is None else (x, index + torch.zeros_like(x, dtype=index.dtype))


def running_maximum(
    values: Sequence[torch.Tensor], indices: Sequence[torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """The first of the greatest `values`, or the last NaN, and its index."""
    best, index = values[0], indices[0]
    for value, place in zip(values[1:], indices[1:], strict=True):
        is_better = (value > best) | (value != value) | (index < 0)
        best, index = torch.where(is_better, value, best), torch.where(is_better, place, index)
    return best, index


def reduced_maximum(x: torch.Tensor, index: torch.Tensor, axis: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The greatest along an axis, and the least index that has it, or the greatest that has a NaN."""
    best = x.amax(axis)
    first = torch.where((x == best.unsqueeze(axis)) & (index >= 0), index, 2**31 - 1).amin(axis)
    last_nan = torch.where(x != x, index, -1).amax(axis)
    return best, torch.where(last_nan >= 0, last_nan, first)


def maxima_of_slices(
    x: torch.Tensor, index: torch.Tensor | None, axis: int, kernel: int, dilation: int, stride: int
) -> Any:
    if kernel > MOST_SLICES:
        return NotImplemented
    values = window_slices(x, axis, kernel, dilation, stride)
    if index is None:
        return functools.reduce(torch.maximum, values), None
    return running_maximum(values, window_slices(index, axis, kernel, dilation, stride))


def maxima_of_gathers(
    x: torch.Tensor, index: torch.Tensor | None, axis: int, kernel: int, dilation: int, stride: int
) -> Any:
    values = window_gather(x, axis, kernel, dilation, stride)
    if index is None:
        return values.amax(axis - 1), None
    best, index = reduced_maximum(values, window_gather(index, axis, kernel, dilation, stride), axis - 1)
    return best, torch.where(index == 2**31 - 1, -1, index)


@rewrite("written as maxima of slices", *_MAXIMA)
def max_pool_by_slices(op: Any, *args: Any) -> Any:
    return max_pool(maxima_of_slices, op, *args)


@rewrite("written as gathers and maxima", *_MAXIMA)
def max_pool_by_gathers(op: Any, *args: Any) -> Any:
    return max_pool(maxima_of_gathers, op, *args)


@rewrite("written as gathers and maxima", *_ADAPTIVE_MAXIMA)
def adaptive_max_by_gathers(op: Any, self: torch.Tensor, output_size: Sequence[int]) -> Any:
    axes = pooled_axes(op)
    if 0 in output_size:
        return NotImplemented
    x, index = self, pixel_numbers(self, len(axes))
    for axis in reversed(axes):
        taps, ends = adaptive_taps(x, x.shape[axis], output_size[axis])
        taps = torch.minimum(taps, ends - 1)
        x, index = reduced_maximum(gathered(x, axis, taps), gathered(index, axis, taps), axis - 1)
    return x, index


@rewrite("written as maxima of slices", *_ADAPTIVE_MAXIMA, one_shape=True)
def adaptive_max_by_slices(op: Any, self: torch.Tensor, output_size: Sequence[int]) -> Any:
    axes = pooled_axes(op)
    if 0 in output_size or sum(output_size) > MOST_SLICES // 4:
        return NotImplemented
    x, index = self, pixel_numbers(self, len(axes))
    for axis in reversed(axes):
        windows = zip(
            adaptive_slices(x, axis, output_size[axis]), adaptive_slices(index, axis, output_size[axis]), strict=True
        )
        found = [reduced_maximum(values, places, axis) for values, places in windows]
        x, index = (torch.stack(parts, axis) for parts in zip(*found, strict=True))
    return x, index


@rewrite("written as a scatter", *_UNPOOLS)
def unpool_by_scatter(self: torch.Tensor, indices: torch.Tensor, output_size: Sequence[int], *unused: Any) -> Any:
    rank = len(output_size)
    planes = self.new_zeros(*self.shape[:-rank], math.prod(output_size))
    return planes.scatter(-1, indices.flatten(-rank), self.flatten(-rank)).unflatten(-1, output_size)


@rewrite(
    "written as repeats and a choice",
    *_UNPOOLS,
    caveat="needs the indices of windows that do not overlap",
    one_shape=True,
)
def unpool_by_choice(self: torch.Tensor, indices: torch.Tensor, output_size: Sequence[int], *unused: Any) -> Any:
    x = self
    for axis, size in enumerate(output_size, -len(output_size)):
        if size % x.shape[axis]:
            return NotImplemented
        times = size // x.shape[axis]
        x, indices = stretched(x, axis, times), stretched(indices, axis, times)
    return torch.where(indices == pixel_numbers(x, len(output_size)), x, 0)
