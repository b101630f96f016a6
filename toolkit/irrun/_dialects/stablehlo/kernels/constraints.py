"""The spec's constraints, where NumPy would instead broadcast, wrap around or truncate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._graph.types import TensorType, dtype_named, is_integer
from ...._support.errors import IrrunError
from ...registry import Array, Namespace

Ints = Sequence[int]


def require(condition: Any, message: str) -> None:
    if not condition:
        raise IrrunError(message)


def require_axes(name: str, axes: Ints, rank: int) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
        raise IrrunError(f"{name} must be distinct axes of a tensor of rank {rank}, not {list(axes)}.")


def require_lengths(length: int, **lists: Sequence[Any]) -> None:
    for name, items in lists.items():
        if len(items) != length:
            raise IrrunError(f"{name} has {len(items)} item(s) where {length} are needed.")


def require_same(what: str, items: Sequence[Any]) -> None:
    if any(item != items[0] for item in items):
        raise IrrunError(f"{what} must be the same, but are {' and '.join(map(str, items))}.")


def static_shape(declared: Any) -> tuple[int, ...]:
    if not isinstance(declared, TensorType) or declared.is_dynamic:
        raise IrrunError(f"Nothing says which shape its result of type {declared} has.")
    return tuple(size for size in declared.shape if isinstance(size, int))


def element_type(declared: Any) -> np.dtype:
    require(getattr(declared, "dtype", None), f"Its result of type {declared} has no element type.")
    return dtype_named(declared.dtype)


def other_axes(rank: int, *taken: Ints) -> list[int]:
    return [axis for axis in range(rank) if not any(axis in axes for axes in taken)]


def as_indices(xp: Namespace, array: Array) -> Array:
    """As int64, saturated so that adding an offset cannot overflow."""
    require(is_integer(array.dtype), f"Indices and sizes must be integers, not {array.dtype.name}.")
    if array.dtype.itemsize == 8:
        array = xp.clip(array, 0 if array.dtype.kind == "u" else -(1 << 62), 1 << 62)
    return array.astype("int64")


def as_ints(array: Array, rank: int = 1) -> Any:
    """An operand that stands for an attribute: an int, or nested lists of them."""
    require(array.ndim == rank, f"An operand that holds sizes or indices has rank {array.ndim}, not {rank}.")
    return as_indices(np, array).tolist()
