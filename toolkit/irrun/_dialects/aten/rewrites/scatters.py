"""Writing and accumulating at indices: as comparisons and reductions, or as a scatter of another kind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast, padded, positions, widened
from ._numbers import (
    any_of,
    as_tensor,
    comparable,
    extreme,
    from_rows,
    is_empty,
    is_fixed,
    is_too_large,
    largest_of,
    rows_of,
)
from .indexing import flat_indexing
from .reductions import can_fold, folded

BY_PAIRS = "written as a comparison of each index with each place"
ONE_HOT = "written as a product with a one-hot matrix"
SPREADS = "spreads NaN and infinities"
INDEX_PUTS = ("aten.index_put.default", "aten._unsafe_index_put.default")


def written_at(rows: Tensor, index: Tensor, source: Tensor, reduce: str | None, include_self: bool = True) -> Any:
    """Scatter along the last axis. `index` broadcasts to `source`, and a negative one writes nowhere."""
    if is_too_large(*rows.shape, source.shape[-1]) or rows.is_complex():
        return NotImplemented
    if is_empty(source):
        return rows.clone()
    dtype, rows, source = rows.dtype, comparable(rows), comparable(source)
    hits = index.unsqueeze(-2) == positions(rows.shape[-1], rows).unsqueeze(1)
    if reduce is None:  # The last write wins.
        last = (hits.int() * (positions(source.shape[-1], rows).int() + 1)).amax(-1).long()
        picked = source.gather(-1, (last - 1).clamp(min=0).expand(rows.shape))
        return cast(torch.where(last > 0, picked, rows), dtype)
    neutral = {"prod": 1, "amax": extreme(rows.dtype, False), "amin": extreme(rows.dtype, True)}.get(reduce, 0)
    terms = torch.where(hits, source.unsqueeze(-2), neutral)
    own = rows if include_self else torch.where(any_of(hits), neutral, rows)
    if reduce in ("amax", "amin"):
        return cast(largest_of(torch.cat([own.unsqueeze(-1), terms], -1), reduce == "amax"), dtype)
    if reduce == "prod":
        return cast(own * (folded(terms, torch.mul) if can_fold(terms) else terms.prod(-1)), dtype)
    total = own + terms.sum(-1, dtype=rows.dtype)
    if reduce == "mean":
        count = (cast(hits, rows.dtype).sum(-1, dtype=rows.dtype) + int(include_self)).clamp(min=1)
        total = total / count if dtype.is_floating_point else cast(total, dtype) // count
    return cast(total, dtype)


def scatter_operands(x: Tensor, dim: int, index: Tensor, src: Any) -> tuple[Tensor, Tensor, Tensor]:
    """All three as rows. Where `index` is smaller than `x`, it is filled up with -1."""
    rows, index = rows_of(x, dim), rows_of(index, dim).long()
    if isinstance(src, torch.Tensor):
        src = rows_of(src, dim)[tuple(slice(size) for size in index.shape)]
    else:
        src = as_tensor(src, x.dtype, x.device).expand(index.shape)
    for axis in range(rows.ndim - 1):
        gap = rows.shape[axis] - index.shape[axis]
        index, src = padded(index, axis, 0, gap, -1), padded(src, axis, 0, gap)
    return rows, index, src


@rewrite(BY_PAIRS, "aten.scatter_reduce.two")
def scatter_reduce_by_comparing(
    x: Tensor, dim: int, index: Tensor, src: Any, reduce: str | None, *, include_self: bool = True
) -> Any:
    if is_empty(index):
        return x.clone()
    rows = written_at(*scatter_operands(x, dim, index, src), reduce, include_self)
    return rows if rows is NotImplemented else from_rows(rows, dim, x)


@rewrite(BY_PAIRS, "aten.scatter.src", "aten.scatter.value", "aten.scatter.reduce", "aten.scatter.value_reduce")
def scatter_by_comparing(x: Tensor, dim: int, index: Tensor, src: Any, *, reduce: str | None = None) -> Any:
    return scatter_reduce_by_comparing(x, dim, index, src, {"add": "sum", "multiply": "prod", None: None}[reduce])


@rewrite(BY_PAIRS, "aten.scatter_add.default")
def scatter_add_by_comparing(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Any:
    return scatter_reduce_by_comparing(x, dim, index, src, "sum")


def scattered_flat(x: Tensor, dim: int, index: Tensor, src: Any, accumulate: bool) -> Any:
    if x.ndim == 0 or index.ndim != x.ndim or (isinstance(src, torch.Tensor) and src.ndim != x.ndim):
        return NotImplemented
    places = torch.zeros_like(index, dtype=torch.int64)
    for axis, size in enumerate(index.shape):
        own = positions(size, x).reshape([size] + [1] * (x.ndim - 1 - axis))
        places = places * x.shape[axis] + (index if axis == dim % x.ndim else own)
    if isinstance(src, torch.Tensor):
        src = src[tuple(slice(size) for size in index.shape)]
    src = comparable(as_tensor(src, x.dtype, x.device)).expand(index.shape)
    flat = comparable(x).reshape(-1).index_put([places.reshape(-1)], src.reshape(-1), accumulate)
    return cast(flat.reshape(x.shape), x.dtype)


@rewrite("written as an index_put into a flat tensor", "aten.scatter_add.default")
def scatter_add_by_index_put(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Any:
    return scattered_flat(x, dim, index, src, accumulate=True)


@rewrite("written as an index_put into a flat tensor", "aten.scatter.src", "aten.scatter.value")
def scatter_by_index_put(x: Tensor, dim: int, index: Tensor, src: Any) -> Any:
    return scattered_flat(x, dim, index, src, accumulate=False)


def scattered_rows(rows: Tensor, index: Tensor, source: Tensor, reduce: str | None) -> Tensor:
    scatter = torch.scatter if reduce is None else torch.scatter_add
    return cast(scatter(comparable(rows), -1, index.expand(source.shape), comparable(source)), rows.dtype)


def added_by_matmul(rows: Tensor, index: Tensor, source: Tensor, reduce: str | None) -> Any:
    if reduce is None or not rows.is_floating_point() or is_too_large(rows.shape[-1], source.shape[-1]):
        return NotImplemented
    source = widened(source)
    one_hot = cast(index.unsqueeze(1) == positions(rows.shape[-1], rows), source.dtype)
    return cast(widened(rows) + source @ one_hot, rows.dtype)


def put_by(write: Callable[..., Any], x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool) -> Any:
    """`index_put`, as one write along the last axis once the indexed axes are made into that one."""
    if (flat := flat_indexing(x, indices)) is NotImplemented or x.is_complex():
        return NotImplemented
    order, kept, places, first = flat
    rows = x.permute(order).flatten(kept)
    shape = [*rows.shape[:first], *places.shape, *rows.shape[first:-1]]
    values = cast(values, x.dtype).reshape(values.shape[max(values.ndim - len(shape), 0) :]).expand(shape)
    source = rows_of(values, range(first, first + places.ndim)) if places.ndim else values.unsqueeze(-1)
    rows = write(rows, places.reshape(-1), source, "sum" if accumulate else None)
    if rows is NotImplemented:
        return NotImplemented
    restored = rows.reshape([x.shape[axis] for axis in order])
    return restored.permute([order.index(axis) for axis in range(x.ndim)]).contiguous()


@rewrite(BY_PAIRS, *INDEX_PUTS)
def index_put_by_comparing(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Any:
    return put_by(written_at, x, indices, values, accumulate)


@rewrite("written as a scatter along one axis", *INDEX_PUTS)
def index_put_by_scatter(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Any:
    return put_by(scattered_rows, x, indices, values, accumulate)


@rewrite(ONE_HOT, *INDEX_PUTS, caveat=SPREADS)
def index_put_by_matmul(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Any:
    return put_by(added_by_matmul, x, indices, values, accumulate)


def ranks_in(mask: Tensor) -> Tensor:
    """For each element of a mask, how many true ones come before it, in row-major order."""
    return (mask.reshape(-1).long().cumsum(0) - 1).clamp(min=0).reshape(mask.shape)


@rewrite("written as a choice under the mask", *INDEX_PUTS)
def index_put_by_mask(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Any:
    given = [axis for axis, index in enumerate(indices) if index is not None]
    if len(given) != 1 or indices[given[0]].dtype != torch.bool or is_empty(values):
        return NotImplemented
    first, mask = given[0], indices[given[0]]
    rank = x.ndim - mask.ndim + 1  # That of `x[indices]`, whose axis `first` runs through the true places.
    if values.ndim > rank:
        return NotImplemented
    values = cast(values, x.dtype).reshape([1] * (rank - values.ndim) + list(values.shape))
    if is_fixed(values.shape[first]) and values.shape[first] == 1:
        values = values.unflatten(first, [1] * mask.ndim)
    else:
        values = values.index_select(first, ranks_in(mask).reshape(-1)).unflatten(first, mask.shape)
    mask = mask.reshape(list(mask.shape) + [1] * (x.ndim - first - mask.ndim))
    own, values = comparable(x), comparable(values)
    return cast(torch.where(mask, own + values if accumulate else values, own), x.dtype)


def along_axis(write: Callable[..., Any], x: Tensor, dim: int, index: Tensor, source: Tensor, *how: Any) -> Any:
    rows = write(rows_of(x, dim), index.reshape(-1).long(), rows_of(source, dim), *how)
    return rows if rows is NotImplemented else from_rows(rows, dim, x)


def scaled(source: Tensor, alpha: Any) -> Tensor:
    return source if alpha == 1 else cast(source * alpha, source.dtype)


@rewrite(BY_PAIRS, "aten.index_add.default")
def index_add_by_comparing(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Any:
    return along_axis(written_at, x, dim, index, scaled(source, alpha), "sum")


@rewrite("written as a scatter along one axis", "aten.index_add.default")
def index_add_by_scatter(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Any:
    return along_axis(scattered_rows, x, dim, index, scaled(source, alpha), "sum")


@rewrite(ONE_HOT, "aten.index_add.default", caveat=SPREADS)
def index_add_by_matmul(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Any:
    return along_axis(added_by_matmul, x, dim, index, scaled(source, alpha), "sum")


@rewrite(BY_PAIRS, "aten.index_reduce.default")
def index_reduce_by_comparing(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Any:
    return along_axis(written_at, x, dim, index, source, reduce, include_self)


@rewrite(BY_PAIRS, "aten.index_copy.default")
def index_copy_by_comparing(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    return along_axis(written_at, x, dim, index, source, None)


@rewrite(BY_PAIRS, "aten.index_fill.int_Scalar", "aten.index_fill.int_Tensor")
def index_fill_by_comparing(x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    rows, index = comparable(rows_of(x, dim)), index.reshape(-1)
    if is_too_large(rows.shape[-1], index.shape[0]):
        return NotImplemented
    places = positions(rows.shape[-1], x).unsqueeze(1)
    is_hit = any_of((index == places) | (index + rows.shape[-1] == places))
    filled = torch.where(is_hit, comparable(as_tensor(value, x.dtype, x.device)), rows)
    return cast(from_rows(filled, dim, x), x.dtype)


@rewrite(BY_PAIRS, "aten.put.default")
def put_by_comparing(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Any:
    flat = put_by(written_at, x.reshape(-1), [index.reshape(-1)], source.reshape(-1), accumulate)
    return flat if flat is NotImplemented else flat.reshape(x.shape)


@rewrite("written as a running count and a gather", "aten.masked_scatter.default")
def masked_scatter_by_gather(x: Tensor, mask: Tensor, source: Tensor) -> Any:
    if is_empty(source):
        return NotImplemented
    own, mask = torch.broadcast_tensors(comparable(x), mask)
    picked = comparable(source).reshape(-1).index_select(0, ranks_in(mask).reshape(-1))
    return cast(torch.where(mask, picked.reshape(mask.shape), own), x.dtype)


@rewrite("written as a choice between two tensors", "aten.masked_fill.Scalar", "aten.masked_fill.Tensor")
def masked_fill_by_where(x: Tensor, mask: Tensor, value: Any) -> Any:
    own, mask = torch.broadcast_tensors(comparable(x), mask)
    value = comparable(as_tensor(value, x.dtype, x.device)).expand(own.shape)
    return cast(torch.where(mask, value, own), x.dtype)
