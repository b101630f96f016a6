"""Rewrites of gather and scatter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..kernels.constraints import other_axes
from .basic import along, as_index, at, clip, concatenate, iota, loop, pad, picked, reduced, take
from .equivalence import equivalence
from .original import Original
from .reductions import folded
from .tensor import (
    MOST_ELEMENTS,
    Ints,
    Op,
    Tensor,
    apply,
    broadcast_to,
    constant,
    only_if,
    where,
)

_MOST_TURNS = 1 << 14


@dataclass(frozen=True)
class _Windows:
    """The dimension numbers of a gather or a scatter. `shape` is that of the result, or of the updates."""

    shape: tuple[int, ...]
    window_axes: Ints  # Of `shape`. Its other axes are those of the indices.
    dropped: Ints  # The operand's axes that a window lacks.
    index_map: Ints
    batching: Sequence[tuple[int, int]]  # Each pairs an axis of the operand with one of the indices.
    vector_axis: int

    def starts(self, indices: Tensor) -> dict[int, Tensor]:
        """For each indexed axis of the operand, where the window of each element of `shape` starts."""
        vectors = indices[..., None] if self.vector_axis == indices.ndim else indices
        shape = [1 if axis in self.window_axes else size for axis, size in enumerate(self.shape)]
        return {axis: along(vectors, self.vector_axis, at).reshape(*shape) for at, axis in enumerate(self.index_map)}

    def offsets(self, rank: int) -> dict[int, Tensor]:
        """For each axis of the operand, what is added to the start."""
        batch = other_axes(len(self.shape), self.window_axes)
        kept = other_axes(rank, self.dropped, [axis for axis, _ in self.batching])
        places = dict(zip(kept, self.window_axes, strict=True))
        places |= {axis: batch[paired - (paired > self.vector_axis)] for axis, paired in self.batching}
        return {axis: iota(self.shape, place) for axis, place in places.items()}

    def sizes(self, rank: int) -> list[int]:
        """Of a window, in the operand's axes."""
        kept = other_axes(rank, self.dropped, [axis for axis, _ in self.batching])
        sizes = dict(zip(kept, (self.shape[axis] for axis in self.window_axes), strict=True))
        return [sizes.get(axis, 1) for axis in range(rank)]

    def positions(self, operand: Tensor, starts: dict[int, Tensor]) -> Tensor:
        """Where each element of `shape` lies in the flattened operand."""
        only_if(0 < operand.size < 1 << 30 and math.prod(self.shape))
        terms = [*starts.items(), *self.offsets(operand.ndim).items()]
        scaled = [each if (step := math.prod(operand.shape[axis + 1 :])) == 1 else each * step for axis, each in terms]
        return broadcast_to(sum(scaled[1:], scaled[0]) if scaled else constant(0, "int32"), self.shape)


def _windows(op: Original, shape: tuple[int, ...], *names: str) -> _Windows:
    window_axes, dropped, index_map, batching, paired = (op.attrs.get(name, ()) for name in names)
    pairs = list(zip(batching, paired, strict=True))
    return _Windows(shape, window_axes, dropped, index_map, pairs, op.attrs.get("index_vector_dim", 0))


@equivalence("given indices that are clamped", "gather")
def clamped_gather(x: Tensor, indices: Tensor, *, index_vector_dim: int = 0, op: Original) -> list[Tensor]:
    highest = [x.shape[axis] - op.attrs["slice_sizes"][axis] for axis in op.attrs.get("start_index_map", ())]
    only_if(highest and min(highest) >= 0)
    if len(set(highest)) == 1:
        return op.again([x, clip(indices, 0, highest[0])])
    parts = [clip(at(indices, index_vector_dim, position), 0, high) for position, high in enumerate(highest)]
    return op.again([x, concatenate(parts, index_vector_dim)])


def _gathered_positions(x: Tensor, indices: Tensor, op: Original) -> Tensor:
    names = "offset_dims", "collapsed_slice_dims", "start_index_map"
    windows = _windows(op, op.result.shape, *names, "operand_batching_dims", "start_indices_batching_dims")
    sizes = windows.sizes(x.ndim)
    starts = {axis: as_index(each, 0, x.shape[axis] - sizes[axis]) for axis, each in windows.starts(indices).items()}
    return windows.positions(x, starts)


@equivalence("written as a gather from a vector", "gather")
def flat_gather(x: Tensor, indices: Tensor, *, op: Original) -> Tensor:
    return take(x.reshape(x.size), _gathered_positions(x, indices, op))


@equivalence("written as comparisons and a sum", "gather")
def gather_by_comparing(x: Tensor, indices: Tensor, *, op: Original) -> Tensor:
    positions = _gathered_positions(x, indices, op)
    is_chosen = positions.reshape(positions.size, 1).eq(iota([1, x.size], 1))
    return picked(x.reshape(1, x.size), is_chosen, 1).reshape(*positions.shape)


