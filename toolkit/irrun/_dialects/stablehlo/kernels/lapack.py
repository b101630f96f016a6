"""The LAPACK routines that JAX's exports for the CPU call. SciPy has the same ones.

Their options are LAPACK's letters, stored as numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...registry import Array, Namespace, kernel
from .constraints import element_type, require, require_same
from .linalg import require_square, triangular_solve


def _targets(real: str, complex_name: str = "") -> list[str]:
    names = [f"s{real}", f"d{real}", f"c{complex_name or real}", f"z{complex_name or real}"]
    return [f"custom_call.lapack_{name}_ffi" for name in names]


def _routine(name: str, a: Array) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=a.dtype)


def _option(config: dict[str, Any], name: str, letters: str) -> str:
    require(config.get(name) in list(map(ord, letters)), f"Its option {name} must be one of {', '.join(letters)}.")
    return chr(config[name])


def _per_matrix(
    solve: Callable[..., Sequence[Any]], operands: Sequence[Array], shapes: Sequence[Any], result_types: Sequence[Any]
) -> list[Array]:
    """`shapes` are those of the results for one matrix."""
    batch = operands[0].shape[:-2]
    results = [np.zeros((*batch, *shape), element_type(each)) for shape, each in zip(shapes, result_types, strict=True)]
    if operands[0].size:
        for index in np.ndindex(batch):
            for result, value in zip(results, solve(*(operand[index] for operand in operands)), strict=True):
                result[index] = value
    return results


@kernel(*_targets("potrf"))
def potrf(xp: Namespace, a: Array, *, config: dict[str, Any], result_types: Sequence[Any]) -> list[Array]:
    require_square(a)
    routine, lower = _routine("potrf", a), _option(config, "uplo", "LU") == "L"
    return _per_matrix(lambda each: routine(each, lower=lower, clean=False), [a], [a.shape[-2:], ()], result_types)


@kernel(*_targets("trsm"))
def trsm(xp: Namespace, a: Array, b: Array, alpha: Array = 1, *, config: dict[str, Any]) -> Array:
    return alpha * triangular_solve(
        xp,
        a,
        b,
        left_side=_option(config, "side", "LR") == "L",
        lower=_option(config, "uplo", "LU") == "L",
        unit_diagonal=_option(config, "diag", "UN") == "U",
        transpose_a={"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}[_option(config, "trans_x", "NTC")],
    )


@kernel(*_targets("getrf"))
def getrf(xp: Namespace, a: Array, *, result_types: Sequence[Any]) -> list[Array]:
    routine = _routine("getrf", a)

    def solve(each: Array) -> Sequence[Any]:
        factors, pivots, info = routine(each)
        return factors, pivots + 1, info  # SciPy counts from 0, LAPACK from 1.

    return _per_matrix(solve, [a], [a.shape[-2:], [min(a.shape[-2:])], ()], result_types)


@kernel(*_targets("geqrf"))
def geqrf(xp: Namespace, a: Array, *, result_types: Sequence[Any]) -> list[Array]:
    routine = _routine("geqrf", a)
    return _per_matrix(lambda each: routine(each)[:2], [a], [a.shape[-2:], [min(a.shape[-2:])]], result_types)


@kernel(*_targets("orgqr", "ungqr"), "custom_call.ProductOfElementaryHouseholderReflectors")
def orgqr(xp: Namespace, a: Array, tau: Array, *, result_types: Sequence[Any]) -> list[Array]:
    require_same("The batch sizes", [a.shape[:-2], tau.shape[:-1]])
    require(a.shape[-2] >= a.shape[-1] >= tau.shape[-1], "It has more columns than rows, or too many reflectors.")
    routine = _routine("ungqr" if a.dtype.kind == "c" else "orgqr", a)
    return _per_matrix(lambda *each: routine(*each)[:1], [a, tau], [a.shape[-2:]], result_types)


@kernel(*_targets("syevd", "heevd"))
def syevd(xp: Namespace, a: Array, *, config: dict[str, Any], result_types: Sequence[Any]) -> list[Array]:
    require_square(a)
    routine = _routine("heevd" if a.dtype.kind == "c" else "syevd", a)
    with_vectors, lower = _option(config, "mode", "VN") == "V", _option(config, "uplo", "LU") == "L"

    def solve(each: Array) -> Sequence[Any]:
        values, vectors, info = routine(each, compute_v=with_vectors, lower=lower)
        return vectors, values, info

    return _per_matrix(solve, [a], [a.shape[-2:], a.shape[-1:], ()], result_types)


@kernel(*_targets("gesdd"))
def gesdd(xp: Namespace, a: Array, *, config: dict[str, Any], result_types: Sequence[Any]) -> list[Array]:
    """The first result is scratch space, and so are the vectors where they are not asked for."""
    routine, mode = _routine("gesdd", a), _option(config, "mode", "ASN")
    rows, columns = a.shape[-2:]
    rank = min(rows, columns)
    full = mode == "A" or (mode == "N" and result_types[2].shape[-1] == rows and result_types[3].shape[-2] == columns)

    def solve(each: Array) -> Sequence[Any]:
        u, s, vt, info = routine(each, compute_uv=mode != "N", full_matrices=full)
        return (each, s, 0, 0, info) if mode == "N" else (each, s, u, vt, info)

    vectors = [(rows, rows), (columns, columns)] if full else [(rows, rank), (rank, columns)]
    return _per_matrix(solve, [a], [(rows, columns), [rank], *vectors, ()], result_types)
