"""Rewrites of factorizations and triangular systems, and of the LAPACK calls that JAX makes for them on the CPU.

Each goes through its matrices one column at a time, and is declared both written out and as a loop.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .basic import Repeat, at, copysign, iota, is_nan, loop, picked, reduced, sqrt, total, unrolled, widened
from .equivalence import equivalence
from .tensor import Tensor, broadcast_to, full, make_complex, only_if, where

_F = TypeVar("_F", bound=Callable[..., Any])
Turn = Tensor | int


def _by_columns(*names: str, **facts: Any) -> Callable[[_F], _F]:
    def declare(formula: _F) -> _F:
        equivalence("written out column by column", *names, **facts)(partial(formula, unrolled))
        equivalence("written as a loop over its columns", *names, **facts)(partial(formula, loop))
        return formula

    return declare


def _lapack(routine: str, letters: str = "sdcz") -> list[str]:
    return [f"custom_call.lapack_{letter}{routine}_ffi" for letter in letters]


def _grid(a: Tensor) -> tuple[Tensor, Tensor]:
    """The row and the column of each element."""
    only_if(a.size)
    return iota(a.shape[-2:], 0), iota(a.shape[-2:], 1)


def _first(is_so: Tensor) -> Tensor:
    """The first position along the last axis that is so, or else the length of that axis."""
    length = is_so.shape[-1]
    return reduced("minimum", where(is_so, iota([length], 0), length), [-1], length)


def _status(has_failed: Tensor) -> Tensor:
    """LAPACK's `info`: the first column that has failed, from 1, or else 0."""
    first = _first(has_failed)
    return where(first < has_failed.shape[-1], first + 1, 0)


def _diagonal(a: Tensor) -> Tensor:
    length = min(a.shape[-2:])
    rows, columns = _grid(a := a[..., :length, :length])
    return picked(a, rows.eq(columns), -1)


def _factored(repeat: Repeat, a: Tensor) -> tuple[Tensor, Tensor]:
    """The Cholesky factor of the lower triangle, with anything above it, and which of its columns have failed."""
    rows, columns = _grid(a)

    def step(turn: Turn, a: Tensor) -> list[Tensor]:
        column = at(a, -1, turn)
        root = sqrt(at(column, -2, turn).real)
        column = make_complex(column.real / root, column.imag / root) if a.kind == "c" else column / root
        column = where(rows.eq(turn), root.astype(a.dtype), column)
        return [where(columns.eq(turn), column, where(columns > turn, a - column * column.mT.conj(), a))]

    (factor,) = repeat(a.shape[-1], step, [a])
    return factor, ~(_diagonal(factor.real) > 0)


@_by_columns("cholesky")
def cholesky(repeat: Repeat, a: Tensor, *, lower: bool = False) -> Tensor:
    """As in XLA, the other triangle is zero, and the factor of a matrix that has none is NaN."""
    rows, columns = _grid(a)
    factor, has_failed = _factored(repeat, widened(a if lower else a.mT.conj()))
    factor = where(rows >= columns, where(_status(has_failed)[..., None, None] > 0, np.nan, factor), 0)
    return factor if lower else factor.mT.conj()


@_by_columns(*_lapack("potrf"), caveat="leaves other numbers behind in a matrix that is not positive definite")
def potrf(repeat: Repeat, a: Tensor, *, uplo: int) -> list[Tensor]:
    rows, columns = _grid(a)
    is_lower = chr(uplo) == "L"
    given = a if is_lower else a.mT.conj()
    factor, has_failed = _factored(repeat, given)
    factor = where(rows >= columns, factor, given)
    return [factor if is_lower else factor.mT.conj(), _status(has_failed)]


@_by_columns("triangular_solve")
def triangular_solve(
    repeat: Repeat,
    a: Tensor,
    b: Tensor,
    *,
    left_side: bool = False,
    lower: bool = False,
    unit_diagonal: bool = False,
    transpose_a: str = "NO_TRANSPOSE",
) -> Tensor:
    a, b = widened(a.conj() if transpose_a == "ADJOINT" else a), widened(b if left_side else b.mT)
    if (transpose_a != "NO_TRANSPOSE") == left_side:  # x a = b is the system a' x' = b'.
        a, lower = a.mT, not lower
    (rows, _), size = _grid(b), a.shape[-1]

    def step(turn: Turn, a: Tensor, b: Tensor) -> list[Tensor]:
        row = turn if lower else size - 1 - turn
        column, solved = at(a, -1, row), at(b, -2, row)
        if not unit_diagonal:
            solved = solved / at(column, -2, row)
        return [a, where(rows.eq(row), solved, where(rows > row if lower else rows < row, b - column * solved, b))]

    _, solution = repeat(size, step, [a, b])
    return solution if left_side else solution.mT


