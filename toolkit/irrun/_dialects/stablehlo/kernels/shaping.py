"""Ops that make a tensor, or give its elements another shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ...._graph.memory import allocatable
from ...._graph.types import Dim, TensorType
from ...maths.indices import along
from ...registry import Array, Namespace, kernel
from .constraints import Ints, as_ints, element_type, require, require_axes, require_lengths, static_shape
from .elements import convert


@kernel("stablehlo.constant", widen=False)
def constant(xp: Namespace, *, value: Array) -> Array:
    return xp.asarray(value)


@kernel("stablehlo.iota")
def iota(xp: Namespace, *, iota_dimension: int, result_type: Any) -> Array:
    return _iota(xp, static_shape(result_type), iota_dimension, result_type)


@kernel("stablehlo.dynamic_iota")
def dynamic_iota(xp: Namespace, output_shape: Array, *, iota_dimension: int, result_type: Any) -> Array:
    return _iota(xp, as_ints(output_shape), iota_dimension, result_type)


def _iota(xp: Namespace, shape: Ints, axis: int, result_type: Any) -> Array:
    require_axes("iota_dimension", [axis], len(shape))
    dtype = element_type(result_type)
    if 0 in allocatable(shape, dtype):
        return xp.empty(shape, dtype)
    return _broadcast(xp, convert(xp, xp.arange(shape[axis]), dtype), shape, [axis])


@kernel("stablehlo.broadcast", widen=False)
def broadcast(xp: Namespace, operand: Array, *, broadcast_sizes: Ints = ()) -> Array:
    return xp.broadcast_to(operand, allocatable((*broadcast_sizes, *operand.shape), operand.dtype))


@kernel("stablehlo.broadcast_in_dim", widen=False)
def broadcast_in_dim(xp: Namespace, operand: Array, *, broadcast_dimensions: Ints = (), result_type: Any) -> Array:
    if isinstance(result_type, TensorType) and result_type.is_dynamic:
        known = dict(zip(broadcast_dimensions, operand.shape, strict=False))
        sizes = [known.get(axis, n) if isinstance(n, Dim) else n for axis, n in enumerate(result_type.shape)]
        result_type = TensorType(result_type.dtype, tuple(sizes))
    return _broadcast(xp, operand, static_shape(result_type), broadcast_dimensions)


@kernel("stablehlo.dynamic_broadcast_in_dim", widen=False)
def dynamic_broadcast_in_dim(
    xp: Namespace, operand: Array, output_dimensions: Array, *, broadcast_dimensions: Ints = ()
) -> Array:
    return _broadcast(xp, operand, allocatable(as_ints(output_dimensions), operand.dtype), broadcast_dimensions)


def _broadcast(xp: Namespace, operand: Array, shape: Ints, axes: Ints) -> Array:
    require_lengths(operand.ndim, broadcast_dimensions=axes)
    require_axes("broadcast_dimensions", axes, len(shape))
    sizes = [1] * len(shape)
    for axis, size in zip(axes, operand.shape, strict=True):
        require(size in (1, shape[axis]), f"A size of {size} does not broadcast to {shape[axis]}, on axis {axis}.")
        sizes[axis] = size
    return xp.broadcast_to(operand.transpose(sorted(range(len(axes)), key=axes.__getitem__)).reshape(sizes), shape)


@kernel("stablehlo.reshape", widen=False)
def reshape(xp: Namespace, operand: Array, *, operand_types: Sequence[Any], result_type: Any) -> Array:
    if not isinstance(result_type, TensorType) or not result_type.is_dynamic:
        return _reshape(operand, static_shape(result_type))
    shape: list[int] = []
    for before, after in _groups(getattr(operand_types[0], "shape", operand.shape), result_type.shape):
        sizes = result_type.shape[after]
        known = math.prod(size for size in sizes if isinstance(size, int))
        unknown = sum(isinstance(size, Dim) for size in sizes)
        require(
            unknown == 0 or (unknown == 1 and known),
            f"It is ambiguous how the shape {list(operand.shape)} fills a {result_type}.",
        )
        shape += [size if isinstance(size, int) else math.prod(operand.shape[before]) // known for size in sizes]
    return _reshape(operand, shape)


def _groups(before: Sequence[int | Dim], after: Sequence[int | Dim]) -> list[tuple[slice, slice]]:
    """Runs of axes that hold the same elements before and after a reshape, going by their bounds."""
    old, new = ([(size.upper or 0) if isinstance(size, Dim) else size for size in shape] for shape in (before, after))
    cuts = [(0, 0)]
    if sum(isinstance(size, Dim) for size in after) > 1 and math.prod(old) == math.prod(new) != 0:
        ends = {math.prod(old[:end]): end for end in range(1, len(old))}
        cuts += [(ends[count], end) for end in range(1, len(new)) if (count := math.prod(new[:end])) in ends]
    cuts.append((len(old), len(new)))
    return [(slice(start[0], stop[0]), slice(start[1], stop[1])) for start, stop in itertools.pairwise(cuts)]


@kernel("stablehlo.dynamic_reshape", widen=False)
def dynamic_reshape(xp: Namespace, operand: Array, output_shape: Array) -> Array:
    return _reshape(operand, allocatable(as_ints(output_shape), operand.dtype))


def _reshape(operand: Array, shape: Ints) -> Array:
    require(operand.size == math.prod(shape), f"{operand.size} element(s) do not fill the shape {list(shape)}.")
    return operand.reshape(shape)


@kernel("stablehlo.transpose", widen=False)
def transpose(xp: Namespace, operand: Array, *, permutation: Ints = ()) -> Array:
    require_lengths(operand.ndim, permutation=permutation)
    require_axes("permutation", permutation, operand.ndim)
    return operand.transpose(permutation)


@kernel("stablehlo.reverse", widen=False)
def reverse(xp: Namespace, operand: Array, *, dimensions: Ints = ()) -> Array:
    require_axes("dimensions", dimensions, operand.ndim)
    return xp.flip(operand, tuple(dimensions))


@kernel("stablehlo.get_dimension_size", widen=False)
def get_dimension_size(xp: Namespace, operand: Array, *, dimension: int) -> Array:
    require_axes("dimension", [dimension], operand.ndim)
    return xp.asarray(operand.shape[dimension], "int32")


@kernel("stablehlo.set_dimension_size", widen=False)
def set_dimension_size(
    xp: Namespace, operand: Array, size: Array, *, dimension: int, operand_types: Sequence[Any]
) -> Array:
    require_axes("dimension", [dimension], operand.ndim)
    wanted, extent = as_ints(size, 0), operand.shape[dimension]
    declared = getattr(operand_types[0], "shape", operand.shape)[dimension]
    bound = max(extent, declared.upper or 0) if isinstance(declared, Dim) else extent
    require(0 <= wanted <= bound, f"The size {wanted} is not between 0 and the bound, {bound}.")
    if wanted <= extent:
        return operand[along(dimension, slice(wanted))]
    # What lies between the size and the bound is undefined.
    shape = [wanted if axis == dimension else n for axis, n in enumerate(operand.shape)]
    result = xp.zeros(allocatable(shape, operand.dtype), operand.dtype)
    result[along(dimension, slice(extent))] = operand
    return result
