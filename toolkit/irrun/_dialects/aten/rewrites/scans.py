"""Running sums, products and extremes: by shifts for a fixed length, and by a triangular mask for any."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast, positions
from ._numbers import (
    comparable,
    extreme,
    from_rows,
    in_floats,
    is_empty,
    is_fixed,
    is_too_large,
    largest_of,
    rows_of,
    summable,
)
from .exponentials import logaddexp_of
from .reductions import logsumexp_of, product_of

BY_SHIFTS = "written as shifts that double in length"
BY_MASK = "written as a reduction under a triangular mask"


def scanned(rows: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """The running result of an associative function along the last axis, in a logarithmic number of steps."""
    step = 1
    while step < rows.shape[-1]:
        rows = torch.cat([rows[..., :step], combine(rows[..., :-step], rows[..., step:])], -1)
        step *= 2
    return rows if step > 1 else rows.clone()


def prefixes(rows: Tensor, fill: float) -> Tensor:
    """For each element its row, with `fill` in place of all that comes after it."""
    index = positions(rows.shape[-1], rows)
    return torch.where(index <= index.unsqueeze(1), rows.unsqueeze(-2), fill)


@rewrite(BY_SHIFTS, "aten.cumsum.default")
def cumsum_by_shifts(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    rows, dtype = summable(rows_of(x, dim), dtype)
    if not is_fixed(rows.shape[-1]):
        return NotImplemented
    return cast(from_rows(scanned(rows, torch.add), dim, x), dtype)


@rewrite(BY_MASK, "aten.cumsum.default")
def cumsum_by_mask(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    rows, dtype = summable(rows_of(x, dim), dtype)
    if is_too_large(*rows.shape, rows.shape[-1]):
        return NotImplemented
    return cast(from_rows(prefixes(rows, 0).sum(-1), dim, x), dtype)


@rewrite(BY_SHIFTS, "aten.cumprod.default")
def cumprod_by_shifts(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    rows, dtype = summable(rows_of(x, dim), dtype)
    if not is_fixed(rows.shape[-1]):
        return NotImplemented
    return cast(from_rows(scanned(rows, torch.mul), dim, x), dtype)


@rewrite(BY_MASK, "aten.cumprod.default")
def cumprod_by_mask(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    rows, dtype = summable(rows_of(x, dim), dtype)
    if is_too_large(*rows.shape, rows.shape[-1]):
        return NotImplemented
    return cast(from_rows(prefixes(rows, 1).prod(-1), dim, x), dtype)


@rewrite("written as a running sum of logarithms", "aten.cumprod.default", lossy=True)
def cumprod_by_logarithms(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    rows, dtype = summable(rows_of(x, dim), dtype)
    if not dtype.is_floating_point:
        return NotImplemented
    return cast(from_rows(product_of(rows, torch.cumsum), dim, x), dtype)


@rewrite(BY_SHIFTS, "aten.logcumsumexp.default", "aten._logcumsumexp.default")
def logcumsumexp_by_shifts(x: Tensor, dim: int) -> Any:
    rows = rows_of(x, dim)
    if not is_fixed(rows.shape[-1]):
        return NotImplemented
    return in_floats(lambda rows: from_rows(scanned(rows, logaddexp_of), dim, x), rows)


@rewrite(BY_MASK, "aten.logcumsumexp.default", "aten._logcumsumexp.default")
def logcumsumexp_by_mask(x: Tensor, dim: int) -> Any:
    rows = rows_of(x, dim)
    if is_too_large(*rows.shape, rows.shape[-1]):
        return NotImplemented
    return in_floats(lambda rows: from_rows(logsumexp_of(prefixes(rows, -math.inf)), dim, x), rows)


def running_extreme(x: Tensor, dim: int, largest: bool, by_shifts: bool) -> Any:
    """The values, and the last place that each was seen at. NaN beats all else."""
    rows = comparable(rows_of(x, dim))
    if is_empty(rows):
        return NotImplemented
    if by_shifts and is_fixed(rows.shape[-1]):
        values = scanned(rows, lambda a, b: torch.where((b >= a if largest else b <= a) | (b != b), b, a))
    elif not by_shifts and not is_too_large(*rows.shape, rows.shape[-1]):
        values = largest_of(prefixes(rows, extreme(rows.dtype, not largest)), largest)
    else:
        return NotImplemented
    places = torch.where((rows == values) | (rows != rows), positions(rows.shape[-1], rows).int(), 0)
    places = scanned(places, torch.maximum) if by_shifts else prefixes(places, 0).amax(-1)
    return cast(from_rows(values, dim, x), x.dtype), from_rows(places.long(), dim, x)


@rewrite(BY_SHIFTS, "aten.cummax.default")
def cummax_by_shifts(x: Tensor, dim: int) -> Any:
    return running_extreme(x, dim, largest=True, by_shifts=True)


@rewrite(BY_MASK, "aten.cummax.default")
def cummax_by_mask(x: Tensor, dim: int) -> Any:
    return running_extreme(x, dim, largest=True, by_shifts=False)


@rewrite(BY_SHIFTS, "aten.cummin.default")
def cummin_by_shifts(x: Tensor, dim: int) -> Any:
    return running_extreme(x, dim, largest=False, by_shifts=True)


@rewrite(BY_MASK, "aten.cummin.default")
def cummin_by_mask(x: Tensor, dim: int) -> Any:
    return running_extreme(x, dim, largest=False, by_shifts=False)
