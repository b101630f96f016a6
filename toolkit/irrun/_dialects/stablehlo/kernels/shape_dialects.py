"""MLIR's `shape` dialect, in which StableHLO programs compute their sizes.

A scalar is a tensor of rank 0, `index` is int64, a `!shape.shape` is a vector of those, and a witness is None.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._graph.types import TensorType, Type, type_of
from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel
from .constraints import element_type


def _extents(xp: Namespace, sizes: Any, result_type: Type | None = None) -> Array:
    return xp.asarray(sizes, result_type.dtype if isinstance(result_type, TensorType) else "int64")


def _broadcast_shapes(shapes: Sequence[Array]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(*(tuple(shape.tolist()) for shape in shapes))
    except ValueError:
        return None


@kernel("shape.shape_of", widen=False)
def shape_of(xp: Namespace, operand: Array, *, result_type: Type) -> Array:
    return _extents(xp, operand.shape, result_type)


@kernel("shape.const_shape")
def const_shape(xp: Namespace, *, shape: Sequence[int], result_type: Type) -> Array:
    return _extents(xp, shape, result_type)


@kernel("shape.const_size")
def const_size(xp: Namespace, *, value: Any) -> Array:
    return _extents(xp, value)


@kernel("shape.broadcast")
def broadcast(xp: Namespace, *shapes: Array, result_type: Type | None = None) -> Array:
    if (shape := _broadcast_shapes(shapes)) is None:
        raise IrrunError(f"The shapes {' and '.join(str(each.tolist()) for each in shapes)} do not broadcast.")
    return _extents(xp, shape, result_type)


@kernel("shape.is_broadcastable")
def is_broadcastable(xp: Namespace, *shapes: Array) -> Array:
    return xp.asarray(_broadcast_shapes(shapes) is not None)


@kernel("shape.shape_eq")
def shape_eq(xp: Namespace, *shapes: Array) -> Array:
    return xp.asarray(len({tuple(shape.tolist()) for shape in shapes}) <= 1)


@kernel("shape.num_elements")
def num_elements(xp: Namespace, shape: Array) -> Array:
    return _extents(xp, math.prod(shape.tolist()))


@kernel("shape.rank")
def rank(xp: Namespace, shape: Array) -> Array:
    return _extents(xp, len(shape))


@kernel("shape.cstr_broadcastable")
def cstr_broadcastable(xp: Namespace, *shapes: Array) -> None:
    broadcast(xp, *shapes)


@kernel("shape.cstr_eq")
def cstr_eq(xp: Namespace, *shapes: Array) -> None:
    cstr_require(xp, shape_eq(xp, *shapes), msg=" == ".join(str(shape.tolist()) for shape in shapes))


@kernel("shape.cstr_require")
def cstr_require(xp: Namespace, pred: Array, *, msg: str = "") -> None:
    if not pred:
        raise IrrunError(f"Its constraint does not hold: {msg}")


@kernel("shape.const_witness")
def const_witness(xp: Namespace, *, passing: bool) -> None:
    cstr_require(xp, passing, msg="false")


@kernel("shape.assuming_all")
def assuming_all(xp: Namespace, *witnesses: None) -> None:
    """A constraint that does not hold has stopped the run already."""


@kernel("shape.assuming")
def assuming(xp: Namespace, witness: None, *, regions: Sequence[Callable[[], list[Any]]]) -> list[Any]:
    return regions[0]()


@kernel("shape.dim", widen=False)
def dim(xp: Namespace, source: Array, index: Array) -> Array:
    return get_extent(xp, _extents(xp, source.shape), index)


@kernel("shape.get_extent")
def get_extent(xp: Namespace, shape: Array, index: Array) -> Array:
    if not 0 <= int(index) < len(shape):
        raise IrrunError(f"The index {[int(index)]} is outside the shape {[len(shape)]}.")
    return xp.asarray(shape[int(index)])


@kernel("shape.from_extents")
def from_extents(xp: Namespace, *extents: Array) -> Array:
    return xp.stack(extents) if extents else _extents(xp, ())


@kernel("shape.index_to_size", "shape.size_to_index", "shape.to_extent_tensor", widen=False)
@kernel("shape.from_extent_tensor", "shape.any", widen=False)
def cast(xp: Namespace, source: Array, *alternatives: Array) -> Array:
    return source


@kernel("builtin.unrealized_conversion_cast", widen=False)
def unrealized_conversion_cast(xp: Namespace, *operands: Any, result_types: Sequence[Type]) -> list[Any]:
    """It has no meaning of its own. Passes put it between `index` and `i32`, and between signed and signless types."""
    results = []
    for operand, declared in zip(operands, result_types, strict=True):
        if isinstance(declared, TensorType) and (dtype := element_type(declared)) != operand.dtype:
            if operand.dtype.kind not in "iu" or dtype.kind not in "iu":
                raise IrrunError(f"A cast from {type_of(operand)} to {declared} has no defined meaning.")
            operand = operand.astype(dtype)
        results.append(operand)
    return results


kernel("shape.add")(lambda xp, lhs, rhs: xp.asarray(lhs + rhs))
kernel("shape.mul")(lambda xp, lhs, rhs: xp.asarray(lhs * rhs))
