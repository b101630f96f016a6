"""The ops of `iree_linalg_ext` that move elements by indices."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...._graph.model import Node
from ...._support.errors import IrrunError
from ...executor import Context
from ...linalg.body import Body, elements_at, grid, is_inside
from ...registry import Array, Namespace, kernel

Tensors = Sequence[Array]


def _places(slices: Array, indices: Array, whole: Array, axes: Sequence[int]) -> tuple[list[Array], tuple[int, ...]]:
    """Where in `whole` each element of `slices` is, and the shape of their batch with an axis for each of a slice's.

    The last axis of the indices may be left out where they index one axis.
    """
    count = slices.ndim - whole.ndim + len(axes)
    if count not in (indices.ndim - 1, indices.ndim):  # Older releases keep the indexed axes in the slices.
        count = indices.ndim - 1
    if indices.size != math.prod(slices.shape[:count]) * len(axes):
        raise IrrunError(f"The indices {list(indices.shape)} do not fit the slices {list(slices.shape)}.")
    batch, within = (*slices.shape[:count], *[1] * (slices.ndim - count)), grid(slices.shape)[count:]
    places: list[Array] = [np.zeros((), np.int64)] * (whole.ndim - len(within)) + within
    for column, axis in enumerate(axes):
        places[axis] = places[axis] + indices.reshape(-1, len(axes))[:, column].astype(np.int64).reshape(batch)
    return places, batch


@kernel("iree_linalg_ext.gather", widen=False)
def gather(xp: Namespace, *, ins: Tensors, outs: Tensors, dimension_map: Sequence[int]) -> Array:
    source, indices, *mask = ins
    places, batch = _places(outs[0], indices, source, dimension_map)
    active = mask[0].reshape(batch) != 0 if mask else np.True_
    return np.where(active, elements_at(source, places, active), outs[0])


@kernel("iree_linalg_ext.scatter", widen=False)
def scatter(
    xp: Namespace, *, ins: Tensors, outs: Tensors, dimension_map: Sequence[int], node: Node, context: Context
) -> Array:
    """Updates of one element are applied in their order, one round for each. The region takes the update first."""
    updates, indices, *mask = ins
    places, batch = _places(updates, indices, outs[0], dimension_map)
    active = np.broadcast_to(mask[0].reshape(batch) != 0 if mask else True, updates.shape)
    result, body = outs[0].copy(), Body(node.regions[0], context)
    numbers = elements_at(np.arange(result.size).reshape(result.shape), places, active)
    targets, values = np.broadcast_to(numbers, updates.shape)[active], updates[active]
    order = np.argsort(targets, kind="stable")
    rounds = np.arange(order.size) - np.searchsorted(targets[order], targets[order])
    by_round, flat = np.argsort(rounds, kind="stable"), result.reshape(-1)
    for chosen in np.split(order[by_round], np.flatnonzero(np.diff(rounds[by_round])) + 1):
        (flat[targets[chosen]],) = body(values[chosen], flat[targets[chosen]])
    return result


@kernel("iree_linalg_ext.map_load", "iree_linalg_ext.map_gather", widen=False)
def map_load(xp: Namespace, source: Array, output: Array, *, node: Node, context: Context) -> Array:
    *places, padding = Body(node.regions[0], context)(*grid(output.shape))
    inside = is_inside(places, source.shape)
    return np.broadcast_to(np.where(inside, elements_at(source, places, inside), padding), output.shape)


@kernel("iree_linalg_ext.map_store", "iree_linalg_ext.map_scatter", widen=False)
def map_store(xp: Namespace, source: Array, output: Array, *, node: Node, context: Context) -> Array:
    *places, mask = Body(node.regions[0], context)(*grid(source.shape))
    result, active = output.copy(), np.broadcast_to(mask, source.shape)
    numbers = elements_at(np.arange(result.size).reshape(result.shape), places, active)
    result.reshape(-1)[np.broadcast_to(numbers, source.shape)[active]] = source[active]
    return result
