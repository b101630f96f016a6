"""Ops that give Python numbers, and the assertions that export leaves in a program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._graph import storage
from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel
from .conversion import convert
from .memory import has_format
from .promotion import result_type


@kernel("aten.sym_size.int", "aten.sym_size.default", "aten.size.int", widen=False)
def size(xp: Namespace, x: Array, dim: int | None = None) -> int | Sequence[int]:
    return x.shape if dim is None else x.shape[dim]


@kernel("aten.sym_stride.int", "aten.sym_stride.default", "aten.stride.int", widen=False)
def stride(xp: Namespace, x: Array, dim: int | None = None) -> int | Sequence[int]:
    return storage.strides(x) if dim is None else storage.strides(x)[dim]


@kernel("aten.sym_numel.default", "aten.numel.default", widen=False)
def numel(xp: Namespace, x: Array) -> int:
    return x.size


@kernel("aten.sym_storage_offset.default", widen=False)
def storage_offset(xp: Namespace, x: Array) -> int:
    return storage.offset(x)


@kernel("aten.sym_is_contiguous.default", widen=False)
def is_contiguous(xp: Namespace, x: Array, memory_format: str) -> bool:
    return has_format(x, memory_format)


@kernel("aten.is_same_size.default", widen=False)
def is_same_size(xp: Namespace, x: Array, other: Array) -> bool:
    return x.shape == other.shape


@kernel("aten.item.default", "aten._local_scalar_dense.default")
def item(xp: Namespace, x: Array) -> Any:
    return x.item()


@kernel("aten.is_nonzero.default")
def is_nonzero(xp: Namespace, x: Array) -> bool:
    return bool(x.item())


@kernel("aten.equal.default", widen=False)
def equal(xp: Namespace, x: Array, other: Array) -> bool:
    dtype = result_type(x, other)
    return x.shape == other.shape and bool((convert(xp, x, dtype) == convert(xp, other, dtype)).all())


@kernel("aten._assert_scalar.default")
def assert_scalar(xp: Namespace, condition: Any, message: str) -> None:
    if not condition:
        raise IrrunError(f"The program's assertion failed: {message}")


@kernel("aten._assert_async.default", "aten._assert_async.msg")
def assert_tensor(xp: Namespace, x: Array, message: str = "expected a tensor that is not zero") -> None:
    assert_scalar(xp, x.item(), message)


@kernel("aten._assert_tensor_metadata.default", widen=False)
def assert_tensor_metadata(
    xp: Namespace,
    x: Array,
    shape: Sequence[int] | None,
    strides: Sequence[int] | None,
    dtype: np.dtype | None,
    **placement: Any,
) -> None:
    if shape is not None:
        assert_scalar(xp, x.shape == tuple(shape), f"expected shape {tuple(shape)}, found {x.shape}")
    if strides is not None and x.size:  # NumPy does not keep the strides that no index ever multiplies.
        ours = storage.strides(x)
        agree = all(a == b or size == 1 for a, b, size in zip(ours, strides, x.shape, strict=True))
        assert_scalar(xp, agree, f"expected strides {tuple(strides)}, found {ours}")
    if dtype is not None:
        assert_scalar(xp, x.dtype == dtype, f"expected dtype {dtype}, found {x.dtype}")


@kernel("aten.sym_constrain_range.default")
def constrain_range(xp: Namespace, value: int, *, min: int | None, max: int | None) -> None:
    assert_scalar(xp, min is None or value >= min, f"expected at least {min}, found {value}")
    assert_scalar(xp, max is None or value <= max, f"expected at most {max}, found {value}")


@kernel("aten.sym_constrain_range_for_size.default")
def constrain_size(xp: Namespace, value: int, *, min: int | None, max: int | None) -> None:
    constrain_range(xp, value, min=min or 0, max=max)
