"""Windows that slide over the trailing axes of an array: the geometry shared by convolution, pooling and folding."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..registry import Array, Namespace

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Window:
    """Each field has an entry per spatial axis. `low` and `high` are the padding at the two ends; negative crops."""

    size: Sizes
    stride: Sizes
    dilation: Sizes
    low: Sizes
    high: Sizes

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def span(self) -> Sizes:
        """The distance that the window covers, gaps included."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation, strict=True))

    def padded(self, shape: Sequence[int]) -> Sizes:
        """The spatial extents of `shape` after padding."""
        return tuple(map(sum, zip(shape[-self.rank :], self.low, self.high, strict=True)))

    def counts(self, shape: Sequence[int]) -> Sizes:
        """How many times the window fits along each spatial axis of `shape`."""
        axes = zip(self.padded(shape), self.span, self.stride, strict=True)
        return tuple(max((extent - span) // stride + 1, 0) for extent, span, stride in axes)

    def rounded_up(self, shape: Sequence[int]) -> Window:
        """With the padding that admits a last, partial window, unless that would start beyond the data."""
        high = []
        for extent, span, stride, low, end in zip(
            self.padded(shape), self.span, self.stride, self.low, self.high, strict=True
        ):
            last_start = -((span - extent) // stride) * stride
            if last_start >= extent - end:
                last_start -= stride
            high.append(max(end, last_start + span - (extent - end - low) - low))
        return replace(self, high=tuple(high))

    def positions(self, xp: Namespace, shape: Sequence[int]) -> list[Array]:
        """For each axis, a [window, tap] table of positions in the unpadded array. Padding lies outside its range."""
        return [
            xp.arange(count)[:, None] * stride + xp.arange(size) * dilation - low
            for count, stride, size, dilation, low in zip(
                self.counts(shape), self.stride, self.size, self.dilation, self.low, strict=True
            )
        ]


def per_axis(value: Any, rank: int) -> Sizes:
    """A number, or a list of one, stands for every axis."""
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    return values * rank if len(values) == 1 else values


def symmetric(rank: int, size: Any, stride: Any, dilation: Any, padding: Any) -> Window:
    return Window(*(per_axis(value, rank) for value in (size, stride, dilation, padding, padding)))


def along(vector: Array, axis: int) -> Array:
    """`vector` shaped to broadcast along the negative `axis`."""
    return vector.reshape(*vector.shape, *(1,) * (-axis - 1))


def pad(xp: Namespace, operand: Array, low: Sequence[int], high: Sequence[int], fill: Any = 0) -> Array:
    """Pad the trailing axes, or crop them where an amount is negative."""
    rank = len(low)
    if max(*low, *high) > 0:
        extents = operand.shape[-rank:]
        grown = [
            max(before, 0) + extent + max(after, 0) for before, extent, after in zip(low, extents, high, strict=True)
        ]
        inside = [slice(max(before, 0), max(before, 0) + extent) for before, extent in zip(low, extents, strict=True)]
        result = xp.full((*operand.shape[:-rank], *grown), fill, operand.dtype)
        result[..., *inside] = operand
        operand = result
    ends = zip(low, operand.shape[-rank:], high, strict=True)
    return operand[..., *(slice(max(-before, 0), max(extent + min(after, 0), 0)) for before, extent, after in ends)]


def patches(xp: Namespace, operand: Array, window: Window, fill: Any = 0) -> Array:
    """A view of every window, shaped [..., *window.size, *counts]."""
    rank, counts = window.rank, window.counts(operand.shape)
    padded = pad(xp, operand, window.low, window.high, fill)
    steps = padded.strides[-rank:]
    within = [step * dilation for step, dilation in zip(steps, window.dilation, strict=True)]
    between = [step * stride for step, stride in zip(steps, window.stride, strict=True)]
    shape, strides = (*padded.shape[:-rank], *window.size, *counts), (*padded.strides[:-rank], *within, *between)
    if 0 in shape:
        return xp.empty(shape, operand.dtype)
    return xp.lib.stride_tricks.as_strided(padded, shape, strides)


def overlap_add(xp: Namespace, pieces: Array, window: Window, extents: Sequence[int]) -> Array:
    """The adjoint of `patches`: add windows shaped [..., *window.size, *counts] into an array of spatial `extents`."""
    rank, counts = window.rank, pieces.shape[-window.rank :]
    reach = [
        (count - 1) * stride + span for count, stride, span in zip(counts, window.stride, window.span, strict=True)
    ]
    total = xp.zeros((*pieces.shape[: -2 * rank], *reach), pieces.dtype)
    for tap in itertools.product(*map(range, window.size)):
        axes = zip(tap, window.dilation, counts, window.stride, strict=True)
        target = [slice(k * dilation, k * dilation + count * stride, stride) for k, dilation, count, stride in axes]
        total[..., *target] += pieces[..., *tap, *(slice(None),) * rank]
    high = [extent + low - reached for extent, low, reached in zip(extents, window.low, reach, strict=True)]
    return pad(xp, total, [-low for low in window.low], high)
