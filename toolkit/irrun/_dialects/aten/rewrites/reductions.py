"""Reductions in terms of sums and plain maxima over one axis, or of elementwise ops alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast, positions, widened
from ._numbers import any_of, comparable, in_floats, is_empty, is_fixed, largest_of, op_name, rows_of, summable

Dims = int | Sequence[int] | None

BY_HALVES = "written as elementwise ops on halves"
BY_SUMS = "written with plain sums"
BY_MAXIMUM = "written with a plain maximum and comparisons"


def folded(rows: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Reduce the last axis by combining its halves again and again."""
    while rows.shape[-1] > 1:
        half = rows.shape[-1] // 2
        pairs = combine(rows[..., :half], rows[..., half : 2 * half])
        rows = torch.cat([pairs, rows[..., -1:]], -1) if rows.shape[-1] % 2 else pairs
    return rows[..., 0].clone()


def can_fold(rows: Tensor) -> bool:
    return is_fixed(rows.shape[-1]) and rows.shape[-1] > 0


@rewrite(BY_HALVES, "aten.sum.default", "aten.sum.dim_IntList")
def sum_by_halves(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    rows, dtype = summable(rows_of(x, dim, keepdim), dtype)
    return cast(folded(rows, torch.add), dtype) if can_fold(rows) else NotImplemented


@rewrite("written as a product with a vector of ones", "aten.sum.default", "aten.sum.dim_IntList")
def sum_by_matmul(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    rows, dtype = summable(rows_of(x, dim, keepdim), dtype)
    return cast((rows @ rows.new_ones(rows.shape[-1], 1)).squeeze(-1), dtype)


@rewrite("written as a sum over one axis and a division", "aten.mean.default", "aten.mean.dim")
def mean_by_sum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    rows = rows_of(x, dim, keepdim)
    dtype = dtype or x.dtype
    return cast(cast(rows, torch.promote_types(dtype, torch.float32)).sum(-1) / rows.shape[-1], dtype)


@rewrite(BY_HALVES, "aten.prod.default", "aten.prod.dim_int")
def prod_by_halves(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    rows, dtype = summable(rows_of(x, dim, keepdim), dtype)
    return cast(folded(rows, torch.mul), dtype) if can_fold(rows) else NotImplemented


def product_of(rows: Tensor, add_up: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Multiply along the last axis by adding logarithms, and counting the negative factors."""
    negatives = add_up(cast(rows < 0, rows.dtype), -1)
    sign = 1 - 2 * (negatives - 2 * (negatives / 2).floor())
    return sign * add_up(rows.abs().log(), -1).exp()


@rewrite("written as a sum of logarithms", "aten.prod.default", "aten.prod.dim_int", lossy=True)
def prod_by_logarithms(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    rows, dtype = summable(rows_of(x, dim, keepdim), dtype)
    return cast(product_of(rows, torch.sum), dtype) if dtype.is_floating_point else NotImplemented


def selected(a: Tensor, b: Tensor, largest: bool) -> Tensor:
    """The larger or the smaller, and NaN if either is."""
    wins = a > b if largest else a < b
    return torch.where(wins | (a != a) if a.is_floating_point() else wins, a, b)


@rewrite(BY_HALVES, "aten.amax.default", "aten.max.default")
def amax_by_halves(x: Tensor, dim: Dims = (), keepdim: bool = False) -> Any:
    rows = comparable(rows_of(x, dim, keepdim))
    return cast(folded(rows, lambda a, b: selected(a, b, True)), x.dtype) if can_fold(rows) else NotImplemented


@rewrite(BY_HALVES, "aten.amin.default", "aten.min.default")
def amin_by_halves(x: Tensor, dim: Dims = (), keepdim: bool = False) -> Any:
    rows = comparable(rows_of(x, dim, keepdim))
    return cast(folded(rows, lambda a, b: selected(a, b, False)), x.dtype) if can_fold(rows) else NotImplemented


@rewrite("taken over one axis, with a test for NaN", "aten.amax.default", "aten.max.default")
def amax_of_rows(x: Tensor, dim: Dims = (), keepdim: bool = False) -> Any:
    return cast(largest_of(comparable(rows_of(x, dim, keepdim))), x.dtype)


@rewrite("taken over one axis, with a test for NaN", "aten.amin.default", "aten.min.default")
def amin_of_rows(x: Tensor, dim: Dims = (), keepdim: bool = False) -> Any:
    return cast(largest_of(comparable(rows_of(x, dim, keepdim)), largest=False), x.dtype)


@rewrite(BY_MAXIMUM, "aten.aminmax.default")
def aminmax_apart(x: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Any:
    return amin_of_rows(x, dim, keepdim), amax_of_rows(x, dim, keepdim)


def first_place(flags: Tensor) -> Tensor:
    """Where the last axis is first true."""
    length = flags.shape[-1]
    return length - (flags.int() * (length - positions(length, flags)).int()).amax(-1).long()


def best_of(rows: Tensor, largest: bool) -> tuple[Tensor, Tensor]:
    """The largest or smallest of each row, and its first place."""
    values = comparable(rows)
    best = largest_of(values, largest)
    return cast(best, rows.dtype), first_place((values == best.unsqueeze(-1)) | (values != values))


@rewrite(BY_MAXIMUM, "aten.max.dim")
def max_with_place(x: Tensor, dim: int, keepdim: bool = False) -> Any:
    return best_of(rows_of(x, dim, keepdim), largest=True)


@rewrite(BY_MAXIMUM, "aten.min.dim")
def min_with_place(x: Tensor, dim: int, keepdim: bool = False) -> Any:
    return best_of(rows_of(x, dim, keepdim), largest=False)


@rewrite(BY_MAXIMUM, "aten.argmax.default")
def argmax_by_maximum(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return best_of(rows_of(x, dim, keepdim), largest=True)[1]


@rewrite(BY_MAXIMUM, "aten.argmin.default")
def argmin_by_minimum(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return best_of(rows_of(x, dim, keepdim), largest=False)[1]


def as_truth(x: Tensor, flags: Tensor) -> Tensor:
    """`any` and `all` of bytes give bytes."""
    return cast(flags, torch.uint8) if x.dtype == torch.uint8 else flags


@rewrite(BY_SUMS, "aten.any.default", "aten.any.dim", "aten.any.dims")
def any_by_count(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    if isinstance(dim, (list, tuple)) and not dim:
        return as_truth(x, comparable(x) != 0)
    return as_truth(x, any_of(comparable(rows_of(x, dim, keepdim)) != 0))


@rewrite(BY_SUMS, "aten.all.default", "aten.all.dim", "aten.all.dims")
def all_by_count(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    if isinstance(dim, (list, tuple)) and not dim:
        return as_truth(x, comparable(x) != 0)
    return as_truth(x, ~any_of(comparable(rows_of(x, dim, keepdim)) == 0))


@rewrite(BY_SUMS, "aten.count_nonzero.default", "aten.count_nonzero.dim_IntList")
def count_nonzero_by_sum(x: Tensor, dim: Dims = None) -> Any:
    return (comparable(rows_of(x, dim)) != 0).long().sum(-1)


@rewrite(BY_SUMS, "aten.nansum.default")
def nansum_by_sum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    rows = rows_of(x, dim, keepdim)
    rows, dtype = summable(torch.where(rows == rows, rows, torch.zeros_like(rows)), dtype)
    return cast(rows.sum(-1), dtype)


@rewrite(BY_SUMS, "aten.nanmean.default")
def nanmean_by_sum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Any:
    rows, dtype = summable(rows_of(x, dim, keepdim), dtype)
    return cast(torch.where(rows == rows, rows, 0).sum(-1) / cast(rows == rows, rows.dtype).sum(-1), dtype)


def moments_of(rows: Tensor, correction: float = 0) -> tuple[Tensor, Tensor]:
    """The variance and the mean of each row, in two passes, which lose nothing to a large mean."""
    mean = rows.sum(-1) / rows.shape[-1]
    centred = rows - mean.unsqueeze(-1)
    return (centred * centred).sum(-1) / torch.sym_max(rows.shape[-1] - correction, 0), mean


def root_of(x: Tensor) -> Tensor:
    """The square root, with a gradient of zero at zero, as norms and deviations have."""
    return torch.where(x == 0, 0, torch.where(x == 0, 1, x).sqrt())


def all_spellings(*names: str) -> list[str]:
    return [f"aten.{name}.{overload}" for name in names for overload in ("default", "dim", "correction")]


@rewrite(BY_SUMS, *all_spellings("var", "std"))
@rewrite(BY_SUMS, *all_spellings("var_mean", "std_mean"), caveat="gives an infinite mean where the op may give NaN")
def variance_by_sums(
    op: Any, x: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
) -> Any:
    if x.is_complex():
        return NotImplemented
    if isinstance(dim, bool):  # The spelling without axes.
        dim, unbiased = None, dim
    rows = widened(rows_of(x, dim, keepdim))
    spread, mean = moments_of(rows, int(unbiased) if correction is None else correction)
    spread = cast(root_of(spread) if "std" in op_name(op) else spread, x.dtype)
    return (spread, cast(mean, x.dtype)) if "mean" in op_name(op) else spread


def logsumexp_of(rows: Tensor) -> Tensor:
    top = rows.detach().amax(-1, keepdim=True)
    top = torch.where(top.abs() == math.inf, 0, top)
    return (rows - top).exp().sum(-1).log() + top.squeeze(-1)


@rewrite("written with a maximum and a sum", "aten.logsumexp.default", "aten.special_logsumexp.default")
def logsumexp_by_sum(x: Tensor, dim: Dims, keepdim: bool = False) -> Any:
    return NotImplemented if is_empty(x) else in_floats(logsumexp_of, rows_of(x, dim, keepdim))


def norm_of(rows: Tensor, order: float) -> Tensor:
    if order == 0:
        return cast(rows != 0, rows.dtype).sum(-1)
    if order == 1:
        return rows.abs().sum(-1)
    if order == 2:
        return root_of((rows * rows).sum(-1))
    if order in (math.inf, -math.inf):
        return largest_of(rows.abs(), order > 0)
    return (rows.abs() ** order).sum(-1) ** (1 / order)


@rewrite(BY_SUMS, "aten.linalg_vector_norm.default", "aten.norm.Scalar", "aten.norm.ScalarOpt_dim")
def norm_by_sum(
    x: Tensor, ord: float | None = 2, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Any:
    if x.is_complex() or is_empty(x):
        return NotImplemented
    rows = cast(rows_of(x, dim, keepdim), dtype or x.dtype)
    return in_floats(lambda rows: norm_of(rows, 2 if ord is None else ord), rows)


@rewrite(BY_SUMS, "aten.linalg_norm.default")
def linalg_norm_by_sum(
    x: Tensor, ord: float | None = None, dim: Any = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Any:
    if ord is not None and (x.ndim if dim is None else len(dim)) != 1:  # A norm of matrices.
        return NotImplemented
    return norm_by_sum(x, ord, dim, keepdim, dtype=dtype)
