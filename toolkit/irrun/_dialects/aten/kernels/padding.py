"""Padding. Torch lists the amounts from the last dimension backwards, and a negative amount crops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...._support.errors import IrrunError
from ...maths.accumulate import add_at
from ...registry import Array, Namespace, Unsupported, kernel
from .conversion import filled
from .views import narrow


def _sides(x: Array, amounts: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Each padded axis, with the amounts before and after it."""
    for pair, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        yield x.ndim - 1 - pair, before, after


def _crop(xp: Namespace, x: Array, axis: int, before: int, after: int) -> Array:
    return narrow(xp, x, axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))


@kernel("aten.constant_pad_nd.default", widen=False)
def constant_pad(xp: Namespace, x: Array, amounts: Sequence[int], value: Any) -> Array:
    shape, window = list(x.shape), [slice(None)] * x.ndim
    for axis, before, after in _sides(x, amounts):
        shape[axis] += before + after
        x = _crop(xp, x, axis, before, after)
        window[axis] = slice(max(before, 0), max(before, 0) + x.shape[axis])
    if tuple(shape) == x.shape:
        return x
    result = filled(xp, tuple(shape), value, x.dtype)
    result[tuple(window)] = x
    return result


@kernel(*(f"aten.reflection_pad{rank}d.default" for rank in (1, 2, 3)), widen=False)
def reflection_pad(xp: Namespace, x: Array, amounts: Sequence[int]) -> Array:
    """The mirror image may show elements that the other side crops."""
    for axis, before, after in _sides(x, amounts):
        last = x.shape[axis] - 1
        if max(before, after) > last:
            raise IrrunError(f"Padding ({before}, {after}) must be less than the size {last + 1} of dimension {axis}.")
        x = x.take(last - abs(last - abs(xp.arange(-before, last + 1 + after))), axis)
    return x


@kernel(*(f"aten.replication_pad{rank}d.default" for rank in (1, 2, 3)), widen=False)
def replication_pad(xp: Namespace, x: Array, amounts: Sequence[int]) -> Array:
    for axis, before, after in _sides(x, amounts):
        x = x.take(xp.arange(-before, x.shape[axis] + after).clip(0, x.shape[axis] - 1), axis)
    return x


@kernel("aten._pad_circular.default", widen=False)
def circular_pad(xp: Namespace, x: Array, amounts: Sequence[int]) -> Array:
    """Unlike reflection, this wraps around what is left after cropping."""
    for axis, before, after in _sides(x, amounts):
        x = _crop(xp, x, axis, before, after)
        size = x.shape[axis]
        if max(before, after) > size:
            raise Unsupported("padding that wraps around more than once")
        x = x.take(xp.arange(-max(before, 0), size + max(after, 0)) % max(size, 1), axis)
    return x


@kernel("aten.pad.default", widen=False)
def pad(xp: Namespace, x: Array, amounts: Sequence[int], mode: str, value: float | None) -> Array:
    if mode == "constant":
        return constant_pad(xp, x, amounts, 0 if value is None else value)
    return {"reflect": reflection_pad, "replicate": replication_pad, "circular": circular_pad}[mode](xp, x, amounts)


def _register_gradient(name: str, padded: Callable[..., Array]) -> None:
    @kernel(*(f"aten.{name}{rank}d_backward.default" for rank in (1, 2, 3)))
    def pad_backward(xp: Namespace, grad: Array, x: Array, amounts: Sequence[int]) -> Array:
        for axis, before, after in _sides(x, amounts):
            sources = padded(xp, xp.arange(x.shape[axis]), (before, after))
            grad = add_at(xp, grad, sources, axis, x.shape[axis])
        return grad


_register_gradient("reflection_pad", reflection_pad)
_register_gradient("replication_pad", replication_pad)
