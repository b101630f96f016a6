"""Constants, ops that move data, and control flow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._graph.memory import allocatable
from ...._graph.model import Node
from ...._support.errors import IrrunError
from ...._support.limits import MAX_ITERATIONS
from ...executor import Context
from ...linalg.body import elements_at, grid
from ...linalg.kernels.control import ENDLESS
from ...linalg.kernels.tensor import reshaped, window
from ...registry import Array, Namespace, kernel
from .elementwise import zero_point


def numbers(operand: Any, attribute: Any) -> list[int]:
    """What was an attribute before version 1.0, or the other way round."""
    if operand is None and attribute is None:
        raise IrrunError("It lacks an operand or an attribute.")
    return np.ravel(attribute if operand is None else operand).tolist()


@kernel("tosa.const", "tosa.const_shape", widen=False)
def const(xp: Namespace, *, values: Any = None, value: Any = None) -> Array:
    return value if values is None else values


@kernel("tosa.identity", widen=False)
def identity(xp: Namespace, x: Array) -> Array:
    return x


@kernel("tosa.reshape", widen=False)
def reshape(xp: Namespace, x: Array, shape: Any = None, *, new_shape: Any = None) -> Array:
    sizes = numbers(shape, new_shape)
    rest = x.size // max(-int(np.prod(sizes)), 1)
    return reshaped(x, [rest if size == -1 else size for size in sizes])


@kernel("tosa.transpose", widen=False)
def transpose(xp: Namespace, x: Array, order: Any = None, *, perms: Any = None) -> Array:
    return x.transpose(numbers(order, perms))


@kernel("tosa.slice", widen=False)
def slice_(
    xp: Namespace, x: Array, starts: Any = None, sizes: Any = None, *, start: Any = None, size: Any = None
) -> Array:
    offsets = numbers(starts, start)
    lengths = [end - at if n == -1 else n for end, at, n in zip(x.shape, offsets, numbers(sizes, size), strict=True)]
    return x[window(x.shape, offsets, lengths)]


@kernel("tosa.concat", widen=False)
def concat(xp: Namespace, *inputs: Array, axis: int) -> Array:
    return np.concatenate(inputs, axis)


@kernel("tosa.reverse", widen=False)
def reverse(xp: Namespace, x: Array, *, axis: int) -> Array:
    return np.flip(x, axis)


@kernel("tosa.tile", widen=False)
def tile(xp: Namespace, x: Array, times: Any = None, *, multiples: Any = None) -> Array:
    counts = numbers(times, multiples)
    allocatable([size * count for size, count in zip(x.shape, counts, strict=True)], x.dtype)
    return np.tile(x, counts)


@kernel("tosa.pad", widen=False)
def pad(xp: Namespace, x: Array, padding: Array, fill: Any = None, *, node: Node) -> Array:
    low, high = padding.reshape(-1, 2).T.tolist() if padding.size else ([], [])
    shape = allocatable(list(map(sum, zip(low, x.shape, high, strict=True))), x.dtype)
    result = np.full(shape, zero_point(node, fill, "input_zp"), x.dtype)
    result[window(shape, low, x.shape)] = x
    return result


def _rows(indices: Array, channels: int) -> list[Array]:
    batch, _, channel = grid((*indices.shape, channels))
    return [batch, indices[..., None].astype(np.int64), channel]


@kernel("tosa.gather", widen=False)
def gather(xp: Namespace, values: Array, indices: Array) -> Array:
    return elements_at(values, _rows(indices, values.shape[2]))


@kernel("tosa.scatter", widen=False)
def scatter(xp: Namespace, values: Array, indices: Array, updates: Array) -> Array:
    result, places = values.copy(), _rows(indices, values.shape[2])
    elements_at(values, places)  # It checks the bounds.
    result[tuple(places)] = updates
    return result


@kernel("tosa.cond_if", widen=False)
def cond_if(
    xp: Namespace, condition: Array, *others: Any, bound: Sequence[Any] = (), node: Node, context: Context
) -> list[Any]:
    taken = 0 if condition.reshape(()) else 1
    return context.regions[taken](*(bound or others)[: len(node.regions[taken].inputs)])


@kernel("tosa.while_loop", widen=False)
def while_loop(xp: Namespace, *, bound: Sequence[Any] = (), context: Context) -> list[Any]:
    goes_on, body = context.regions
    for _ in range(MAX_ITERATIONS + 1):
        if not goes_on(*bound)[0].reshape(()):
            return list(bound)
        bound = body(*bound)
    raise IrrunError(ENDLESS)
