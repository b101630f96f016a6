"""Linear algebra on small matrices of a fixed order, with the elimination unrolled. Batches may be dynamic."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast, positions, widened
from ._numbers import any_of, is_empty, is_fixed, is_too_large
from .reductions import first_place, folded

BY_ELIMINATION = "written as an unrolled elimination"
BY_SUBSTITUTION = "written as an unrolled substitution"
SINGULAR = "raises no error for a singular matrix, and spreads NaN and infinities differently"
LARGEST_ORDER = 64


def is_small_matrix(a: Tensor) -> bool:
    return is_fixed(*a.shape[-2:]) and 0 < min(a.shape[-2:]) <= LARGEST_ORDER and a.is_floating_point()


def identity_like(a: Tensor) -> Tensor:
    index = positions(a.shape[-2], a)
    return cast(index == index.unsqueeze(1), a.dtype)


def eliminated(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Gauss and Jordan's elimination with row pivoting, of a square matrix and the columns to the right of it.

    It gives the solution for those columns, the pivots, and the sign of the permutation.
    """
    index = positions(a.shape[-2], a).unsqueeze(1)
    pivots, sign = [], torch.ones_like(a[..., 0, 0])
    for step in range(a.shape[-2]):
        sizes = a[..., step:, 0].detach().abs()
        best = first_place(~(sizes < sizes.amax(-1, keepdim=True))) + step
        is_best = index == best[..., None, None]
        row = torch.where(is_best, a, 0).sum(-2, keepdim=True)
        a = torch.where(is_best, a[..., step : step + 1, :], a)
        sign = torch.where(best == step, sign, -sign)
        pivots.append(row[..., 0])
        row = row[..., 1:] / torch.where(row[..., :1] == 0, 1, row[..., :1])
        a = torch.where(index == step, row, a[..., 1:] - a[..., :1] * row)
    return a, torch.cat(pivots, -1), sign


def solved(a: Tensor, b: Tensor) -> Tensor:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    solution, pivots, _ = eliminated(torch.cat([a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)], -1))
    return torch.where(any_of(pivots == 0)[..., None, None], math.nan, solution)


@rewrite(BY_ELIMINATION, "aten.linalg_inv.default", "aten.inverse.default", caveat=SINGULAR)
def inverse_by_elimination(a: Tensor) -> Any:
    return solved(a, identity_like(a)) if is_small_matrix(a) else NotImplemented


@rewrite(BY_ELIMINATION, "aten.linalg_inv_ex.default", caveat=SINGULAR)
def inverse_ex_by_elimination(a: Tensor, *, check_errors: bool = False) -> Any:
    if not is_small_matrix(a):
        return NotImplemented
    inverse, pivots, _ = eliminated(torch.cat([a, identity_like(a).expand(a.shape)], -1))
    return inverse, first_failure(pivots == 0)


def first_failure(failed: Tensor) -> Tensor:
    """LAPACK's `info`: the first step that failed, counted from one, or else zero."""
    return torch.where(any_of(failed), first_place(failed) + 1, 0).int()


@rewrite(BY_ELIMINATION, "aten.linalg_solve.default", caveat=SINGULAR)
def solve_by_elimination(a: Tensor, b: Tensor, *, left: bool = True) -> Any:
    if not is_small_matrix(a):
        return NotImplemented
    if b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1]):
        return solved(a, b.unsqueeze(-1)).squeeze(-1)
    return solved(a, b) if left else solved(a.mT, b.mT).mT


NOT_FINITE = "spreads NaN and infinities differently"


@rewrite(BY_ELIMINATION, "aten.linalg_det.default", "aten.det.default", caveat=NOT_FINITE)
def det_by_elimination(a: Tensor) -> Any:
    if not is_small_matrix(a):
        return NotImplemented
    _, pivots, sign = eliminated(a)
    return sign * folded(pivots, torch.mul)


@rewrite(BY_ELIMINATION, "aten.linalg_slogdet.default", "aten.slogdet.default", caveat=NOT_FINITE)
def slogdet_by_elimination(a: Tensor) -> Any:
    if not is_small_matrix(a):
        return NotImplemented
    _, pivots, sign = eliminated(a)
    return sign * folded(pivots.sign(), torch.mul), pivots.abs().log().sum(-1)


@rewrite(BY_ELIMINATION, "aten.logdet.default", caveat=NOT_FINITE)
def logdet_by_elimination(a: Tensor) -> Any:
    if not is_small_matrix(a):
        return NotImplemented
    sign, logarithm = slogdet_by_elimination(a)
    return torch.where(sign < 0, math.nan, logarithm)


def cholesky_of(a: Tensor, upper: bool) -> tuple[Tensor, Tensor]:
    """The factor, from one triangle of the matrix, and the pivots, which are positive if it exists."""
    symmetric = (a + a.mT) / 2
    a = (a.mT if upper else a).detach() + (symmetric - symmetric.detach())  # The op's gradient is symmetric.
    index, columns, pivots = positions(a.shape[-1], a).unsqueeze(1), [], []
    for step in range(a.shape[-1]):
        pivots.append(a[..., step, :1])
        columns.append(torch.where(index >= step, a[..., :1] / pivots[-1].unsqueeze(-1).sqrt(), 0))
        a = a[..., 1:] - columns[-1] * columns[-1].mT[..., step + 1 :]
    factor = torch.cat(columns, -1)
    return factor.mT if upper else factor, torch.cat(pivots, -1)


