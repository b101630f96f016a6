"""Conversions between dtypes on a GPU, which need not know ml_dtypes' types: it holds their bits."""

from __future__ import annotations

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from ..._graph.storage import NeedsHost
from ..._graph.types import is_narrow
from . import single

FLOAT32, FLOAT64, _BFLOAT16 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(ml_dtypes.bfloat16)


@cache
def held_as(dtype: np.dtype) -> np.dtype:
    if dtype.type.__module__ != "numpy" and dtype.itemsize <= 4:
        return np.dtype(f"u{dtype.itemsize}")
    if dtype.type.__module__ != "numpy" or dtype.kind not in "biufc":
        raise NeedsHost(f"A GPU holds no tensors of {'strings' if dtype.kind in 'OSU' else dtype.name}.")
    return dtype


@cache
def computed_as(dtype: np.dtype) -> np.dtype:
    if is_narrow(dtype):
        return FLOAT32
    if held_as(dtype) != dtype:
        raise NeedsHost(f"CuPy has no arithmetic on {dtype.name}.")
    return dtype


def converted(x: Any, dtype: np.dtype) -> Any:
    if held_as(x.dtype) != x.dtype:
        return _decoded(x).astype(dtype, copy=False)
    if dtype == _BFLOAT16:
        return _bfloat16(x.astype(FLOAT32, copy=False))
    if held_as(dtype) != dtype:
        raise NeedsHost(f"CuPy cannot round to {dtype.name}.")
    if x.dtype.kind == "c" and dtype.kind != "c":
        return x != 0 if dtype.kind == "b" else x.real.astype(dtype)
    if (x.dtype, dtype) in ((FLOAT32, FLOAT64), (FLOAT64, FLOAT32)):
        return single.converted(x, dtype)
    if x.dtype == FLOAT32 and dtype.kind == "b":
        return x != 0
    if x.dtype.kind == "f" and dtype.kind in "iu" and (dtype.itemsize < 4 or dtype == np.uint32):
        x = x.astype(np.int64)  # Out of range CUDA saturates, where the host wraps.
    return x.device.call("ndarray.astype", x, dtype)


def _decoded(x: Any) -> Any:
    """As float32, which holds every value of these types."""
    if x.itemsize > 2:
        raise NeedsHost(f"CuPy cannot convert {x.dtype.name}.")
    bits = x.view(held_as(x.dtype))
    if x.dtype == _BFLOAT16:
        return (bits.astype(np.uint32) << 16).view(FLOAT32)
    with np.errstate(all="ignore"):
        table = np.arange(256**x.itemsize, dtype=bits.dtype).view(x.dtype).astype(FLOAT32)
    return x.device.call("take", table, bits.astype(np.int32))


def _bfloat16(x: Any) -> Any:
    """To nearest, ties to even. Adding to a NaN's bits could make an infinity or a zero of it."""
    bits = x.view(np.uint32)
    high = bits >> 16
    rounded = np.where(np.isnan(x), high & 0x8000 | 0x7FC0, (bits + (high & 1) + 0x7FFF) >> 16)
    return rounded.astype(np.uint16).view(_BFLOAT16)
