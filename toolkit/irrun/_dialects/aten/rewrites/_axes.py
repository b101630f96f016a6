"""Slicing, padding and counting along one axis, for the rewrites of windows and of data-moving ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx.experimental.symbolic_shapes import statically_known_true

MOST_SLICES = 512  # A rewrite that takes a slice for each tap or element declines beyond this.


def padded(x: torch.Tensor, axis: int, before: int, after: int, value: float = 0) -> torch.Tensor:
    """`x` with `value` added at the ends of an axis."""
    if statically_known_true(before == 0) and statically_known_true(after == 0):
        return x
    return F.pad(x, [0, 0] * (x.ndim - 1 - axis % x.ndim) + [before, after], value=value)


def spread(x: torch.Tensor, axis: int, step: int) -> torch.Tensor:
    """`x` with `step - 1` zeros after each element of an axis."""
    if step == 1:
        return x
    axis %= x.ndim
    return padded(x.unsqueeze(axis + 1), axis + 1, 0, step - 1).flatten(axis, axis + 1)


def widened(x: torch.Tensor) -> torch.Tensor:
    """Narrow floats as float32, in which ops accumulate them."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def cast(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return x if x.dtype == dtype else x.to(dtype)


def pooled_axes(op: Any) -> range:
    """The last one, two or three axes, as the op's name says."""
    rank = next(rank for rank in (1, 2, 3) if f"{rank}d" in str(op))
    return range(-rank, 0)


def per_axis(setting: Any, rank: int) -> list[int]:
    """A setting for each of `rank` axes, where one may stand for all."""
    values = list(setting) if isinstance(setting, (list, tuple)) else [setting]
    return values * rank if len(values) == 1 else values


def positions(count: int, like: torch.Tensor) -> torch.Tensor:
    return torch.arange(count, device=like.device)


def along(values: torch.Tensor, axis: int) -> torch.Tensor:
    """`values` shaped to broadcast with their last axis on a negative `axis`."""
    return values if axis == -1 else values.reshape(*values.shape, *[1] * (-1 - axis))


def gathered(x: torch.Tensor, axis: int, index: torch.Tensor) -> torch.Tensor:
    """`x` with an axis replaced by those of `index`."""
    axis %= x.ndim
    return x.index_select(axis, index.flatten()).reshape([*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]])


def cropped(x: torch.Tensor, axis: int, before: int, after: int) -> torch.Tensor:
    """`x` without so many elements at the ends of an axis."""
    if statically_known_true(before == 0) and statically_known_true(after == 0):
        return x
    return x.narrow(axis, before, x.shape[axis] - before - after)


def window_count(size: int, kernel: int, dilation: int, padding: int, stride: int) -> int:
    return (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1


def window_slices(x: torch.Tensor, axis: int, kernel: int, dilation: int, stride: int) -> list[torch.Tensor]:
    """For each tap of a window that slides along an axis, the elements that it passes over."""
    length = (window_count(x.shape[axis], kernel, dilation, 0, stride) - 1) * stride + 1
    return [torch.ops.aten.slice(x, axis, tap * dilation, tap * dilation + length, stride) for tap in range(kernel)]


def window_gather(x: torch.Tensor, axis: int, kernel: int, dilation: int, stride: int) -> torch.Tensor:
    """`x` with an axis replaced by two: the taps of a sliding window, and its places."""
    count = window_count(x.shape[axis], kernel, dilation, 0, stride)
    return gathered(x, axis, positions(kernel, x)[:, None] * dilation + positions(count, x) * stride)


def dilated(kernels: torch.Tensor, dilation: Sequence[int]) -> torch.Tensor:
    """A convolution's kernels with the zeros of their dilation written out."""
    for axis, step in enumerate(dilation, 2):
        kernels = cropped(spread(kernels, axis, step), axis, 0, step - 1)
    return kernels


def stretched(x: torch.Tensor, axis: int, times: int) -> torch.Tensor:
    """`x` with each element of an axis so many `times` over."""
    axis %= x.ndim
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    copies = x.reshape(math.prod(before), 1, math.prod(after)).expand(-1, times, -1)
    return copies.reshape(*before[:-1], before[-1] * times, *after)


def adaptive_taps(like: torch.Tensor, size: int, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The positions `[taps, count]` from the start of each window of adaptive pooling, and where each window ends."""
    windows = positions(count, like)
    starts, ends = windows * size // count, ((windows + 1) * size + count - 1) // count
    return starts + positions(size // count + 2, like)[:, None], ends


def adaptive_slices(x: torch.Tensor, axis: int, count: int) -> list[torch.Tensor]:
    """The windows of adaptive pooling along an axis."""
    size = x.shape[axis]
    bounds = [(at * size // count, ((at + 1) * size + count - 1) // count) for at in range(count)]
    return [x.narrow(axis, start, end - start) for start, end in bounds]
