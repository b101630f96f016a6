"""Resizing images, one axis after another: each pixel is a weighted sum of a few others, its taps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...rewrites import rewrite
from ._axes import (
    MOST_SLICES,
    adaptive_slices,
    adaptive_taps,
    along,
    cast,
    gathered,
    padded,
    pooled_axes,
    positions,
    stretched,
    widened,
)


def _spellings(*names: str) -> list[str]:
    return [f"aten.{name}.{overload}" for name in names for overload in ("default", "vec")]


_NEAREST = _spellings(
    *(f"{name}{rank}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3))
)
_LINEAR = _spellings("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
_CUBIC = _spellings("upsample_bicubic2d")
_ANTIALIASED = _spellings("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa", "_upsample_lanczos2d_aa")
_AREA = [
    *(f"aten.adaptive_avg_pool{rank}d.default" for rank in (1, 2, 3)),
    "aten._adaptive_avg_pool2d.default",
    "aten._adaptive_avg_pool3d.default",
]
_SPREADS = "spreads infinities and NaN"


def resized_axes(
    x: torch.Tensor, output_size: Sequence[int] | None, scales: Sequence[Any]
) -> list[tuple[int, int, Any]]:
    """For each resized axis, last first: the axis, its new size, and its scale or None. `scales` may hold one list."""
    rank = x.ndim - 2
    scales = list(scales[0] if scales and isinstance(scales[0], (list, tuple)) else scales)
    scales += [None] * (rank - len(scales))
    if output_size is None:
        output_size = [
            size * int(scale) if scale == int(scale) else torch.sym_int(size * scale)
            for size, scale in zip(x.shape[2:], scales, strict=True)
        ]
    return [(axis, output_size[axis], scales[axis]) for axis in range(-1, -rank - 1, -1)]


def nearest_sources(op: Any, x: torch.Tensor, axis: int, count: int, scale: float | None) -> Any:
    """The pixel that each new one copies."""
    size = x.shape[axis]
    if scale and scale > 1 and scale != int(scale) and (count == size or count == 2 * size):
        return NotImplemented  # Some of torch's kernels ignore the scale here, and others do not.
    centers = positions(count, x).float() + (0.5 if "exact" in str(op) else 0.0)
    return (centers * (1 / scale if scale else size / count)).long().clamp(max=size - 1)


@rewrite("written as gathers", *_NEAREST)
def nearest_by_gathers(op: Any, x: torch.Tensor, output_size: Sequence[int] | None, *scales: Any) -> Any:
    for axis, count, scale in resized_axes(x, output_size, scales):
        sources = nearest_sources(op, x, axis, count, scale)
        if sources is NotImplemented:
            return NotImplemented
        x = x.index_select(axis, sources)
    return x


@rewrite("written as repeats", *_NEAREST)
def nearest_by_repeats(x: torch.Tensor, output_size: Sequence[int] | None, *scales: Any) -> Any:
    for axis, count, scale in resized_axes(x, output_size, scales):
        times = count // x.shape[axis]
        is_whole = statically_known_true(count == times * x.shape[axis])
        if not is_whole or scale not in (None, times):
            return NotImplemented
        x = stretched(x, axis, times)
    return x


def by_matrix(x: torch.Tensor, axis: int, taps: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Weighted sums along a negative axis, as a product. `taps` is `[taps, count]`; one past the end is a zero."""
    is_tap = taps[:, None] == positions(x.shape[axis], x)[:, None]
    matrix = (is_tap.to(x.dtype) * weights[:, None]).sum(0)
    return (x.transpose(axis, -1) @ matrix).transpose(axis, -1)


