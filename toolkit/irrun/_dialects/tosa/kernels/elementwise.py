"""Elementwise ops, whose operands broadcast, and TOSA's fixed-point arithmetic."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import numpy as np

from ...._graph.model import Node
from ...._graph.types import Type, iinfo, is_float
from ...._support.errors import IrrunError
from ...linalg import kernels as _registered  # noqa: F401
from ...registry import KERNELS, Array, Namespace, kernel
from ...stablehlo.kernels.constraints import element_type
from ...stablehlo.kernels.elements import convert, from_bits, native, to_bits

_ALIKE = """
    add=stablehlo.add sub=stablehlo.subtract abs=stablehlo.abs intdiv=arith.divsi int_div=arith.divsi pow=math.powf
    bitwise_and=arith.andi bitwise_or=arith.ori bitwise_xor=arith.xori bitwise_not=stablehlo.not
    logical_and=stablehlo.and logical_or=stablehlo.or logical_xor=stablehlo.xor logical_not=stablehlo.not
    logical_left_shift=arith.shli logical_right_shift=arith.shrui clz=math.ctlz select=arith.select
    ceil=math.ceil floor=math.floor exp=math.exp log=math.log rsqrt=math.rsqrt sin=math.sin cos=math.cos
    tanh=math.tanh erf=math.erf sigmoid=stablehlo.logistic
