"""Matrix products that reach BLAS whatever the operands' strides."""

from __future__ import annotations

import math

from ..registry import Array, Namespace

# A misaligned matrix is copied this many elements at a time. A whole copy would cost more than the product.
_SLAB = 1 << 20


def matmul(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    if lhs.ndim > 2 and rhs.ndim == 2:  # One large product is far faster than a batch that shares its right side.
        rows = lhs.reshape(math.prod(lhs.shape[:-1]), lhs.shape[-1])
        return matmul(xp, rows, rhs).reshape(*lhs.shape[:-1], rhs.shape[1])
    if lhs.ndim == rhs.ndim == 2 and rhs.size > 2 * _SLAB and not _is_aligned(rhs):
        lhs, step = _for_blas(xp, lhs), max(_SLAB // len(rhs), 256)
        slabs = (_for_blas(xp, rhs[:, start : start + step]) for start in range(0, rhs.shape[1], step))
        return xp.concatenate([xp.matmul(lhs, slab) for slab in slabs], 1)
    return xp.matmul(_for_blas(xp, lhs), _for_blas(xp, rhs))


def affine(xp: Namespace, operand: Array, weight: Array, bias: Array | None) -> Array:
    """`operand @ weight.T + bias`."""
    product = matmul(xp, operand, weight.T)
    return product if bias is None else product + bias


def _is_aligned(array: Array) -> bool:
    """Weights mapped from a safetensors file may not be."""
    return getattr(array.flags, "aligned", True)


def _for_blas(xp: Namespace, array: Array) -> Array:
    """NumPy falls back to a plain loop unless a matrix has dense rows or dense columns."""
    if not _is_aligned(array):
        array = array.copy("K")  # NumPy's own copy would transpose them, at several times the cost.
    strides = array.strides[-2:]
    return array if min(strides) == array.itemsize else xp.ascontiguousarray(array)