@equivalence("written as a plain gather", "torch_index_select")
def index_select(x: Tensor, index: Tensor, *, dim: int, batch_dims: int = 0) -> Tensor:
    only_if(not batch_dims)
    return take(x, as_index(index, 0, x.shape[dim] - 1), dim)


def _flattened_scatter(op: Original) -> tuple[list[Tensor], Tensor, list[Tensor]]:
    """The inputs, the position of each update, and the updates, as vectors. One out of bounds goes just past the end.

    StableHLO skips each element that is out of bounds, and HLO all of its window.
    """
    count, (body,) = len(op.operands) // 2, op.regions
    inputs, indices, updates = op.operands[:count], op.operands[count], op.operands[count + 1 :]
    first, names = inputs[0], ("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims")
    windows = _windows(op, updates[0].shape, *names, "input_batching_dims", "scatter_indices_batching_dims")
    sizes, offsets = windows.sizes(first.ndim), windows.offsets(first.ndim)
    starts, fits = {}, constant(True, "bool")
    for axis, start in windows.starts(indices).items():
        extent = first.shape[axis]
        starts[axis] = start = as_index(start, -extent, extent)
        if op.attrs.get("whole_windows") or axis not in offsets:
            fits = fits & (start >= 0) & (start <= extent - sizes[axis])
        else:
            fits = fits & (start + offsets[axis] >= 0) & (start + offsets[axis] < extent)
    positions = where(fits, windows.positions(first, starts), first.size)
    inputs, updates = ([each.reshape(each.size) for each in body.promoted(side)] for side in (inputs, updates))
    return inputs, positions.reshape(positions.size), updates


def _shaped(vectors: Sequence[Tensor], op: Original) -> list[Tensor]:
    return [each[: op.result.size].reshape(*op.result.shape) for each in vectors]


@equivalence("written as a scatter into a vector, with every index in range", "scatter")
def flat_scatter(*_: Tensor, op: Original) -> list[Tensor]:
    inputs, positions, updates = _flattened_scatter(op)
    inputs = [pad(each, 0, [(0, 1)]) for each in inputs]
    operands = *inputs, positions[:, None], *updates
    return _shaped(Op("put", operands, tuple(each.type for each in inputs), {}, (op.regions[0].body,)).results, op)


@equivalence("written as comparisons and a reduction", "scatter")
def scatter_by_comparing(*_: Tensor, op: Original) -> list[Tensor]:
    """Each element of the input looks through all updates. The body must be associative, or keep the last."""
    inputs, positions, updates = _flattened_scatter(op)
    body, shape = op.regions[0].accumulating, (inputs[0].size, positions.size)
    only_if(math.prod(shape) <= MOST_ELEMENTS)
    hits = iota(shape, 0).eq(positions[None])
    if body.function.outputs == body.function.inputs[len(inputs) :]:
        last = reduced("maximum", where(hits, iota(shape, 1), -1), [1], -1)
        pairs = zip(inputs, updates, strict=True)
        return _shaped([where(last >= 0, take(new, clip(last, 0, shape[1])), old) for old, new in pairs], op)
    only_if(body.combiner)

    def combined(has_left: Tensor, left: Tensor, has_right: Tensor, right: Tensor) -> list[Tensor]:
        return [has_left | has_right, where(has_left, where(has_right, body(left, right)[0], left), right)]

    old, new = body.promoted([inputs[0], updates[0]])
    return _shaped(combined(constant(True, "bool"), old, *folded(combined, [hits, broadcast_to(new, shape)]))[1:], op)


@equivalence("written as a loop over the updates", "scatter")
def scatter_in_a_loop(*_: Tensor, op: Original) -> list[Tensor]:
    inputs, positions, updates = _flattened_scatter(op)
    body, count = op.regions[0].accumulating, len(inputs)
    only_if(positions.size <= _MOST_TURNS)

    def step(turn: Tensor, positions: Tensor, *rest: Tensor) -> list[Tensor]:
        position, inputs, updates = at(positions, 0, turn)[0], rest[:count], rest[count:]
        results = body(*(at(each, 0, position) for each in inputs), *(at(each, 0, turn) for each in updates))
        pairs = zip(inputs, results, strict=True)
        written = [apply("dynamic_update_slice", [x, new, position], x.dtype, x.shape) for x, new in pairs]
        return [positions, *written, *updates]

    state = [positions, *(pad(each, 0, [(0, 1)]) for each in body.promoted(inputs)), *body.promoted(updates)]
    return _shaped(loop(positions.size, step, state)[1 : 1 + count], op)
