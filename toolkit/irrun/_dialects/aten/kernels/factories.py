"""Ops that make tensors from numbers. Memory that torch leaves uninitialised is zero here, so that runs repeat.

`placement` takes the layout, device, pinning and memory format, which change no value.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel
from .conversion import convert, element, filled
from .memory import strided
from .promotion import COMPLEX64, FLOAT32, INT64, category, result_type

DType = np.dtype | None


def dtype_or(dtype: DType, default: np.dtype) -> np.dtype:
    return default if dtype is None else dtype


@kernel("aten.full.default")
def full(xp: Namespace, size: Sequence[int], fill_value: Any, *, dtype: DType, **placement: Any) -> Array:
    return filled(xp, tuple(size), fill_value, dtype_or(dtype, result_type(fill_value)))


@kernel("aten.new_full.default", widen=False)
def new_full(xp: Namespace, x: Array, size: Sequence[int], fill_value: Any, *, dtype: DType, **placement: Any) -> Array:
    return filled(xp, tuple(size), fill_value, dtype_or(dtype, x.dtype))


@kernel("aten.full_like.default", widen=False)
def full_like(xp: Namespace, x: Array, fill_value: Any, **options: Any) -> Array:
    return new_full(xp, x, x.shape, fill_value, **options)


def _with_value(function: Callable[..., Array], value: float) -> Callable[..., Array]:
    return lambda *args, **options: function(*args, value, **options)


kernel("aten.zeros.default", "aten.empty.memory_format")(_with_value(full, 0.0))
kernel("aten.ones.default")(_with_value(full, 1.0))
kernel("aten.new_zeros.default", "aten.new_empty.default", widen=False)(_with_value(new_full, 0))
kernel("aten.new_ones.default", widen=False)(_with_value(new_full, 1))
kernel("aten.zeros_like.default", "aten.empty_like.default", widen=False)(_with_value(full_like, 0))
kernel("aten.ones_like.default", widen=False)(_with_value(full_like, 1))


@kernel("aten.scalar_tensor.default")
def scalar_tensor(xp: Namespace, value: Any, *, dtype: DType, **placement: Any) -> Array:
    return filled(xp, (), value, dtype_or(dtype, FLOAT32))


@kernel("aten.empty_strided.default")
def empty_strided(
    xp: Namespace, size: Sequence[int], stride: Sequence[int], *, dtype: DType, **placement: Any
) -> Array:
    span = 0 if 0 in size else 1 + sum((n - 1) * step for n, step in zip(size, stride, strict=True))
    return strided(xp.zeros(span, dtype_or(dtype, FLOAT32)), size, stride)


@kernel("aten.new_empty_strided.default", widen=False)
def new_empty_strided(
    xp: Namespace, x: Array, size: Sequence[int], stride: Sequence[int], *, dtype: DType, **placement: Any
) -> Array:
    return empty_strided(xp, size, stride, dtype=dtype_or(dtype, x.dtype))


@kernel("aten.empty_permuted.default")
def empty_permuted(
    xp: Namespace, size: Sequence[int], order: Sequence[int], *, dtype: DType, **placement: Any
) -> Array:
    return xp.zeros([size[axis] for axis in order], dtype_or(dtype, FLOAT32)).transpose(tuple(np.argsort(order)))


@kernel("aten.eye.default", "aten.eye.m")
def eye(xp: Namespace, n: int, m: int | None = None, *, dtype: DType, **placement: Any) -> Array:
    return xp.eye(n, m, dtype=dtype_or(dtype, FLOAT32))


@kernel("aten.tril_indices.default")
def tril_indices(xp: Namespace, row: int, col: int, offset: int, *, dtype: DType, **placement: Any) -> Array:
    return xp.stack(xp.tril_indices(row, offset, col)).astype(dtype_or(dtype, INT64))


@kernel("aten.triu_indices.default")
def triu_indices(xp: Namespace, row: int, col: int, offset: int, *, dtype: DType, **placement: Any) -> Array:
    return xp.stack(xp.triu_indices(row, offset, col)).astype(dtype_or(dtype, INT64))


@kernel("aten.arange.start", "aten.arange.start_step")
def arange(xp: Namespace, start: Any, end: Any, step: Any = 1, *, dtype: DType, **placement: Any) -> Array:
    if not step or not math.isfinite(end - start) or (end - start) * step < 0:
        raise IrrunError(f"There is no range from {start} to {end} in steps of {step}.")
    whole = all(isinstance(number, int) for number in (start, end, step))
    dtype = dtype_or(dtype, INT64 if whole else FLOAT32)
    if dtype == INT64:
        start, end, step, whole = int(start), int(end), int(step), True
    count = -((start - end) // step) if whole else math.ceil((end - start) / step)
    if category(dtype) < 2:  # Narrower integers take their count from the numbers as given, fractions and all.
        return (int(start) + int(step) * xp.arange(count, dtype=xp.int64)).astype(dtype, copy=False)
    return convert(xp, start + step * xp.arange(count, dtype=xp.float64), dtype)


@kernel("aten.arange.default")
def arange_from_zero(xp: Namespace, end: Any, **options: Any) -> Array:
    return arange(xp, 0, end, **options)


_BOUNDS = ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")


def _spaced(xp: Namespace, start: Any, end: Any, steps: int) -> Array:
    """In double precision. Each half is counted from its own end, which decides how integers are truncated."""
    if steps == 1:
        return xp.full(1, start + 0.0)
    position, step = xp.arange(steps), (end - start) / (steps - 1)
    return xp.where(position < steps // 2, start + step * position, end - step * (steps - 1 - position))


def _spaced_dtype(start: Any, end: Any, dtype: DType) -> np.dtype:
    return dtype_or(dtype, COMPLEX64 if result_type(start, end).kind == "c" else FLOAT32)


@kernel(*(f"aten.linspace.{overload}" for overload in _BOUNDS))
def linspace(xp: Namespace, start: Any, end: Any, steps: int, *, dtype: DType, **placement: Any) -> Array:
    dtype = _spaced_dtype(start, end, dtype)
    start, end = (element(xp, bound, dtype).item() for bound in (start, end))
    return convert(xp, _spaced(xp, start, end, steps), dtype)


@kernel(*(f"aten.logspace.{overload}" for overload in _BOUNDS))
def logspace(xp: Namespace, start: Any, end: Any, steps: int, base: float, *, dtype: DType, **placement: Any) -> Array:
    dtype = _spaced_dtype(start, end, dtype)
    start, end = (element(xp, bound, dtype).item() for bound in (start, end))
    return convert(xp, base ** _spaced(xp, start, end, steps), dtype)
