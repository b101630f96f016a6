"""Matrix products that reach BLAS whatever the operands' strides."""

from __future__ import annotations

import math

from .registry import Array, Namespace


def matmul(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    if lhs.ndim > 2 and rhs.ndim == 2:  # One large product is far faster than a batch that shares its right side.
        rows = lhs.reshape(math.prod(lhs.shape[:-1]), lhs.shape[-1])
        return matmul(xp, rows, rhs).reshape(*lhs.shape[:-1], rhs.shape[1])
    return xp.matmul(_for_blas(xp, lhs), _for_blas(xp, rhs))


def affine(xp: Namespace, operand: Array, weight: Array, bias: Array | None) -> Array:
    """`operand @ weight.T + bias`."""
    product = matmul(xp, operand, weight.T)
    return product if bias is None else product + bias


def _for_blas(xp: Namespace, array: Array) -> Array:
    """NumPy falls back to a plain loop unless a matrix has dense rows or dense columns."""
    if not getattr(array.flags, "aligned", True):  # As weights mapped from a safetensors file can be.
        array = array.copy("K")  # NumPy's own copy would transpose them, at several times the cost.
    strides = array.strides[-2:]
    return array if min(strides) == array.itemsize else xp.ascontiguousarray(array)
