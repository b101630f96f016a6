"""Rewrites of ops that only move data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ...._graph.types import Dim
from ..executor import execute
from . import basic
from .basic import along, as_index, concatenate, flipped, iota, pad, take
from .equivalence import equivalence
from .original import Original
from .tensor import Ints, Tensor, apply, broadcast_in_dim, broadcast_to, constant, full, only_if, where

_LONGEST_TABLE = 1 << 18


@equivalence(
    "written as a gather from a table of positions",
    *("transpose", "reverse", "slice", "pad", "concatenate", "broadcast_in_dim", "broadcast"),
    one_shape=True,
)
def from_a_table(*operands: Tensor, op: Original) -> Tensor:
    """The engine moves each element's number in place of its value."""
    only_if(0 < op.result.size <= _LONGEST_TABLE and sum(each.size for each in operands) <= 16 * _LONGEST_TABLE)
    starts = np.cumsum([0, *(each.size for each in operands)])
    numbers = [start + np.arange(each.size).reshape(each.shape) for start, each in zip(starts, operands, strict=False)]
    node = replace(op.site.node, op=f"stablehlo.{op.name}", attrs=op.attrs)
    (table,), _ = execute(node, list(map(np.asarray, numbers)), cast(Any, None))  # These kernels take no context.
    return take(concatenate([each.reshape(each.size) for each in operands], 0), constant(table, "int32"))


def _padding(low: Ints, high: Ints, interior: Ints) -> tuple[list[Ints], list[int]]:
    return list(zip(low, high, strict=True)), [gap + 1 for gap in interior]


@equivalence("written as a plain pad, with reshapes and slices", "pad")
def plain_pad(
    x: Tensor, fill: Tensor, *, edge_padding_low: Ints, edge_padding_high: Ints, interior_padding: Ints
) -> Tensor:
    only_if(any(interior_padding) or min((0, *edge_padding_low, *edge_padding_high)) < 0 or not x.size)
    return pad(x, fill, *_padding(edge_padding_low, edge_padding_high, interior_padding))


@equivalence("written as concatenations", "pad")
def pad_by_concatenating(
    x: Tensor, fill: Tensor, *, edge_padding_low: Ints, edge_padding_high: Ints, interior_padding: Ints
) -> Tensor:
    padding, dilations = _padding(edge_padding_low, edge_padding_high, interior_padding)
    x = pad(x, fill, [(0, 0)] * x.ndim, dilations)
    for axis, (low, high) in enumerate(padding):
        before, after = ([*x.shape[:axis], max(amount, 0), *x.shape[axis + 1 :]] for amount in (low, high))
        x = concatenate([broadcast_to(fill, before), x, broadcast_to(fill, after)], axis)
        x = along(x, axis, slice(max(-low, 0), x.shape[axis] + min(high, 0)))
    return x


@equivalence("written as pads and selects", "concatenate")
def concatenate_by_padding(*parts: Tensor, dimension: int, op: Original) -> Tensor:
    only_if(len(parts) <= 64)
    shape = op.result.shape
    result, start = full(shape, 0, op.result.dtype), 0
    for part in parts:
        size = part.shape[dimension]
        padding = [(start, shape[axis] - start - size) if axis == dimension else (0, 0) for axis in range(part.ndim)]
        result = where(iota(shape, dimension) >= start, pad(part, 0, padding), result)
        start += size
    return result


@equivalence("written as a gather along each axis", "reverse")
def reverse_by_gathering(x: Tensor, *, dimensions: Ints = ()) -> Tensor:
    return flipped(x, dimensions)


@equivalence("written as slices and a concatenation", "reverse")
def reverse_by_slicing(x: Tensor, *, dimensions: Ints = ()) -> Tensor:
    only_if(x.size and sum(x.shape[axis] for axis in dimensions) <= 256)
    for axis in dimensions:
        x = concatenate([basic.at(x, axis, position) for position in reversed(range(x.shape[axis]))], axis)
    return x


@equivalence("written as reshapes and slices without strides", "slice")
def slice_without_strides(x: Tensor, *, start_indices: Ints, strides: Ints, op: Original) -> Tensor:
    only_if(max(strides, default=1) > 1 and op.result.size)
    for axis, (start, stride, count) in enumerate(zip(start_indices, strides, op.result.shape, strict=True)):
        ends = -start, start + count * stride - x.shape[axis]
        x = pad(x, 0, [ends if each == axis else (0, 0) for each in range(x.ndim)])
        x = along(x.reshape(*x.shape[:axis], count, stride, *x.shape[axis + 1 :]), axis + 1, 0)
    return x


