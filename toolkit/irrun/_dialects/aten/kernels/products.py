"""Matrix and tensor products."""

from __future__ import annotations

import string
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from ...maths import contraction
from ...registry import Array, Namespace, Unsupported, kernel
from ...results import widen
from .promotion import cast, promote

_INTERMEDIATE_LIMIT = 1 << 30  # Elements. By default NumPy's einsum would rather loop than outgrow its operands.

matmul = kernel(
    "aten.mm.default", "aten.bmm.default", "aten.mv.default", "aten.dot.default", "aten.matmul.default",
    "aten.linalg_matmul.default",
)(contraction.matmul)  # fmt: skip
linear = kernel("aten.linear.default")(contraction.affine)


def _accumulate(xp: Namespace, self: Array, product: Array, beta: Any, alpha: Any) -> Array:
    """`beta * self + alpha * product`. As in BLAS, a zero `beta` ignores `self`, NaN and all."""
    if alpha != 1:
        product = product * cast(xp, alpha, product.dtype)
    if beta == 0:
        return product
    return product + (self if beta == 1 else self * cast(xp, beta, product.dtype))


@kernel("aten.addmm.default", "aten.baddbmm.default", "aten.addmv.default")
def addmm(xp: Namespace, self: Array, mat1: Array, mat2: Array, *, beta: Any, alpha: Any) -> Array:
    return _accumulate(xp, self, matmul(xp, mat1, mat2), beta, alpha)


@kernel("aten.addbmm.default")
def addbmm(xp: Namespace, self: Array, batch1: Array, batch2: Array, *, beta: Any, alpha: Any) -> Array:
    return _accumulate(xp, self, xp.tensordot(batch1, batch2, ((0, 2), (0, 1))), beta, alpha)


@kernel("aten.addr.default")
def addr(xp: Namespace, self: Array, vec1: Array, vec2: Array, *, beta: Any, alpha: Any) -> Array:
    self, vec1, vec2 = promote(xp, self, vec1, vec2)
    return _accumulate(xp, self, xp.outer(vec1, vec2), beta, alpha)


@kernel("aten._int_mm.default")
def int_mm(xp: Namespace, self: Array, mat2: Array) -> Array:
    # Sums of 8-bit products are exact in float64, which BLAS multiplies and integers it does not.
    return matmul(xp, self.astype(xp.float64), mat2.astype(xp.float64)).astype(xp.int64).astype(xp.int32)


@kernel("aten.vdot.default")
def vdot(xp: Namespace, self: Array, other: Array) -> Array:
    return xp.vdot(self, other)


@kernel("aten.linalg_vecdot.default")
def vecdot(xp: Namespace, x: Array, y: Array, *, dim: int) -> Array:
    return xp.atleast_1d(x.conj() * y).sum(dim)


@kernel("aten.outer.default", "aten.ger.default")
def outer(xp: Namespace, self: Array, vec2: Array) -> Array:
    return xp.outer(*promote(xp, self, vec2))


@kernel("aten.inner.default")
def inner(xp: Namespace, self: Array, other: Array) -> Array:
    return xp.inner(*promote(xp, self, other))


@kernel("aten.kron.default")
def kron(xp: Namespace, self: Array, other: Array) -> Array:
    rank = max(self.ndim, other.ndim)  # Torch aligns the ranks first, so a zero-dimensional operand promotes in full.
    return xp.kron(*promote(xp, *(each.reshape((1,) * (rank - each.ndim) + each.shape) for each in (self, other))))


@kernel("aten.linalg_cross.default")
def linalg_cross(xp: Namespace, self: Array, other: Array, *, dim: int) -> Array:
    ahead, behind = partial(xp.roll, shift=-1, axis=dim), partial(xp.roll, shift=1, axis=dim)
    return ahead(self) * behind(other) - behind(self) * ahead(other)


@kernel("aten.cross.default")
def cross(xp: Namespace, self: Array, other: Array, dim: int | None) -> Array:
    return linalg_cross(xp, self, other, dim=self.shape.index(3) if dim is None else dim)


@kernel("aten.linalg_multi_dot.default", "aten.chain_matmul.default")
def multi_dot(xp: Namespace, tensors: Sequence[Array]) -> Array:
    return reduce(partial(matmul, xp), tensors)


@kernel("aten.bilinear.default")
def bilinear(xp: Namespace, input1: Array, input2: Array, weight: Array, bias: Array | None) -> Array:
    result = matmul(xp, xp.tensordot(input1, weight, (-1, 1)), input2[..., None])[..., 0]
    return result if bias is None else result + bias


@kernel("aten.tensordot.default")
def tensordot(xp: Namespace, self: Array, other: Array, dims_self: Sequence[int], dims_other: Sequence[int]) -> Array:
    for ours, theirs in zip(dims_self, dims_other, strict=True):  # Torch broadcasts a contracted axis of size 1.
        if other.shape[theirs] == 1:
            self = self.sum(ours, dtype=self.dtype, keepdims=True)
        elif self.shape[ours] == 1:
            other = other.sum(theirs, dtype=other.dtype, keepdims=True)
    return xp.tensordot(self, other, (dims_self, dims_other))


@kernel("aten.einsum.default", widen=False)
def einsum(xp: Namespace, equation: str, tensors: Sequence[Array], *, path: Any) -> Array:
    terms, result = _subscripts(equation, [tensor.ndim for tensor in tensors])
    if len(tensors) == 1 and set(terms[0]) == set(result):  # A view in torch too, so it must keep its dtype.
        return xp.einsum(f"{terms[0]}->{result}", tensors[0]) if result else tensors[0]
    operands = promote(xp, *map(widen, tensors))
    if operands[0].dtype.kind in "biu" and operands[0].dtype != xp.int64:
        raise Unsupported("whether torch widens small integers depends on the order of its contractions")
    return xp.einsum(f"{','.join(terms)}->{result}", *operands, optimize=("greedy", _INTERMEDIATE_LIMIT))


def _subscripts(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The equation with its output and ellipses spelled out. NumPy, unlike torch, refuses to sum over an ellipsis."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow:
        result = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in left)[: max(hidden)]
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)]
    return terms, result.replace("...", spare)