"""


def _broadcast(*operands: Array) -> list[Array]:
    try:
        return list(np.broadcast_arrays(*operands))
    except ValueError:
        raise IrrunError(f"The shapes {' and '.join(str(list(x.shape)) for x in operands)} do not broadcast.") from None


def _like(op: str, xp: Namespace, *operands: Array) -> Array:
    return KERNELS[op].function(xp, *_broadcast(*operands))


def _compared(direction: str, xp: Namespace, lhs: Array, rhs: Array) -> Array:
    return KERNELS["stablehlo.compare"].function(xp, *_broadcast(lhs, rhs), comparison_direction=direction)


def _extreme(name: str, xp: Namespace, lhs: Array, rhs: Array, *, nan_mode: Any = "") -> Array:
    return _like(f"arith.{name}numf" if ignores_nan(nan_mode, lhs) else f"stablehlo.{name}imum", xp, lhs, rhs)


def ignores_nan(mode: Any, operand: Array) -> bool:
    return "IGNORE" in str(mode) and is_float(operand.dtype)


def zero_point(node: Node, given: Any, name: str) -> Any:
    """From an operand; or before version 1.0, from an attribute of that name or from `quantization_info`."""
    if given is not None:
        return native(given).reshape(())
    found = re.search(rf"\b{name} = (-?\d+)", str(node.attrs.get("quantization_info", "")))
    return int(found[1]) if found else node.attrs.get(name, 0)


def _saturated(values: Array, dtype: np.dtype) -> Array:
    return np.clip(values, int(iinfo(dtype).min), int(iinfo(dtype).max)).astype(dtype)


@kernel("tosa.reciprocal")
def reciprocal(xp: Namespace, x: Array) -> Array:
    return 1 / x


@kernel("tosa.negate")
def negate(xp: Namespace, x: Array, before: Any = None, after: Any = None, *, node: Node) -> Array:
    if is_float(x.dtype):
        return -x
    return _saturated(
        zero_point(node, before, "input_zp") - x.astype(np.int64) + zero_point(node, after, "output_zp"), x.dtype
    )


@kernel("tosa.mul")
def mul(xp: Namespace, lhs: Array, rhs: Array, by: Any = None, *, shift: int = 0, result_type: Type) -> Array:
    if is_float(lhs.dtype):
        return _like("arith.mulf", xp, lhs, rhs)
    shift = shift if by is None else int(by.reshape(()))
    product = _like("arith.muli", xp, lhs.astype(np.int64), rhs.astype(np.int64))
    return np.asarray((product + (1 << shift >> 1)) >> shift).astype(element_type(result_type))


@kernel("tosa.arithmetic_right_shift")
def arithmetic_right_shift(xp: Namespace, x: Array, count: Array, *, round: bool = False) -> Array:
    x, count = _broadcast(x, count)
    return (x >> count) + ((x >> np.maximum(count - 1, 0)) & (count > 0) & round).astype(x.dtype)


@kernel("tosa.clamp")
def clamp(xp: Namespace, x: Array, *, node: Node, nan_mode: Any = "") -> Array:
    kind = "fp" if is_float(x.dtype) else "int"
    low, high = (node.attrs.get(f"{end}_val", node.attrs.get(f"{end}_{kind}")) for end in ("min", "max"))
    if low is None or high is None:
        raise IrrunError("It lacks the attribute min_val or max_val.")
    if kind == "int":
        return np.clip(x.astype(np.int64), low, high).astype(x.dtype)
    return np.minimum((np.fmax if ignores_nan(nan_mode, x) else np.maximum)(x, x.dtype.type(low)), x.dtype.type(high))


@kernel("tosa.cast", widen=False)
def cast(xp: Namespace, x: Array, *, result_type: Type) -> Array:
    """A float becomes the nearest integer, with ties to even."""
    dtype = element_type(result_type)
    return convert(xp, np.rint(native(x)) if is_float(x.dtype) and dtype.kind in "iu" else x, dtype)


@kernel("tosa.table", widen=False)
def table(xp: Namespace, x: Array, entries: Array) -> Array:
    """Of 16 bits, the upper nine choose an entry, and the rest interpolate towards the next."""
    if x.dtype.itemsize == 1:
        return entries[x.astype(np.int64) + 128]
    wide, index = entries.astype(np.int32), (x.astype(np.int32) + 32768) >> 7
    return (wide[index] << 7) + (wide[index + 1] - wide[index]) * (x & 0x7F)


def scaled(values: Array, multiplier: Any, shift: Any, rounds_twice: bool = False) -> Array:
    """`values * multiplier / 2**shift`, to nearest with ties upwards."""
    values, shift = values.astype(np.int64), np.asarray(shift, np.int64)
    half = np.int64(1) << (shift - 1)
    nudge = np.where(values >= 0, 1 << 30, -(1 << 30)) * (shift > 31) if rounds_twice else 0
    return np.asarray((values * np.asarray(multiplier, np.int64) + half + nudge) >> shift)


def _rounds_twice(node: Node) -> bool:
    return bool(node.attrs.get("double_round")) or "DOUBLE" in str(node.attrs.get("rounding_mode"))


@kernel("tosa.apply_scale", widen=False)
def apply_scale(xp: Namespace, x: Array, multiplier: Array, shift: Array, *, node: Node, result_type: Type) -> Array:
    return scaled(x, multiplier, shift, _rounds_twice(node)).astype(element_type(result_type))


@kernel("tosa.rescale", widen=False)
def rescale(xp: Namespace, x: Array, *given: Array, scale32: bool, node: Node, result_type: Type) -> Array:
    """A multiplier and a shift are for all elements, or for each along the last axis."""
    attrs, dtype = node.attrs, element_type(result_type)
    multiplier, shift, before, after = given or (attrs["multiplier"], attrs["shift"], None, None)
    before, after = zero_point(node, before, "input_zp"), zero_point(node, after, "output_zp")
    holder = np.dtype(f"u{dtype.itemsize}") if attrs.get("output_unsigned") else dtype
    if attrs.get("input_unsigned"):
        x, before = to_bits(x), to_bits(np.asarray(before)) if given else before
    after = to_bits(after) if given and attrs.get("output_unsigned") else after
    values = scaled(x.astype(np.int64) - before, multiplier, shift, scale32 and _rounds_twice(node))
    return from_bits(xp, _saturated(values.reshape(x.shape) + after, holder), dtype)


for _own, _, _op in (word.partition("=") for word in _ALIKE.split()):
    kernel(f"tosa.{_own}", widen=False)(partial(_like, _op))
for _own, _direction in {"equal": "EQ", "greater": "GT", "greater_equal": "GE"}.items():
    kernel(f"tosa.{_own}", widen=False)(partial(_compared, _direction))
kernel("tosa.maximum", widen=False)(partial(_extreme, "max"))
kernel("tosa.minimum", widen=False)(partial(_extreme, "min"))
