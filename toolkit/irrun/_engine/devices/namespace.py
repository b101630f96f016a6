"""The `xp` of a GPU. NumPy's functions follow their operands there, so only those that make arrays differ."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import single
from .array import Array
from .casts import computed_as, held_as
from .functions import plain

# Tables that depend on no tensor. They are small, and made on the host they have NumPy's very values.
_TABLES = ("eye", "linspace", "tril_indices", "triu_indices")


class Namespace:
    ndarray = Array

    def __init__(self, device: Any) -> None:
        self.device = device
        self.lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=self._as_strided))

    def __getattr__(self, name: str) -> Any:
        if name in _TABLES:
            return lambda *args, **kwargs: self._sent(getattr(np, name)(*plain(args), **kwargs))
        return getattr(np, name)

    def asarray(self, value: Any, dtype: Any = None) -> Array:
        return self.device.tensor(value, dtype)

    def array(self, value: Any, dtype: Any = None) -> Array:
        return self.asarray(value, dtype).copy("K")

    def ascontiguousarray(self, value: Any, dtype: Any = None) -> Array:
        array = self.asarray(value, dtype)
        return (array if array.flags.c_contiguous else array.copy()) if array.ndim else array.reshape(1)

    def empty(self, shape: Any, dtype: Any = float) -> Array:
        return self.device.call("empty", plain(shape), held_as(np.dtype(dtype)), gives=np.dtype(dtype))

    def zeros(self, shape: Any, dtype: Any = float) -> Array:
        return self.device.call("zeros", plain(shape), held_as(np.dtype(dtype)), gives=np.dtype(dtype))

    def ones(self, shape: Any, dtype: Any = float) -> Array:
        return self.full(shape, 1, dtype)

    def full(self, shape: Any, fill_value: Any, dtype: Any = None) -> Array:
        value = self.asarray(fill_value, dtype)
        result = self.empty(shape, value.dtype)
        result[...] = value
        return result

    def arange(self, *bounds: Any, dtype: Any = None) -> Array:
        bounds = plain(bounds)
        if not all(type(each) is int for each in bounds) or (dtype and computed_as(np.dtype(dtype)).kind == "b"):
            return self.asarray(np.arange(*bounds, dtype=dtype))
        return self.asarray(self.device.call("arange", *bounds, dtype=np.int64), dtype)

    def indices(self, dimensions: Any, *, sparse: bool = False) -> Any:
        rank = len(dimensions)
        lines = [
            self.arange(n).reshape([n if i == axis else 1 for i in range(rank)]) for axis, n in enumerate(dimensions)
        ]
        if sparse:
            return tuple(lines)
        return np.stack(np.broadcast_arrays(*lines)) if lines else self.empty(0, np.int64)

    def tri(self, rows: int, columns: int | None = None, k: int = 0, dtype: Any = float) -> Array:
        return self.asarray(self.arange(rows)[:, None] + k >= self.arange(rows if columns is None else columns), dtype)

    def fused(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        return single.fused(self, function, operands)

    def _as_strided(self, x: Any, shape: Any, strides: Any, writeable: bool = True) -> Array:
        return self.asarray(x).window(x.dtype, shape, strides)

    def _sent(self, value: Any) -> Any:
        return tuple(map(self.asarray, value)) if isinstance(value, tuple) else self.asarray(value)
