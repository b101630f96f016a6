"""Arithmetic and comparisons with nothing left implicit, rounding, division with a remainder, and powers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast, widened
from ._numbers import as_tensor, as_tensors, common_dtype, comparable, constant, in_floats, kind_of, op_name
from .reductions import selected
from .trigonometry import alternating, is_negative

EXPLICIT = "given tensors of one dtype and shape"
BY_COMPARING = "written with comparisons"
BY_FLOOR = "written with floor"


def both(*names: str) -> list[str]:
    """The spellings of ops whose second operand is a tensor or a number."""
    return [f"aten.{name}.{overload}" for name in names for overload in ("Tensor", "Scalar")]


def explicit(dtype: torch.dtype, *operands: Any) -> Sequence[Tensor]:
    """The operands of an op that computes in `dtype`, broadcast, and in a dtype that every compiler has."""
    if kind_of(dtype) == 2:
        dtype = torch.promote_types(dtype, torch.float32)
    return torch.broadcast_tensors(*map(comparable, as_tensors(dtype, *operands)))


def narrowed(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Cast, with integers wrapped into range first: some compilers saturate."""
    if dtype in (torch.uint8, torch.int8, torch.int16):
        low, span = torch.iinfo(dtype).min, 2 ** torch.iinfo(dtype).bits
        x = (x - low) % span + low
    return x != 0 if dtype == torch.bool else cast(x, dtype)


def in_common_dtype(formula: Callable[..., Tensor], *operands: Any) -> Any:
    dtype = common_dtype(*operands)
    return NotImplemented if dtype.is_complex else narrowed(formula(*explicit(dtype, *operands)), dtype)


def times(x: Tensor, factor: Any) -> Tensor:
    return x if factor == 1 else x * as_tensor(factor, x.dtype, x.device)


@rewrite(EXPLICIT, *both("add"))
def add_explicitly(x: Tensor, other: Any, alpha: Any = 1) -> Any:
    return in_common_dtype(lambda a, b: a + times(b, alpha), x, other)


@rewrite("written as an addition of tensors of one dtype and shape", *both("sub", "subtract"))
def sub_explicitly(x: Tensor, other: Any, alpha: Any = 1) -> Any:
    return in_common_dtype(lambda a, b: a + times(b, -alpha), x, other)


@rewrite("written as an addition of tensors of one dtype and shape", *both("rsub"))
def rsub_explicitly(x: Tensor, other: Any, alpha: Any = 1) -> Any:
    return in_common_dtype(lambda a, b: b + times(a, -alpha), x, other)


@rewrite(EXPLICIT, *both("mul", "multiply"))
def mul_explicitly(x: Tensor, other: Any) -> Any:
    return in_common_dtype(torch.mul, x, other)


@rewrite(EXPLICIT, *both("div", "divide", "true_divide"))
def div_explicitly(x: Tensor, other: Any) -> Any:
    return in_floats(lambda a, b: torch.div(*torch.broadcast_tensors(a, b)), x, other)


@rewrite("written as a product", "aten.neg.default", "aten.negative.default")
def neg_by_product(x: Tensor) -> Any:
    return in_common_dtype(lambda x: x * -1, x)


@rewrite(BY_COMPARING, "aten.abs.default", "aten.absolute.default")
def abs_by_comparing(x: Tensor) -> Any:
    return in_common_dtype(lambda x: torch.where(x == 0, 0, torch.where(x < 0, x * -1, x)), x)


