"""Subscripts on a GPU. CuPy wraps an index that is out of range, and lets any one of equal indices win a write."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..._graph.storage import DeviceTensor, NeedsHost
from .casts import computed_as

_ATOMIC = ("int32", "uint32", "uint64", "float32", "float64")
_BOUNDS = (int, type(None))
_EXTREMES = {"maximum": "maximum", "minimum": "minimum", "fmax": "maximum", "fmin": "minimum"}


def read(x: Any, key: Any) -> Any:
    key = _checked(x, key)
    result = x.device.call(operator.getitem, x, key, gives=x.dtype)
    is_element = not result.ndim and not any(item is ... for item in key)
    return result.copy() if is_element else result  # NumPy gives a scalar, which `+=` would not change in place.


def write(x: Any, key: Any, value: Any) -> None:
    if getattr(key, "dtype", None) == np.bool_ and not key.ndim:
        if key:
            write(x, ..., value)
        return
    key, value = _checked(x, key), x.device.tensor(value, x.dtype)
    x.device.call(operator.setitem, x, key, value)
    if value.size > 1 and any(isinstance(item, DeviceTensor) for item in key):
        stored = x.device.call(operator.getitem, x, key, gives=x.dtype)
        if not ((stored == value) | ((stored != stored) & (value != value))).all():
            raise NeedsHost("It writes different values to one place, and a GPU may keep any of them.")


def combine_at(device: Any, ufunc: np.ufunc, x: Any, key: Any, values: Any) -> None:
    name = ufunc.__name__
    if not isinstance(x, DeviceTensor) or name not in ("add", *_EXTREMES):
        raise NeedsHost(f"CuPy cannot scatter with {name}.")
    target: Any = x
    key, values = _checked(target, key), device.tensor(values, target.dtype)
    if name in _EXTREMES and target.dtype.kind == "f" and computed_as(target.dtype) == target.dtype:
        # CuPy's atomic extremes drop NaNs, flush subnormals, and round float64 to float32.
        is_nan_last = name in ("maximum", "fmin")
        ranks = _ranks(target, is_nan_last)
        device.call(f"{_EXTREMES[name]}.at", ranks, key, _ranks(values, is_nan_last))
        sign = 1 << 8 * target.itemsize - 1
        target[...] = np.where(ranks >= sign, ranks ^ sign, ~ranks).view(target.dtype)
        return
    name = _EXTREMES.get(name, name)
    if name != "add" and target.dtype == np.int64:
        ranks = target.view(np.uint64) ^ 1 << 63
        device.call(f"{name}.at", ranks, key, values.view(np.uint64) ^ 1 << 63)
        target[...] = (ranks ^ 1 << 63).view(np.int64)
        return
    if target.dtype.kind in "biu" and target.itemsize < 4:  # CUDA has no atomic operation on so few bits.
        wide = target.astype(np.int32)
        device.call(f"{name}.at", wide, key, values.astype(np.int32))
        target[...] = wide
        return
    if name == "add" and target.dtype == np.int64:  # The bits of a sum do not depend on the sign.
        target, values = target.view(np.uint64), values.view(np.uint64)
    if computed_as(target.dtype) != target.dtype or target.dtype.name not in _ATOMIC:
        raise NeedsHost(f"CuPy cannot scatter {target.dtype.name} with {name}.")
    device.call(f"{name}.at", target, key, values)


def _ranks(x: Any, is_nan_last: bool) -> Any:
    """Unsigned integers in the order of the floats."""
    bits, sign = x.view(f"u{x.itemsize}"), 1 << 8 * x.itemsize - 1
    return np.where(np.isnan(x), 2 * sign - 1 if is_nan_last else 0, np.where(bits >= sign, ~bits, bits | sign))


def take(device: Any, a: Any, indices: Any, axis: int | None = None) -> Any:
    x, indices = device.tensor(a), device.tensor(indices, np.int64)
    _require_in_range(indices, x.size if axis is None else x.shape[axis])
    return device.call("take", x, indices, axis, gives=x.dtype)


def take_along_axis(device: Any, arr: Any, indices: Any, axis: int = -1) -> Any:
    return device.tensor(arr)[_along(device, arr.shape, indices, axis)]


def put_along_axis(device: Any, arr: Any, indices: Any, values: Any, axis: int) -> None:
    arr[_along(device, arr.shape, indices, axis)] = values


def compress(device: Any, condition: Any, a: Any, axis: int | None = None) -> Any:
    return take(device, a, np.nonzero(device.tensor(condition))[0], axis)


def _along(device: Any, shape: tuple[int, ...], indices: Any, axis: int) -> tuple[Any, ...]:
    if indices.ndim != len(shape):
        raise ValueError("the indices and the array must have one rank")
    key = list(device.xp.indices(shape, sparse=True))
    key[axis] = indices
    return tuple(key)


def _checked(x: Any, key: Any) -> tuple[Any, ...]:
    """With int64 arrays for every mask and list, since CuPy takes only one mask, and no arrays beside it."""
    if type(key) is tuple and all(map(_is_basic, key)):
        return key
    items: list[Any] = []
    sizes: dict[int, int] = {}
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, slice):
            items.append(slice(*(n if n is None else operator.index(n) for n in (item.start, item.stop, item.step))))
        elif item is None or item is ... or type(item) is int:
            items.append(item)
        elif (index := item if hasattr(item, "dtype") else np.asarray(item)).dtype != bool:
            if index.size and index.dtype.kind not in "iu":
                raise IndexError("an index must be an integer or a boolean")
            items.append(x.device.tensor(index, np.int64) if index.ndim else int(index))
        elif index.ndim:
            sizes.update(enumerate(index.shape, len(items)))
            items += np.nonzero(x.device.tensor(index))
        else:
            raise NeedsHost("It takes a mask of rank 0.")
    if any(isinstance(item, DeviceTensor) for item in items):
        _require_fit(x.shape, items, sizes)
    return tuple(items)


def _is_basic(item: Any) -> bool:
    if type(item) is slice:
        return type(item.start) in _BOUNDS and type(item.stop) in _BOUNDS and type(item.step) in _BOUNDS
    return item is ... or type(item) in _BOUNDS


def _require_fit(shape: tuple[int, ...], items: list[Any], masked: dict[int, int]) -> None:
    axis, skipped = 0, len(shape) - sum(item is not None and item is not ... for item in items)
    for position, item in enumerate(items):
        if position in masked and masked[position] != shape[axis]:
            raise IndexError("a mask does not fit its axis")
        if position not in masked and isinstance(item, DeviceTensor | int):
            _require_in_range(item, shape[axis])
        axis += skipped if item is ... else item is not None


def _require_in_range(index: Any, size: int) -> None:
    if np.any((index < -size) | (index >= size)):
        raise IndexError(f"an index is out of bounds for size {size}")
