"""Gathers and scatters, as plain gathers from a flat tensor and as comparisons of indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..kernels.geometry import explicit_window
from .builder import MAX_ELEMENTS, Size, Tensor, concat, entries, integers, product, require, static, where
from .formulas import Op, formula, limits

_REDUCTIONS = {"add": "Sum", "mul": "Prod", "max": "Max", "min": "Min"}


def along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """GatherElements, as a Gather."""
    return x.flatten().take(_element_places(x, indices, axis))


def _from_start(indices: Tensor, size: Size) -> Tensor:
    indices = indices.to("int64")
    return where(indices < 0, indices + size, indices)


def _element_places(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Where in the flat tensor each index points."""
    places: Any = 0
    for each in range(x.rank):
        own = x.builder.arange(indices.size(each)).along(each, x.rank)
        stride = product(x.sizes[each + 1 :])
        places = places + (_from_start(indices, x.size(each)) if each == x.axis(axis) else own) * stride
    return places


def _row_places(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """Which row each tuple of indices means, once the axes that they index are one."""
    places: Any = 0
    for axis in range(batch_dims):
        places = places * x.size(axis) + x.builder.arange(x.size(axis)).along(axis, indices.rank - 1)
    for axis in range(batch_dims, batch_dims + indices.extent(-1)):
        places = places * x.size(axis) + _from_start(indices.take(axis - batch_dims, -1), x.size(axis))
    return places


@formula("written as a gather from the flat tensor", "GatherElements", widen=False)
def gather_elements(op: Op, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return along_axis(x, indices, axis)


@formula("written as a gather of rows", "GatherND", widen=False)
def gather_tuples(op: Op, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return x.flatten(0, batch_dims + indices.extent(-1)).take(_row_places(x, indices, batch_dims))


@formula("written as a gather of rows, with no negative index", "Gather", widen=False)
def gather_rows(op: Op, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = x.axis(axis)
    rows = x.move(axis, 0).flatten(1).take(_from_start(indices, x.size(axis)).flatten())
    others = [size for each, size in enumerate(x.sizes) if each != axis]
    return rows.unflatten(1, others).move(0, axis).unflatten(axis, indices.sizes)


@formula("written as slices", "Gather", widen=False)
def gather_by_slices(op: Op, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    require(math.prod(map(static, indices.shape)) <= 64)
    starts = [index + x.size(axis) if index < 0 else index for index in integers(indices)]
    return concat([x.slice(axis, start, start + 1) for start in starts], axis).unflatten(axis, indices.sizes)


def _as_rows(op: Op, x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Any scatter as one of rows into a matrix: the matrix, the row of each update, and the updates."""
    if op.name == "ScatterND":
        rows, places = x.flatten(indices.extent(-1)).flatten(0, indices.extent(-1)), _row_places(x, indices)
    else:
        rows, places = x.flatten().unsqueeze(1), _element_places(x, indices, axis)
    return rows, places.flatten(), updates.reshape([product(places.sizes), rows.size(1)])


@formula("written as a comparison of each place with each index", "Scatter ScatterElements ScatterND")
def scatter_by_comparison(
    op: Op, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scattered(*_as_rows(op, x, indices, updates, axis), reduction).reshape(x.sizes)


def _scattered(rows: Tensor, places: Tensor, updates: Tensor, reduction: str) -> Tensor:
    builder, width = rows.builder, 1 if reduction == "none" else rows.shape[1] or 1
    require((rows.shape[0] or 1) * (places.shape[0] or 1) * width <= MAX_ELEMENTS)
    targets = builder.arange(rows.size(0))
    hits = targets.unsqueeze(1).eq(places)
    if reduction == "none":  # The last update of a row wins.
        numbers = (builder.arange(places.size(0)) + rows.size(0)).to("int32")
        return concat([rows, updates], 0).take(where(hits, numbers, targets.unsqueeze(1)).reduce("Max", 1))
    require(reduction in _REDUCTIONS and rows.dtype != "bool")
    lowest, highest = (-math.inf, math.inf) if rows.is_float else limits(rows.dtype)
    identity = {"add": 0, "mul": 1, "max": lowest, "min": highest}[reduction]
    terms = concat([rows.unsqueeze(1), where(hits.unsqueeze(2), updates, identity)], 1)
    return terms.reduce(_REDUCTIONS[reduction], 1)


@formula("written as the other kind of scatter, on a matrix", "ScatterElements ScatterND")
def scatter_of_rows(
    op: Op, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    rows, places, updates = _as_rows(op, x, indices, updates, axis)
    other, places = "ScatterND", places.unsqueeze(1)
    if op.name == "ScatterND":
        other, places = "ScatterElements", places.expand(updates.sizes)
    named = {} if reduction == "none" else {"reduction": reduction}
    return op.op(other, rows, places, updates, dtype=x.dtype, shape=rows.shape, **named).reshape(x.sizes)


@formula("written as a scatter", "MaxUnpool")
def max_unpool(
    op: Op,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    window = explicit_window(kernel_shape, tuple(strides), (), tuple(pads))
    axes = zip(x.sizes[2:], window.stride, window.size, window.low, window.high, strict=True)
    extents = [(count - 1) * stride + size - low - high for count, stride, size, low, high in axes]
    sizes = op.stated(entries(output_shape) or [*x.sizes[:2], *extents])
    zeros = op.full([product(sizes)], 0, x.dtype)
    places = indices.flatten().unsqueeze(1)
    return op.op("ScatterND", zeros, places, x.flatten(), dtype=x.dtype, shape=zeros.shape).reshape(sizes)


@formula("written as a comparison with a range", "OneHot", widen=False)
def one_hot(op: Op, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count = op.declared(axis, entries(depth)[0])
    places = _from_start(indices, count) if op.opset >= 11 else indices.to("int64")
    return values.take(places.unsqueeze(axis).eq(op.arange(count).along(axis, indices.rank + 1)))


@formula("written as a gather", "ReverseSequence", widen=False)
def reverse_sequence(op: Op, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    times, ends = op.arange(x.size(time_axis)).along(time_axis, 2), lengths.along(batch_axis, 2)
    places = _element_places(x.flatten(2).take(0, 2), where(times < ends, ends - 1 - times, times), time_axis)
    return x.flatten(0, 2).take(places)