@rewrite("written as products and a sum", "aten.addcmul.default")
def addcmul_explicitly(x: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Any:
    return in_common_dtype(lambda x, a, b: x + times(a, value) * b, x, tensor1, tensor2)


@rewrite("written as a quotient and a sum", "aten.addcdiv.default")
def addcdiv_explicitly(x: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Any:
    return in_floats(lambda x, a, b: x + times(a, value) / b, x, tensor1, tensor2)


@rewrite("written as a quotient", "aten.reciprocal.default")
def reciprocal_by_quotient(x: Tensor) -> Any:
    return in_floats(lambda x: torch.ones_like(x) / x, x)


@rewrite("written as a quotient", "aten.rsqrt.default")
def rsqrt_by_quotient(x: Tensor) -> Any:
    return in_floats(lambda x: torch.ones_like(x) / x.sqrt(), x)


def compared(name: str, a: Tensor, b: Tensor) -> Tensor:
    """A comparison in terms of `<` and `==` alone."""
    if name in ("eq", "ne"):
        return a == b if name == "eq" else ~(a == b)
    if name in ("gt", "ge"):
        a, b = b, a
    return a < b if name in ("lt", "gt") else (a < b) | (a == b)


@rewrite(EXPLICIT, *both("eq", "ne", "lt", "le", "gt", "ge"))
def compare_explicitly(op: Any, x: Tensor, other: Any) -> Any:
    dtype = common_dtype(x, other)
    if dtype.is_complex:
        return NotImplemented
    return compared(op_name(op)[:2], *explicit(dtype, *as_tensors(dtype, x, other)))


@rewrite(EXPLICIT, *[f"aten.where.{each}" for each in ("self", "ScalarSelf", "ScalarOther", "Scalar")])
def where_explicitly(condition: Tensor, x: Any, other: Any) -> Any:
    dtype = common_dtype(x, other)
    a, b = [comparable(as_tensor(each, dtype, condition.device)) for each in (x, other)]
    return cast(torch.where(*torch.broadcast_tensors(cast(condition, torch.bool), a, b)), dtype)


@rewrite(
    "written as products with the condition",
    "aten.where.self",
    caveat="spreads NaN and infinities from the side that is not chosen",
)
def where_by_products(condition: Tensor, x: Tensor, other: Tensor) -> Any:
    return in_common_dtype(lambda a, b: a * condition.to(a.dtype) + b * (1 - condition.to(a.dtype)), x, other)


@rewrite(BY_COMPARING, "aten.maximum.default", "aten.max.other")
def maximum_by_comparing(x: Tensor, other: Tensor) -> Any:
    return in_common_dtype(lambda a, b: selected(a, b, largest=True), x, other)


@rewrite(BY_COMPARING, "aten.minimum.default", "aten.min.other")
def minimum_by_comparing(x: Tensor, other: Tensor) -> Any:
    return in_common_dtype(lambda a, b: selected(a, b, largest=False), x, other)


@rewrite(BY_COMPARING, "aten.fmax.default")
def fmax_by_comparing(x: Tensor, other: Tensor) -> Any:
    return in_common_dtype(lambda a, b: torch.where((a >= b) | (b != b), a, b), x, other)


@rewrite(BY_COMPARING, "aten.fmin.default")
def fmin_by_comparing(x: Tensor, other: Tensor) -> Any:
    return in_common_dtype(lambda a, b: torch.where((a <= b) | (b != b), a, b), x, other)


@rewrite(BY_COMPARING, *[f"aten.{name}.{each}" for name in ("clamp", "clip") for each in ("default", "Tensor")])
def clamp_by_comparing(x: Tensor, min: Any = None, max: Any = None) -> Any:
    dtype = common_dtype(x, min, max)
    result = comparable(cast(x, dtype))
    for bound, is_lower in ((min, True), (max, False)):
        if bound is not None:
            bound = comparable(as_tensor(bound, dtype, x.device))
            result = torch.where((result < bound if is_lower else result > bound) | (bound != bound), bound, result)
    return cast(result, dtype)


@rewrite(BY_COMPARING, "aten.clamp_min.default", "aten.clamp_min.Tensor")
def clamp_min_by_comparing(x: Tensor, min: Any) -> Any:
    return clamp_by_comparing(x, min=min)


@rewrite(BY_COMPARING, "aten.clamp_max.default", "aten.clamp_max.Tensor")
def clamp_max_by_comparing(x: Tensor, max: Any) -> Any:
    return clamp_by_comparing(x, max=max)


@rewrite(BY_COMPARING, "aten.sign.default", "aten.sgn.default")
def sign_by_comparing(x: Tensor) -> Any:
    return in_common_dtype(lambda x: cast(x > 0, x.dtype) - cast(x < 0, x.dtype), x)


@rewrite(BY_COMPARING, "aten.signbit.default", caveat="takes NaN as positive")
def signbit_by_comparing(x: Tensor) -> Any:
    return is_negative(widened(x)) if x.is_floating_point() else comparable(x) < 0


@rewrite(BY_COMPARING, *both("copysign"), caveat="takes NaN as positive")
def copysign_by_comparing(x: Tensor, other: Any) -> Any:
    return in_floats(lambda a, b: a.abs() * (1 - 2 * cast(is_negative(b), a.dtype)), x, other)


@rewrite(BY_COMPARING, "aten.isnan.default")
def isnan_by_comparing(x: Tensor) -> Any:
    return ~(comparable(x) == comparable(x))


@rewrite(BY_COMPARING, "aten.isinf.default", "aten.isposinf.default", "aten.isneginf.default", "aten.isfinite.default")
def classify_by_comparing(op: Any, x: Tensor) -> Any:
    if x.is_complex():
        return NotImplemented
    name, x = op_name(op), cast(x, torch.promote_types(x.dtype, torch.float32))
    if name == "isfinite":
        return x.abs() < math.inf
    return (x.abs() if name == "isinf" else x) == (-math.inf if name == "isneginf" else math.inf)


@rewrite(BY_COMPARING, "aten.nan_to_num.default")
def nan_to_num_by_comparing(x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Any:
    if not x.is_floating_point():
        return NotImplemented if x.is_complex() else x.clone()
    largest, wide = torch.finfo(x.dtype).max, widened(x)
    result = torch.where(wide == wide, wide, constant(nan or 0.0, wide))
    result = torch.where(wide == math.inf, constant(largest if posinf is None else posinf, wide), result)
    return cast(torch.where(wide == -math.inf, constant(-largest if neginf is None else neginf, wide), result), x.dtype)


def rounding(formula: Callable[[Tensor], Tensor], x: Tensor) -> Any:
    """Integers are whole already."""
    return x.clone() if kind_of(x.dtype) < 2 else in_floats(formula, x)


def trunc_of(x: Tensor) -> Tensor:
    return torch.where(x < 0, -(-x).floor(), x.floor())


def round_of(x: Tensor) -> Tensor:
    """A half goes to the even neighbour."""
    below = x.floor()
    goes_up = (x - below > 0.5) | ((x - below == 0.5) & (alternating(below) < 0))
    return below + cast(goes_up, x.dtype)


@rewrite("written as a cast to integers and back", "aten.floor.default")
def floor_by_cast(x: Tensor) -> Any:
    def formula(x: Tensor) -> Tensor:
        has_fraction = x.abs() < 1 / torch.finfo(x.dtype).eps
        whole = torch.where(has_fraction, x, 0).to(torch.int64 if x.dtype == torch.float64 else torch.int32).to(x.dtype)
        return torch.where(has_fraction, whole - cast(whole > x, x.dtype), x.detach())

    return rounding(formula, x)


@rewrite(BY_FLOOR, "aten.ceil.default")
def ceil_by_floor(x: Tensor) -> Any:
    return rounding(lambda x: -(-x).floor(), x)


@rewrite(BY_FLOOR, "aten.trunc.default", "aten.fix.default")
def trunc_by_floor(x: Tensor) -> Any:
    return rounding(trunc_of, x)


@rewrite(BY_FLOOR, "aten.frac.default")
def frac_by_floor(x: Tensor) -> Any:
    return in_floats(lambda x: x - trunc_of(x), x)


@rewrite(BY_FLOOR, "aten.round.default", "aten.round.decimals", "aten.special_round.default")
def round_by_floor(x: Tensor, *, decimals: int = 0) -> Any:
    def formula(x: Tensor) -> Tensor:
        scale = constant(10.0 ** abs(decimals), x)
        return round_of(x * scale) / scale if decimals > 0 else round_of(x / scale) * scale

    return rounding(formula if decimals else round_of, x)


def needs_carry(rest: Tensor, b: Tensor) -> Tensor:
    """Whether the rest of a division towards zero has another sign than the divisor."""
    return ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))


def remainder_of(a: Tensor, b: Tensor) -> Tensor:
    rest = torch.fmod(a, b)
    return torch.where(needs_carry(rest, b), rest + b, rest)


def fmod_of(a: Tensor, b: Tensor) -> Tensor:
    rest = torch.remainder(torch.where(a < 0, -a, a), b.abs())
    return torch.where(a < 0, -rest, rest)


def floor_quotient(a: Tensor, b: Tensor) -> Tensor:
    rest = torch.fmod(a, b)
    carry = cast(needs_carry(rest, b), a.dtype)
    if not a.is_floating_point():
        return torch.div(a - rest, b, rounding_mode="trunc") - carry
    return torch.where(b == 0, a / b, ((a - rest) / b).round() - carry).detach()


@rewrite("written with fmod", *both("remainder"), "aten.remainder.Scalar_Tensor")
def remainder_by_fmod(x: Any, other: Any) -> Any:
    return in_common_dtype(remainder_of, x, other)


@rewrite("written with remainder", *both("fmod"), caveat="is wrong for the most negative integer")
def fmod_by_remainder(x: Tensor, other: Any) -> Any:
    return in_common_dtype(fmod_of, x, other)


@rewrite("written with fmod", "aten.floor_divide.default", "aten.floor_divide.Scalar")
def floor_divide_by_fmod(x: Tensor, other: Any) -> Any:
    return in_common_dtype(floor_quotient, x, other)


def whole_quotient(a: Tensor, b: Tensor, to_whole: Callable[[Tensor], Tensor]) -> Tensor:
    """By a division of floats, which for integers is exact below 2**24."""
    if a.is_floating_point():
        return to_whole(a / b)
    return to_whole(a.float() / b.float()).to(a.dtype)


INEXACT = "is off for integers beyond 2**24, infinite divisors, and quotients within rounding of a whole number"
BY_QUOTIENT = "written with a plain division and floor"


@rewrite(BY_QUOTIENT, *both("remainder"), "aten.remainder.Scalar_Tensor", caveat=INEXACT)
def remainder_by_floor(x: Any, other: Any) -> Any:
    return in_common_dtype(lambda a, b: a - b * whole_quotient(a, b, torch.floor), x, other)


@rewrite(BY_QUOTIENT, *both("fmod"), caveat=INEXACT)
def fmod_by_floor(x: Tensor, other: Any) -> Any:
    return in_common_dtype(lambda a, b: a - b * whole_quotient(a, b, trunc_of), x, other)


@rewrite(BY_QUOTIENT, "aten.floor_divide.default", "aten.floor_divide.Scalar", caveat=INEXACT)
def floor_divide_by_floor(x: Tensor, other: Any) -> Any:
    return in_common_dtype(lambda a, b: whole_quotient(a, b, torch.floor), x, other)


@rewrite(BY_QUOTIENT, "aten.div.Tensor_mode", "aten.div.Scalar_mode", caveat=INEXACT)
def div_by_floor(x: Tensor, other: Any, *, rounding_mode: str | None) -> Any:
    if rounding_mode is None:
        return NotImplemented
    to_whole = torch.floor if rounding_mode == "floor" else trunc_of
    return in_common_dtype(lambda a, b: whole_quotient(a, b, to_whole), x, other)


@rewrite("written with fmod", "aten.div.Tensor_mode", "aten.div.Scalar_mode")
def div_by_fmod(x: Tensor, other: Any, *, rounding_mode: str | None) -> Any:
    if rounding_mode is None:
        return div_explicitly(x, other)
    if rounding_mode == "floor":
        return in_common_dtype(floor_quotient, x, other)
    if common_dtype(x, other).is_floating_point:
        return NotImplemented
    return in_common_dtype(lambda a, b: (a - torch.fmod(a, b)) // b, x, other)


def whole_power(x: Tensor, exponent: int) -> Tensor:
    """By repeated squaring."""
    result = torch.ones_like(x) if exponent == 0 else x.clone()
    for bit in reversed(range(exponent.bit_length() - 1)):
        result = result * result * x if exponent >> bit & 1 else result * result
    return result


@rewrite("written as products", "aten.pow.Tensor_Scalar", "aten.square.default")
def pow_by_products(x: Tensor, exponent: Any = 2) -> Any:
    if not isinstance(exponent, (int, float)) or not abs(exponent) <= 64 or exponent != int(exponent):
        return NotImplemented
    if exponent < 0:
        return in_floats(lambda x: whole_power(1 / x, -int(exponent)), x)
    return in_common_dtype(lambda x: whole_power(x, int(exponent)), cast(x, common_dtype(x, exponent)))


def integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """By repeated squaring. An exponent beyond 63 overflows unless the base is -1, 0 or 1: its parity is enough."""
    rest = exponent.abs()
    rest, result, square = torch.where(rest > 63, 62 + rest % 2, rest), torch.ones_like(base), base
    for _ in range(6):
        result = torch.where(rest % 2 == 1, result * square, result)
        rest, square = rest // 2, square * square
    return torch.where((exponent < 0) & (base.abs() != 1), 0, result)


def float_power(base: Tensor, exponent: Tensor) -> Tensor:
    is_one, is_whole = (exponent == 0) | (base == 1), exponent == exponent.floor()
    logarithm = exponent * base.abs().log()
    result = torch.where(is_one & (logarithm != logarithm), 0, logarithm).exp()
    return torch.where(base < 0, torch.where(is_whole, alternating(exponent), math.nan), 1) * result


POWERS = ("aten.pow.Tensor_Tensor", "aten.pow.Tensor_Scalar", "aten.pow.Scalar")


@rewrite("written as repeated squaring", *POWERS, caveat="wraps round differently for exponents beyond 63")
def pow_by_squaring(x: Any, exponent: Any) -> Any:
    if kind_of(common_dtype(x, exponent)) != 1:
        return NotImplemented
    return in_common_dtype(integer_power, x, exponent)


@rewrite("written with exp and log", *POWERS, lossy=True)
def pow_by_exp(x: Any, exponent: Any) -> Any:
    return in_floats(float_power, x, exponent) if common_dtype(x, exponent).is_floating_point else NotImplemented
