"""Copies, conversions and fills, and the functional forms of a write through a view."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._graph import storage
from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel
from . import views
from .conversion import convert, element, filled
from .memory import axis_order, copy_with_storage, has_format, in_format, nearest_format, strided


@kernel("aten.clone.default", widen=False)
def clone(xp: Namespace, x: Array, *, memory_format: str | None) -> Array:
    return in_format(xp, x, memory_format)


@kernel("aten.contiguous.default", widen=False)
def contiguous(xp: Namespace, x: Array, *, memory_format: str) -> Array:
    return x if has_format(x, memory_format) else in_format(xp, x, memory_format)


@kernel("aten.to.dtype", "aten.to.dtype_layout", widen=False)
def to(
    xp: Namespace,
    x: Array,
    dtype: np.dtype | None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: str | None = None,
    **placement: Any,
) -> Array:
    result = x if dtype is None else convert(xp, x, dtype)
    if result is x and not copy and memory_format in (None, "preserve_format", nearest_format(x)):
        return x  # Even a transposed matrix, when `contiguous_format` is asked for.
    if result is not x and memory_format in (None, "preserve_format"):
        return result
    return in_format(xp, result, memory_format)


@kernel("aten.to.device", widen=False)
def to_device(xp: Namespace, x: Array, device: str, dtype: np.dtype, *options: Any) -> Array:
    return to(xp, x, dtype, *options)


@kernel("aten.to.other", "aten.type_as.default", widen=False)
def to_other(xp: Namespace, x: Array, other: Array, *options: Any) -> Array:
    return to(xp, x, other.dtype, *options)


@kernel("aten._to_copy.default", widen=False)
def to_copy(xp: Namespace, x: Array, **options: Any) -> Array:
    return to(xp, x, copy=True, **options)


@kernel("aten.copy.default", widen=False)
def copy(xp: Namespace, x: Array, src: Any, non_blocking: bool) -> Array:
    result = xp.empty_like(x)
    result[...] = xp.broadcast_to(convert(xp, src, x.dtype), x.shape)
    return result


@kernel("aten.fill.Scalar", "aten.zero.default", widen=False)
def fill(xp: Namespace, x: Array, value: Any = 0) -> Array:
    return filled(xp, x.shape, value, x.dtype)


@kernel("aten.fill.Tensor", widen=False)
def fill_from_tensor(xp: Namespace, x: Array, value: Array) -> Array:
    return copy(xp, x, value, False)


@kernel("aten.fill_diagonal_.default", widen=False)
def fill_diagonal(xp: Namespace, x: Array, fill_value: Any, wrap: bool) -> Array:
    result = x.copy()
    xp.fill_diagonal(result, element(xp, fill_value, x.dtype), wrap)
    return result


@kernel("aten.resize_.default", widen=False)
def resize_in_place(xp: Namespace, x: Array, size: Sequence[int], *, memory_format: str | None) -> Array:
    """Reads the storage from where `x` starts, whatever its strides. Elements past the end are zero here."""
    if tuple(size) == x.shape and memory_format is None:
        return x
    count = math.prod(size)
    available = storage.storage(x).size // x.itemsize - storage.offset(x)
    flat = strided(x, [min(count, available)], [1])
    if count > available:
        flat = xp.concatenate([flat, xp.zeros(count - available, x.dtype)])
    order = axis_order(memory_format or "contiguous_format", len(size))
    return flat.reshape([size[axis] for axis in order]).transpose(tuple(np.argsort(order)))


@kernel("aten.resize_as_.default", widen=False)
def resize_as_in_place(xp: Namespace, x: Array, template: Array, *, memory_format: str | None) -> Array:
    memory_format = nearest_format(template) if memory_format == "preserve_format" else memory_format
    return resize_in_place(xp, x, template.shape, memory_format=memory_format)


@kernel("aten.slice_scatter.default", widen=False)
def slice_scatter(xp: Namespace, x: Array, src: Array, *where: Any) -> Array:
    result = copy_with_storage(x, views.slice_(xp, x, *where))
    _assign(xp, views.slice_(xp, result, *where), src)
    return result


@kernel("aten.select_scatter.default", widen=False)
def select_scatter(xp: Namespace, x: Array, src: Array, dim: int, index: int) -> Array:
    result = copy_with_storage(x, views.select(xp, x, dim, index))
    _assign(xp, views.select(xp, result, dim, index), src)
    return result


@kernel("aten.diagonal_scatter.default", widen=False)
def diagonal_scatter(xp: Namespace, x: Array, src: Array, offset: int, dim1: int, dim2: int) -> Array:
    result = copy_with_storage(x)
    window = result.diagonal(offset, dim1, dim2)  # NumPy hands it out read-only.
    _assign(xp, strided(window, window.shape, storage.strides(window)), src)
    return result


@kernel("aten.as_strided_scatter.default", widen=False)
def as_strided_scatter(
    xp: Namespace, x: Array, src: Array, size: Sequence[int], stride: Sequence[int], storage_offset: int | None
) -> Array:
    result = copy_with_storage(x)
    _assign(xp, strided(result, size, stride, storage_offset), src)
    return result


def _assign(xp: Namespace, window: Array, src: Array) -> None:
    if window.shape != src.shape:
        raise IrrunError(f"The source has shape {src.shape}, but the part that it replaces has shape {window.shape}.")
    window[...] = convert(xp, src, window.dtype)
