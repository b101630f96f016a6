"""How torch stores a tensor or a Python number in another dtype."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...._graph.types import finfo, is_float, is_inexact, is_narrow
from ...._support.errors import IrrunError
from ...registry import Array, Namespace
from . import releases
from .promotion import FLOAT32, INT64, cast


def convert(xp: Namespace, x: Any, dtype: np.dtype) -> Array:
    x = xp.asarray(x)
    if x.dtype == dtype:
        return x
    if is_narrow(x.dtype) or is_narrow(dtype):
        x = cast(xp, x, FLOAT32)  # Torch rounds float64 twice on its way to a narrow float; NumPy would round once.
    if dtype.name == "float8_e4m3fn" and releases.float8_saturates():  # ml_dtypes gives NaN.
        x = x.clip(-448, 448)
    if dtype == np.uint8 and is_inexact(x.dtype):
        x = cast(xp, x, INT64)  # So that negative values wrap on every processor.
    return cast(xp, x, dtype)


def element(xp: Namespace, value: Any, dtype: np.dtype) -> Array:
    """A number, or a tensor that holds one, as an element of `dtype`. As in torch, one that overflows is an error."""
    number = value.item() if hasattr(value, "item") else value
    if not _fits(number, dtype):
        raise IrrunError(f"The value {number} cannot be converted to {dtype.name} without overflow.")
    return convert(xp, number, dtype)


def filled(xp: Namespace, shape: tuple[int, ...], value: Any, dtype: np.dtype) -> Array:
    # Torch lets a lone narrow float overflow to infinity, for the sake of `where(mask, x, -1e9)`.
    store = convert if math.prod(shape) == 1 and is_narrow(dtype) else element
    return xp.full(shape, store(xp, value, dtype), dtype)


def _fits(number: Any, dtype: np.dtype) -> bool:
    if dtype.kind == "b":
        return True
    if number.imag and dtype.kind != "c":
        return False
    if dtype.kind == "c" or is_float(dtype):
        largest = float(finfo(dtype).max)
        return all(abs(part) <= largest or not math.isfinite(part) for part in (number.real, number.imag))
    limits = np.iinfo(dtype)
    wraps = dtype.kind == "u" and isinstance(number, int)
    return bool((-limits.max if wraps else limits.min) <= number.real <= limits.max)
