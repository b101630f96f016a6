"""Special functions. Kernels reach SciPy's only through `library`, so that another namespace can bring its own."""

from __future__ import annotations

import importlib
import math
from typing import Any

from .registry import Array, Namespace

_LIBRARIES = {"numpy": "scipy.special", "cupy": "cupyx.scipy.special"}


def library(xp: Namespace) -> Any:
    """`scipy.special`, or its counterpart for `xp`. Imported on first use, since most programs never need it."""
    return importlib.import_module(_LIBRARIES[xp.__name__])


def normal_cdf(xp: Namespace, x: Array) -> Array:
    return library(xp).ndtr(x)


def gelu(xp: Namespace, x: Array, *, tanh: bool) -> Array:
    if tanh:
        return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    return x * normal_cdf(xp, x)


def log_gamma(xp: Namespace, x: Array) -> Array:
    return xp.where(xp.isinf(x), xp.abs(x), library(xp).gammaln(x))  # C gives +inf at -inf, and SciPy -inf.


def polygamma(xp: Namespace, n: int, x: Array) -> Array:
    if n == 0:
        return library(xp).psi(x)
    factor = (-1) ** (n + 1) * library(xp).gamma(n + 1.0)
    return (factor * library(xp).zeta(n + 1.0, x.astype("float64"))).astype(x.dtype)
