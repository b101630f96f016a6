"""Elementwise arithmetic, rounding and elementary functions."""

from __future__ import annotations

import math
from typing import Any

from ...._graph.types import finfo
from ...._support.errors import IrrunError
from ...maths import arithmetic
from ...registry import Array, Namespace, Unsupported, kernel
from . import releases
from .elementwise import elementwise, operands, overloads, same_as, widened
from .promotion import cast, category, promote

for _names, _function in {
    "neg negative": "negative",
    "abs absolute": "abs",
    "maximum": "maximum",
    "minimum": "minimum",
    "fmax": "fmax",
    "fmin": "fmin",
    "gcd": "gcd",
}.items():
    elementwise(*overloads(_names))(same_as(_function))

_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_EXPONENTIAL = ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt")
for _name in (*_TRIGONOMETRIC, *_EXPONENTIAL, "hypot", "deg2rad", "rad2deg"):
    elementwise(*overloads(_name), to_float=True)(same_as(_name))

for _name in (*_TRIGONOMETRIC, "tan2"):
    elementwise(*overloads(f"a{_name} arc{_name}"), to_float=True)(same_as(f"arc{_name}"))

elementwise("aten.max.other", *overloads("clamp_min", "default Tensor"))(same_as("maximum"))
elementwise("aten.min.other", *overloads("clamp_max", "default Tensor"))(same_as("minimum"))
elementwise(*overloads("copysign", "Tensor Scalar"), to_float=True)(same_as("copysign"))
elementwise("aten.logaddexp2.default")(same_as("logaddexp2"))


def _scaled(xp: Namespace, x: Array, factor: Any) -> Array:
    return x if factor == 1 else x * cast(xp, factor, x.dtype)


def _terms(xp: Namespace, x: Any, other: Any, alpha: Any) -> tuple[Array, Array]:
    x, other = promote(xp, x, other)
    if alpha == 1:
        return widened(x), widened(other)
    return widened(x), _scaled(xp, widened(other), cast(xp, alpha, x.dtype))


@kernel(*overloads("add", "Tensor Scalar"), widen=False)
def add(xp: Namespace, x: Array, other: Any, alpha: Any = 1) -> Array:
    return xp.add(*_terms(xp, x, other, alpha))


@kernel(*overloads("sub subtract", "Tensor Scalar"), widen=False)
def sub(xp: Namespace, x: Array, other: Any, alpha: Any = 1) -> Array:
    return xp.subtract(*_terms(xp, x, other, alpha))


@kernel(*overloads("rsub", "Tensor Scalar"), widen=False)
def rsub(xp: Namespace, x: Array, other: Any, alpha: Any = 1) -> Array:
    return sub(xp, other, x, alpha)


def _with_exact_factor(xp: Namespace, x: Any, other: Any, to_float: bool = False) -> list[Array]:
    """Unlike the other ops, products and quotients do not round a scalar second operand to a narrow float."""
    left, right = operands(xp, x, other, to_float=to_float)
    return [left, cast(xp, other, right.dtype) if right.size == 1 else right]


@kernel(*overloads("mul multiply", "Tensor Scalar"), widen=False)
def mul(xp: Namespace, x: Array, other: Any) -> Array:
    return xp.multiply(*_with_exact_factor(xp, x, other))


@kernel(
    *overloads("div divide", "Tensor Scalar Tensor_mode Scalar_mode"),
    *overloads("true_divide", "Tensor Scalar"),
    widen=False,
)
def div(xp: Namespace, x: Array, other: Any, *, rounding_mode: str | None = None) -> Array:
    x, other = _with_exact_factor(xp, x, other, to_float=rounding_mode is None)
    if rounding_mode is None:
        return x / other
    _check_divisor(x, other)
    return x // other if rounding_mode == "floor" else arithmetic.truncating_divide(xp, x, other)


@kernel(*overloads("floor_divide", "default Scalar"), widen=False)
def floor_divide(xp: Namespace, x: Array, other: Any) -> Array:
    return div(xp, x, other, rounding_mode="floor")


