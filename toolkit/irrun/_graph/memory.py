"""Refuse tensors that would have the system kill the process, and with it the notebook."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .._support import quota as _quota
from .._support.errors import IrrunError
from .types import Dim, ScalarType, TensorType, TupleType, Type, UnrankedType, dtype_named

_memory = cache(_quota.memory)


def require_room(*declared: Any) -> None:
    """Raise unless tensors of these types fit in memory together."""
    size = sum(map(_bytes, declared))
    if size > _memory() // 2:
        what = f"A {declared[0]} takes" if len(declared) == 1 else f"These {len(declared)} tensors take"
        raise IrrunError(f"{what} {size >> 30:,} GiB, over half of this machine's memory.")


def allocatable(shape: Sequence[int], dtype: np.dtype) -> tuple[int, ...]:
    """A shape that came from attributes or values, and so may be anything, once it is known to fit in memory."""
    if min(shape, default=0) < 0:
        raise IrrunError(f"The shape {list(shape)} has a negative size.")
    require_room(TensorType(dtype.name, tuple(shape)))
    return tuple(shape)


def _bytes(declared: Any) -> int:
    if not isinstance(declared, TensorType):
        return 0
    size = dtype_named(declared.dtype).itemsize
    for extent in declared.shape:
        if isinstance(extent, int):
            size *= extent
    return size


def zeros(type: Type) -> Any:
    """A stand-in for a value of which only the type is known."""
    if isinstance(type, TupleType):
        return tuple(map(zeros, type.items))
    if isinstance(type, TensorType):
        require_room(type)
        shape = [size.hint or min(size.upper or 2, 2) if isinstance(size, Dim) else size for size in type.shape]
        return np.zeros(shape, dtype_named(type.dtype))
    if isinstance(type, UnrankedType):
        return np.zeros(1, dtype_named(type.dtype or "float32"))
    return {"int": 0, "float": 0.0, "bool": False}[type.kind] if isinstance(type, ScalarType) else None
