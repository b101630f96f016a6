"""The ops of `iree_linalg_ext` that go along one axis with a region: sorts, selections and scans."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...._graph.model import Node
from ...._support.cancel import checkpoint
from ...executor import Context
from ...linalg.body import Body
from ...registry import Array, Namespace, NotCovered, kernel
from ...stablehlo.kernels.sorting import merge_sort

Tensors = Sequence[Array]


def _sorted(keys: Tensors, carried: Tensors, axis: int, body: Body) -> list[Array]:
    """All of them in the order that the region gives the `keys`. It is stable, also by a comparator such as `<=`."""
    moved = [np.moveaxis(each, axis, -1) for each in (*keys, *carried)]
    if not keys[0].size:
        return [*keys, *carried]
    rows = [each.reshape(-1, each.shape[-1]) for each in moved]

    def precedes(left: Array, right: Array) -> Array:
        return body(*(np.take_along_axis(each, side, 1) for each in rows[: len(keys)] for side in (left, right)))[0]

    order = merge_sort(np, lambda left, right: precedes(left, right) & ~precedes(right, left), rows[0].shape)
    return [np.moveaxis(np.take_along_axis(each, order, 1).reshape(moved[0].shape), -1, axis) for each in rows]


def _counting(like: Array, axis: int, dtype: np.dtype) -> Array:
    """The index along an axis, at each element."""
    return np.broadcast_to(np.indices(like.shape, dtype, sparse=True)[axis], like.shape)


@kernel("iree_linalg_ext.sort", widen=False)
def sort(
    xp: Namespace, *, ins: Tensors = (), outs: Tensors, dimension: int, node: Node, context: Context
) -> list[Array]:
    """Older releases sort their `outs`."""
    return _sorted(ins or outs, (), dimension, Body(node.regions[0], context))


@kernel("iree_linalg_ext.topk", "iree_linalg_ext.topk_v2", widen=False)
def topk(xp: Namespace, *, ins: Tensors, outs: Tensors, dimension: int, node: Node, context: Context) -> list[Array]:
    """In the older op, the `outs` are the best elements so far, and the first of equal ones wins.

    The newer one leaves that open, and its order too unless it `is_sorted`. No result is right then, to judge by.
    """
    given = [*ins, *(_counting(ins[0], dimension, each.dtype) for each in outs[len(ins) :])]
    if node.op.endswith("topk"):
        given = [np.concatenate(pair, dimension) for pair in zip(outs, given, strict=True)]
    ordered, count = _sorted(given[:1], given[1:], dimension, Body(node.regions[0], context)), outs[0].shape[dimension]
    if node.op.endswith("v2"):
        best = np.moveaxis(ordered[0], dimension, 0)[: count + 1]
        if (len(outs) > 1 and np.any(best[1:] == best[:-1])) or (count > 1 and not node.attrs.get("is_sorted")):
            raise NotCovered("On these values, IREE leaves the order of its results open.")
    return [each.take(range(count), dimension) for each in ordered]


@kernel("iree_linalg_ext.arg_compare", widen=False)
def arg_compare(
    xp: Namespace,
    *,
    ins: Tensors,
    outs: Tensors,
    dimension: int,
    index_base: Tensors = (),
    node: Node,
    context: Context,
) -> list[Array]:
    """An element takes the place of the best so far if the region prefers it, starting from the `outs`."""
    body, (best, place) = Body(node.regions[0], context), outs
    indices = ins[1] if len(ins) > 1 else _counting(ins[0], dimension, place.dtype) + int(sum(index_base))
    for value, index in zip(np.moveaxis(ins[0], dimension, 0), np.moveaxis(indices, dimension, 0), strict=True):
        checkpoint()
        (is_better,) = body(np.asarray(value), best)
        best, place = np.where(is_better, value, best), np.where(is_better, index, place)
    return [best, place]


@kernel("iree_linalg_ext.scan", widen=False)
def scan(
    xp: Namespace, *, ins: Tensors, outs: Tensors, dimension: int, inclusive: bool, node: Node, context: Context
) -> list[Array]:
    """An exclusive scan starts from the accumulator. Either leaves its last element there, if it has made any."""
    body, elements = Body(node.regions[0], context), list(map(np.asarray, np.moveaxis(ins[0], dimension, 0)))
    if not elements:
        return list(outs)
    found, rest = ([elements[0]], elements[1:]) if inclusive else ([outs[1]], elements[:-1])
    for element in rest:
        checkpoint()
        found += [np.broadcast_to(each, element.shape) for each in body(found[-1], element)]
    return [np.stack(found, dimension), found[-1] if rest else outs[1]]
