"""Dtypes, constants and limits on size, for the rewrites of ops that compute."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value

from ._axes import cast, widened

MOST_ELEMENTS = 2**26  # Of a table that compares or multiplies all pairs.


def op_name(op: Any) -> str:
    """`add` for `aten.add.Tensor`."""
    return str(op).split(".")[1]


def is_fixed(*sizes: Any) -> bool:
    """Whether the sizes are plain numbers, which a loop may count to. Dynamic ones are not."""
    return all(has_static_value(size) for size in sizes)


def is_too_large(*sizes: Any) -> bool:
    """Whether a table of these sizes takes too much memory. A dynamic size counts as one, so as to add no guard."""
    return math.prod([size for size in sizes if is_fixed(size)]) > MOST_ELEMENTS


def is_empty(x: Tensor) -> bool:
    return any(is_fixed(size) and size == 0 for size in x.shape)


def dtype_of(operand: Any) -> torch.dtype:
    if isinstance(operand, torch.Tensor):
        return operand.dtype
    if isinstance(operand, (bool, torch.SymBool)):
        return torch.bool
    if isinstance(operand, (int, torch.SymInt)):
        return torch.int64
    return torch.complex64 if isinstance(operand, complex) else torch.get_default_dtype()


def kind_of(dtype: torch.dtype) -> int:
    """Booleans, integers, floats and complex numbers, in that order."""
    return (dtype != torch.bool) + dtype.is_floating_point + 2 * dtype.is_complex


def common_dtype(*operands: Any) -> torch.dtype:
    """`torch.result_type`, which Dynamo cannot trace. Tensors of rank 0, then numbers, count only by their kind."""
    tensors = [each for each in operands if isinstance(each, torch.Tensor)]
    numbers = [each for each in operands if each is not None and not isinstance(each, torch.Tensor)]
    tiers = [[each for each in tensors if each.ndim], [each for each in tensors if not each.ndim], numbers]
    dtypes = [functools.reduce(torch.promote_types, map(dtype_of, tier)) for tier in tiers if tier]
    result = dtypes[0]
    for dtype in dtypes[1:]:
        if kind_of(dtype) > kind_of(result):
            result = torch.promote_types(result, dtype)
    return result


def as_tensors(dtype: torch.dtype, *operands: Any) -> list[Tensor]:
    """Tensors and numbers as tensors of one dtype."""
    device = [each.device for each in operands if isinstance(each, torch.Tensor)][0]  # noqa: RUF015
    return [as_tensor(each, dtype, device) for each in operands]


def as_tensor(operand: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    if isinstance(operand, torch.Tensor):
        return cast(operand, dtype)
    if isinstance(operand, float) and dtype == torch.float64:  # Exporters round a bare number to float32.
        return torch.tensor(operand, dtype=dtype, device=device)
    if kind_of(dtype) == 1:  # An integer that does not fit wraps round.
        return cast(torch.full((), operand, dtype=torch.int64, device=device), dtype)
    return torch.full((), operand, dtype=dtype, device=device)


def constant(value: float, like: Tensor) -> Any:
    """A number to compute with `like`. In float64 it is a tensor, since exporters round a bare number to float32."""
    return as_tensor(value, like.dtype, like.device) if like.dtype == torch.float64 else value


def in_floats(formula: Callable[..., Tensor], *operands: Any) -> Any:
    """Apply a formula as a floating-point op would: integers become floats, and narrow floats are computed wide."""
    dtype = common_dtype(*operands)
    if dtype.is_complex:
        return NotImplemented
    if not dtype.is_floating_point:
        dtype = torch.get_default_dtype()
    return cast(formula(*as_tensors(torch.promote_types(dtype, torch.float32), *operands)), dtype)


def summable(x: Tensor, dtype: torch.dtype | None) -> tuple[Tensor, torch.dtype]:
    """`x` as a sum or a product accumulates it, and the dtype of the result."""
    if dtype is None:
        dtype = x.dtype if kind_of(x.dtype) > 1 else torch.int64
    x = cast(x, dtype)
    return widened(x) if kind_of(dtype) > 1 else cast(x, torch.int64), dtype


def comparable(x: Tensor) -> Tensor:
    """The same values in a dtype that every compiler can compare and select."""
    return x.int() if x.dtype in (torch.bool, torch.uint8, torch.int8, torch.int16) else widened(x)


def extreme(dtype: torch.dtype, largest: bool) -> float:
    """The largest or the smallest value of a dtype."""
    if dtype.is_floating_point:
        return math.inf if largest else -math.inf
    return torch.iinfo(dtype).max if largest else torch.iinfo(dtype).min


def rows_of(x: Tensor, dim: int | Sequence[int] | None, keepdim: bool = False) -> Tensor:
    """`x` with the axes that a reduction removes made into one, the last. None, or an empty list, stands for all."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    reduced = sorted([each % x.ndim for each in dims]) if x.ndim else []
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    shape = [1 if axis in reduced else x.shape[axis] for axis in range(x.ndim) if keepdim or axis in kept]
    length = math.prod([x.shape[axis] for axis in reduced])
    if kept + reduced != list(range(x.ndim)):
        x = x.permute(kept + reduced)
    return x if len(reduced) == 1 and not keepdim else x.reshape([*shape, length])


def from_rows(rows: Tensor, dim: int, like: Tensor) -> Tensor:
    """Undo `rows_of(like, dim)`."""
    if like.ndim == 0:
        return rows.reshape(())
    return rows if dim in (-1, like.ndim - 1) else rows.movedim(-1, dim).contiguous()


def any_of(flags: Tensor) -> Tensor:
    """Whether any of the last axis is true, by a sum: reductions of booleans are often missing."""
    return flags.int().sum(-1, dtype=torch.int32) > 0


def largest_of(rows: Tensor, largest: bool = True) -> Tensor:
    """The largest or the smallest of each row, and NaN if it has one, which the maximum of many compilers skips."""
    best = rows.amax(-1) if largest else rows.amin(-1)
    if not rows.is_floating_point():
        return best
    return torch.where(any_of(rows != rows), math.nan, best)
