"""Arithmetic whose result is exact or rounded once."""

from __future__ import annotations

from ...._support.errors import IrrunError
from ...maths import arithmetic
from ...registry import Array, Namespace, kernel
from .elements import double, elementwise, make_complex, require_alike, unary

for _op, _name, _kinds in (
    ("stablehlo.negate", "negative", "iufc"),
    ("stablehlo.ceil", "ceil", "f"),
    ("stablehlo.floor", "floor", "f"),
    ("stablehlo.round_nearest_even", "rint", "f"),
    ("stablehlo.is_finite", "isfinite", "f"),
    ("stablehlo.real", "real", "fc"),
    ("stablehlo.imag", "imag", "fc"),
    ("chlo.conj", "conj", "fc"),
    ("chlo.is_inf", "isinf", "f"),
    ("chlo.is_neg_inf", "isneginf", "f"),
    ("chlo.is_pos_inf", "isposinf", "f"),
):
    elementwise(_op, kinds=_kinds)(unary(_name))


@elementwise("stablehlo.add", kinds="biufc")
def add(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    return lhs + rhs  # Of booleans this is OR, in NumPy as in the spec.


@elementwise("stablehlo.subtract", kinds="iufc")
def subtract(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    return lhs - rhs


@elementwise("stablehlo.multiply", kinds="biufc")
def multiply(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    if lhs.dtype.kind != "c":
        return lhs * rhs
    # NumPy fuses a product with the sum on some processors, so that z * conj(z) is not real.
    return make_complex(xp, lhs.real * rhs.real - lhs.imag * rhs.imag, lhs.real * rhs.imag + lhs.imag * rhs.real)


@elementwise("stablehlo.divide", kinds="iufc")
def divide(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    """The spec leaves integer overflow open. As in XLA, x / 0 has every bit set, and the lowest number / -1 wraps."""
    if lhs.dtype.kind in "iu":
        return xp.where(rhs == 0, ~xp.zeros_like(lhs), arithmetic.truncating_divide(xp, lhs, rhs))
    return divide_complex(xp, double(lhs), double(rhs)) if lhs.dtype.kind == "c" else lhs / rhs


def divide_complex(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    """With the limits that C gives, where an operand is infinite and NumPy makes both parts NaN."""

    def direction(z: Array) -> Array:
        return make_complex(xp, xp.copysign(xp.isinf(z.real), z.real), xp.copysign(xp.isinf(z.imag), z.imag))

    def scaled(z: Array, factor: float) -> Array:
        return make_complex(xp, z.real * factor, z.imag * factor)

    result = lhs / rhs
    lost = xp.isnan(result.real) & xp.isnan(result.imag)
    if lost.any():
        infinite, zero = scaled(direction(lhs) * rhs.conj(), xp.inf), scaled(lhs * direction(rhs).conj(), 0.0)
        result = xp.where(lost & xp.isinf(lhs) & xp.isfinite(rhs), infinite, result)
        result = xp.where(lost & xp.isfinite(lhs) & xp.isinf(rhs), zero, result)
    return result


@elementwise("stablehlo.remainder", kinds="iuf")
def remainder(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    """As in XLA, an integer x % 0 is x."""
    rest = xp.fmod(lhs, rhs)
    return rest if lhs.dtype.kind == "f" else xp.where(rhs == 0, lhs, rest)


@elementwise("stablehlo.abs", kinds="iufc")
def absolute(xp: Namespace, operand: Array) -> Array:
    return xp.hypot(double(operand.real), double(operand.imag)) if operand.dtype.kind == "c" else xp.abs(operand)


@elementwise("stablehlo.sign", kinds="iufc")
def sign(xp: Namespace, operand: Array) -> Array:
    if operand.dtype.kind != "c":
        return xp.where(operand == 0, operand, xp.sign(operand))  # NumPy drops the sign of a zero.
    size = absolute(xp, operand)
    unit = xp.where(xp.isnan(operand), complex("nan+nanj"), make_complex(xp, operand.real / size, operand.imag / size))
    return xp.where(size == 0, 0, unit)


@elementwise("stablehlo.round_nearest_afz", kinds="f")
def round_nearest_afz(xp: Namespace, operand: Array) -> Array:
    whole = xp.trunc(operand)  # Adding a half first would round up the float just below it.
    return xp.where(xp.abs(operand - whole) >= 0.5, whole + xp.sign(operand), whole)


@kernel("stablehlo.complex", widen=False)
def complex_of(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    require_alike(lhs, rhs, kinds="f")
    if lhs.dtype.itemsize < 4:
        raise IrrunError("The parts of a complex number must be f32 or f64.")
    return make_complex(xp, lhs, rhs)


@elementwise("chlo.square", kinds="iufc")
def square(xp: Namespace, operand: Array) -> Array:
    if operand.dtype.kind != "c":
        return operand * operand
    x, y = double(operand.real), double(operand.imag)
    real = xp.where(xp.isfinite(x) & (xp.abs(x) == xp.abs(y)), 0, (x - y) * (x + y))
    return make_complex(xp, real, 2 * (x * y))
