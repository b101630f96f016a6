"""Logic, bitwise ops and common divisors, in terms of integer arithmetic."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast
from ._numbers import common_dtype, comparable, kind_of, op_name
from .arithmetic import both, explicit, in_common_dtype

BY_ARITHMETIC = "written as integer arithmetic"
LOGIC = [f"aten.logical_{name}.default" for name in ("and", "or", "xor")]
BITWISE = both("bitwise_and", "bitwise_or", "bitwise_xor", "__and__", "__or__", "__xor__")
LEFT_SHIFTS = (*both("__lshift__"), "aten.bitwise_left_shift.Tensor", "aten.bitwise_left_shift.Tensor_Scalar")
RIGHT_SHIFTS = (*both("__rshift__"), "aten.bitwise_right_shift.Tensor", "aten.bitwise_right_shift.Tensor_Scalar")


def bit_logic(name: str, a: Tensor, b: Tensor) -> Tensor:
    """`and`, `or` or `xor` of zeros and ones."""
    if "and" in name:
        return a * b
    return a + b - a * b * (2 if "xor" in name else 1)


def truth_of(x: Tensor) -> Tensor:
    return x.int() if x.dtype == torch.bool else (comparable(x) != 0).int()


@rewrite(BY_ARITHMETIC, *LOGIC)
def logic_by_arithmetic(op: Any, x: Tensor, other: Tensor) -> Any:
    return bit_logic(op_name(op), truth_of(x), truth_of(other)) > 0


@rewrite("written as a comparison", "aten.logical_not.default")
def logical_not_by_comparing(x: Tensor) -> Any:
    return comparable(x) == 0


@rewrite(BY_ARITHMETIC, "aten.bitwise_not.default")
def bitwise_not_by_arithmetic(x: Tensor) -> Any:
    return in_common_dtype(lambda wide: (1 if x.dtype == torch.bool else -1) - wide, x)


def powers_of_two(count: int, like: Tensor) -> Tensor:
    return torch.tensor([2**bit for bit in range(count)], dtype=like.dtype, device=like.device)


def split_sign(x: Tensor) -> tuple[Tensor, Tensor]:
    """The sign bit, and `x` with all bits flipped if that is set. Dividing what is not negative has one meaning."""
    sign = cast(x < 0, x.dtype)
    return sign, flipped_if(sign, x)


def flipped_if(sign: Tensor, x: Tensor) -> Tensor:
    return x * (1 - 2 * sign) - sign


def bitwise_of(name: str, a: Tensor, b: Tensor, bits: int) -> Tensor:
    """Take both apart into bits along a new axis, and put the result together again."""
    powers = powers_of_two(bits, a)
    (a_sign, a), (b_sign, b) = split_sign(a), split_sign(b)
    a_bits = bit_logic("xor", a.unsqueeze(-1) // powers % 2, a_sign.unsqueeze(-1))
    b_bits = bit_logic("xor", b.unsqueeze(-1) // powers % 2, b_sign.unsqueeze(-1))
    sign = bit_logic(name, a_sign, b_sign)
    result = bit_logic("xor", bit_logic(name, a_bits, b_bits), sign.unsqueeze(-1))
    return flipped_if(sign, (result * powers).sum(-1, dtype=a.dtype))


@rewrite(BY_ARITHMETIC, *BITWISE)
def bitwise_by_arithmetic(op: Any, x: Tensor, other: Any) -> Any:
    name, dtype = op_name(op), common_dtype(x, other)
    if dtype == torch.bool:
        return bit_logic(name, *explicit(dtype, x, other)) > 0
    bits = torch.iinfo(dtype).bits - dtype.is_signed
    return in_common_dtype(lambda a, b: bitwise_of(name, a, b, bits), x, other)


def two_to_the(exponent: Tensor) -> Tensor:
    """For exponents that leave the sign bit clear; others are clamped."""
    count = torch.iinfo(exponent.dtype).bits - 1
    places = exponent.clamp(0, count - 1).reshape(-1)
    return powers_of_two(count, exponent).index_select(0, places).reshape(exponent.shape)


@rewrite("written as a product with a power of two", *LEFT_SHIFTS)
def left_shift_by_product(x: Tensor, other: Any) -> Any:
    def formula(a: Tensor, count: Tensor) -> Tensor:
        bits = torch.iinfo(a.dtype).bits
        shifted = a * two_to_the(count) * (1 + cast(count == bits - 1, a.dtype))
        return shifted * cast((count >= 0) & (count < bits), a.dtype)

    return in_common_dtype(formula, x, other) if kind_of(common_dtype(x, other)) == 1 else NotImplemented


@rewrite("written as a division by a power of two", *RIGHT_SHIFTS)
def right_shift_by_division(x: Tensor, other: Any) -> Any:
    def formula(a: Tensor, count: Tensor) -> Tensor:
        sign, a = split_sign(a)
        is_in_range = (count >= 0) & (count < torch.iinfo(a.dtype).bits - 1)
        return flipped_if(sign, a // two_to_the(count) * cast(is_in_range, a.dtype))

    return in_common_dtype(formula, x, other) if kind_of(common_dtype(x, other)) == 1 else NotImplemented


def gcd_of(a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    """Euclid's algorithm, taking the nearer multiple, so that each step at least halves the rest."""
    a, b = a.abs(), b.abs()
    for _ in range(torch.iinfo(dtype).bits + 1):
        rest = a % b.clamp(min=1)
        a, b = torch.where(b == 0, a, b), torch.minimum(rest, b - rest)
    return a


@rewrite("written as Euclid's algorithm", "aten.gcd.default", caveat="is wrong for the most negative integer")
def gcd_by_euclid(x: Tensor, other: Tensor) -> Any:
    return in_common_dtype(lambda a, b: gcd_of(a, b, common_dtype(x, other)), x, other)


@rewrite("written with Euclid's algorithm", "aten.lcm.default", caveat="differs where the result overflows")
def lcm_by_euclid(x: Tensor, other: Tensor) -> Any:
    return in_common_dtype(lambda a, b: (a // gcd_of(a, b, common_dtype(x, other)).clamp(min=1) * b).abs(), x, other)
