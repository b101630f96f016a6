"""The `tensor` dialect."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._graph.memory import allocatable
from ...._graph.model import Node
from ...._graph.types import TensorType, Type
from ...._support.errors import IrrunError
from ...executor import Context
from ...registry import Array, Namespace, OutOfBounds, kernel
from ...stablehlo.kernels.constraints import element_type
from ..body import Body, grid

Sizes = Sequence[Any]  # Numbers, and scalars that are operands.


def shape_of(type: Type, dynamic: Sizes) -> tuple[int, ...]:
    """The type's shape, with those sizes for its `?`."""
    if not isinstance(type, TensorType) or sum(not isinstance(size, int) for size in type.shape) != len(dynamic):
        raise IrrunError(f"It has {len(dynamic)} size(s) for the type {type}.")
    given = map(int, dynamic)
    return allocatable([size if isinstance(size, int) else next(given) for size in type.shape], element_type(type))


def reshaped(source: Array, shape: Sizes) -> Array:
    shape = list(map(int, shape))
    if math.prod(shape) != source.size or min(shape, default=0) < 0:
        raise IrrunError(f"The shape {list(source.shape)} has another number of elements than {shape}.")
    return source.reshape(shape)


def window(shape: Sequence[int], offsets: Sizes, sizes: Sizes, strides: Sizes = ()) -> tuple[Any, ...]:
    """The index of a slice. Raises unless all of it is inside the shape."""
    offsets, sizes, strides = ([int(x) for x in each] for each in (offsets, sizes, strides or [1] * len(sizes)))
    if not len(shape) == len(offsets) == len(sizes) == len(strides) or min(sizes, default=0) < 0:
        raise IrrunError(f"The offsets {offsets}, sizes {sizes} and strides {strides} do not fit {list(shape)}.")
    found: list[Any] = []
    for extent, offset, size, stride in zip(shape, offsets, sizes, strides, strict=True):
        last = offset + (size - 1) * stride
        if 0 not in sizes and not (0 <= offset < extent and 0 <= last < extent):
            raise OutOfBounds(f"The slice of {sizes} at {offsets} is outside the shape {list(shape)}.")
        if not stride and size > 1:
            raise IrrunError("One of its strides is 0.")
        stop = last + 1 if stride >= 0 else last - 1 if last else None
        found.append(slice(offset, stop, stride or 1) if size else slice(0))
    return (*found, ...)


def _position(indices: Sequence[Array], shape: Sequence[int]) -> tuple[int, ...]:
    position = tuple(map(int, indices))
    if len(position) != len(shape) or not all(0 <= index < size for index, size in zip(position, shape, strict=True)):
        raise OutOfBounds(f"The index {list(position)} is outside the shape {list(shape)}.")
    return position


@kernel("tensor.dim", widen=False)
def dim(xp: Namespace, source: Array, index: Array) -> Array:
    return extract(xp, xp.asarray(source.shape, "int64"), index)


@kernel("tensor.rank", widen=False)
def rank(xp: Namespace, tensor: Array) -> Array:
    return xp.asarray(tensor.ndim, "int64")


@kernel("tensor.extract", "flow.tensor.load", widen=False)
def extract(xp: Namespace, tensor: Array, *indices: Array) -> Array:
    return xp.asarray(tensor[_position(indices, tensor.shape)])


@kernel("tensor.insert", "flow.tensor.store", widen=False)
def insert(xp: Namespace, scalar: Array, dest: Array, *indices: Array) -> Array:
    result = dest.copy()
    result[_position(indices, dest.shape)] = scalar
    return result


@kernel("tensor.from_elements", widen=False)
def from_elements(xp: Namespace, *elements: Array, result_type: TensorType) -> Array:
    return (xp.stack(elements) if elements else xp.asarray((), result_type.dtype)).reshape(result_type.shape)


@kernel("tensor.cast", widen=False)
def cast(xp: Namespace, source: Array) -> Array:
    return source


@kernel("tensor.empty", "flow.tensor.empty", widen=False)
def empty(xp: Namespace, *sizes: Array, result_type: Type, result_dims: Sizes = (), context: Context) -> Array:
    return context.uninitialised(shape_of(result_type, sizes or result_dims), element_type(result_type))


