"""Ops that write at indices or through masks. Where plain writes collide the last wins, as in torch on one thread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...._graph.copies import copy_for_update
from ...._support.errors import IrrunError
from ...maths.indices import along, check_range, coordinates, corner
from ...registry import Array, Namespace, kernel
from .conversion import convert, element
from .indexing import check_extent, subscript
from .memory import axis_of

_UFUNCS = {
    **dict.fromkeys(("sum", "add", "mean"), "add"),
    **dict.fromkeys(("prod", "multiply"), "multiply"),
    **dict.fromkeys(("amax", "max"), "maximum"),
    **dict.fromkeys(("amin", "min"), "minimum"),
}


def _write(xp: Namespace, x: Array, key: Any, values: Array, reduce: str | None, include_self: bool = True) -> Array:
    """A copy of `x` with `values` stored at `key`, or combined with what is there."""
    result = copy_for_update(x, key, values)
    if reduce is None:
        result[key] = values
        return result
    ufunc = getattr(xp, _UFUNCS[reduce])
    if not include_self:  # An extreme has no identity, but may start from any one of its own values.
        result[key] = values if ufunc.identity is None else ufunc.identity
    ufunc.at(result, key, values)
    if reduce != "mean":
        return result
    counts = xp.full(x.shape, include_self, xp.int64)
    xp.add.at(counts, key, 1)
    counts = xp.maximum(counts, 1)
    return (result // counts if x.dtype.kind in "iu" else result / counts).astype(x.dtype)


@kernel("aten.index_put.default", "aten._unsafe_index_put.default", "aten._index_put_impl.default")
def index_put(
    xp: Namespace, x: Array, indices: Sequence[Array | None], values: Array, accumulate: bool, unsafe: bool = False
) -> Array:
    key, values = subscript(xp, x, indices), convert(xp, values, x.dtype)
    if not accumulate:
        return _write(xp, x, key, values, None)
    return _write(xp, x, key, xp.broadcast_to(values, x[key].shape), "sum")


@kernel("aten.put.default")
def put(xp: Namespace, x: Array, index: Array, source: Array, accumulate: bool) -> Array:
    check_range(index, x.size, 0, from_end=True)
    values = source.reshape(index.size)
    return _write(xp, x.reshape(-1), index.reshape(-1), values, "sum" if accumulate else None).reshape(x.shape)


@kernel("aten.index_reduce.default")
def index_reduce(
    xp: Namespace, x: Array, dim: int, index: Array, source: Array, reduce: str | None, *, include_self: bool = True
) -> Array:
    axis, target, source = axis_of(dim, x.ndim), xp.atleast_1d(x), xp.atleast_1d(source)
    check_range(index, target.shape[axis], axis)
    if source.shape != (*target.shape[:axis], index.size, *target.shape[axis + 1 :]):
        raise IrrunError(f"A source of shape {source.shape} does not fit {index.size} indices into shape {x.shape}.")
    return _write(xp, target, along(axis, index.reshape(-1)), source, reduce, include_self).reshape(x.shape)


@kernel("aten.index_add.default")
def index_add(xp: Namespace, x: Array, dim: int, index: Array, source: Array, *, alpha: Any) -> Array:
    return index_reduce(xp, x, dim, index, source * element(xp, alpha, x.dtype), "sum")


@kernel("aten.index_copy.default", widen=False)
def index_copy(xp: Namespace, x: Array, dim: int, index: Array, source: Array) -> Array:
    return index_reduce(xp, x, dim, index, source, None)


@kernel("aten.index_fill.int_Scalar", "aten.index_fill.int_Tensor", widen=False)
def index_fill(xp: Namespace, x: Array, dim: int, index: Array, value: Any) -> Array:
    axis, target = axis_of(dim, x.ndim), xp.atleast_1d(x)
    check_range(index, target.shape[axis], axis, from_end=True)
    return _write(xp, target, along(axis, index.reshape(-1)), element(xp, value, x.dtype), None).reshape(x.shape)


@kernel("aten.scatter_reduce.two", "aten.scatter.reduce")
def scatter_reduce(
    xp: Namespace, x: Array, dim: int, index: Array, src: Array, reduce: str | None, *, include_self: bool = True
) -> Array:
    if not index.size:
        return x
    axis = axis_of(dim, x.ndim)
    target, index, src = (xp.atleast_1d(each) for each in (x, index, src))
    check_extent(index, target, but_for=axis)
    check_extent(index, src)
    check_range(index, target.shape[axis], axis)
    key = coordinates(xp, index, axis)
    return _write(xp, target, key, src[corner(index.shape)], reduce, include_self).reshape(x.shape)


@kernel("aten.scatter.src", widen=False)
def scatter(xp: Namespace, x: Array, dim: int, index: Array, src: Array) -> Array:
    return scatter_reduce(xp, x, dim, index, src, None)


@kernel("aten.scatter_add.default")
def scatter_add(xp: Namespace, x: Array, dim: int, index: Array, src: Array) -> Array:
    return scatter_reduce(xp, x, dim, index, src, "sum")


@kernel("aten.scatter.value_reduce")
def scatter_reduce_value(xp: Namespace, x: Array, dim: int, index: Array, value: Any, *, reduce: str | None) -> Array:
    return scatter_reduce(xp, x, dim, index, xp.broadcast_to(element(xp, value, x.dtype), index.shape), reduce)


@kernel("aten.scatter.value", widen=False)
def scatter_value(xp: Namespace, x: Array, dim: int, index: Array, value: Any) -> Array:
    return scatter_reduce_value(xp, x, dim, index, value, reduce=None)


@kernel("aten.masked_scatter.default", widen=False)
def masked_scatter(xp: Namespace, x: Array, mask: Array, source: Array) -> Array:
    x, mask = xp.broadcast_arrays(x, mask)
    count = int(mask.sum())
    if count > source.size:
        raise IrrunError(f"The mask selects {count} elements, but the source has only {source.size}.")
    return _write(xp, x, mask, source.reshape(-1)[:count], None)
