"""Powers, and the elementary and special functions. All are computed in double precision and rounded once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ...maths import arithmetic, special
from ...registry import Array, Namespace
from .elements import double, elementwise, make_complex, unary
from .elementwise import divide_complex

_real = partial(elementwise, kinds="f", working=double)
_inexact = partial(elementwise, kinds="fc", working=double)


def _also_mhlo(name: str) -> tuple[str, ...]:
    """MHLO has some CHLO ops too, and portable StableHLO spells those as custom calls."""
    return f"chlo.{name}", f"stablehlo.{name}", f"custom_call.mhlo.{name}"


_ELEMENTARY: dict[str, tuple[str, ...]] = {
    "exp": ("stablehlo.exponential",),
    "log": ("stablehlo.log",),
    "sqrt": ("stablehlo.sqrt",),
    "sin": ("stablehlo.sine",),
    "cos": ("stablehlo.cosine",),
    "tanh": ("stablehlo.tanh",),
    "tan": _also_mhlo("tan"),
    "sinh": _also_mhlo("sinh"),
    "cosh": _also_mhlo("cosh"),
    "arcsin": _also_mhlo("asin"),
    "arccos": _also_mhlo("acos"),
    "arctan": _also_mhlo("atan"),
    "arcsinh": _also_mhlo("asinh"),
    "arccosh": _also_mhlo("acosh"),
    "arctanh": _also_mhlo("atanh"),
}
_SPECIAL: dict[str, tuple[str, ...]] = {
    "erf": _also_mhlo("erf"),
    "erfc": ("chlo.erfc",),
    "erfinv": ("chlo.erf_inv",),
    "i1e": ("chlo.bessel_i1e",),
}
for _name, _ops in _ELEMENTARY.items():
    _inexact(*_ops)(unary(_name))
for _name, _ops in _SPECIAL.items():
    _real(*_ops)(unary(_name, special.library))
_real("chlo.lgamma")(special.log_gamma)
_inexact("stablehlo.logistic")(arithmetic.sigmoid)


def _near_zero(name: str) -> Callable[[Namespace, Array], Array]:
    """For complex numbers NumPy's version cancels just where it is needed. SciPy's does not."""
    return lambda xp, x: getattr(special.library(xp) if x.dtype.kind == "c" else xp, name)(x)


_inexact("stablehlo.exponential_minus_one")(_near_zero("expm1"))
_inexact("stablehlo.log_plus_one")(_near_zero("log1p"))


@_inexact("stablehlo.rsqrt")
def rsqrt(xp: Namespace, operand: Array) -> Array:
    root = xp.sqrt(operand)
    return divide_complex(xp, xp.ones_like(root), root) if operand.dtype.kind == "c" else 1 / root


@_inexact("stablehlo.cbrt")
def cbrt(xp: Namespace, operand: Array) -> Array:
    if operand.dtype.kind != "c":
        return xp.cbrt(operand)
    size, angle = xp.cbrt(xp.abs(operand)), xp.angle(operand) / 3
    return make_complex(xp, size * xp.cos(angle), xp.where(angle == 0, angle, size * xp.sin(angle)))


@_inexact("stablehlo.atan2")
def atan2(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    if lhs.dtype.kind != "c":
        return xp.arctan2(lhs, rhs)
    logarithm = xp.log((rhs + 1j * lhs) / xp.sqrt(rhs * rhs + lhs * lhs))
    return make_complex(xp, logarithm.imag, -logarithm.real)


@elementwise("stablehlo.power", kinds="iufc")
def power(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    if lhs.dtype.kind in "iu":
        return arithmetic.integer_power(xp, lhs, rhs)
    result = xp.power(double(lhs), double(rhs))
    if lhs.dtype.kind == "c":
        return result
    # NumPy takes the square root for an exponent that is 0.5 throughout, which differs at -0 and -inf.
    return xp.where((rhs == 0.5) & ((lhs == 0) | xp.isinf(lhs)), xp.abs(lhs), result)


@elementwise("chlo._asin_acos_kernel", kinds="c", working=double)
def asin_acos_kernel(xp: Namespace, z: Array) -> Array:
    """The `w` for which asin(z) is (atan2(z.real, w.real), sign(z.imag) * w.imag)."""
    below, above = xp.sqrt(make_complex(xp, 1 - z.real, -z.imag)), xp.sqrt(make_complex(xp, 1 + z.real, z.imag))
    return make_complex(xp, below.real * above.real - below.imag * above.imag, xp.abs(xp.arcsin(z).imag))


def _is_pole(xp: Namespace, x: Array) -> Array:
    return (x <= 0) & (x == xp.floor(x))


@_real("chlo.digamma")
def digamma(xp: Namespace, x: Array) -> Array:
    return xp.where(_is_pole(xp, x), xp.nan, special.library(xp).psi(x))  # SciPy gives an infinity at zero.


@_real("chlo.zeta")
def zeta(xp: Namespace, x: Array, q: Array) -> Array:
    """At a pole in `q` both sides tend to +inf only if `x` is even."""
    at_pole = xp.where((x % 2 == 0) | (x == 1), xp.inf, xp.nan)
    return xp.where(_is_pole(xp, q), at_pole, special.library(xp).zeta(x, q))


@_real("chlo.polygamma")
def polygamma(xp: Namespace, n: Array, x: Array) -> Array:
    higher = (2 * (n % 2) - 1) * special.library(xp).gamma(n + 1) * zeta(xp, n + 1, x)
    return xp.where((n < 0) | (n != xp.floor(n)), xp.nan, xp.where(n == 0, digamma(xp, x), higher))
