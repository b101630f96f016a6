"""Distances and similarities between vectors."""

from __future__ import annotations

import math

from ...registry import Array, Delegate, Namespace, kernel
from .promotion import promote

_DIFFERENCE_BUDGET = 1 << 22  # Elements. All pairs at once would take rows x rows x features of them.


def _length(xp: Namespace, vectors: Array, p: float, axis: int = -1) -> Array:
    magnitudes = abs(vectors)
    if p == 0:
        return xp.sign(magnitudes).sum(axis)
    if math.isinf(p):
        return magnitudes.max(axis, initial=0) if p > 0 else magnitudes.min(axis)
    return (magnitudes**p).sum(axis) ** (1 / p)


@kernel("aten.cdist.default", "aten._cdist_forward.default")
def cdist(xp: Namespace, x1: Array, x2: Array, p: float, compute_mode: int | None) -> Array:
    """Always from the differences: the matrix product that `compute_mode` allows cancels badly for near points."""
    if math.isinf(p) and not (xp.isfinite(x1).all() and xp.isfinite(x2).all()):
        raise Delegate("torch's largest difference passes over NaN")
    batch = xp.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    result = xp.empty((*batch, x1.shape[-2], x2.shape[-2]), x1.dtype)
    step = max(_DIFFERENCE_BUDGET // max(math.prod((*batch, *x2.shape[-2:])), 1), 1)
    for start in range(0, x1.shape[-2], step):
        rows = slice(start, start + step)
        result[..., rows, :] = _length(xp, x1[..., rows, None, :] - x2[..., None, :, :], p)
    return result


@kernel("aten.pdist.default", "aten._pdist_forward.default")
def pdist(xp: Namespace, self: Array, p: float) -> Array:
    return cdist(xp, self, self, p, None)[xp.triu_indices(len(self), 1)]


@kernel("aten.pairwise_distance.default")
def pairwise_distance(xp: Namespace, x1: Array, x2: Array, p: float, eps: float, keepdim: bool) -> Array:
    differences = promote(xp, xp.subtract(*promote(xp, x1, x2)), to_float=True)[0] + eps
    lengths = _length(xp, xp.atleast_1d(differences), p)
    return lengths[..., None] if keepdim and differences.ndim else lengths


@kernel("aten.cosine_similarity.default")
def cosine_similarity(xp: Namespace, x1: Array, x2: Array, dim: int, eps: float) -> Array:
    both = map(xp.atleast_1d, xp.broadcast_arrays(*promote(xp, x1, x2)))
    first, second = (each / xp.expand_dims(xp.maximum(_length(xp, each, 2, dim), eps), dim) for each in both)
    return (first * second).sum(dim)
