"""The `arith` dialect. Its integers have no sign, and are held as signed ones: each op says how it reads them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ...._graph.types import Type
from ...._support.errors import IrrunError
from ...registry import KERNELS, Array, Namespace, kernel
from ...stablehlo.kernels.comparison import compare
from ...stablehlo.kernels.constraints import element_type
from ...stablehlo.kernels.elements import convert, from_bits, native, require_alike, to_bits, width_of

# In the order of their numbers.
_OF_INTEGERS = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_OF_FLOATS = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split()  # noqa: SIM905


def signed(x: Array) -> Array:
    """The one bit of an `i1` is its sign."""
    return -x.astype("int8") if x.dtype.kind == "b" else x


@kernel("arith.index_cast", "arith.extsi", "arith.trunci", "arith.sitofp", "arith.fptosi", widen=False)
@kernel("arith.extf", "arith.truncf", widen=False)
def signed_cast(xp: Namespace, operand: Array, *, result_type: Type) -> Array:
    dtype, operand = element_type(result_type), signed(operand)
    if dtype.kind == "b":
        return from_bits(xp, convert(xp, operand, np.dtype("int64")), dtype)
    return convert(xp, operand, dtype)


@kernel("arith.index_castui", "arith.extui", "arith.uitofp", widen=False)
def unsigned_cast(xp: Namespace, operand: Array, *, result_type: Type) -> Array:
    return signed_cast(xp, to_bits(operand), result_type=result_type)


@kernel("arith.fptoui", widen=False)
def fptoui(xp: Namespace, operand: Array, *, result_type: Type) -> Array:
    dtype = element_type(result_type)
    return from_bits(xp, convert(xp, operand, np.dtype(f"u{dtype.itemsize}")), dtype)


@kernel("arith.bitcast", "tensor.bitcast", widen=False)
def bitcast(xp: Namespace, operand: Array, *, result_type: Type) -> Array:
    if width_of(dtype := element_type(result_type)) != width_of(operand.dtype):
        raise IrrunError(f"{operand.dtype.name} and {dtype.name} have different widths.")
    return from_bits(xp, to_bits(operand), dtype)


@kernel("arith.cmpi", widen=False)
def cmpi(xp: Namespace, lhs: Array, rhs: Array, *, predicate: int | str) -> Array:
    name = predicate if isinstance(predicate, str) else _OF_INTEGERS[predicate]
    read = to_bits if name.startswith("u") else signed
    return compare(xp, read(lhs), read(rhs), comparison_direction=name[-2:].upper())


@kernel("arith.cmpf", widen=False)
def cmpf(xp: Namespace, lhs: Array, rhs: Array, *, predicate: int) -> Array:
    """An ordered comparison is false where either side is NaN, and an unordered one true."""
    require_alike(lhs, rhs, kinds="f")
    name, x, y = _OF_FLOATS[predicate], native(lhs), native(rhs)
    if name in ("false", "true"):
        return xp.full(x.shape, name == "true")
    if name in ("oeq", "ogt", "oge", "olt", "ole", "une"):
        return compare(xp, x, y, comparison_direction=name[1:].upper())
    unordered = xp.isnan(x) | xp.isnan(y)
    if name in ("ord", "uno"):
        return xp.asarray(unordered == (name == "uno"))
    holds = compare(xp, x, y, comparison_direction=name[1:].upper())
    return xp.asarray(holds | unordered if name[0] == "u" else holds & ~unordered)


def _like_stablehlo(name: str, is_unsigned: bool, xp: Namespace, *operands: Array) -> Array:
    function, dtype = KERNELS[f"stablehlo.{name}"].function, operands[-1].dtype
    if is_unsigned or (dtype.kind == "b" and name != "select"):
        return from_bits(xp, function(xp, *map(to_bits if is_unsigned else signed, operands)), dtype)
    return function(xp, *operands)


def _ignoring_nan(name: str, xp: Namespace, lhs: Array, rhs: Array) -> Array:
    result = KERNELS[f"stablehlo.{name}"].function(xp, lhs, rhs)
    return xp.where(xp.isnan(native(lhs)), rhs, xp.where(xp.isnan(native(rhs)), lhs, result))


def _rounded_quotient(read: Callable[[Array], Array], is_up: bool, xp: Namespace, lhs: Array, rhs: Array) -> Array:
    require_alike(lhs, rhs, kinds="biu")
    x, y = native(read(lhs)), native(read(rhs))
    return from_bits(xp, xp.asarray(x // y + (x % y != 0) * is_up), lhs.dtype)


def _extended_product(is_unsigned: bool, xp: Namespace, lhs: Array, rhs: Array) -> list[Array]:
    """The low half, and the high one."""
    return [_like_stablehlo(name, is_unsigned, xp, lhs, rhs) for name in ("multiply", "mulhi")]


@kernel("arith.addui_extended", widen=False)
def addui_extended(xp: Namespace, lhs: Array, rhs: Array) -> list[Array]:
    total = _like_stablehlo("add", True, xp, lhs, rhs)
    return [total, xp.asarray(to_bits(total) < to_bits(lhs))]


for _name, _ops in {
    "add": "addi addf",
    "subtract": "subi subf",
    "multiply": "muli mulf",
    "divide": "divsi divui divf",
    "remainder": "remsi remui remf",
    "maximum": "maxsi maxui maximumf",
    "minimum": "minsi minui minimumf",
    "negate": "negf",
    "and": "andi",
    "or": "ori",
    "xor": "xori",
    "shift_left": "shli",
    "shift_right_arithmetic": "shrsi",
    "shift_right_logical": "shrui",
    "select": "select",
}.items():
    for _op in _ops.split():
        kernel(f"arith.{_op}", widen=False)(partial(_like_stablehlo, _name, _op.endswith("ui")))
kernel("arith.maxnumf", widen=False)(partial(_ignoring_nan, "maximum"))
kernel("arith.minnumf", widen=False)(partial(_ignoring_nan, "minimum"))
kernel("arith.floordivsi", widen=False)(partial(_rounded_quotient, signed, False))
kernel("arith.ceildivsi", widen=False)(partial(_rounded_quotient, signed, True))
kernel("arith.ceildivui", widen=False)(partial(_rounded_quotient, to_bits, True))
kernel("arith.mulsi_extended", widen=False)(partial(_extended_product, False))
kernel("arith.mului_extended", widen=False)(partial(_extended_product, True))
