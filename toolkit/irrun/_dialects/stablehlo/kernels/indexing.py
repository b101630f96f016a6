"""Gather and scatter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...._graph.memory import allocatable
from ...maths.indices import check_range
from ...registry import Array, Namespace, kernel
from .constraints import Ints, as_indices, as_ints, other_axes, require, require_axes, require_lengths, require_same
from .folding import at_positions

if TYPE_CHECKING:
    from ..bodies import Body


@kernel("stablehlo.gather", "stablehlo.dynamic_gather", widen=False)
def gather(
    xp: Namespace,
    operand: Array,
    start_indices: Array,
    dynamic_sizes: Array | None = None,
    *,
    offset_dims: Ints = (),
    collapsed_slice_dims: Ints = (),
    operand_batching_dims: Ints = (),
    start_indices_batching_dims: Ints = (),
    start_index_map: Ints = (),
    index_vector_dim: int = 0,
    slice_sizes: Ints = (),
) -> Array:
    sizes = list(slice_sizes) if dynamic_sizes is None else as_ints(dynamic_sizes)
    require_lengths(operand.ndim, slice_sizes=sizes)
    batch, starts = _starts(
        xp,
        operand,
        start_indices,
        index_vector_dim,
        start_index_map,
        operand_batching_dims,
        start_indices_batching_dims,
    )
    dropped = (*collapsed_slice_dims, *operand_batching_dims)
    kept = _window_axes(operand, dropped, "offset_dims", offset_dims, len(batch))
    for axis, (size, extent) in enumerate(zip(sizes, operand.shape, strict=True)):
        require(0 <= size <= (1 if axis in dropped else extent), f"The slice size {size} does not fit axis {axis}.")
    shape = allocatable((*batch, *(sizes[axis] for axis in kept)), operand.dtype)
    if 0 in shape or not operand.size:
        slices = xp.zeros(shape, operand.dtype)
    else:
        sizes = [1 if axis in dropped else size for axis, size in enumerate(sizes)]
        slices = xp.broadcast_to(_slices(xp, operand, starts, sizes), (math.prod(batch), *sizes)).reshape(shape)
    return xp.moveaxis(slices, range(len(batch), len(shape)), offset_dims)


def _slices(xp: Namespace, operand: Array, starts: dict[int, Array], sizes: Ints) -> Array:
    """Shaped [slice, *sizes]. Axes without a start are sliced rather than indexed, which copies whole rows."""
    indexed, rest = sorted(starts), other_axes(operand.ndim, list(starts))
    clamped = [xp.clip(starts[axis], 0, operand.shape[axis] - sizes[axis]) for axis in indexed]
    grid = _grid(xp, clamped, [sizes[axis] for axis in indexed]) or [None]
    taken = operand.transpose([*indexed, *rest])[*grid, *(slice(sizes[axis]) for axis in rest)]
    return xp.moveaxis(taken, range(1, taken.ndim), [1 + axis for axis in (*indexed, *rest)])


@kernel("stablehlo.scatter", widen=False)
def scatter(
    xp: Namespace,
    *operands: Array,
    update_window_dims: Ints = (),
    inserted_window_dims: Ints = (),
    input_batching_dims: Ints = (),
    scatter_indices_batching_dims: Ints = (),
    scatter_dims_to_operand_dims: Ints = (),
    index_vector_dim: int = 0,
    whole_windows: bool = False,
    regions: Sequence[Body],
) -> list[Array]:
    """StableHLO skips each element that is out of bounds. `whole_windows` skips all its window too, as HLO does."""
    (body,), count = regions, len(operands) // 2
    require(count and len(operands) % 2, "It needs inputs, indices, and an update for each input.")
    inputs, indices, updates = body.promoted(operands[:count]), operands[count], body.promoted(operands[count + 1 :])
    require_same("The inputs' shapes", [each.shape for each in inputs])
    require_same("The updates' shapes", [each.shape for each in updates])
    first, index_map = inputs[0], scatter_dims_to_operand_dims
    batch, starts = _starts(
        xp, first, indices, index_vector_dim, index_map, input_batching_dims, scatter_indices_batching_dims
    )
    dropped = (*inserted_window_dims, *input_batching_dims)
    kept = _window_axes(first, dropped, "update_window_dims", update_window_dims, len(batch))
    require_same("The updates' rank and that of indices and windows", [updates[0].ndim, len(batch) + len(kept)])
    updates = [xp.moveaxis(each, update_window_dims, range(len(batch), each.ndim)) for each in updates]
    require_same("The numbers of updates and of indices", [updates[0].shape[: len(batch)], batch])
    window = dict(zip(kept, updates[0].shape[len(batch) :], strict=True))
    require(all(size <= first.shape[axis] for axis, size in window.items()), "The updates are larger than the input.")

    sizes, origin = [window.get(axis, 1) for axis in range(first.ndim)], xp.zeros(math.prod(batch), "int64")
    grid = _grid(xp, [starts.get(axis, origin) for axis in range(first.ndim)], sizes)
    positions = origin.reshape(-1, *(1,) * first.ndim)
    inside = xp.ones(positions.shape, bool)
    for axis, (index, extent) in enumerate(zip(grid, first.shape, strict=True)):
        fits = (index >= 0) & (index < extent)
        inside = inside & (fits.all(1 + axis, keepdims=True) if whole_windows else fits)
        positions = positions * extent + index
    inside = xp.broadcast_to(inside, positions.shape)
    return at_positions(xp, body, inputs, positions[inside], [each.reshape(inside.shape)[inside] for each in updates])


def _starts(
    xp: Namespace, operand: Array, indices: Array, vector_axis: int, index_map: Ints, batching: Ints, paired: Ints
) -> tuple[tuple[int, ...], dict[int, Array]]:
    """The shape of the batch of windows, and for each axis of the operand that has them, their flattened starts."""
    require_axes("index_vector_dim", [vector_axis], indices.ndim + 1)
    require_axes("The indexed and batching dimensions", (*index_map, *batching), operand.ndim)
    require_axes("The batching dimensions of the indices", paired, indices.ndim)
    require(vector_axis not in paired, "index_vector_dim cannot be a batching dimension.")
    require_same(
        "The batch sizes", [[operand.shape[axis] for axis in batching], [indices.shape[axis] for axis in paired]]
    )
    indices = as_indices(xp, indices)
    vectors = indices[None] if vector_axis == indices.ndim else xp.moveaxis(indices, vector_axis, 0)
    require_same("The lengths of an index and of its map to dimensions", [len(vectors), len(index_map)])
    batch = vectors.shape[1:]
    starts = dict(zip(index_map, vectors, strict=True))
    counters = xp.indices(batch, sparse=True)
    for axis, source in zip(batching, paired, strict=True):
        starts[axis] = xp.broadcast_to(counters[source - (source > vector_axis)], batch)
    return batch, {axis: start.reshape(-1) for axis, start in starts.items()}


def _window_axes(operand: Array, dropped: Ints, name: str, placed: Ints, batch_rank: int) -> list[int]:
    """The axes of the operand that a window keeps. `placed` is where they are among the batch's axes."""
    require_axes("The collapsed, inserted and batching dimensions", dropped, operand.ndim)
    kept = other_axes(operand.ndim, dropped)
    require_lengths(len(kept), **{name: placed})
    require_axes(name, placed, batch_rank + len(kept))
    require(list(placed) == sorted(placed), f"{name} must be sorted.")
    return kept


