"""Ops that change the element type."""

from __future__ import annotations

from ...._graph.types import Type, abbreviate, type_of
from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel
from . import elements
from .constraints import element_type
from .elements import from_bits, to_bits, width_of


@kernel("stablehlo.convert", widen=False)
def convert(xp: Namespace, operand: Array, *, result_type: Type) -> Array:
    return elements.convert(xp, operand, element_type(result_type))


@kernel("stablehlo.bitcast_convert", widen=False)
def bitcast_convert(xp: Namespace, operand: Array, *, result_type: Type) -> Array:
    """Between widths, the first of the narrow elements is the lowest part of the wide one."""
    dtype = element_type(result_type)
    before, after = width_of(operand.dtype), width_of(dtype)
    pieces, rest = divmod(max(before, after), min(before, after))
    if rest or (before < after and operand.shape[-1:] != (pieces,)):
        raise IrrunError(f"The bits of a {type_of(operand)} do not divide into elements of {abbreviate(dtype.name)}.")
    if min(before, after) >= 8:
        if before > after:
            return operand.copy()[..., None].view(dtype)
        return operand.copy().view(dtype)[..., 0] if before < after else operand.view(dtype)
    if "c" in (operand.dtype.kind, dtype.kind):
        raise IrrunError(f"It cannot cast between {type_of(operand)} and {abbreviate(dtype.name)}.")
    bits = to_bits(operand).astype("uint64")
    shifts = xp.arange(pieces, dtype="uint64") * min(before, after)
    if before > after:
        bits = bits[..., None] >> shifts
    elif before < after:
        bits = (bits << shifts).sum(axis=-1)
    return from_bits(xp, bits, dtype)
