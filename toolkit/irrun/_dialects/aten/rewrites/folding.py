"""Cutting a tensor into windows, and adding windows up again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ...rewrites import rewrite
from ._axes import (
    MOST_SLICES,
    cast,
    dilated,
    padded,
    positions,
    spread,
    widened,
    window_count,
    window_gather,
    window_slices,
)


def overlap_add(x: torch.Tensor, dilation: int, stride: int) -> torch.Tensor:
    """Add up windows `[batch, kernel, windows, rest]` into `[batch, length, rest]`, with zeros to spare at the end."""
    batch, _, windows, rest = x.shape
    x = spread(x, 1, dilation)
    rows = (x.shape[1] + stride - 1) // stride
    if stride > 1:  # Taps less than a stride apart never overlap, and share a row.
        x = padded(x, 1, 0, rows * stride - x.shape[1])
        x = x.reshape(batch * rows, stride, windows, rest).transpose(1, 2)
    x = x.reshape(batch, rows, windows * stride, rest)
    # Read back with rows that are one stride shorter, each row lies one stride further on than the last.
    length = (windows + rows) * stride
    x = padded(x, 2, 0, (rows + 1) * stride).flatten(1, 2).narrow(1, 0, rows * length)
    return x.reshape(batch, rows, length, rest).sum(1)


@rewrite("written as pads and adds", "aten.col2im.default")
def fold_by_adds(
    self: torch.Tensor,
    output_size: Sequence[int],
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Any:
    (height, width), (tall, wide) = output_size, kernel_size
    rows, columns = map(window_count, output_size, kernel_size, dilation, padding, stride)
    planes = self.shape[-2] // (tall * wide)
    batch = self.shape[0] * planes if self.ndim == 3 else planes
    x = widened(self).reshape(batch * tall, wide, rows, columns).transpose(1, 2)
    x = overlap_add(x.reshape(batch, tall, rows, wide * columns), dilation[0], stride[0]).narrow(1, padding[0], height)
    x = overlap_add(x.reshape(batch * height, wide, columns, 1), dilation[1], stride[1]).narrow(1, padding[1], width)
    return cast(x, self.dtype).reshape(*self.shape[:-2], planes, height, width)


def one_hot_kernels(like: torch.Tensor, kernel_size: Sequence[int], dilation: Sequence[int]) -> torch.Tensor:
    """A kernel for each tap of a window, `[taps, 1, height, width]`, with the dilation written out."""
    taps = positions(kernel_size[0] * kernel_size[1], like)
    return dilated((taps[:, None] == taps).to(like.dtype).reshape(-1, 1, *kernel_size), dilation)


@rewrite("written as a one-hot transposed convolution", "aten.col2im.default", caveat="spreads infinities and NaN")
def fold_by_convolution(
    self: torch.Tensor,
    output_size: Sequence[int],
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Any:
    if not self.is_floating_point():
        return NotImplemented
    kernels = one_hot_kernels(self, kernel_size, dilation)
    rows, columns = map(window_count, output_size, kernel_size, dilation, padding, stride)
    x = F.conv_transpose2d(self.reshape(-1, len(kernels), rows, columns), kernels, stride=stride)
    for axis, size, start, step in zip((2, 3), output_size, padding, stride, strict=True):
        x = padded(x, axis, 0, step - 1).narrow(axis, start, size)
    return x.reshape(*self.shape[:-2], self.shape[-2] // len(kernels), *output_size)


def stacked_slices(x: torch.Tensor, axis: int, kernel: int, dilation: int, stride: int) -> torch.Tensor:
    """`x` with an axis replaced by two: the taps of a sliding window, and its places."""
    return torch.stack(window_slices(x, axis, kernel, dilation, stride), axis % x.ndim)


def image_columns(
    windows: Any,
    x: torch.Tensor,
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> torch.Tensor:
    """What `F.unfold` gives, from a function that cuts one axis into `windows`."""
    planes = F.pad(x, [padding[1], padding[1], padding[0], padding[0]]).flatten(0, -3)
    planes = windows(planes, 1, kernel[0], dilation[0], stride[0]).flatten(0, 1)
    planes = windows(planes, 2, kernel[1], dilation[1], stride[1]).transpose(1, 2)
    return planes.reshape(*x.shape[:-3], x.shape[-3] * kernel[0] * kernel[1], planes.shape[2] * planes.shape[3])


@rewrite("written as slices", "aten.im2col.default")
def columns_by_slices(
    self: torch.Tensor,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Any:
    if sum(kernel_size) > MOST_SLICES:
        return NotImplemented
    return image_columns(stacked_slices, self, kernel_size, dilation, padding, stride)


@rewrite("written as gathers", "aten.im2col.default")
def columns_by_gathers(
    self: torch.Tensor,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Any:
    return image_columns(window_gather, self, kernel_size, dilation, padding, stride)


@rewrite("written as a one-hot convolution", "aten.im2col.default", caveat="spreads infinities and NaN")
def columns_by_convolution(
    self: torch.Tensor,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Any:
    if not self.is_floating_point():
        return NotImplemented
    kernels = one_hot_kernels(self, kernel_size, dilation)
    x = F.conv2d(self.reshape(-1, 1, *self.shape[-2:]), kernels, stride=stride, padding=padding)
    return x.reshape(*self.shape[:-3], self.shape[-3] * len(kernels), x.shape[2] * x.shape[3])


@rewrite("written as slices", "aten.unfold.default", "aten.unfold_copy.default")
def unfold_by_slices(self: torch.Tensor, dimension: int, size: int, step: int) -> Any:
    if self.ndim == 0 or not 0 < size <= MOST_SLICES:
        return NotImplemented
    return torch.stack(window_slices(self, dimension, size, 1, step), -1)


@rewrite("written as a gather", "aten.unfold.default", "aten.unfold_copy.default")
def unfold_by_gather(self: torch.Tensor, dimension: int, size: int, step: int) -> Any:
    if self.ndim == 0:
        return NotImplemented
    return window_gather(self, dimension, size, 1, step).movedim(dimension % self.ndim, -1)