@elementwise(*overloads("remainder", "Tensor Scalar Scalar_Tensor"))
def remainder(xp: Namespace, x: Array, other: Array) -> Array:
    _check_divisor(x, other)
    return arithmetic.flooring_remainder(xp, x, other)


@elementwise(*overloads("fmod", "Tensor Scalar"))
def fmod(xp: Namespace, x: Array, other: Array) -> Array:
    _check_divisor(x, other)
    return xp.fmod(x, other)


def _check_divisor(x: Array, divisor: Array) -> None:
    if category(divisor.dtype) < 2 and x.size and not divisor.all():
        raise IrrunError("An integer is divided by zero, which is an error in PyTorch too.")


@elementwise("aten.lcm.default")
def lcm(xp: Namespace, x: Array, other: Array) -> Array:
    result = xp.lcm(x, other)
    return xp.abs(result) if x.dtype.itemsize >= 4 else result  # On overflow, C's `abs` sees only int and long wrap.


@elementwise(*overloads("pow", "Tensor_Tensor Scalar"))
def power(xp: Namespace, x: Array, exponent: Array) -> Array:
    if x.dtype.kind == "b":
        return x | ~exponent
    if x.dtype.kind in "iu":
        return arithmetic.integer_power(xp, x, exponent)
    # NumPy takes a square root for a lone 0.5, which differs from pow at -inf.
    return xp.where(xp.isinf(x) & (exponent == 0.5), math.inf, xp.power(x, exponent))


@kernel("aten.pow.Tensor_Scalar", widen=False)
def power_of_number(xp: Namespace, x: Array, exponent: Any) -> Array:
    x, rounded = operands(xp, x, exponent)
    if exponent in (2, 3):
        return x * x if exponent == 2 else x * x * x
    if exponent in (0.5, -0.5):
        return xp.sqrt(x) if exponent == 0.5 else 1 / xp.sqrt(x)
    return power(xp, x, rounded)


@kernel("aten.square.default", widen=False)
def square(xp: Namespace, x: Array) -> Array:
    return power_of_number(xp, x, 2)


@elementwise("aten.reciprocal.default", to_float=True)
def reciprocal(xp: Namespace, x: Array) -> Array:
    return 1 / x


@elementwise("aten.rsqrt.default", to_float=True)
def rsqrt(xp: Namespace, x: Array) -> Array:
    return 1 / xp.sqrt(x)


@elementwise("aten.logaddexp.default")
def logaddexp(xp: Namespace, x: Array, other: Array) -> Array:
    if x.dtype.kind == "c":
        raise Unsupported
    return xp.logaddexp(x, other)


@elementwise(*overloads("sign sgn"))
def sign(xp: Namespace, x: Array) -> Array:
    if x.dtype.kind == "c":
        return xp.where(x == 0, x, x / xp.abs(x))
    return x if x.dtype.kind == "b" else (x > 0).astype(x.dtype) - (x < 0)  # Zero for a NaN, unlike NumPy.


def _rounding(name: str) -> Any:
    return lambda xp, x: x if category(x.dtype) < 2 else getattr(xp, name)(x)


for _names, _function in {"floor": "floor", "ceil": "ceil", "trunc fix": "trunc", "round": "rint"}.items():
    elementwise(*overloads(_names))(_rounding(_function))


@elementwise("aten.round.decimals")
def round_decimals(xp: Namespace, x: Array, *, decimals: int) -> Array:
    if category(x.dtype) < 2:
        raise Unsupported
    scale = cast(xp, 10.0 ** abs(decimals), x.dtype)
    return xp.rint(x * scale) / scale if decimals >= 0 else xp.rint(x / scale) * scale


@elementwise("aten.frac.default")
def frac(xp: Namespace, x: Array) -> Array:
    return x - xp.trunc(x)


@elementwise("aten.frexp.Tensor")
def frexp(xp: Namespace, x: Array) -> tuple[Array, Array]:
    mantissa, exponent = xp.frexp(x)
    return mantissa, xp.where(xp.isfinite(x), exponent, xp.zeros_like(exponent))


