"""Conversions between element types."""

from __future__ import annotations

import re

import ml_dtypes
import numpy as np
from onnx import TensorProto

from ...._formats.onnx.types import dtype_of
from ...._graph.types import is_float, is_integer, is_narrow
from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel


@kernel("onnx.Cast", widen=False)
def cast(xp: Namespace, x: Array, *, to: int | str, opset: int, saturate: int = 1, round_mode: str = "up") -> Array:
    dtype = dtype_of(TensorProto.DataType.Value(to) if isinstance(to, str) else to)
    return _convert(xp, x, dtype, saturate, round_mode, opset)


@kernel("onnx.CastLike", widen=False)
def cast_like(xp: Namespace, x: Array, like: Array, *, opset: int, saturate: int = 1, round_mode: str = "up") -> Array:
    return _convert(xp, x, like.dtype, saturate, round_mode, opset)


@kernel("onnx.BitCast", widen=False)
def bit_cast(xp: Namespace, x: Array, *, to: int) -> Array:
    dtype = dtype_of(to)
    if _bits(dtype) != _bits(x.dtype):
        raise IrrunError(f"{x.dtype} and {dtype} differ in width.")
    return x.view(dtype)


def _bits(dtype: np.dtype) -> int:
    return int(match[0]) if (match := re.search(r"\d+", dtype.name)) else 8 * dtype.itemsize


def _convert(xp: Namespace, x: Array, dtype: np.dtype, saturate: int, round_mode: str, opset: int) -> Array:
    if x.dtype == dtype:
        return x
    if _bits(x.dtype) < 8 or is_narrow(x.dtype):  # ml_dtypes does not convert among all of its own types.
        x = x.astype("float32" if is_float(x.dtype) else "int8")
    if dtype.kind == "O":
        return np.vectorize(_spelled, otypes=[object])(x.astype("int8") if x.dtype.kind == "b" else x, x.dtype)
    if x.dtype.kind == "O":
        x = _parsed(x, dtype)
    if dtype.name == "float8_e8m0fnu":
        return _powers_of_two(xp, x.astype("float64"), saturate, round_mode).view(dtype)
    if dtype.name.startswith("float8") and saturate:
        limit = float(ml_dtypes.finfo(dtype).max)
        wide = x.astype("float64")
        x = xp.clip(wide, -limit, limit)
        if opset < 24 and dtype.name.endswith("fnuz"):  # Until then these types took an infinity for a NaN.
            x = xp.where(xp.isinf(wide), xp.nan, x)
    return xp.asarray(x).astype(dtype)


def _spelled(number: float, dtype: np.dtype) -> str:
    if dtype.kind != "f":
        return str(number)
    text = np.format_float_positional(dtype.type(number), trim="-")
    return text.replace("inf", "INF").replace("nan", "NaN")


def _parsed(strings: Array, dtype: np.dtype) -> Array:
    if is_integer(dtype):  # Not through floats, which would lose the low bits of a large one.
        whole = [int(text) if text.strip().lstrip("+-").isdigit() else int(float(text)) for text in strings.flat]
        return np.array([number % 2**64 for number in whole], "uint64").reshape(strings.shape)
    return strings.astype("float64")


def _powers_of_two(xp: Namespace, x: Array, saturate: int, round_mode: str) -> Array:
    """The bits of a float8_e8m0fnu: the exponent plus 127, or 255 for NaN."""
    size = xp.abs(x)
    fraction, exponent = xp.frexp(xp.clip(size, 2.0**-127, 2.0**127))
    rounds_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    is_nan = xp.isnan(x) if saturate else ~((size >= 2.0**-127) & (size <= 2.0**127))
    return xp.where(is_nan, 255, exponent + 126 + rounds_up).astype("uint8")