INDEFINITE = "gives NaN, and raises no error, if the matrix is not positive definite"


@rewrite(BY_ELIMINATION, "aten.linalg_cholesky.default", "aten.cholesky.default", caveat=INDEFINITE)
def cholesky_by_elimination(a: Tensor, upper: bool = False) -> Any:
    return cholesky_of(a, upper)[0] if is_small_matrix(a) else NotImplemented


@rewrite(BY_ELIMINATION, "aten.linalg_cholesky_ex.default", caveat=INDEFINITE)
def cholesky_ex_by_elimination(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    if not is_small_matrix(a):
        return NotImplemented
    factor, pivots = cholesky_of(a, upper)
    return factor, first_failure(~(pivots > 0))


def substituted(a: Tensor, b: Tensor, upper: bool, unitriangular: bool = False) -> Tensor:
    """Solve `a @ x == b`, reading one triangle of `a`."""
    index, steps = positions(a.shape[-1], a).unsqueeze(1), range(a.shape[-1])
    for step in reversed(steps) if upper else steps:
        row, column = b[..., step : step + 1, :], a[..., step : step + 1]
        if not unitriangular:
            row = row / column[..., step : step + 1, :]
        is_open = index < step if upper else index > step
        b = torch.where(is_open, b - column * row, torch.where(index == step, row, b))
    return b


@rewrite(BY_SUBSTITUTION, "aten.linalg_solve_triangular.default", caveat=NOT_FINITE)
def solve_triangular_by_substitution(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    if not is_small_matrix(a):
        return NotImplemented
    return substituted(a, b, upper, unitriangular) if left else substituted(a.mT, b.mT, not upper, unitriangular).mT


ONE_TRIANGLE = f"{NOT_FINITE}, and gives no gradient to the triangle that it does not read"


@rewrite(BY_SUBSTITUTION, "aten.cholesky_solve.default", caveat=ONE_TRIANGLE)
def cholesky_solve_by_substitution(b: Tensor, factor: Tensor, upper: bool = False) -> Any:
    if not is_small_matrix(factor):
        return NotImplemented
    lower = factor.mT if upper else factor
    return substituted(lower.mT, substituted(lower, b, upper=False), upper=True)


@rewrite(BY_SUBSTITUTION, "aten.cholesky_inverse.default", caveat=ONE_TRIANGLE)
def cholesky_inverse_by_substitution(factor: Tensor, upper: bool = False) -> Any:
    return cholesky_solve_by_substitution(identity_like(factor), factor, upper)


@rewrite("written as Householder's reflections", "aten.linalg_qr.default", caveat=NOT_FINITE)
def qr_by_reflections(a: Tensor, mode: str = "reduced") -> Any:
    if not is_small_matrix(a) or is_too_large(*a.shape[:-1], a.shape[-2]):
        return NotImplemented
    index, rank, width = positions(a.shape[-2], a).unsqueeze(1), min(a.shape[-2:]), a.shape[-1]
    both = torch.cat([a, identity_like(a).expand(*a.shape[:-1], -1)], -1)
    for step in range(rank):
        head, below = (
            both[..., step : step + 1, step : step + 1],
            torch.where(index > step, both[..., step : step + 1], 0),
        )
        rest = (below * below).sum(-2, keepdim=True)
        length = (head * head + torch.where(rest == 0, 1, rest)).sqrt()
        normal = torch.where(index == step, head + torch.where(head < 0, -length, length), below)
        reflected = both - normal * (normal.mT @ both) / (length * (length + head.abs()))
        both = torch.where(rest == 0, both, reflected)
    if mode != "complete":
        both, index = both[..., :rank, :], index[:rank]
    r = torch.where(index <= positions(width, a), both[..., :width], 0)
    return a.new_zeros(0) if mode == "r" else both[..., width:].mT, r


@rewrite(
    "written as a series and repeated squaring",
    "aten.linalg_matrix_exp.default",
    "aten.matrix_exp.default",
    caveat="gives NaN if the norm of the matrix is beyond 2**16",
)
def matrix_exp_by_series(a: Tensor) -> Any:
    if not a.is_floating_point() or is_empty(a):
        return NotImplemented
    wide = widened(a)
    norm = wide.detach().abs().sum(-1, keepdim=True).amax(-2, keepdim=True)
    scaled, identity = wide, identity_like(wide)
    for squarings in range(16):
        scaled = torch.where(norm > 2**squarings, scaled / 2, scaled)
    result = identity
    for n in range(18 if a.dtype == torch.float64 else 10, 0, -1):
        result = identity + scaled @ result / n
    for squarings in range(16):
        result = torch.where(norm > 2**squarings, result @ result, result)
    return cast(torch.where(norm > 2**16, math.nan, result), a.dtype)
