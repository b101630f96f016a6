"""Error, gamma and Bessel functions, orthogonal polynomials, and the rest of `torch.special`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...maths import special
from ...registry import Array, Namespace, Unsupported, kernel
from .elementwise import elementwise, operands, overloads
from .promotion import cast

_MAX_DEGREE = 256


def _from_library(name: str) -> Callable[..., Array]:
    return lambda xp, *arrays: getattr(special.library(xp), name)(*arrays)


for _names, _function in {
    "erfc special_erfc": "erfc",
    "erfinv special_erfinv": "erfinv",
    "special_erfcx": "erfcx",
    "special_ndtr": "ndtr",
    "special_ndtri": "ndtri",
    "special_log_ndtr": "log_ndtr",
    "special_entr": "entr",
    "digamma special_digamma special_psi": "psi",
    "i0 special_i0 special_modified_bessel_i0": "i0",
    "special_i1 special_modified_bessel_i1": "i1",
    "special_i0e": "i0e",
    "special_i1e": "i1e",
    "special_bessel_j0": "j0",
    "special_bessel_j1": "j1",
    "special_bessel_y0": "y0",
    "special_bessel_y1": "y1",
    "special_modified_bessel_k0": "k0",
    "special_modified_bessel_k1": "k1",
    "special_scaled_modified_bessel_k0": "k0e",
    "special_scaled_modified_bessel_k1": "k1e",
}.items():
    elementwise(*overloads(_names), to_float=True)(_from_library(_function))

elementwise(*overloads("erf special_erf"), to_float=True)(special.erf)
elementwise(*overloads("lgamma special_gammaln"), to_float=True)(special.log_gamma)


def _require_finite(xp: Namespace, *arrays: Array) -> None:
    """Torch and SciPy settle the limits of some functions differently, and neither is wrong."""
    if not all(xp.isfinite(array).all() for array in arrays):
        raise Unsupported


@elementwise(*overloads("igamma special_gammainc"), to_float=True)
def igamma(xp: Namespace, a: Array, x: Array) -> Array:
    _require_finite(xp, a, x)
    return special.library(xp).gammainc(a, x)


@elementwise(*overloads("igammac special_gammaincc"), to_float=True)
def igammac(xp: Namespace, a: Array, x: Array) -> Array:
    _require_finite(xp, a, x)
    return special.library(xp).gammaincc(a, x)


@elementwise(*overloads("special_zeta", "default self_scalar other_scalar"), to_float=True)
def zeta(xp: Namespace, x: Array, q: Array) -> Array:
    _require_finite(xp, x, q)
    return special.library(xp).zeta(x, q)


@elementwise("aten.special_airy_ai.default", to_float=True)
def airy_ai(xp: Namespace, x: Array) -> Array:
    result = special.library(xp).airy(x)[0]
    _require_finite(xp, result)
    return result


@kernel(*overloads("polygamma special_polygamma"))
def polygamma(xp: Namespace, n: int, x: Array) -> Array:
    (x,) = operands(xp, x, to_float=True)
    if n > 1:
        _require_finite(xp, x)
    if n == 1 and ((x < 0) & (x == xp.floor(x))).any():
        raise Unsupported  # At these poles torch gives a large finite number that depends on its rounding of pi.
    return special.polygamma(xp, n, x)


kernel("aten.polygamma_.default")(lambda xp, x, n: polygamma(xp, n, x))  # In place, the arguments swap.


@elementwise(*overloads("xlogy", "Tensor Scalar_Self Scalar_Other"), to_float=True)
def xlogy(xp: Namespace, x: Array, y: Array) -> Array:
    return xp.where((x == 0) & ~xp.isnan(y), xp.zeros_like(x), x * xp.log(y))


@elementwise(*overloads("special_xlog1py", "default self_scalar other_scalar"), to_float=True)
def xlog1py(xp: Namespace, x: Array, y: Array) -> Array:
    return xp.where((x == 0) & ~xp.isnan(y), xp.zeros_like(x), x * xp.log1p(y))


@kernel(*overloads("logit special_logit"))
def logit(xp: Namespace, x: Array, eps: float | None) -> Array:
    (x,) = operands(xp, x, to_float=True)
    if eps is not None and eps >= 0:
        low = cast(xp, eps, x.dtype)
        x = xp.where(x < low, low, xp.where(x > 1 - low, 1 - low, x))
    return xp.log(x / (1 - x))


@elementwise(*overloads("sinc special_sinc"), to_float=True)
def sinc(xp: Namespace, x: Array) -> Array:
    return xp.where(x == 0, xp.ones_like(x), xp.sin(math.pi * x) / (math.pi * x))


@elementwise("aten.special_spherical_bessel_j0.default", to_float=True)
def spherical_bessel_j0(xp: Namespace, x: Array) -> Array:
    return xp.where(xp.isinf(x), xp.zeros_like(x), xp.where(x == 0, xp.ones_like(x), xp.sin(x) / x))


def _polynomial(first: Callable[..., Any], step: Callable[..., Any], shifted: bool = False) -> Callable[..., Array]:
    """`first(x)` is degree 1, and `step(x, k, p, q)` makes degree k + 1 from degrees k - 1 and k."""

    def evaluate(xp: Namespace, x: Array, n: Array) -> Array:
        if not (xp.abs(n) <= _MAX_DEGREE).all():
            raise Unsupported
        dtype, n = x.dtype, xp.trunc(n)
        x = 2 * x.astype("float64") - 1 if shifted else x.astype("float64")
        previous, current = xp.ones_like(x), first(x)
        result = xp.where(n == 0, previous, 0.0)
        for k in range(1, int(n.max(initial=0)) + 1):
            result = xp.where(n == k, current, result)
            previous, current = current, step(x, k, previous, current)
        result = result.astype(dtype)
        _require_finite(xp, result)  # Whether overflow ends as an infinity or a NaN depends on the order of evaluation.
        return result

    return evaluate


def _chebyshev_step(x: Array, k: int, p: Array, q: Array) -> Array:
    return 2 * x * q - p


_CHEBYSHEV = {"t": lambda x: x, "u": lambda x: 2 * x, "v": lambda x: 2 * x - 1, "w": lambda x: 2 * x + 1}
_POLYNOMIALS = {
    **{f"chebyshev_polynomial_{kind}": _polynomial(f, _chebyshev_step) for kind, f in _CHEBYSHEV.items()},
    **{f"shifted_chebyshev_polynomial_{kind}": _polynomial(f, _chebyshev_step, True) for kind, f in _CHEBYSHEV.items()},
    "hermite_polynomial_h": _polynomial(lambda x: 2 * x, lambda x, k, p, q: 2 * x * q - 2 * k * p),
    "hermite_polynomial_he": _polynomial(lambda x: x, lambda x, k, p, q: x * q - k * p),
    "laguerre_polynomial_l": _polynomial(lambda x: 1 - x, lambda x, k, p, q: ((2 * k + 1 - x) * q - k * p) / (k + 1)),
    "legendre_polynomial_p": _polynomial(lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1)),
}
for _name, _evaluate in _POLYNOMIALS.items():
    elementwise(*overloads(f"special_{_name}", "default x_scalar n_scalar"), to_float=True)(_evaluate)
