"""Fourier transforms, Cholesky factors and triangular systems, all computed in double precision."""

from __future__ import annotations

from ...._graph.memory import allocatable
from ...._graph.types import is_inexact
from ...maths.accumulate import accumulator
from ...registry import Array, Namespace, kernel
from .constraints import Ints, require, require_same


@kernel("stablehlo.fft")
def fft(xp: Namespace, operand: Array, *, fft_type: str, fft_length: Ints) -> Array:
    transforms = {"FFT": xp.fft.fftn, "IFFT": xp.fft.ifftn, "RFFT": xp.fft.rfftn, "IRFFT": xp.fft.irfftn}
    require(fft_type in transforms, f"{fft_type} is no fft_type.")
    require(1 <= len(fft_length) <= min(operand.ndim, 3), "fft_length must have 1 to 3 sizes, and fit the operand.")
    require(operand.dtype.kind == ("f" if fft_type == "RFFT" else "c"), f"An {fft_type} cannot take {operand.dtype}.")
    rank, full = len(fft_length), tuple(fft_length)
    half = (*full[:-1], full[-1] // 2 + 1 if full[-1] else 0)
    before, after = {"RFFT": (full, half), "IRFFT": (half, full)}.get(fft_type, (full, full))
    require_same("The transformed sizes and those that fft_length implies", [operand.shape[-rank:], before])
    dtype = operand.real.dtype if fft_type == "IRFFT" else xp.result_type(operand.dtype, "complex64")
    if not operand.size:
        return xp.zeros(allocatable((*operand.shape[:-rank], *after), dtype), dtype)
    return transforms[fft_type](_double(operand), full, tuple(range(-rank, 0))).astype(dtype)


@kernel("stablehlo.cholesky")
def cholesky(xp: Namespace, a: Array, *, lower: bool = False) -> Array:
    """The spec leaves two things open. As in XLA, the other triangle is zero, and a failed factor is NaN."""
    require_square(a)
    factor = _cholesky(xp, _double(a if lower else a.mT.conj()))
    return (factor if lower else factor.mT.conj()).astype(a.dtype)


def _cholesky(xp: Namespace, a: Array) -> Array:
    try:
        return xp.linalg.cholesky(a)
    except xp.linalg.LinAlgError:  # One matrix fails its whole batch.
        return xp.stack([_cholesky(xp, each) for each in a]) if a.ndim > 2 else xp.tril(xp.full_like(a, xp.nan))


@kernel("stablehlo.triangular_solve")
def triangular_solve(
    xp: Namespace,
    a: Array,
    b: Array,
    *,
    left_side: bool = False,
    lower: bool = False,
    unit_diagonal: bool = False,
    transpose_a: str = "NO_TRANSPOSE",
) -> Array:
    require_square(a)
    require(transpose_a in ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"), f"{transpose_a} is no transpose_a.")
    require_same("The operands' element types and ranks", [(a.dtype.name, a.ndim), (b.dtype.name, b.ndim)])
    matrix, solution = _double(a.conj() if transpose_a == "ADJOINT" else a), _double(b if left_side else b.mT)
    if (transpose_a != "NO_TRANSPOSE") == left_side:  # x a = b is the system a' x' = b'.
        matrix, lower = matrix.mT, not lower
    require_same("The batch and system sizes", [matrix.shape[:-1], solution.shape[:-1]])
    size = a.shape[-1] if b.size else 0
    for row in range(size) if lower else reversed(range(size)):
        known = slice(row) if lower else slice(row + 1, size)
        solution[..., row, :] -= (matrix[..., row, None, known] @ solution[..., known, :])[..., 0, :]
        if not unit_diagonal:
            solution[..., row, :] /= matrix[..., row, row, None]
    return (solution if left_side else solution.mT).astype(b.dtype)


def require_square(a: Array) -> None:
    require(a.ndim >= 2 and a.shape[-1] == a.shape[-2], f"It needs square matrices, not the shape {list(a.shape)}.")


def _double(array: Array) -> Array:
    """Always a copy."""
    require(is_inexact(array.dtype), f"It needs floats or complex numbers, not {array.dtype.name}.")
    return array.astype(accumulator(array.dtype))
