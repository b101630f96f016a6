"""Ops that read or change a shape and leave the elements as they are."""

from __future__ import annotations

import math

import numpy as np

from ...._graph.memory import allocatable
from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel
from .arguments import axes_in, axis_in, integer, integers


@kernel("onnx.Identity", widen=False)
def identity(xp: Namespace, x: Array) -> Array:
    return x


@kernel("onnx.Shape", widen=False)
def shape(xp: Namespace, x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return xp.asarray(x.shape[start:end], "int64")


@kernel("onnx.Size", widen=False)
def size(xp: Namespace, x: Array) -> Array:
    return xp.asarray(x.size, "int64")


@kernel("onnx.Reshape", widen=False)
def reshape(xp: Namespace, x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    sizes = integers(shape)
    if min(sizes, default=0) < -1 or (0 in sizes[x.ndim :] and not allowzero):
        raise IrrunError(f"A tensor of shape {list(x.shape)} cannot take the shape {list(sizes)}.")
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(sizes)])


@kernel("onnx.Flatten", widen=False)
def flatten(xp: Namespace, x: Array, *, axis: int = 1) -> Array:
    axis = axis if axis == x.ndim else axis_in(x.ndim, axis)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@kernel("onnx.Squeeze", widen=False)
def squeeze(xp: Namespace, x: Array, axes: Array = None) -> Array:
    return xp.squeeze(x, None if axes is None else axes_in(x.ndim, axes))


@kernel("onnx.Unsqueeze", widen=False)
def unsqueeze(xp: Namespace, x: Array, axes: Array) -> Array:
    return xp.expand_dims(x, axes_in(x.ndim + len(integers(axes)), axes))


@kernel("onnx.Transpose", widen=False)
def transpose(xp: Namespace, x: Array, *, perm: tuple[int, ...] | None = None) -> Array:
    return xp.transpose(x, perm)


@kernel("onnx.Expand", widen=False)
def expand(xp: Namespace, x: Array, shape: Array) -> Array:
    return xp.broadcast_to(x, allocatable(np.broadcast_shapes(x.shape, integers(shape)), x.dtype))


@kernel("onnx.Tile", widen=False)
def tile(xp: Namespace, x: Array, repeats: Array, axis: Array = None) -> Array:
    counts = integers(repeats)
    if axis is not None:  # Opset 1 repeats along one axis.
        counts = tuple(counts[0] if each == axis_in(x.ndim, integer(axis)) else 1 for each in range(x.ndim))
    if len(counts) != x.ndim:
        raise IrrunError(f"It has {len(counts)} repeat(s) for a tensor of rank {x.ndim}.")
    allocatable([size * count for size, count in zip(x.shape, counts, strict=True)], x.dtype)
    return xp.tile(x, counts)
