"""Ops that put a tensor's elements in another order, or repeat them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_static_value, statically_known_true

from ...rewrites import rewrite
from ._axes import MOST_SLICES, padded, positions, stretched

_CHANNEL_SHUFFLES = ["aten.channel_shuffle.default", "aten.native_channel_shuffle.default"]
_REPEATS = ["aten.repeat.default", "aten.tile.default"]


@rewrite("written as transposes of at most four axes", "aten.pixel_shuffle.default")
def pixel_shuffle_by_transposes(self: torch.Tensor, upscale_factor: int) -> Any:
    *batch, channels, height, width = self.shape
    factor = upscale_factor
    planes = math.prod(batch) * (channels // factor**2)
    x = self.reshape(planes * factor, factor, height * width).transpose(1, 2)
    x = x.reshape(planes, factor, height, width * factor).transpose(1, 2)
    return x.reshape(*batch, channels // factor**2, height * factor, width * factor)


@rewrite("written as transposes of at most four axes", "aten.pixel_unshuffle.default")
def pixel_unshuffle_by_transposes(self: torch.Tensor, downscale_factor: int) -> Any:
    *batch, channels, height, width = self.shape
    factor = downscale_factor
    planes, rows, columns = math.prod(batch) * channels, height // factor, width // factor
    x = self.reshape(planes, rows, factor, width).transpose(1, 2)
    x = x.reshape(planes * factor, rows * columns, factor).transpose(1, 2)
    return x.reshape(*batch, channels * factor**2, rows, columns)


@rewrite("written as a transpose", *_CHANNEL_SHUFFLES)
def channel_shuffle_by_transpose(self: torch.Tensor, groups: int) -> Any:
    x = self.reshape(self.shape[0], groups, self.shape[1] // groups, math.prod(self.shape[2:]))
    return x.transpose(1, 2).reshape(self.shape)


@rewrite("written as a gather", *_CHANNEL_SHUFFLES)
def channel_shuffle_by_gather(self: torch.Tensor, groups: int) -> Any:
    return self.index_select(1, positions(self.shape[1], self).reshape(groups, self.shape[1] // groups).T.flatten())


@rewrite("written as transposes of four axes", "aten.permute.default")
def permute_by_transposes(self: torch.Tensor, dims: Sequence[int]) -> Any:
    if self.ndim <= 4:
        return NotImplemented
    x, order = self, list(range(self.ndim))
    for place, axis in enumerate(dims):
        at = order.index(axis % self.ndim)
        if at != place:
            sizes = [self.shape[each] for each in order]
            x = x.reshape(math.prod(sizes[:place]), math.prod(sizes[place:at]), sizes[at], math.prod(sizes[at + 1 :]))
            x = x.transpose(1, 2)
            order.insert(place, order.pop(at))
    return x.reshape([self.shape[axis] for axis in dims])


@rewrite("written as transposes of four axes", "aten.transpose.int")
def transpose_in_low_rank(self: torch.Tensor, dim0: int, dim1: int) -> Any:
    if self.ndim <= 4:
        return NotImplemented
    dims = list(range(self.ndim))
    dims[dim0], dims[dim1] = dims[dim1], dims[dim0]
    return permute_by_transposes(self, dims)


def roll_axes(roll: Any, x: torch.Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    """`torch.roll`, from a function that starts one axis at another place."""
    if x.numel() == 0 or x.ndim == 0:
        return x.clone()
    if not dims:
        return roll(x.flatten(), 0, -shifts[0] % x.numel()).reshape(x.shape)
    for shift, axis in zip(shifts, dims, strict=True):
        x = roll(x, axis, -shift % x.shape[axis])
    return x


def turned_by_slices(x: torch.Tensor, axis: int, start: int) -> torch.Tensor:
    return torch.cat([x, x], axis).narrow(axis, start, x.shape[axis])


def turned_by_gather(x: torch.Tensor, axis: int, start: int) -> torch.Tensor:
    return x.index_select(axis, (positions(x.shape[axis], x) + start) % x.shape[axis])


@rewrite("written as joins and slices", "aten.roll.default")
def roll_by_slices(*args: Any) -> Any:
    return roll_axes(turned_by_slices, *args)


@rewrite("written as gathers", "aten.roll.default")
def roll_by_gathers(*args: Any) -> Any:
    return roll_axes(turned_by_gather, *args)


@rewrite("written as gathers", "aten.flip.default")
def flip_by_gathers(self: torch.Tensor, dims: Sequence[int]) -> Any:
    if self.ndim == 0 or not dims:
        return self.clone()
    for axis in dims:
        self = self.index_select(axis, self.shape[axis] - 1 - positions(self.shape[axis], self))
    return self


@rewrite("written as slices and joins", "aten.flip.default", one_shape=True)
def flip_by_slices(self: torch.Tensor, dims: Sequence[int]) -> Any:
    if self.ndim == 0 or self.numel() == 0 or not 0 < sum(self.shape[axis] for axis in dims) <= MOST_SLICES:
        return NotImplemented
    for axis in dims:
        self = torch.cat([self.narrow(axis, at, 1) for at in reversed(range(self.shape[axis]))], axis)
    return self


@rewrite("written as gathers and a transpose", "aten.rot90.default")
def rot90_by_gathers(self: torch.Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Any:
    x = flip_by_gathers(self, [[], dims[1:], dims, dims[:1]][k % 4])
    return x.transpose(dims[0], dims[1]) if k % 2 else x


def repeat_axes(repeat: Any, x: torch.Tensor, repeats: Sequence[int]) -> Any:
    """`torch.tile`, from a function that repeats one axis."""
    result = x.reshape([1] * (len(repeats) - x.ndim) + list(x.shape))
    for axis, times in enumerate(repeats, result.ndim - len(repeats)):
        if not statically_known_true(times == 1):
            result = repeat(result, axis, times)
    return result.clone()


def repeated_by_expand(x: torch.Tensor, axis: int, times: int) -> torch.Tensor:
    before, after = x.shape[:axis], x.shape[axis:]
    copies = x.reshape(math.prod(before), 1, math.prod(after)).expand(-1, times, -1)
    return copies.reshape(*before, after[0] * times, *after[1:])


@rewrite("written as broadcasts of three axes", *_REPEATS)
def repeat_by_expands(self: torch.Tensor, repeats: Sequence[int]) -> Any:
    return repeat_axes(repeated_by_expand, self, repeats)


@rewrite("written as joins", *_REPEATS)
def repeat_by_joins(self: torch.Tensor, repeats: Sequence[int]) -> Any:
    if not all(has_static_value(times) and 0 < times <= MOST_SLICES for times in repeats):
        return NotImplemented
    return repeat_axes(lambda x, axis, times: torch.cat([x] * times, axis), self, repeats)


@rewrite("written as gathers", "aten.expand.default")
def expand_by_gathers(self: torch.Tensor, size: Sequence[int], *, implicit: bool = False) -> Any:
    x = self.reshape([1] * (len(size) - self.ndim) + list(self.shape))
    for axis, count in enumerate(size):
        if x.shape[axis] == 1 and count not in (-1, 1):
            x = x.index_select(axis, torch.zeros(count, dtype=torch.int64, device=x.device))
    return x


@rewrite("written as a broadcast", "aten.repeat_interleave.self_int")
def interleave_by_expand(
    self: torch.Tensor, repeats: int, dim: int | None = None, *, output_size: int | None = None
) -> Any:
    return stretched(self.flatten(), 0, repeats) if dim is None else stretched(self, dim, repeats)


@rewrite("written as a gather", "aten.repeat_interleave.self_int")
def interleave_by_gather(
    self: torch.Tensor, repeats: int, dim: int | None = None, *, output_size: int | None = None
) -> Any:
    x, axis = (self.flatten(), 0) if dim is None else (self, dim)
    return x.index_select(axis, positions(x.shape[axis] * repeats, x) // torch.sym_max(repeats, 1))


@rewrite("written as running sums", "aten.repeat_interleave.Tensor")
def interleaved_places(repeats: torch.Tensor, *, output_size: int | None = None) -> Any:
    total = repeats.sum().item() if output_size is None else output_size
    torch._check(total >= 0)
    ends = repeats.cumsum(0)
    ended = ends.new_zeros(total + 1).scatter_add(0, ends, torch.ones_like(ends))
    return ended.cumsum(0)[:total].to(repeats.dtype)


@rewrite("written as running sums and a gather", "aten.repeat_interleave.self_Tensor")
def interleave_by_sums(
    self: torch.Tensor, repeats: torch.Tensor, dim: int | None = None, *, output_size: int | None = None
) -> Any:
    x, axis = (self.flatten(), 0) if dim is None else (self, dim)
    return x.index_select(axis, interleaved_places(repeats.expand(x.shape[axis]), output_size=output_size))


@rewrite("written as pads and adds", "aten.cat.default", "aten.concat.default", "aten.concatenate.default")
def cat_by_pads(tensors: Sequence[torch.Tensor], dim: int = 0) -> Any:
    parts = [part for part in tensors if part.numel() != 0]
    if not 0 < len(parts) <= MOST_SLICES or any(part.dtype != parts[0].dtype for part in tensors):
        return NotImplemented
    total, start, result = sum(part.shape[dim] for part in parts), 0, None
    for part in parts:
        placed = padded(part, dim, start, total - start - part.shape[dim])
        result = placed.clone() if result is None else result + placed
        start += part.shape[dim]
    return result
