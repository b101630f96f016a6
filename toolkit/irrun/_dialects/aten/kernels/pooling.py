"""Max, average and adaptive pooling in one to three dimensions. Each kernel takes that number first."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, TypeVar

from ...maths import pooling
from ...maths.accumulate import add_at
from ...maths.windows import Sizes, Window, along, overlap_add, per_axis, symmetric
from ...registry import Array, Delegate, Namespace, Unsupported, kernel

_F = TypeVar("_F", bound=Callable[..., Any])


def _by_rank(*patterns: str, ranks: Sizes = (1, 2, 3)) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        for rank in ranks:
            ops = (f"aten.{pattern.format(rank)}.default" for pattern in patterns)
            kernel(*ops)(update_wrapper(partial(function, rank), function))
        return function

    return register


def _window(rank: int, shape: Sizes, size: Sizes, stride: Sizes, padding: Sizes, dilation: Any, ceil: bool) -> Window:
    window = symmetric(rank, size, stride or size, dilation, padding)
    return window.rounded_up(shape) if ceil else window


def _planes(array: Array, rank: int) -> Array:
    return array.reshape(math.prod(array.shape[:-rank]), math.prod(array.shape[-rank:]))


@_by_rank("max_pool{}d")
def max_pool(rank: int, xp: Namespace, self: Array, *geometry: Any) -> Array:
    window = _window(rank, self.shape, *geometry)
    return pooling.reduce_windows(xp, xp.maximum, self, window, pooling.lowest(xp, self.dtype))


@_by_rank("max_pool{}d_with_indices")
def max_pool_with_indices(rank: int, xp: Namespace, self: Array, *geometry: Any) -> tuple[Array, Array]:
    window = _window(rank, self.shape, *geometry)
    if not pooling.coverage(xp, window, self.shape, (0,) * rank, (0,) * rank).all():
        raise Delegate("a dilated window that sees only padding has no index")
    return pooling.argmax_windows(xp, self, window.positions(xp, self.shape))


@_by_rank("adaptive_max_pool{}d")
def adaptive_max_pool(rank: int, xp: Namespace, self: Array, output_size: Sizes) -> tuple[Array, Array]:
    axes = zip(self.shape[-rank:], per_axis(output_size, rank), strict=True)
    return pooling.argmax_windows(xp, self, [pooling.adaptive_positions(xp, extent, count) for extent, count in axes])


@_by_rank("max_pool{}d_with_indices_backward", "adaptive_max_pool{}d_backward", ranks=(2, 3))
def max_pool_backward(rank: int, xp: Namespace, grad_output: Array, self: Array, *geometry_and_indices: Any) -> Array:
    result = xp.zeros(self.shape, grad_output.dtype)
    planes, indices = _planes(result, rank), _planes(geometry_and_indices[-1], rank)
    xp.add.at(planes, (xp.arange(len(planes))[:, None], indices), _planes(grad_output, rank))
    return result


@_by_rank("max_unpool{}d", ranks=(2, 3))
def max_unpool(rank: int, xp: Namespace, self: Array, indices: Array, output_size: Sizes, *geometry: Sizes) -> Array:
    result = xp.zeros((*self.shape[:-rank], *output_size), self.dtype)
    if (indices < 0).any():
        raise IndexError(f"index {int(indices.min())} is out of bounds for an output of size {tuple(output_size)}")
    xp.put_along_axis(_planes(result, rank), _planes(indices, rank), _planes(self, rank), 1)
    return result


def _divisor(xp: Namespace, window: Window, shape: Sizes, count_include_pad: bool, override: int | None) -> Array:
    """The overhang that `ceil_mode` adds never counts, even where padding does."""
    margin = window.low if count_include_pad else (0,) * window.rank
    return xp.asarray(override) if override else pooling.coverage(xp, window, shape, margin, margin)


@_by_rank("avg_pool{}d")
def avg_pool(
    rank: int,
    xp: Namespace,
    self: Array,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Array:
    window = _window(rank, self.shape, kernel_size, stride, padding, 1, ceil_mode)
    total = pooling.reduce_windows(xp, xp.add, self, window, 0)
    divisor = _divisor(xp, window, self.shape, count_include_pad, divisor_override).astype(self.dtype)
    return (total - xp.fmod(total, divisor)) // divisor if self.dtype.kind in "iu" else total / divisor


@_by_rank("avg_pool{}d_backward", ranks=(2, 3))
def avg_pool_backward(
    rank: int,
    xp: Namespace,
    grad_output: Array,
    self: Array,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Array:
    if self.dtype.kind in "iu":
        raise Unsupported("gradients of integers")
    window = _window(rank, self.shape, kernel_size, stride, padding, 1, ceil_mode)
    shares = grad_output / _divisor(xp, window, self.shape, count_include_pad, divisor_override).astype(self.dtype)
    shares = xp.expand_dims(shares, tuple(range(-2 * rank, -rank)))
    pieces = xp.broadcast_to(shares, (*self.shape[:-rank], *window.size, *grad_output.shape[-rank:]))
    return overlap_add(xp, pieces, window, self.shape[-rank:])


@_by_rank("adaptive_avg_pool{}d")
@_by_rank("_adaptive_avg_pool{}d", ranks=(2, 3))
def adaptive_avg_pool(rank: int, xp: Namespace, self: Array, output_size: Sizes) -> Array:
    return pooling.adaptive_average(xp, self, per_axis(output_size, rank))


@_by_rank("_adaptive_avg_pool{}d_backward", ranks=(2, 3))
def adaptive_avg_pool_backward(rank: int, xp: Namespace, grad_output: Array, self: Array) -> Array:
    for axis in range(-rank, 0):
        table = pooling.adaptive_positions(xp, self.shape[axis], grad_output.shape[axis])
        shares = grad_output / along((table >= 0).sum(1), axis).astype(grad_output.dtype)
        windows, taps = xp.nonzero(table >= 0)
        grad_output = add_at(xp, xp.take(shares, windows, axis), table[windows, taps], axis, self.shape[axis])
    return grad_output
