"""Special functions. Kernels reach SciPy's through `library`."""

from __future__ import annotations

import importlib
import math
from typing import Any

from ..registry import Array, Namespace
from . import tabulated


def library(xp: Namespace) -> Any:
    """Imported on first use, since most programs never need it. Its ufuncs hand a GPU's arrays on to cupyx."""
    return importlib.import_module("scipy.special")


def normal_cdf(xp: Namespace, x: Array) -> Array:
    return tabulated.normal_cdf(x) if tabulated.covers(x) else library(xp).ndtr(x)


def erf(xp: Namespace, x: Array) -> Array:
    return tabulated.erf(x) if tabulated.covers(x) else library(xp).erf(x)


def gelu(xp: Namespace, x: Array, *, tanh: bool) -> Array:
    if tanh:
        return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    result = normal_cdf(xp, x)
    result *= x
    return result


def log_gamma(xp: Namespace, x: Array) -> Array:
    return xp.where(xp.isinf(x), xp.abs(x), library(xp).gammaln(x))  # C gives +inf at -inf, and SciPy -inf.


def polygamma(xp: Namespace, n: int, x: Array) -> Array:
    if n == 0:
        return library(xp).psi(x)
    factor = (-1) ** (n + 1) * library(xp).gamma(n + 1.0)
    return (factor * library(xp).zeta(n + 1.0, x.astype("float64"))).astype(x.dtype)