@_by_columns(*_lapack("trsm"))
def trsm(
    repeat: Repeat, a: Tensor, b: Tensor, alpha: Tensor | None = None, *, side: int, uplo: int, diag: int, trans_x: int
) -> Tensor:
    solution = triangular_solve(
        repeat,
        a,
        b,
        left_side=chr(side) == "L",
        lower=chr(uplo) == "L",
        unit_diagonal=chr(diag) == "U",
        transpose_a={"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}[chr(trans_x)],
    )
    return solution if alpha is None else alpha * solution


@_by_columns(*_lapack("getrf"), caveat="may choose other pivots where a matrix is not finite")
def getrf(repeat: Repeat, a: Tensor) -> list[Tensor]:
    """As in LAPACK, the pivot is the first largest in its column, by the sum of the sizes of its parts."""
    (rows, columns), count = _grid(a), min(a.shape[-2:])

    def step(turn: Turn, a: Tensor, pivots: Tensor) -> list[Tensor]:
        column = at(a, -1, turn)
        sizes = abs(column.real) + abs(column.imag) if a.kind == "c" else abs(column)
        sizes = where(rows < turn, -1, where(is_nan(sizes), 0, sizes))[..., 0]
        pivot = _first(sizes.eq(reduced("maximum", sizes, [-1], -np.inf)[..., None]))[..., None]
        is_pivot = rows.eq(pivot[..., None])
        top = picked(a, is_pivot, -2)[..., None, :]
        a = where(rows.eq(turn), top, where(is_pivot, at(a, -2, turn), a))
        divisor = at(top, -1, turn)
        factors = at(a, -1, turn) / where(divisor.eq(0), 1, divisor)
        below = where(columns.eq(turn), factors, where(columns > turn, a - factors * top, a))
        return [where(rows > turn, below, a), where(iota([count], 0).eq(turn), pivot + 1, pivots)]

    factors, pivots = repeat(count, step, [a, full((*a.shape[:-2], count), 0, "int32")])
    return [factors, pivots, _status(_diagonal(factors).eq(0))]


def _reflected(a: Tensor, vector: Tensor, tau: Tensor) -> Tensor:
    return a - tau * vector * total(vector * a, -2)[..., None, :]


@_by_columns(*_lapack("geqrf", "sd"), caveat="overflows where the squares of a column do")
def geqrf(repeat: Repeat, a: Tensor) -> list[Tensor]:
    (rows, columns), count = _grid(a), min(a.shape[-2:])

    def step(turn: Turn, a: Tensor, taus: Tensor) -> list[Tensor]:
        column = at(a, -1, turn)
        head, tail = at(column, -2, turn), where(rows > turn, column, 0)
        squares = total(tail * tail, -2)[..., None]
        is_done = squares.eq(0)
        beta = where(is_done, head, -copysign(sqrt(head * head + squares), head))
        tau, tail = where(is_done, 0, (beta - head) / beta), tail / where(is_done, 1, head - beta)
        stored = where(rows > turn, tail, where(rows.eq(turn), beta, column))
        a = where(columns > turn, _reflected(a, where(rows.eq(turn), 1, tail), tau), a)
        return [where(columns.eq(turn), stored, a), where(iota([count], 0).eq(turn), tau[..., 0], taus)]

    return repeat(count, step, [a, full((*a.shape[:-2], count), 0, a.dtype)])


@_by_columns(*_lapack("orgqr", "sd"), caveat="spreads NaN and infinities further")
def orgqr(repeat: Repeat, a: Tensor, taus: Tensor) -> Tensor:
    (rows, columns), count = _grid(a), taus.shape[-1]

    def step(turn: Turn, q: Tensor, a: Tensor, taus: Tensor) -> list[Tensor]:
        last = count - 1 - turn
        vector = where(rows > last, at(a, -1, last), rows.eq(last).astype(a.dtype))
        return [_reflected(q, vector, at(taus, -1, last)[..., None]), a, taus]

    return repeat(count, step, [broadcast_to(rows.eq(columns).astype(a.dtype), a.shape), a, taus])[0]
