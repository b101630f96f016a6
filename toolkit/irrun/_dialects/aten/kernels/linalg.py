"""Linear algebra whose answer is unique. Factorizations with arbitrary signs or pivots are left to torch.

So are matrices that are singular or not finite: what LAPACK makes of those depends on the build, and torch has the
error messages.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from ...registry import Array, Namespace, Unsupported, kernel

_TAYLOR_TERMS = 18  # Enough for double precision at a norm of 1.


def _lapack(*ops: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def checked(xp: Namespace, *args: Any, **kwargs: Any) -> Any:
            if not all(xp.isfinite(arg).all() for arg in args if isinstance(arg, xp.ndarray)):
                raise Unsupported("a matrix that is not finite")
            try:
                return function(xp, *args, **kwargs)
            except np.linalg.LinAlgError as error:
                raise Unsupported(str(error)) from error

        kernel(*(f"aten.{op}" if "." in op else f"aten.{op}.default" for op in ops))(checked)
        return function

    return register


def _adjoint(matrix: Array) -> Array:
    return matrix.swapaxes(-1, -2).conj()


def _no_errors(xp: Namespace, matrix: Array) -> Array:
    return xp.zeros(matrix.shape[:-2], xp.int32)


@_lapack("linalg_det", "det")
def det(xp: Namespace, a: Array) -> Array:
    return xp.linalg.det(a)


@_lapack("linalg_slogdet", "slogdet")
def slogdet(xp: Namespace, a: Array) -> tuple[Array, Array]:
    return tuple(xp.linalg.slogdet(a))


@_lapack("logdet")
def logdet(xp: Namespace, self: Array) -> Array:
    sign, magnitude = xp.linalg.slogdet(self)
    return xp.log(sign) + magnitude


@_lapack("linalg_inv", "inverse")
def inv(xp: Namespace, a: Array) -> Array:
    return xp.linalg.inv(a)


@_lapack("linalg_inv_ex")
def inv_ex(xp: Namespace, a: Array, *, check_errors: bool) -> tuple[Array, Array]:
    return xp.linalg.inv(a), _no_errors(xp, a)


@_lapack("linalg_solve")
def solve(xp: Namespace, a: Array, b: Array, *, left: bool) -> Array:
    if b.ndim == 1 or b.shape == a.shape[:-1]:  # Torch takes this for a batch of vectors, NumPy for a matrix.
        return xp.linalg.solve(a, b[..., None])[..., 0]
    return xp.linalg.solve(a, b) if left else _adjoint(xp.linalg.solve(_adjoint(a), _adjoint(b)))


@_lapack("linalg_solve_ex")
def solve_ex(xp: Namespace, a: Array, b: Array, *, left: bool, check_errors: bool) -> tuple[Array, Array]:
    return solve(xp, a, b, left=left), _no_errors(xp, a)


@_lapack("linalg_solve_triangular")
def solve_triangular(xp: Namespace, self: Array, b: Array, *, upper: bool, left: bool, unitriangular: bool) -> Array:
    if not left:
        flipped = solve_triangular(
            xp, _adjoint(self), _adjoint(b), upper=not upper, left=True, unitriangular=unitriangular
        )
        return _adjoint(flipped)
    # Reversed, a lower triangle is an upper one, which elimination leaves alone: so this is plain substitution.
    order = slice(None, None, 1 if upper else -1)
    triangle = xp.triu(self[..., order, order])
    if unitriangular:
        triangle = xp.where(xp.eye(self.shape[-1], dtype=bool), 1, triangle)
    return xp.linalg.solve(triangle, b[..., order, :])[..., order, :]


@_lapack("triangular_solve")
def triangular_solve(
    xp: Namespace, self: Array, a: Array, upper: bool, transpose: bool, unitriangular: bool
) -> tuple[Array, Array]:
    matrix = a.swapaxes(-1, -2) if transpose else a
    solution = solve_triangular(xp, matrix, self, upper=upper != transpose, left=True, unitriangular=unitriangular)
    return solution, xp.broadcast_to(a, (*solution.shape[:-2], *a.shape[-2:]))


@_lapack("linalg_cholesky", "cholesky")
def cholesky(xp: Namespace, self: Array, upper: bool) -> Array:
    return _adjoint(xp.linalg.cholesky(_adjoint(self))) if upper else xp.linalg.cholesky(self)


@_lapack("linalg_cholesky_ex")
def cholesky_ex(xp: Namespace, self: Array, *, upper: bool, check_errors: bool) -> tuple[Array, Array]:
    return cholesky(xp, self, upper), _no_errors(xp, self)


@_lapack("cholesky_solve")
def cholesky_solve(xp: Namespace, self: Array, input2: Array, upper: bool) -> Array:
    lower = _adjoint(input2) if upper else input2
    halfway = solve_triangular(xp, lower, self, upper=False, left=True, unitriangular=False)
    return solve_triangular(xp, _adjoint(lower), halfway, upper=True, left=True, unitriangular=False)


@_lapack("cholesky_inverse")
def cholesky_inverse(xp: Namespace, self: Array, upper: bool) -> Array:
    return cholesky_solve(xp, xp.eye(self.shape[-1], dtype=self.dtype), self, upper)


@_lapack("linalg_svdvals")
def svdvals(xp: Namespace, a: Array, *, driver: str | None) -> Array:
    return xp.linalg.svd(a, compute_uv=False)


@_lapack("linalg_eigvalsh")
def eigvalsh(xp: Namespace, self: Array, uplo: str) -> Array:
    return xp.linalg.eigvalsh(self, uplo)


def _significant(xp: Namespace, matrix: Array, singular_values: Array, atol: Any, rtol: Any) -> Array:
    """Which singular values count. The default relative tolerance applies only where no absolute one is given."""
    atol = xp.asarray(0 if atol is None else atol)
    if rtol is None:
        rtol = xp.where(atol > 0, 0, xp.finfo(matrix.dtype).eps * max(matrix.shape[-2:]))
    return singular_values > xp.maximum(atol, rtol * singular_values.max(-1, initial=0))[..., None]


def _decompose(xp: Namespace, matrix: Array, hermitian: bool) -> tuple[Array, Array, Array]:
    """An SVD, but that a Hermitian matrix is read from its lower triangle and keeps the signs of its eigenvalues."""
    if not hermitian:
        return tuple(xp.linalg.svd(matrix, full_matrices=False))
    values, vectors = xp.linalg.eigh(matrix)
    return vectors, values, _adjoint(vectors)


@_lapack("linalg_pinv.atol_rtol_float", "linalg_pinv.atol_rtol_tensor")
def pinv(xp: Namespace, self: Array, *, atol: Any, rtol: Any, hermitian: bool) -> Array:
    left, values, right = _decompose(xp, self, hermitian)
    reciprocals = xp.where(_significant(xp, self, abs(values), atol, rtol), 1 / values, 0)
    return (_adjoint(right) * reciprocals[..., None, :]) @ _adjoint(left)


@_lapack("linalg_pinv", "linalg_pinv.rcond_tensor", "pinverse")
def pinv_rcond(xp: Namespace, self: Array, rcond: Any, hermitian: bool = False) -> Array:
    return pinv(xp, self, atol=None, rtol=rcond, hermitian=hermitian)


@_lapack("linalg_matrix_rank.atol_rtol_float", "linalg_matrix_rank.atol_rtol_tensor")
def matrix_rank(xp: Namespace, self: Array, *, atol: Any, rtol: Any, hermitian: bool) -> Array:
    values = abs(xp.linalg.eigvalsh(self)) if hermitian else svdvals(xp, self, driver=None)
    return _significant(xp, self, values, atol, rtol).sum(-1, dtype=xp.int64)


@_lapack("linalg_matrix_rank", "linalg_matrix_rank.tol_tensor")
def matrix_rank_tol(xp: Namespace, self: Array, tol: Any, hermitian: bool) -> Array:
    return matrix_rank(xp, self, atol=tol, rtol=0, hermitian=hermitian)


@_lapack("linalg_matrix_power", "matrix_power")
def matrix_power(xp: Namespace, self: Array, n: int) -> Array:
    return xp.linalg.matrix_power(self, n)


@_lapack("linalg_matrix_exp", "matrix_exp")
def matrix_exp(xp: Namespace, self: Array) -> Array:
    """A Taylor series of the matrix halved until it is small, then squared as often, in double precision."""
    matrix = self.astype(xp.result_type(self.dtype, xp.float64))
    halvings = xp.ceil(xp.log2(abs(matrix).sum(-2, keepdims=True).max(-1, keepdims=True, initial=1)))
    matrix = matrix / 2**halvings
    result = identity = xp.eye(self.shape[-1])
    for term in range(_TAYLOR_TERMS, 0, -1):
        result = identity + matrix @ result / term
    for done in range(int(halvings.max(initial=0))):
        result = xp.where(done < halvings, result @ result, result)
    return result.astype(self.dtype)


@_lapack("linalg_householder_product", "orgqr")
def householder_product(xp: Namespace, input: Array, tau: Array) -> Array:
    identity = xp.eye(*input.shape[-2:], dtype=input.dtype)
    reflectors, result = xp.tril(input, -1) + identity, xp.broadcast_to(identity, input.shape)
    for index in reversed(range(tau.shape[-1])):
        vector = reflectors[..., index, None]
        result = result - tau[..., index, None, None] * vector * (_adjoint(vector) @ result)
    return result


@_lapack("linalg_tensorinv")
def tensorinv(xp: Namespace, self: Array, ind: int) -> Array:
    side = math.prod(self.shape[:ind])
    return xp.linalg.inv(self.reshape(side, side)).reshape(*self.shape[ind:], *self.shape[:ind])
