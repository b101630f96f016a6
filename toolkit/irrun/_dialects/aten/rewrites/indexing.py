"""Reading at indices: as a lookup in one flat table, or as comparisons and sums."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast, positions, widened
from ._numbers import comparable, from_rows, is_empty, is_fixed, is_too_large, rows_of

FLAT = "written as a lookup along one axis"
BY_PAIRS = "written as a comparison of each index with each place"
INDEXES = ("aten.index.Tensor", "aten._unsafe_index.Tensor")


def wrapped(index: Tensor, size: int) -> Tensor:
    """A negative index counts from the end."""
    index = cast(index, torch.int64)
    return torch.where(index < 0, index + size, index)


def flat_indexing(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    """Advanced indexing by integers, as one index into one axis.

    It gives an order of the axes with the indexed ones last, the number of the others, the places in those last axes
    once they are flattened, and the axis of the result at which the shape of the places stands.
    """
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if not given or any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        return NotImplemented
    axes = list(given)
    places = wrapped(given[axes[0]], x.shape[axes[0]])
    for axis in axes[1:]:
        places = places * x.shape[axis] + wrapped(given[axis], x.shape[axis])
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    first = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    return kept + axes, len(kept), places, first


def picked_by_comparing(rows: Tensor, index: Tensor) -> Any:
    """Gather along the last axis. The other axes of `index` broadcast."""
    if is_too_large(*rows.shape, index.shape[-1]):
        return NotImplemented
    hits = index.unsqueeze(-1) == positions(rows.shape[-1], rows)
    values = comparable(rows)
    return cast(torch.where(hits, values.unsqueeze(-2), 0).sum(-1, dtype=values.dtype), rows.dtype)


def picked_by_lookup(rows: Tensor, index: Tensor) -> Tensor:
    return cast(comparable(rows).index_select(-1, index), rows.dtype)


def indexed_by(pick: Callable[[Tensor, Tensor], Any], x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    if (flat := flat_indexing(x, indices)) is NotImplemented:
        return NotImplemented
    order, kept, places, first = flat
    rows = pick(x.permute(order).flatten(kept), places.reshape(-1))
    if rows is NotImplemented:
        return NotImplemented
    return rows.movedim(-1, first).reshape([*rows.shape[:first], *places.shape, *rows.shape[first:-1]]).contiguous()


@rewrite(FLAT, *INDEXES)
def index_by_lookup(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    return indexed_by(picked_by_lookup, x, indices)


@rewrite(BY_PAIRS, *INDEXES)
def index_by_comparing(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    return indexed_by(picked_by_comparing, x, indices)


@rewrite(FLAT, "aten.take.default")
def take_by_lookup(x: Tensor, index: Tensor) -> Any:
    return indexed_by(picked_by_lookup, x.reshape(-1), [index])


def gathered_by(pick: Callable[[Tensor, Tensor], Any], x: Tensor, dim: int, index: Tensor) -> Any:
    if is_empty(index):
        return x.new_zeros(index.shape)
    places = rows_of(index, dim).long()
    rows = pick(rows_of(x, dim)[tuple(slice(size) for size in places.shape[:-1])], places)
    return rows if rows is NotImplemented else from_rows(rows, dim, index)


def picked_from_each_row(rows: Tensor, index: Tensor) -> Tensor:
    starts = positions(math.prod(rows.shape[:-1]), rows).reshape([*rows.shape[:-1], 1]) * rows.shape[-1]
    places = starts + index
    return picked_by_lookup(rows.reshape(-1), places.reshape(-1)).reshape(places.shape)


@rewrite(FLAT, "aten.gather.default")
def gather_by_lookup(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Any:
    return gathered_by(picked_from_each_row, x, dim, index)


@rewrite(BY_PAIRS, "aten.gather.default")
def gather_by_comparing(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Any:
    return gathered_by(picked_by_comparing, x, dim, index)


@rewrite(FLAT, "aten.take_along_dim.default")
def take_along_dim_by_lookup(x: Tensor, indices: Tensor, dim: int | None = None) -> Any:
    if dim is None:
        return take_by_lookup(x, indices.reshape(-1))
    rows = rows_of(x, dim)
    return from_rows(picked_from_each_row(rows, wrapped(rows_of(indices, dim), rows.shape[-1])), dim, x)


@rewrite("written as a gather of single elements", "aten.index_select.default")
def index_select_by_gather(x: Tensor, dim: int, index: Tensor) -> Any:
    rows, index = comparable(rows_of(x, dim)), index.reshape(-1).long()
    return cast(from_rows(rows.gather(-1, index.expand(*rows.shape[:-1], -1)), dim, x), x.dtype)


@rewrite(BY_PAIRS, "aten.index_select.default")
def index_select_by_comparing(x: Tensor, dim: int, index: Tensor) -> Any:
    rows = picked_by_comparing(rows_of(x, dim), index.reshape(-1))
    return rows if rows is NotImplemented else from_rows(rows, dim, x)


def frozen_at(rows: Tensor, indices: Tensor, padding_idx: int) -> Tensor:
    """The padding's row of an embedding gets no gradient."""
    if padding_idx < 0:
        return rows
    return torch.where(indices.unsqueeze(-1) == padding_idx, rows.detach(), rows)


