"""Attention, whose indexing maps may put the axes of its operands in any order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._formats.mlir.affine import AffineMap, affine_map
from ...._graph.model import Node
from ...executor import Context
from ...linalg.body import Body, grid
from ...linalg.loops import Loops
from ...registry import Array, Namespace, kernel
from ...stablehlo.kernels.elements import native

Tensors = Sequence[Array]


def _loops_of(each: AffineMap) -> set[int]:
    return {loop for result in each.results for loop in result.variables}


@kernel("iree_linalg_ext.attention", "iree_linalg_ext.online_attention", widen=False)
def attention(
    xp: Namespace, *, ins: Tensors, outs: Tensors, indexing_maps: Any, node: Node, context: Context
) -> list[Array]:
    """The online form goes on from its `outs`: the weighted values, the largest score, and the sum of the weights.

    It gives them without dividing by that sum. Its scores are in powers of two, unless its configuration says not.
    """
    maps, operands = list(map(affine_map, indexing_maps)), [native(each) for each in (*ins, *outs)]
    first = len(ins)
    whole = Loops(maps[: first + 1], operands[: first + 1])
    if whole.is_empty:
        return list(outs)
    query, key, value, scale, *mask = map(whole.view, range(first))
    of_query, of_key, of_value = map(_loops_of, maps[:3])
    features, keys = tuple(sorted(of_query & of_key - of_value)), tuple(sorted(of_key - of_query))
    keys = tuple(loop for loop in keys if loop not in _loops_of(maps[first]))
    scores = whole.summed_products(query * scale.astype(query.dtype), key, features)
    if node.regions:
        body = Body(node.regions[0], context)
        body.indices = grid(whole.shape)
        scores = body(scores)[0].astype(scores.dtype)
    if mask:
        is_additive = mask[0].dtype.kind == "f"
        scores = scores + mask[0].astype(scores.dtype) if is_additive else np.where(mask[0], scores, -np.inf)
    largest = scores.max(keys, keepdims=True)
    if len(outs) == 1:
        weights = np.exp(scores - np.where(np.isneginf(largest), 0, largest))
        total = weights.sum(keys, keepdims=True)
        weighted = whole.summed_products(weights, value.astype(weights.dtype), keys) / np.where(total, total, 1)
        return [whole.written(first, weighted.astype(operands[first].dtype))]
    maxima, sums = (Loops([*maps[:first], maps[at]], [*operands[:first], operands[at]]) for at in (-2, -1))
    unit = np.log(2, dtype=scores.dtype) if node.attrs.get("decomposition_config", {}).get("use_exp2", True) else 1
    earlier, earlier_total = maxima.view(first), sums.view(first)
    largest = np.maximum(largest / unit, earlier)
    shift = np.where(np.isneginf(largest), 0, largest)
    weights, kept = np.exp((scores / unit - shift) * unit), np.exp((earlier - shift) * unit)
    weighted = whole.view(first) * kept + whole.summed_products(weights, value.astype(weights.dtype), keys)
    total = earlier_total * kept + weights.sum(keys, keepdims=True)
    return [whole.written(first, weighted), maxima.written(first, largest), sums.written(first, total)]
