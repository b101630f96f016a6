"""Ops on the bits of booleans, integers and floats."""

from __future__ import annotations

from ...._graph.types import dtype_named, finfo
from ...._support.errors import IrrunError
from ...maths import arithmetic
from ...registry import Array, Namespace, kernel
from .elements import convert, double, elementwise, from_bits, kind_of, native, require_alike, to_bits, width_of

elementwise("stablehlo.and", kinds="biu")(lambda xp, lhs, rhs: lhs & rhs)
elementwise("stablehlo.or", kinds="biu")(lambda xp, lhs, rhs: lhs | rhs)
elementwise("stablehlo.xor", kinds="biu")(lambda xp, lhs, rhs: lhs ^ rhs)
elementwise("stablehlo.not", kinds="biu")(lambda xp, operand: ~operand)


@elementwise("stablehlo.shift_left", kinds="iu", working=to_bits)
def shift_left(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    return arithmetic.shift_left(xp, lhs, rhs)


@elementwise("stablehlo.shift_right_logical", kinds="iu", working=to_bits)
def shift_right_logical(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    return arithmetic.shift_right(xp, lhs, rhs)


def _signed(x: Array) -> Array:
    """The top bit is the sign for an arithmetic shift, even of an unsigned type."""
    return native(x.view(dtype_named(x.dtype.name.removeprefix("u"))))


@elementwise("stablehlo.shift_right_arithmetic", kinds="iu", working=_signed)
def shift_right_arithmetic(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    return arithmetic.shift_right(xp, lhs, rhs)


@elementwise("stablehlo.popcnt", kinds="iu", working=to_bits)
def popcnt(xp: Namespace, operand: Array) -> Array:
    return xp.bitwise_count(operand)


@elementwise("stablehlo.count_leading_zeros", kinds="iu", working=None)
def count_leading_zeros(xp: Namespace, operand: Array) -> Array:
    bits, width = to_bits(operand), width_of(operand.dtype)
    for step in range(width.bit_length() - 1):  # Sets every bit below the highest.
        bits = bits | (bits >> (1 << step))
    return width - xp.bitwise_count(bits)


@elementwise("chlo.mulhi", "stablehlo.mulhi", "custom_call.mhlo.mulhi", kinds="iu", working=None)
def mulhi(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    width, kind = width_of(lhs.dtype), kind_of(lhs.dtype)
    if width < 64:
        return (native(lhs).astype(f"{kind}8") * native(rhs).astype(f"{kind}8")) >> width
    half = 0xFFFFFFFF
    x, y = to_bits(lhs), to_bits(rhs)
    upper = (x >> 32) * (y & half) + (((x & half) * (y & half)) >> 32)
    lower = (x & half) * (y >> 32) + (upper & half)
    high = (x >> 32) * (y >> 32) + (upper >> 32) + (lower >> 32)
    return high - y * (lhs < 0) - x * (rhs < 0)  # Read as unsigned, a negative factor was 2**64 too large.


@elementwise("chlo.next_after", kinds="f", working=None)
def next_after(xp: Namespace, x: Array, y: Array) -> Array:
    return xp.nextafter(x, y)


@kernel("stablehlo.reduce_precision", widen=False)
def reduce_precision(xp: Namespace, operand: Array, *, exponent_bits: int, mantissa_bits: int) -> Array:
    require_alike(operand, kinds="f")
    if exponent_bits < 1 or mantissa_bits < 0:
        raise IrrunError(f"There is no float with {exponent_bits} exponent and {mantissa_bits} mantissa bits.")
    limits, values = finfo(operand.dtype), double(operand)
    size = xp.abs(values)
    if (dropped := int(limits.nmant) - mantissa_bits) > 0:
        bits = to_bits(convert(xp, size, operand.dtype))
        bits = (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped << dropped
        overflows = bits > to_bits(xp.asarray(limits.max))
        size = xp.where(overflows, xp.inf, double(from_bits(xp, bits, operand.dtype)))
    if exponent_bits < limits.nexp:
        bias = (1 << (exponent_bits - 1)) - 1
        size = xp.where(size >= 2.0 ** (bias + 1), xp.inf, xp.where(size < 2.0 ** (1 - bias), 0, size))
    # A format without a mantissa has no NaN; the reference interpreter gives infinity.
    nan = values if mantissa_bits else xp.inf
    return convert(xp, xp.where(xp.isnan(values), nan, xp.copysign(size, values)), operand.dtype)