@rewrite(FLAT, "aten.embedding.default")
def embedding_by_lookup(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Any:
    if scale_grad_by_freq:
        return NotImplemented
    rows = weight.index_select(0, indices.reshape(-1)).reshape([*indices.shape, weight.shape[1]])
    return frozen_at(rows, indices, padding_idx)


@rewrite("written as a product with a one-hot matrix", "aten.embedding.default", caveat="spreads NaN and infinities")
def embedding_by_matmul(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Any:
    if scale_grad_by_freq or not weight.is_floating_point() or is_too_large(*indices.shape, weight.shape[0]):
        return NotImplemented
    one_hot = cast(indices.unsqueeze(-1) == positions(weight.shape[0], weight), weight.dtype)
    return frozen_at(one_hot @ weight, indices, padding_idx)


@rewrite(BY_PAIRS, "aten.one_hot.default")
def one_hot_by_comparing(x: Tensor, num_classes: int = -1) -> Any:
    if is_fixed(num_classes) and num_classes < 0:
        return NotImplemented
    return (x.unsqueeze(-1) == positions(num_classes, x)).long()


@rewrite(
    "written as a lookup and a sum under a mask",
    "aten.embedding_bag.default",
    "aten.embedding_bag.padding_idx",
    caveat="leaves empty the three further results, which only the op's own gradient reads",
)
def embedding_bag_by_mask(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:
    if scale_grad_by_freq or indices.ndim != 1 or is_empty(indices):
        return NotImplemented
    bags, length = offsets.shape[0] - int(include_last_offset), indices.shape[0]
    if is_too_large(bags, length, weight.shape[1]):
        return NotImplemented
    rows = widened(weight.index_select(0, indices))
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.unsqueeze(1)
    ends, places = torch.cat([offsets, offsets.new_full((1,), length)])[1 : bags + 1], positions(length, weight)
    is_member = (offsets[:bags].unsqueeze(1) <= places) & (places < ends.unsqueeze(1))
    if padding_idx is not None:
        is_member = is_member & (indices != padding_idx % weight.shape[0])
    count = cast(is_member, rows.dtype).sum(1, keepdim=True)
    if mode == 2:
        result = torch.where(count > 0, torch.where(is_member.unsqueeze(2), rows, -math.inf).amax(1), 0)
    else:
        result = torch.where(is_member.unsqueeze(2), rows, 0).sum(1) / (count.clamp(min=1) if mode == 1 else 1)
    return cast(result, weight.dtype), offsets.new_zeros(0), offsets.new_zeros(0), offsets.new_zeros(0)
