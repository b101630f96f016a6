"""Reading, writing and searching by index."""

from __future__ import annotations

import math

from ...._graph.copies import copy_for_update
from ...._graph.memory import allocatable
from ...._support.errors import IrrunError
from ...maths.indices import check_range, coordinates
from ...maths.ordering import stable_order
from ...registry import Array, Namespace, kernel
from .arguments import axis_in, integer

_COMBINERS = {"add": "add", "mean": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


@kernel("onnx.Gather", widen=False)
def gather(xp: Namespace, x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = axis_in(x.ndim, axis)
    check_range(indices, x.shape[axis], axis, from_end=True)
    allocatable((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    return xp.take(x, indices, axis)


@kernel("onnx.GatherElements", widen=False)
def gather_elements(xp: Namespace, x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x[_elements(xp, x, indices, axis)]


@kernel("onnx.GatherND", widen=False)
def gather_nd(xp: Namespace, x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    if x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise IrrunError(f"The batch dimensions of {list(x.shape)} and {list(indices.shape)} differ.")
    batch = xp.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    found = x[(*batch, *_tuples(x, indices, batch_dims), ...)]
    return xp.broadcast_to(found, indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1] :])


@kernel("onnx.ScatterElements", "onnx.Scatter")
def scatter_elements(
    xp: Namespace, x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    return _scatter(xp, x, _elements(xp, x, indices, axis), updates, indices.shape, reduction)


@kernel("onnx.ScatterND")
def scatter_nd(xp: Namespace, x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    shape = indices.shape[:-1] + x.shape[indices.shape[-1] :]
    # The extra axis gives tuples of no index something to address.
    places = (xp.zeros(indices.shape[:-1], "int64"), *_tuples(x, indices, 0))
    return _scatter(xp, x[None], places, updates, shape, reduction)[0]


def _elements(xp: Namespace, x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.ndim != x.ndim:
        raise IrrunError(f"The indices have rank {indices.ndim}, and the data rank {x.ndim}.")
    axis = axis_in(x.ndim, axis)
    check_range(indices, x.shape[axis], axis, from_end=True)
    return coordinates(xp, indices, axis)


def _tuples(x: Array, indices: Array, first: int) -> list[Array]:
    if first + indices.shape[-1] > x.ndim:
        raise IrrunError(f"Tuples of {indices.shape[-1]} indices are too long for data of rank {x.ndim}.")
    columns = [indices[..., position] for position in range(indices.shape[-1])]
    for axis, column in enumerate(columns, first):
        check_range(column, x.shape[axis], axis, from_end=True)
    return columns


def _scatter(
    xp: Namespace, x: Array, places: tuple[Array, ...], updates: Array, shape: tuple[int, ...], reduction: str
) -> Array:
    if updates.shape != shape:
        raise IrrunError(f"The updates have shape {list(updates.shape)} where the indices ask for {list(shape)}.")
    is_integer_mean = reduction == "mean" and x.dtype.kind in "iu"
    if reduction == "mean":
        result = x.astype(object if is_integer_mean else "float64")  # No overflow.
    else:
        result = copy_for_update(x, places, updates, "K")
    if reduction == "none":
        result[places] = updates
        return result
    getattr(xp, _COMBINERS[reduction]).at(result, places, updates.astype(result.dtype))
    if reduction != "mean":
        return result
    counts = xp.ones_like(result)
    xp.add.at(counts, places, 1)
    return result // counts if is_integer_mean else result / counts


@kernel("onnx.Compress", widen=False)
def compress(xp: Namespace, x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return xp.compress(condition, x, axis)


@kernel("onnx.NonZero")
def non_zero(xp: Namespace, x: Array) -> Array:
    return xp.argwhere(x).T.astype("int64")


@kernel("onnx.OneHot", widen=False)
def one_hot(xp: Namespace, indices: Array, depth: Array, values: Array, *, axis: int = -1, opset: int) -> Array:
    depth, indices = integer(depth), indices.astype("int64")
    allocatable((*indices.shape, depth), values.dtype)
    if opset >= 11:
        indices = xp.where(indices < 0, indices + depth, indices)
    hot = indices[..., None] == xp.arange(depth)
    return xp.moveaxis(values[hot.astype("int8")], -1, axis_in(hot.ndim, axis))


@kernel("onnx.TopK")
def top_k(
    xp: Namespace, x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    """Sorted in any case: the order is otherwise undefined."""
    axis, k = axis_in(x.ndim, axis), integer(k)
    if not 0 <= k <= x.shape[axis]:
        raise IrrunError(f"It cannot take {k} of {x.shape[axis]} elements.")
    indices = xp.take(stable_order(xp, x, axis, bool(largest)), xp.arange(k), axis).astype("int64")
    return xp.take_along_axis(x, indices, axis), indices


@kernel("onnx.Unique")
def unique(xp: Namespace, x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis_in(x.ndim, axis))
    # Ranks sort as the elements do, and NumPy finds distinct rows of integers but not of strings.
    ranks = xp.moveaxis(xp.unique(x, return_inverse=True)[1].reshape(x.shape), axis, 0)
    rows = ranks.reshape(len(ranks), math.prod(ranks.shape[1:]))
    _, first, inverse, counts = xp.unique(rows[:, 0] if x.ndim == 1 else rows, True, True, True, axis=0)
    if not sorted:
        order = xp.argsort(first)
        first, inverse, counts = first[order], xp.argsort(order)[inverse], counts[order]
    return xp.take(x, first, axis), *(each.reshape(-1).astype("int64") for each in (first, inverse, counts))