def _grid(xp: Namespace, starts: Sequence[Array], sizes: Ints) -> list[Array]:
    """For each axis, the index of every element of every window. They broadcast to [window, *sizes]."""
    offsets = xp.indices(sizes, sparse=True)
    return [start.reshape(-1, *(1,) * len(sizes)) + offset for start, offset in zip(starts, offsets, strict=True)]


@kernel("stablehlo.torch_index_select", widen=False)
def torch_index_select(xp: Namespace, operand: Array, index: Array, *, dim: int, batch_dims: int = 0) -> Array:
    dim, batch_dims = dim + operand.ndim * (dim < 0), batch_dims + index.ndim * (batch_dims < 0)
    require(0 <= batch_dims <= dim < operand.ndim, "dim must be an axis of the operand, after the batch's.")
    require_same("The batch sizes", [operand.shape[:batch_dims], index.shape[:batch_dims]])
    index = as_indices(xp, index)
    check_range(index, operand.shape[dim], dim)
    before, after, picked = operand.shape[:dim], operand.shape[dim + 1 :], index.shape[batch_dims:]
    index = index.reshape(*before[:batch_dims], *(1,) * (dim - batch_dims), math.prod(picked), *(1,) * len(after))
    return xp.take_along_axis(operand, index, dim).reshape((*before, *picked, *after))
