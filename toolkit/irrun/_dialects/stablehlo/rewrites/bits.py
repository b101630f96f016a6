"""Rewrites of ops on the bits of integers and floats."""

from __future__ import annotations

import numpy as np

from .basic import concatenate, is_nan, limits, sign_bit
from .equivalence import equivalence
from .original import Original
from .tensor import Tensor, constant, elementwise, only_if, where


def _zero_extended(x: Tensor) -> Tensor:
    """Its bits in a signed integer of at least 32."""
    if x.bits >= 32:
        return x.view(f"int{x.bits}")
    return x.astype("int32") & ((1 << x.bits) - 1)


def _ones_in(x: Tensor) -> Tensor:
    """Each step adds up the counts of neighbouring groups of bits."""
    for width in (1 << step for step in range(x.bits.bit_length() - 1)):
        mask = ((1 << x.bits) - 1) // ((1 << width) + 1)
        x = (x & mask) + ((x >> width) & mask)
    return x


@equivalence("written as shifts and masks", "popcnt", "count_leading_zeros", kinds="iu")
def counted_bits(x: Tensor, *, op: Original) -> Tensor:
    bits = _zero_extended(x)
    if op.name == "popcnt":
        return _ones_in(bits)
    for step in range(x.bits.bit_length() - 1):  # Sets every bit below the highest.
        bits = bits | (bits >> (1 << step))
    return x.bits - _ones_in(bits)


@equivalence("guarded against long shifts", "shift_left", "shift_right_logical", "shift_right_arithmetic", kinds="iu")
def guarded_shift(x: Tensor, amount: Tensor, *, op: Original) -> Tensor:
    bits, amount = _zero_extended(x), _zero_extended(amount)
    is_short = (amount >= 0) & (amount < x.bits)
    if op.name != "shift_right_arithmetic":
        return where(is_short, elementwise(op.name, bits, where(is_short, amount, 0)), 0)
    spare = bits.bits - x.bits  # The top bit is the sign, even of an unsigned type.
    return elementwise(op.name, bits << spare, where(is_short, amount, x.bits - 1) + spare)


@equivalence("written as shifts and masks", "bitcast_convert", kinds="iuf")
def bitcast_between_widths(x: Tensor, *, op: Original) -> Tensor:
    """The first of the narrow elements is the lowest part of the wide one."""
    result = op.result
    only_if(result.kind in "iuf" and x.bits != result.bits and min(x.bits, result.bits) >= 8)
    bits, dtype = x.view(f"int{x.bits}"), f"int{result.bits}"
    if x.bits > result.bits:
        parts = [(bits >> shift).astype(dtype)[..., None] for shift in range(0, x.bits, result.bits)]
        return concatenate(parts, -1).view(result.dtype)
    whole = constant(0, dtype)
    for index in range(x.shape[-1]):
        whole = whole | ((bits[..., index].astype(dtype) & ((1 << x.bits) - 1)) << (index * x.bits))
    return whole.view(result.dtype)


@equivalence("written as integer arithmetic", "reduce_precision", kinds="f")
def reduce_precision(x: Tensor, *, exponent_bits: int, mantissa_bits: int) -> Tensor:
    only_if(x.bits >= 16 and exponent_bits >= 1 and mantissa_bits >= 0)
    mantissa, exponent = int(limits(x).nmant), int(limits(x).nexp)
    bits = x.view(f"int{x.bits}")
    size, infinity = bits & int(limits(bits).max), ((1 << exponent) - 1) << mantissa
    sign = bits ^ size
    if (dropped := mantissa - mantissa_bits) > 0:
        size = (size + ((1 << (dropped - 1)) - 1) + ((size >> dropped) & 1)) & -(1 << dropped)
    if exponent_bits < exponent:
        bias, reach = (1 << (exponent - 1)) - 1, (1 << (exponent_bits - 1)) - 1
        size = where(size >= (bias + reach + 1) << mantissa, infinity, size)
        size = where(size < (bias - reach + 1) << mantissa, 0, size)
    return where(is_nan(x), x if mantissa_bits else np.inf, (size | sign).view(x.dtype))


@equivalence("written as integer arithmetic", "next_after", kinds="f")
def next_after(x: Tensor, towards: Tensor) -> Tensor:
    only_if(x.bits >= 16)
    bits = x.view(f"int{x.bits}")
    stepped = where((x < towards).ne(sign_bit(x)), bits + 1, bits - 1)
    smallest = where(sign_bit(towards), int(limits(bits).min) + 1, 1, bits.dtype)
    moved = where(x.eq(0), smallest, stepped).view(x.dtype)
    return where(is_nan(x) | is_nan(towards), np.nan, where(x.eq(towards), towards, moved))
