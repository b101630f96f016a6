"""Torch's rules for dimensions, strides and memory formats, which the kernels that move data share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...._graph import storage
from ...._graph.copies import copies_for_write
from ...._support.errors import IrrunError
from ...registry import Array, Namespace

_CHANNELS_LAST = {4: "channels_last", 5: "channels_last_3d"}


def axis_of(dim: int, rank: int) -> int:
    """`dim` counted from the front. A tensor of rank 0 accepts 0 and -1."""
    rank = max(rank, 1)
    if not -rank <= dim < rank:
        raise IrrunError(f"Dimension {dim} is out of range: it must be in [{-rank}, {rank - 1}].")
    return dim % rank


def strided(x: Array, shape: Sequence[int], strides: Sequence[int], offset: int | None = None) -> Array:
    """Another window on the storage of `x`. NumPy's `as_strided` checks no bounds, and hides whose memory it shows."""
    return storage.view(storage.storage(x), x.dtype, shape, strides, storage.offset(x) if offset is None else offset)


def axis_order(memory_format: str, rank: int) -> tuple[int, ...]:
    """The axes from major to minor."""
    if memory_format == "contiguous_format":
        return tuple(range(rank))
    if _CHANNELS_LAST.get(rank) != memory_format:
        raise IrrunError(f"A tensor of rank {rank} cannot have the memory format {memory_format}.")
    return (0, *range(2, rank), 1)


def has_format(x: Array, memory_format: str) -> bool:
    if memory_format in _CHANNELS_LAST.values() and _CHANNELS_LAST.get(x.ndim) != memory_format:
        return False
    order = range(x.ndim) if memory_format == "preserve_format" else axis_order(memory_format, x.ndim)
    return bool(x.transpose(tuple(order)).flags.c_contiguous)


def nearest_format(x: Array) -> str:
    """The format that torch takes `x` to have, gaps or not: channels-last if its strides clearly rise in that order."""
    strides = storage.strides(x)
    if x.ndim not in _CHANNELS_LAST or not x.size or not strides[1]:
        return "contiguous_format"
    reach = 0
    for axis in reversed(axis_order(_CHANNELS_LAST[x.ndim], x.ndim)):
        if strides[axis] < reach or (axis == 0 and reach == strides[1]):
            return "contiguous_format"
        reach = strides[axis] * x.shape[axis]
    return _CHANNELS_LAST[x.ndim]


def in_format(xp: Namespace, x: Array, memory_format: str | None) -> Array:
    """A dense copy."""
    if memory_format in (None, "preserve_format"):
        return x.copy("K")
    order = axis_order(str(memory_format), x.ndim)
    return x.transpose(order).copy("C").transpose(tuple(np.argsort(order)))


def copy_with_storage(x: Array, part: Array | None = None) -> Array:
    """A copy with the same strides and offset, as the ops that stand for a write through a view make.

    With `part`, a view of `x`, the caller changes only those elements of the copy.
    """
    repeats_elements = any(stride == 0 and size > 1 for size, stride in zip(x.shape, x.strides, strict=True))
    return x.copy("K") if repeats_elements else copies_for_write([x], x if part is None else part)[0]
