"""Ops that move data, or make tensors of sizes and positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...._graph.types import Type
from ...._support.errors import IrrunError
from ...maths import indices as subscripts
from ...maths import ordering
from ...registry import Array, Namespace, kernel
from ...stablehlo.kernels.constraints import element_type

moves = partial(kernel, widen=False)


def ints(given: Array) -> tuple[int, ...]:
    return tuple(given.reshape(-1).tolist())


@moves("tflite.RESHAPE")
def reshape(xp: Namespace, x: Array, shape: Any = None, *, new_shape: Sequence[int] = ()) -> Array:
    """Old files have the shape as an option, where `[0]` stands for a scalar."""
    if shape is not None and shape.ndim == 1:
        return x.reshape(ints(shape))
    return x.reshape(() if tuple(new_shape) == (0,) else new_shape)


@moves("tflite.SQUEEZE")
def squeeze(xp: Namespace, x: Array, *, squeeze_dims: Sequence[int] = ()) -> Array:
    return x.squeeze(tuple(squeeze_dims) or None)


@moves("tflite.EXPAND_DIMS")
def expand_dims(xp: Namespace, x: Array, axis: Array) -> Array:
    return np.expand_dims(x, axis.item())


@moves("tflite.TRANSPOSE")
def transpose(xp: Namespace, x: Array, order: Array) -> Array:
    return x.transpose(ints(order))


@moves("tflite.BROADCAST_TO")
def broadcast_to(xp: Namespace, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, ints(shape))


@moves("tflite.BROADCAST_ARGS")
def broadcast_args(xp: Namespace, one: Array, other: Array) -> Array:
    return np.array(np.broadcast_shapes(ints(one), ints(other)), one.dtype)


@moves("tflite.TILE")
def tile(xp: Namespace, x: Array, multiples: Array) -> Array:
    return np.tile(x, ints(multiples))


@moves("tflite.REVERSE_V2")
def reverse(xp: Namespace, x: Array, axes: Array) -> Array:
    return np.flip(x, ints(axes))


@moves("tflite.CONCATENATION")
def concatenation(xp: Namespace, *parts: Array, axis: int = 0) -> Array:
    return np.concatenate(parts, axis)


@moves("tflite.PACK")
def pack(xp: Namespace, *parts: Array, axis: int = 0) -> Array:
    return np.stack(parts, axis)


@moves("tflite.UNPACK")
def unpack(xp: Namespace, x: Array, *, axis: int = 0) -> list[Array]:
    return list(map(np.asarray, np.moveaxis(x, axis, 0)))


@moves("tflite.SPLIT")
def split(xp: Namespace, axis: Array, x: Array, *, num_splits: int) -> list[Array]:
    return np.split(x, num_splits, axis.item())


@moves("tflite.SPLIT_V")
def split_v(xp: Namespace, x: Array, sizes: Array, axis: Array) -> list[Array]:
    rest = x.shape[axis.item()] - sizes[sizes >= 0].sum()
    return np.split(x, np.where(sizes < 0, rest, sizes).cumsum()[:-1], axis.item())


@moves("tflite.SLICE")
def slice_(xp: Namespace, x: Array, begin: Array, size: Array) -> Array:
    spans = zip(ints(begin), ints(size), strict=True)
    return x[*(slice(start, None if count < 0 else start + count) for start, count in spans), ...]


@moves("tflite.STRIDED_SLICE")
def strided_slice(
    xp: Namespace,
    x: Array,
    *bounds: Array,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Array:
    """With `offset`, each end counts from its start."""

    def key(bit: int, start: int, end: int, step: int) -> Any:
        if (ellipsis_mask | new_axis_mask) & bit:
            return ... if ellipsis_mask & bit else None
        if shrink_axis_mask & bit:
            return 0 if begin_mask & bit else start
        return slice(None if begin_mask & bit else start, None if end_mask & bit else end + start * offset, step)

    return np.asarray(x[*(key(1 << at, *each) for at, each in enumerate(zip(*map(ints, bounds), strict=True)))])


@moves("tflite.DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(xp: Namespace, x: Array, update: Array, starts: Array) -> Array:
    result, first = x.copy(), np.clip(starts, 0, np.subtract(x.shape, update.shape))
    result[*(slice(start, start + size) for start, size in zip(first, update.shape, strict=True))] = update
    return result


@moves("tflite.PAD", "tflite.PADV2")
def pad(xp: Namespace, x: Array, amounts: Array, fill: Any = None) -> Array:
    return np.pad(x, amounts, constant_values=0 if fill is None else fill.reshape(()))


@moves("tflite.MIRROR_PAD")
def mirror_pad(xp: Namespace, x: Array, amounts: Array, *, mode: str = "REFLECT") -> Array:
    return np.pad(x, amounts, "reflect" if mode == "REFLECT" else "symmetric")


@moves("tflite.GATHER")
def gather(xp: Namespace, x: Array, indices: Array, *, axis: int = 0, batch_dims: int = 0) -> Array:
    axis, batch = axis % x.ndim, batch_dims + indices.ndim * (batch_dims < 0)
    subscripts.check_range(indices, x.shape[axis], axis)
    result = np.empty((*x.shape[:axis], *indices.shape[batch:], *x.shape[axis + 1 :]), x.dtype)
    for entry in np.ndindex(x.shape[:batch]):
        result[entry] = x[entry].take(indices[entry], axis - batch)
    return result


@moves("tflite.EMBEDDING_LOOKUP")
def embedding_lookup(xp: Namespace, indices: Array, table: Array) -> Array:
    return gather(xp, table, indices)


def _points(indices: Array, shape: Sequence[int]) -> tuple[Array, ...]:
    points = tuple(np.moveaxis(indices, -1, 0))
    for axis, each in enumerate(points):
        subscripts.check_range(each, shape[axis], axis)
    return points


@moves("tflite.GATHER_ND")
def gather_nd(xp: Namespace, x: Array, indices: Array) -> Array:
    return np.asarray(x[_points(indices, x.shape)])


@kernel("tflite.SCATTER_ND")
def scatter_nd(xp: Namespace, indices: Array, updates: Array, shape: Array) -> Array:
    result = np.zeros(ints(shape), updates.dtype)
    np.add.at(result, _points(indices, result.shape), updates)
    return result


@moves("tflite.SPACE_TO_DEPTH")
def space_to_depth(xp: Namespace, x: Array, *, block_size: int) -> Array:
    count, rows, columns, side = len(x), x.shape[1] // block_size, x.shape[2] // block_size, block_size
    return x.reshape(count, rows, side, columns, side, -1).swapaxes(2, 3).reshape(count, rows, columns, -1)


@moves("tflite.DEPTH_TO_SPACE")
def depth_to_space(xp: Namespace, x: Array, *, block_size: int) -> Array:
    (count, rows, columns, _), side = x.shape, block_size
    blocks = x.reshape(count, rows, columns, side, side, -1)
    return blocks.swapaxes(2, 3).reshape(count, rows * side, columns * side, -1)


@moves("tflite.SPACE_TO_BATCH_ND")
def space_to_batch(xp: Namespace, x: Array, block: Array, amounts: Array) -> Array:
    x = np.pad(x, [(0, 0), *amounts, *[(0, 0)] * (x.ndim - 1 - len(block))])
    phases = ([slice(*each) for each in zip(at, [None] * len(at), block, strict=True)] for at in np.ndindex(*block))
    return np.concatenate([x[:, *phase] for phase in phases])


@moves("tflite.BATCH_TO_SPACE_ND")
def batch_to_space(xp: Namespace, x: Array, block: Array, crops: Array) -> Array:
    parts, rank = np.split(x, math.prod(block)), len(block)
    result = np.empty((len(parts[0]), *block * x.shape[1 : 1 + rank], *x.shape[1 + rank :]), x.dtype)
    for at, part in zip(np.ndindex(*block), parts, strict=True):
        result[:, *(slice(start, None, step) for start, step in zip(at, block, strict=True))] = part
    return result[:, *(slice(low, -high or None) for low, high in crops.tolist())]


@moves("tflite.SHAPE")
def shape(xp: Namespace, x: Array, *, result_type: Type) -> Array:
    return np.array(x.shape, element_type(result_type))


@moves("tflite.RANK")
def rank(xp: Namespace, x: Array) -> Array:
    return np.array(x.ndim, np.int32)


@moves("tflite.FILL")
def fill(xp: Namespace, sizes: Array, value: Array) -> Array:
    return np.broadcast_to(value, ints(sizes))


@kernel("tflite.RANGE")
def range_(xp: Namespace, start: Array, limit: Array, step: Array) -> Array:
    if not step or (limit - start) / step < 0:
        raise IrrunError(f"Steps of {step} do not lead from {start} to {limit}.")
    return (start + step * np.arange(math.ceil((limit - start) / step))).astype(start.dtype)


@moves("tflite.ONE_HOT")
def one_hot(xp: Namespace, indices: Array, depth: Array, on: Array, off: Array, *, axis: int = 0) -> Array:
    return np.moveaxis(np.asarray(np.where(indices[..., None] == np.arange(depth.item()), on, off)), -1, axis)


@kernel("tflite.WHERE")
def where(xp: Namespace, x: Array) -> Array:
    return np.argwhere(x)


@kernel("tflite.TOPK_V2")
def topk(xp: Namespace, x: Array, k: Array, *, result_types: Sequence[Type]) -> list[Array]:
    if not 0 <= k.item() <= x.shape[-1]:
        raise IrrunError(f"It asks for {k.item()} of {x.shape[-1]} elements.")
    order = ordering.stable_order(xp, x, -1, descending=True)[..., : k.item()]
    return [np.take_along_axis(x, order, -1), order.astype(element_type(result_types[1]))]