@equivalence("written as a gather along each axis", "slice")
def slice_by_gathering(x: Tensor, *, start_indices: Ints, strides: Ints, op: Original) -> Tensor:
    for axis, (start, stride, count) in enumerate(zip(start_indices, strides, op.result.shape, strict=True)):
        if count != x.shape[axis]:
            x = take(x, iota([count], 0) * stride + start, axis)
    return x


@equivalence("written as transposes of few axes", "transpose")
def transpose_in_steps(x: Tensor, *, permutation: Ints = ()) -> Tensor:
    """Each step brings one axis to its place, with those before, between and after it merged."""
    only_if(x.ndim > 2 and x.size)
    sizes, order = x.shape, list(range(x.ndim))
    for place, axis in enumerate(permutation):
        position = order.index(axis)
        groups = order[:place], order[place:position], [axis], order[position + 1 :]
        if groups[1]:
            x = x.reshape(*(math.prod(sizes[each] for each in group) for group in groups)).transpose(0, 2, 1, 3)
            order.insert(place, order.pop(position))
    return x.reshape(*(sizes[axis] for axis in permutation))


@equivalence("written as a transpose, a reshape and a plain broadcast", "broadcast_in_dim")
def plain_broadcast(x: Tensor, *, broadcast_dimensions: Ints = (), op: Original) -> Tensor:
    axes, shape = sorted(broadcast_dimensions), op.result.shape
    only_if(axes != list(broadcast_dimensions) or x.shape != tuple(shape[axis] for axis in axes))
    return broadcast_in_dim(x.transpose(*map(broadcast_dimensions.index, axes)), shape, axes)


@equivalence("written as two reshapes, by way of a vector", "reshape")
def reshape_by_way_of_a_vector(x: Tensor, *, op: Original) -> Tensor:
    """Then no axis is both split and merged, which XLA cannot follow where a size is bounded."""
    only_if(x.ndim > 1 and op.result.ndim > 1)
    bounds = [size.upper if isinstance(size, Dim) else size for size in x.sizes]
    only_if(None not in bounds and sum(isinstance(size, Dim) for size in op.result.sizes) <= 1)
    length = math.prod(bound or 0 for bound in bounds)
    flat = apply("reshape", [x], x.dtype, [length if bounds == list(x.sizes) else Dim(upper=length)])
    return apply("reshape", [flat], x.dtype, op.result.sizes)


@equivalence("written as a constant", "iota")
def iota_as_constant(*, iota_dimension: int, op: Original) -> Tensor:
    shape = op.result.shape
    only_if(shape[iota_dimension] <= _LONGEST_TABLE)
    return broadcast_in_dim(constant(np.arange(shape[iota_dimension]), op.result.dtype), shape, [iota_dimension])


def _clamped(x: Tensor, starts: Sequence[Tensor], sizes: Ints) -> list[Tensor]:
    """The specification shifts a block until it fits."""
    only_if(len(starts) == x.ndim and not any(each.ndim for each in starts))
    return [as_index(start, 0, extent - size) for start, extent, size in zip(starts, x.shape, sizes, strict=True)]


@equivalence("given start indices that are clamped", "dynamic_slice")
def clamped_slice(x: Tensor, *starts: Tensor, slice_sizes: Ints = (), op: Original) -> list[Tensor]:
    return op.again([x, *_clamped(x, starts, slice_sizes)])


@equivalence("written as a gather along each axis", "dynamic_slice")
def dynamic_slice_by_gathering(x: Tensor, *starts: Tensor, slice_sizes: Ints = ()) -> Tensor:
    for axis, (start, size) in enumerate(zip(_clamped(x, starts, slice_sizes), slice_sizes, strict=True)):
        if size != x.shape[axis]:
            x = take(x, iota([size], 0) + start, axis)
    return x


@equivalence("given start indices that are clamped", "dynamic_update_slice")
def clamped_update(x: Tensor, update: Tensor, *starts: Tensor, op: Original) -> list[Tensor]:
    return op.again([x, update, *_clamped(x, starts, update.shape)])


@equivalence("written as gathers and a select", "dynamic_update_slice")
def update_by_gathering(x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    only_if(update.size)
    is_inside = constant(True, "bool")
    for axis, (start, size) in enumerate(zip(_clamped(x, starts, update.shape), update.shape, strict=True)):
        if size != x.shape[axis]:
            offsets = iota(x.shape, axis) - start
            is_inside = is_inside & (offsets >= 0) & (offsets < size)
            update = take(update, as_index(offsets, 0, size - 1).reshape(x.shape[axis]), axis)
    return where(is_inside, update, x)
