"""A tensor is a storage, an offset and strides. NumPy views are exactly that; this module reads and rebuilds them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .._support.errors import IrrunError


class DeviceTensor:
    """A tensor on a GPU. It has an array's attributes, its `address`, and a `window` method that makes views."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class NeedsHost(IrrunError):
    """What was asked of a `DeviceTensor` cannot be done on its device."""


if TYPE_CHECKING:
    Tensor = np.ndarray  # The other kind is used in the same ways.
else:
    Tensor = np.ndarray | DeviceTensor


def as_tensor(value: Any, dtype: Any = None) -> np.ndarray:
    """`np.asarray`, but a tensor on a GPU stays there."""
    if isinstance(value, DeviceTensor):
        return value if dtype is None else value.astype(dtype, copy=False)  # type: ignore[return-value]
    return np.asarray(value, dtype)


def root(array: np.ndarray) -> np.ndarray:
    """The array that holds the memory. Two arrays share storage when their roots are the same object."""
    while isinstance(array.base, Tensor):
        array = array.base
    return array


def storage(array: np.ndarray) -> np.ndarray:
    """All of the memory behind `array`, as bytes. Its root must be dense, as `adopt` and allocation guarantee."""
    if isinstance(array, DeviceTensor):
        owner: Any = root(array)
        return owner.window(np.dtype(np.uint8), (owner.nbytes,), (1,))
    return root(array).ravel("K").view(np.uint8)


def offset(array: np.ndarray) -> int:
    """Where `array` starts in its storage, in elements."""
    owner = root(array)
    if owner is array or not array.size:
        return 0
    return (_start(array) - _start(owner)) // array.itemsize


def _start(array: Any) -> int:
    return array.address if isinstance(array, DeviceTensor) else byte_bounds(array)[0]


def strides(array: np.ndarray) -> tuple[int, ...]:
    """Strides in elements."""
    return tuple(stride // array.itemsize for stride in array.strides)


def view(memory: np.ndarray, dtype: np.dtype, shape: Sequence[int], steps: Sequence[int], start: int = 0) -> np.ndarray:
    """A tensor over the bytes `memory`, with strides and offset in elements. Raises if it would reach outside them."""
    if 0 in shape:
        return np.empty_like(memory, dtype, shape=tuple(shape))
    size = dtype.itemsize
    if start < 0 or min(steps, default=0) < 0:
        raise ValueError("strides and offsets cannot be negative")
    if (start + sum((n - 1) * step for n, step in zip(shape, steps, strict=True)) + 1) * size > memory.nbytes:
        raise ValueError(f"shape {tuple(shape)}, strides {tuple(steps)} and offset {start} reach outside the storage")
    if isinstance(memory, DeviceTensor):
        return memory.window(dtype, shape, [step * size for step in steps], start * size)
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
        elif isinstance(value, Tensor):
            key = id(root(value))
            if key not in copies:
                copies[key] = storage(value).copy()
            value = relocate(value, copies[key])
        result.append(value)
    return result


def is_plain(array: np.ndarray) -> bool:
    """Whether `array` is row-major and fills its storage, so that its values alone describe it."""
    return array.flags.c_contiguous and (not array.size or root(array).nbytes == array.nbytes)


def is_window(array: np.ndarray) -> bool:
    """Whether `relocate` can rebuild it: from a dense root, whole-element forward strides and an offset."""
    owner = root(array)
    steps = array.strides if owner is array else (*array.strides, _start(array) - _start(owner))
    is_dense = isinstance(owner, DeviceTensor) or owner.flags.c_contiguous or owner.flags.f_contiguous
    return is_dense and array.dtype.isnative and all(step >= 0 and step % array.itemsize == 0 for step in steps)


def adopt(array: np.ndarray) -> np.ndarray:
    """Make a caller's array safe for this module: native byte order, whole-element forward strides, a dense root."""
    if isinstance(array, DeviceTensor):
        return array if is_window(array) else array.copy()
    if array.flags.aligned and is_window(array):
        return array
    return np.array(array, dtype=array.dtype.newbyteorder("=") if not array.dtype.isnative else None, order="C")