@kernel("aten.nextafter.default", widen=False)
def nextafter(xp: Namespace, x: Array, other: Array) -> Array:
    return xp.nextafter(*promote(xp, x, other))


@elementwise(*overloads("clamp clip", "default Tensor"))
def clamp(xp: Namespace, x: Array, low: Array | None, high: Array | None) -> Array:
    x = x if low is None else xp.maximum(x, low)
    return x if high is None else xp.minimum(x, high)


@kernel("aten.nan_to_num.default", widen=False)
def nan_to_num(xp: Namespace, x: Array, nan: float | None, posinf: float | None, neginf: float | None) -> Array:
    if category(x.dtype) < 2:
        return x
    if x.dtype.kind == "c":
        return from_parts(xp, *(nan_to_num(xp, part, nan, posinf, neginf) for part in (x.real, x.imag)))
    limit, x = float(finfo(x.dtype).max), widened(x)
    result = xp.where(xp.isnan(x), cast(xp, 0.0 if nan is None else nan, x.dtype), x)
    result = xp.where(x == math.inf, cast(xp, limit if posinf is None else posinf, x.dtype), result)
    return xp.where(x == -math.inf, cast(xp, -limit if neginf is None else neginf, x.dtype), result)


@kernel(*overloads("lerp", "Tensor Scalar"))
def lerp(xp: Namespace, start: Array, end: Array, weight: Any) -> Array:
    start, end, weight = promote(xp, start, end, weight)
    # Measured from the nearer end, so that weights 0 and 1 give the ends exactly.
    return xp.where(xp.abs(weight) < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight))


@elementwise("aten.addcmul.default")
def addcmul(xp: Namespace, x: Array, tensor1: Array, tensor2: Array, *, value: Any) -> Array:
    return x + _scaled(xp, tensor1, value) * tensor2


@elementwise("aten.addcdiv.default")
def addcdiv(xp: Namespace, x: Array, tensor1: Array, tensor2: Array, *, value: Any) -> Array:
    return x + _scaled(xp, tensor1, value) / tensor2


@elementwise("aten.heaviside.default")
def heaviside(xp: Namespace, x: Array, values: Array) -> Array:
    return xp.where(x == 0, values, (x > 0).astype(x.dtype))


@kernel("aten.complex.default", widen=False)
def from_parts(xp: Namespace, real: Array, imag: Array) -> Array:
    if real.dtype.itemsize < 4:
        raise Unsupported
    # `real + 1j * imag` would turn an infinite imaginary part into a NaN real one.
    result = xp.empty(xp.broadcast_shapes(real.shape, imag.shape), xp.result_type(real.dtype, "complex64"))
    result.real, result.imag = real, imag
    return result


@kernel("aten.polar.default")
def polar(xp: Namespace, size: Array, angle: Array) -> Array:
    return from_parts(xp, size * xp.cos(angle), size * xp.sin(angle))


@elementwise("aten.angle.default", to_float=True)
def angle(xp: Namespace, x: Array) -> Array:
    if x.dtype.kind == "c":
        return xp.arctan2(x.imag, x.real)
    negative = xp.signbit(x) if releases.negative_zero_has_an_angle() else x < 0
    return xp.where(xp.isnan(x), x, negative.astype(x.dtype) * math.pi)


@kernel(*overloads("conj _conj conj_physical _conj_physical"), widen=False)
def conj(xp: Namespace, x: Array) -> Array:
    """Torch's `conj` is a lazy view. NumPy has no such thing, so a write through the result does not reach `x`."""
    return xp.conj(x) if x.dtype.kind == "c" else x


@kernel("aten.real.default", widen=False)
def real(xp: Namespace, x: Array) -> Array:
    return x.real if x.dtype.kind == "c" else x


@kernel("aten.imag.default", widen=False)
def imag(xp: Namespace, x: Array) -> Array:
    return x.imag
