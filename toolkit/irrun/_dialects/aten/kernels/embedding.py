"""Looking up rows of a table."""

from __future__ import annotations

from ...maths.indices import check_range
from ...registry import Array, Namespace, kernel


@kernel("aten.embedding.default", widen=False)
def embedding(xp: Namespace, weight: Array, indices: Array, *gradient_options: object) -> Array:
    check_range(indices, len(weight), 0)
    return weight[indices]


@kernel("aten.embedding_renorm.default")
def embedding_renorm(xp: Namespace, weight: Array, indices: Array, max_norm: float, norm_type: float) -> Array:
    check_range(indices, len(weight), 0, from_end=True)
    rows = weight[indices.reshape(-1)]
    norms = xp.linalg.norm(rows, norm_type, axis=1, keepdims=True)
    result = weight.copy()
    result[indices.reshape(-1)] = xp.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return result


@kernel("aten.embedding_dense_backward.default")
def embedding_backward(
    xp: Namespace, grad: Array, indices: Array, num_weights: int, padding_idx: int, scale_grad_by_freq: bool
) -> Array:
    check_range(indices, num_weights, 0)
    flat = indices.reshape(-1)
    kept = flat != padding_idx
    result = xp.zeros((num_weights, grad.shape[-1]), grad.dtype)
    xp.add.at(result, flat[kept], grad.reshape(flat.size, grad.shape[-1])[kept])
    if scale_grad_by_freq:
        result /= xp.maximum(xp.bincount(flat, minlength=num_weights), 1)[:, None]
    return result
