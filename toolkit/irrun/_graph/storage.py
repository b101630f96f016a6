"""A tensor is a storage, an offset and strides. NumPy views are exactly that; this module reads and rebuilds them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds


def root(array: np.ndarray) -> np.ndarray:
    """The array that holds the memory. Two arrays share storage when their roots are the same object."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def storage(array: np.ndarray) -> np.ndarray:
    """All of the memory behind `array`, as bytes. Its root must be dense, as `adopt` and allocation guarantee."""
    return root(array).ravel("K").view(np.uint8)


def offset(array: np.ndarray) -> int:
    """Where `array` starts in its storage, in elements."""
    owner = root(array)
    if owner is array or not array.size:
        return 0
    return (byte_bounds(array)[0] - byte_bounds(owner)[0]) // array.itemsize


def strides(array: np.ndarray) -> tuple[int, ...]:
    """Strides in elements."""
    return tuple(stride // array.itemsize for stride in array.strides)


def view(memory: np.ndarray, dtype: np.dtype, shape: Sequence[int], steps: Sequence[int], start: int = 0) -> np.ndarray:
    """A tensor over the bytes `memory`, with strides and offset in elements. Raises if it would reach outside them."""
    if 0 in shape:
        return np.empty(shape, dtype)
    size = dtype.itemsize
    if start < 0 or min(steps, default=0) < 0:
        raise ValueError("strides and offsets cannot be negative")
    if (start + sum((n - 1) * step for n, step in zip(shape, steps, strict=True)) + 1) * size > memory.nbytes:
        raise ValueError(f"shape {tuple(shape)}, strides {tuple(steps)} and offset {start} reach outside the storage")
    return np.ndarray(tuple(shape), dtype, memory.data, start * size, tuple(step * size for step in steps))


def relocate(array: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """The same window as `array`, onto a copy of its storage."""
    return view(memory, array.dtype, array.shape, strides(array), offset(array))


def copy_all(values: Iterable[Any]) -> list[Any]:
    """Copies that keep strides, offsets and the sharing of storage. Values that are not arrays pass through."""
    copies: dict[int, np.ndarray] = {}
    result = []
    for value in list(values):  # Holding them all keeps the ids of their roots distinct.
        if isinstance(value, np.ndarray) and value.dtype.hasobject:  # Strings have no bytes to share.
            value = value.copy()
        elif isinstance(value, np.ndarray):
            key = id(root(value))
            if key not in copies:
                copies[key] = storage(value).copy()
            value = relocate(value, copies[key])
        result.append(value)
    return result


def is_plain(array: np.ndarray) -> bool:
    """Whether `array` is row-major and fills its storage, so that its values alone describe it."""
    return array.flags.c_contiguous and (not array.size or root(array).nbytes == array.nbytes)


def adopt(array: np.ndarray) -> np.ndarray:
    """Make a caller's array safe for this module: native byte order, whole-element forward strides, a dense root."""
    owner = root(array)
    if (
        array.dtype.isnative
        and array.flags.aligned
        and all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
        and (owner.flags.c_contiguous or owner.flags.f_contiguous)
    ):
        return array
    return np.array(array, dtype=array.dtype.newbyteorder("=") if not array.dtype.isnative else None, order="C")