def by_gather(x: torch.Tensor, axis: int, taps: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Weighted sums along a negative axis, by a gather. `taps` is `[taps, count]`; one past the end is a zero."""
    return (gathered(padded(x, axis, 0, 1), axis, taps) * along(weights, axis)).sum(axis - 1)


@rewrite("written as products with matrices", *_NEAREST, caveat=_SPREADS)
def nearest_by_matrices(op: Any, x: torch.Tensor, output_size: Sequence[int] | None, *scales: Any) -> Any:
    for axis, count, scale in resized_axes(x, output_size, scales):
        sources = nearest_sources(op, x, axis, count, scale)
        if sources is NotImplemented or not x.is_floating_point():
            return NotImplemented
        x = by_matrix(x, axis, sources[None], x.new_ones(1, 1))
    return x


def cubic_weights(distance: torch.Tensor, a: float) -> torch.Tensor:
    """Keys' cubic filter, at distances from 0 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return torch.where(distance <= 1, near, far)


def source_coordinates(x: torch.Tensor, count: int, step: float, align_corners: bool) -> torch.Tensor:
    pixels = positions(count, x).to(x.dtype)
    return pixels * step if align_corners else (pixels + 0.5) * step - 0.5


def linear_taps(x: torch.Tensor, size: int, count: int, step: float, align_corners: bool) -> Any:
    keeps_size = torch.full((), size, device=x.device) == count  # Then both taps are the pixel itself.
    coordinates = source_coordinates(x, count, step, align_corners).clamp(min=0)
    coordinates = torch.where(keeps_size, positions(count, x).to(x.dtype), coordinates)
    first = coordinates.floor().clamp(max=size - 1)
    second = torch.where(keeps_size, first, (first + 1).clamp(max=size - 1))
    share = (coordinates - first).clamp(max=1)
    return torch.stack([first, second]).long(), torch.stack([1 - share, share])


def cubic_taps(x: torch.Tensor, size: int, count: int, step: float, align_corners: bool) -> Any:
    coordinates = source_coordinates(x, count, step, align_corners)
    taps = coordinates.floor() + (positions(4, x) - 1).to(x.dtype)[:, None]
    return taps.clamp(0, size - 1).long(), cubic_weights((taps - coordinates).abs(), -0.75)


def antialiased_taps(name: str, x: torch.Tensor, size: int, count: int, step: float) -> Any:
    """The filter that the op's `name` has in it, made as wide as a new pixel."""
    radius = 1 if "bilinear" in name else 2 if "bicubic" in name else 3
    width = torch.sym_max(step, 1.0)
    centers = (positions(count, x).to(x.dtype) + 0.5) * step
    first = (centers - radius * width + 0.5).floor().clamp(min=0)
    ends = (centers + radius * width + 0.5).floor().clamp(max=size)
    taps = first + positions(2 * math.ceil(radius * width) + 1, x).to(x.dtype)[:, None]
    distance = ((taps - centers + 0.5) / width).abs()
    if radius == 1:
        weights = 1 - distance
    elif radius == 2:
        weights = cubic_weights(distance, -0.5)
    else:
        angle = distance.clamp(min=1e-10) * math.pi
        weights = angle.sin() / angle * (angle / 3).sin() / (angle / 3)
    weights = torch.where((taps < ends) & (distance < radius), weights, 0)
    total = weights.sum(0)
    taps, weights = torch.where(taps < ends, taps, size).long(), weights / torch.where(total == 0, 1, total)
    keeps_size = torch.full((), size, device=x.device) == count  # Then the axis is left as it is.
    is_first = (positions(taps.shape[0], x) == 0)[:, None]
    itself = torch.where(is_first, positions(count, x), size)
    return torch.where(keeps_size, itself, taps), torch.where(keeps_size, is_first.to(x.dtype), weights)


def interpolate(
    weighted_sums: Any,
    op: Any,
    input: torch.Tensor,
    output_size: Sequence[int] | None,
    align_corners: bool,
    *scales: Any,
) -> Any:
    """Linear, cubic or antialiased resizing, from a function that takes weighted sums along one axis."""
    if not input.is_floating_point():  # Bytes are interpolated in fixed point.
        return NotImplemented
    x = widened(input)
    for axis, count, scale in resized_axes(x, output_size, scales):
        size = x.shape[axis]
        if align_corners:
            step = (size - 1) * torch.sym_min(count - 1, 1) / torch.sym_max(count - 1, 1)
        else:
            step = 1 / scale if scale else size / count
        if "_aa" in str(op):
            taps, weights = antialiased_taps(str(op), x, size, count, step)
        elif "cubic" in str(op):
            taps, weights = cubic_taps(x, size, count, step, align_corners)
        else:
            taps, weights = linear_taps(x, size, count, step, align_corners)
        x = weighted_sums(x, axis, taps, weights)
    return cast(x, input.dtype)


@rewrite("written as gathers and weighted sums", *_LINEAR, *_CUBIC, *_ANTIALIASED)
def interpolate_by_gathers(op: Any, *args: Any) -> Any:
    return interpolate(by_gather, op, *args)


@rewrite("written as products with matrices", *_LINEAR, *_CUBIC, *_ANTIALIASED, caveat=_SPREADS)
def interpolate_by_matrices(op: Any, *args: Any) -> Any:
    return interpolate(by_matrix, op, *args)


def adaptive_average(weighted_sums: Any, op: Any, input: torch.Tensor, output_size: Sequence[int]) -> Any:
    """Adaptive average pooling, from a function that takes weighted sums along one axis."""
    if not input.is_floating_point() or 0 in output_size:
        return NotImplemented
    x = widened(input)
    for axis in pooled_axes(op):
        size = x.shape[axis]
        taps, ends = adaptive_taps(x, size, output_size[axis])
        weights = 1 / (ends - taps[:1]).to(x.dtype)
        x = weighted_sums(x, axis, torch.where(taps < ends, taps, size), weights)
    return cast(x, input.dtype)


@rewrite("written as gathers and weighted sums", *_AREA)
def adaptive_average_by_gathers(op: Any, self: torch.Tensor, output_size: Sequence[int]) -> Any:
    return adaptive_average(by_gather, op, self, output_size)


@rewrite("written as products with matrices", *_AREA, caveat=_SPREADS)
def adaptive_average_by_matrices(op: Any, self: torch.Tensor, output_size: Sequence[int]) -> Any:
    return adaptive_average(by_matrix, op, self, output_size)


@rewrite("written as means of slices", *_AREA, one_shape=True)
def adaptive_average_by_slices(op: Any, self: torch.Tensor, output_size: Sequence[int]) -> Any:
    if not self.is_floating_point() or 0 in output_size or sum(output_size) > MOST_SLICES:
        return NotImplemented
    x = widened(self)
    for axis in pooled_axes(op):
        x = torch.cat([window.mean(axis, keepdim=True) for window in adaptive_slices(x, axis, output_size[axis])], axis)
    return cast(x, self.dtype)
