"""Embeddings pooled over bags of indices."""

from __future__ import annotations

import math

from ...registry import Array, Namespace, Unsupported, kernel
from ...results import widen

_SUM, _MEAN, _MAX = range(3)


@kernel("aten._embedding_bag.default", "aten._embedding_bag_forward_only.default", widen=False)
def native_embedding_bag(
    xp: Namespace,
    weight: Array,
    indices: Array,
    offsets: Array,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Array | None,
    include_last_offset: bool,
    padding_idx: int,
) -> tuple[Array, Array, Array, Array]:
    """The last three results are notes for the backward pass, here as torch's CPU kernel leaves them."""
    if include_last_offset:
        raise Unsupported("the shapes of the notes then depend on whether the weight requires a gradient")
    if indices.ndim != 1 or (indices.size and (not offsets.size or indices.min() < 0)):
        raise Unsupported("indices that are negative or in no bag")
    is_dense = all(each is None or each.strides[-1] == each.itemsize for each in (weight, per_sample_weights))
    takes_fast_path = mode == _SUM and is_dense and padding_idx < 0 and weight.dtype != xp.float64
    if takes_fast_path and weight.dtype.name == "bfloat16":
        raise Unsupported("torch declares a shape for the notes that its kernel does not give")
    weight, per_sample_weights = widen(weight), widen(per_sample_weights)
    index_type = xp.result_type(indices.dtype, offsets.dtype)
    bag_of = (xp.searchsorted(offsets, xp.arange(len(indices)), "right") - 1).astype(index_type)
    counted = indices != padding_idx
    bags, rows = bag_of[counted], weight[indices[counted]]
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[counted, None]
    sizes = xp.bincount(bags, minlength=len(offsets)).astype(index_type)
    result = xp.zeros((len(offsets), weight.shape[1]), weight.dtype)
    if mode == _MAX:
        result[sizes > 0] = -math.inf
        xp.fmax.at(result, bags, rows)
        # Torch starts from a bag's first row and moves on only to a larger one: a NaN counts there and nowhere else.
        is_first = (xp.diff(bags, prepend=-1) != 0)[:, None]
        xp.maximum.at(result, bags, xp.where(is_first, rows, -math.inf))
        winners = xp.full(result.shape, len(rows))
        wins = (rows == result[bags]) | (is_first & xp.isnan(rows))
        xp.minimum.at(winners, bags, xp.where(wins, xp.arange(len(rows))[:, None], len(rows)))
        return result, bag_of, sizes, xp.append(indices[counted], 0)[winners].astype(index_type)
    xp.add.at(result, bags, rows)
    if mode == _MEAN:
        return result / xp.maximum(sizes, 1)[:, None].astype(result.dtype), bag_of, sizes, sizes
    return result, bag_of[:0] if takes_fast_path else bag_of, xp.zeros_like(sizes), xp.zeros_like(sizes)


@kernel("aten.embedding_bag.default", "aten.embedding_bag.padding_idx", widen=False)
def embedding_bag(
    xp: Namespace,
    weight: Array,
    indices: Array,
    offsets: Array,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Array | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> tuple[Array, Array, Array, Array]:
    padding = -1 if padding_idx is None else padding_idx % len(weight)
    return native_embedding_bag(
        xp, weight, indices, offsets, scale_grad_by_freq, mode, sparse, per_sample_weights, include_last_offset, padding
    )


def _bags(xp: Namespace, indices: Array, offsets: Array) -> Array:
    """The bag of each index. Torch's fast path leaves no note of that."""
    return xp.searchsorted(offsets, xp.arange(len(indices)), "right") - 1


@kernel("aten._embedding_bag_backward.default")
def embedding_bag_backward(
    xp: Namespace,
    grad: Array,
    indices: Array,
    offsets: Array,
    offset2bag: Array,
    bag_size: Array,
    maximum_indices: Array,
    num_weights: int,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Array | None,
    padding_idx: int,
) -> Array:
    if sparse or scale_grad_by_freq:
        raise Unsupported("a sparse gradient, or one that is scaled by frequency")
    result = xp.zeros((num_weights, grad.shape[1]), grad.dtype)
    if mode == _MAX:
        is_filled = bag_size[: len(grad)] > 0
        xp.add.at(result, (maximum_indices[is_filled], xp.arange(grad.shape[1])), grad[is_filled])
        return result
    counted = indices != padding_idx
    bags = _bags(xp, indices, offsets)[counted]
    rows = grad[bags] / bag_size[bags, None].astype(grad.dtype) if mode == _MEAN else grad[bags]
    xp.add.at(
        result, indices[counted], rows if per_sample_weights is None else rows * per_sample_weights[counted, None]
    )
    return result


@kernel("aten._embedding_bag_per_sample_weights_backward.default")
def per_sample_weights_backward(
    xp: Namespace,
    grad: Array,
    weight: Array,
    indices: Array,
    offsets: Array,
    offset2bag: Array,
    mode: int,
    padding_idx: int,
) -> Array:
    return xp.where(indices != padding_idx, (grad[_bags(xp, indices, offsets)] * weight[indices]).sum(1), 0)
