"""The parts of MLIR's `shape`, `tensor` and `arith` dialects that StableHLO programs compute their sizes in.

A scalar is a tensor of rank 0, `index` is int64, a `!shape.shape` is a vector of those, and a witness is None.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...._graph.types import TensorType, Type, type_of
from ...._support.errors import IrrunError
from ...registry import KERNELS, Array, Namespace, kernel
from .comparison import compare
from .constraints import element_type
from .elements import convert, from_bits, to_bits


def _extents(xp: Namespace, sizes: Any, result_type: Type | None = None) -> Array:
    return xp.asarray(sizes, result_type.dtype if isinstance(result_type, TensorType) else "int64")


def _position(indices: Sequence[Array], shape: Sequence[int]) -> tuple[int, ...]:
    position = tuple(map(int, indices))
    if len(position) != len(shape) or not all(0 <= index < size for index, size in zip(position, shape, strict=True)):
        raise IrrunError(f"The index {list(position)} is outside the shape {list(shape)}.")
    return position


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


@kernel("tensor.dim", "shape.dim", widen=False)
def dim(xp: Namespace, source: Array, index: Array) -> Array:
    return extract(xp, _extents(xp, source.shape), index)


@kernel("tensor.rank", widen=False)
def tensor_rank(xp: Namespace, tensor: Array) -> Array:
    return _extents(xp, tensor.ndim)


@kernel("tensor.extract", "shape.get_extent", widen=False)
def extract(xp: Namespace, tensor: Array, *indices: Array) -> Array:
    return xp.asarray(tensor[_position(indices, tensor.shape)])


@kernel("tensor.insert", widen=False)
def insert(xp: Namespace, scalar: Array, dest: Array, *indices: Array) -> Array:
    result = dest.copy()
    result[_position(indices, dest.shape)] = scalar
    return result


@kernel("tensor.from_elements", "shape.from_extents", widen=False)
def from_elements(xp: Namespace, *elements: Array, result_type: Type) -> Array:
    vector = xp.stack(elements) if elements else _extents(xp, (), result_type)
    return vector.reshape(result_type.shape) if isinstance(result_type, TensorType) else vector


@kernel("tensor.cast", "shape.index_to_size", "shape.size_to_index", "shape.to_extent_tensor", widen=False)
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


@kernel("arith.index_cast", "arith.extsi", "arith.trunci", "arith.sitofp", "arith.fptosi", widen=False)
@kernel("arith.extf", widen=False)
def signed_cast(xp: Namespace, operand: Array, *, result_type: Type) -> Array:
    dtype = element_type(result_type)
    if operand.dtype.kind == "b":
        operand = -operand.astype("int8")  # The one bit of an i1 is its sign.
    return from_bits(xp, operand, dtype) if dtype.kind == "b" else convert(xp, operand, dtype)


@kernel("arith.index_castui", "arith.extui", "arith.uitofp", widen=False)
def unsigned_cast(xp: Namespace, operand: Array, *, result_type: Type) -> Array:
    return signed_cast(xp, to_bits(operand), result_type=result_type)


_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")  # In the order of their numbers.


@kernel("arith.cmpi", widen=False)
def cmpi(xp: Namespace, lhs: Array, rhs: Array, *, predicate: int | str) -> Array:
    name = predicate if isinstance(predicate, str) else _PREDICATES[predicate]
    if name.startswith("u"):
        lhs, rhs = to_bits(lhs), to_bits(rhs)
    elif lhs.dtype.kind == "b":
        lhs, rhs = ~lhs, ~rhs  # As a signed number, true is -1.
    return compare(xp, lhs, rhs, comparison_direction=name[-2:].upper())


def _like_stablehlo(name: str, unsigned: bool, xp: Namespace, *operands: Array) -> Array:
    function, dtype = KERNELS[f"stablehlo.{name}"].function, operands[-1].dtype
    if dtype.kind == "b" and name in ("add", "maximum", "minimum") and not unsigned:
        raise IrrunError("It is not covered for i1, where arith and StableHLO differ.")
    return from_bits(xp, function(xp, *map(to_bits, operands)), dtype) if unsigned else function(xp, *operands)


for _name, _ops in {
    "add": ("arith.addi", "arith.addf", "shape.add"),
    "subtract": ("arith.subi", "arith.subf"),
    "multiply": ("arith.muli", "arith.mulf", "shape.mul"),
    "divide": ("arith.divsi", "arith.divui", "arith.divf"),
    "remainder": ("arith.remsi", "arith.remui", "arith.remf"),
    "maximum": ("arith.maxsi", "arith.maxui", "arith.maximumf"),
    "minimum": ("arith.minsi", "arith.minui", "arith.minimumf"),
    "negate": ("arith.negf",),
    "and": ("arith.andi",),
    "or": ("arith.ori",),
    "xor": ("arith.xori",),
    "shift_left": ("arith.shli",),
    "shift_right_arithmetic": ("arith.shrsi",),
    "shift_right_logical": ("arith.shrui",),
    "select": ("arith.select",),
}.items():
    for _op in _ops:
        kernel(_op, widen=False)(partial(_like_stablehlo, _name, _op.endswith("ui")))