@kernel("tensor.splat", "flow.tensor.splat", widen=False)
def splat(xp: Namespace, scalar: Array, *sizes: Array, result_type: Type, result_dims: Sizes = ()) -> Array:
    return np.broadcast_to(scalar, shape_of(result_type, sizes or result_dims))


@kernel("tensor.reshape", widen=False)
def reshape(xp: Namespace, source: Array, shape: Array) -> Array:
    return reshaped(source, shape.tolist())


@kernel("tensor.collapse_shape", widen=False)
def collapse_shape(xp: Namespace, source: Array, *, reassociation: Sequence[Sequence[int]]) -> Array:
    return reshaped(source, [math.prod(source.shape[axis] for axis in group) for group in reassociation])


@kernel("tensor.expand_shape", widen=False)
def expand_shape(
    xp: Namespace, source: Array, *, reassociation: Any, result_type: TensorType, output_shape: Sizes | None = None
) -> Array:
    """Until 2024 it had no `output_shape`, and at most one `?` in each group."""
    if output_shape is None:
        sizes = [size if isinstance(size, int) else -1 for size in result_type.shape]
        for extent, group in zip(source.shape, reassociation, strict=False):
            known = math.prod(sizes[axis] for axis in group if sizes[axis] >= 0)
            sizes = [extent // max(known, 1) if size < 0 and axis in group else size for axis, size in enumerate(sizes)]
        output_shape = sizes
    result = reshaped(source, output_shape)
    if reassociation and collapse_shape(xp, result, reassociation=reassociation).shape != source.shape:
        raise IrrunError(f"The shape {list(result.shape)} does not split the axes of {list(source.shape)}.")
    return result


@kernel("tensor.concat", widen=False)
def concat(xp: Namespace, *inputs: Array, dim: int) -> Array:
    return np.concatenate(inputs, dim)


@kernel("tensor.extract_slice", "flow.dispatch.tensor.load", "iree_tensor_ext.dispatch.tensor.load", widen=False)
def extract_slice(
    xp: Namespace, source: Array, *, offsets: Sizes, sizes: Sizes, strides: Sizes, result_type: TensorType
) -> Array:
    """The result may lack axes whose size is written as 1."""
    result, wanted, kept = source[window(source.shape, offsets, sizes, strides)], list(result_type.shape), []
    for size, written in zip(result.shape, sizes, strict=True):
        is_static = isinstance(written, int)
        if not (is_static and size == 1 and (not wanted or wanted[0] != 1)):
            kept.append(size)
            wanted = wanted[1:]
    return result.reshape(kept) if len(kept) == len(result_type.shape) else result


@kernel("tensor.insert_slice", "flow.dispatch.tensor.store", "iree_tensor_ext.dispatch.tensor.store", widen=False)
def insert_slice(xp: Namespace, source: Array, dest: Array, *, offsets: Sizes, sizes: Sizes, strides: Sizes) -> Array:
    index, shape = window(dest.shape, offsets, sizes, strides), list(map(int, sizes))
    if [size for size in shape if size != 1] != [size for size in source.shape if size != 1]:
        raise IrrunError(f"It inserts the shape {list(source.shape)} into a slice of {shape}.")
    if tuple(shape) == dest.shape and min(map(int, strides), default=1) > 0:
        return source.reshape(shape)
    result = dest.copy()
    result[index] = source.reshape(shape)
    return result


@kernel("tensor.generate", widen=False)
def generate(xp: Namespace, *sizes: Array, result_type: Type, node: Node, context: Context) -> Array:
    return _generated(node, context, shape_of(result_type, sizes))


def _generated(node: Node, context: Context, shape: Sequence[int]) -> Array:
    (values,) = Body(node.regions[0], context)(*grid(shape))
    return np.broadcast_to(values.astype(element_type(node.outputs[0].type), copy=False), shape)


@kernel("tensor.pad", widen=False)
def pad(xp: Namespace, source: Array, *, low: Sizes, high: Sizes, node: Node, context: Context) -> Array:
    shape = [int(before) + size + int(after) for before, size, after in zip(low, source.shape, high, strict=True)]
    result = _generated(node, context, allocatable(shape, source.dtype)).copy()
    result[window(shape, low, source.shape)] = source
    return result
