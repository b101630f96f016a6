"""The `prims` ops that torch's decompositions end in. Their operands already agree in dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...maths import accumulate
from ...registry import KERNELS, Array, Namespace, Unsupported, kernel
from . import activations, pointwise, predicates, reductions, special  # noqa: F401
from .elementwise import elementwise, same_as
from .promotion import cast, category

_SAME = {
    "default": "abs acos acosh asin asinh atan atan2 atanh bitwise_not ceil conj conj_physical cos cosh digamma erf "
    "erfc exp exp2 expm1 floor fmax fmin gcd hypot igamma igammac imag isfinite lgamma log log10 log1p log2 maximum "
    "minimum neg nextafter real reciprocal round rsqrt sign signbit sin sinh sqrt tan tanh trunc",
    "Tensor": "add bitwise_and bitwise_or bitwise_xor eq fmod frexp ge gt le lt mul ne remainder sub",
}
_COUNTERPARTS = {
    **{name: f"{name}.{overload}" for overload, names in _SAME.items() for name in names.split()},
    **{name: f"special_{name}.default" for name in ("erfcx", "ndtri", "spherical_bessel_j0", "zeta")},
    **{f"bessel_{name}": f"special_{name}.default" for name in ("i0", "i0e", "i1", "i1e")},
    **{f"bessel_{name}": f"special_bessel_{name}.default" for name in ("j0", "j1")},
    "erf_inv": "erfinv.default",
    "pow": "pow.Tensor_Tensor",
    "shift_left": "bitwise_left_shift.Tensor",
    "shift_right_arithmetic": "bitwise_right_shift.Tensor",
    "where": "where.self",
}
for _name, _counterpart in _COUNTERPARTS.items():
    _found = KERNELS[f"aten.{_counterpart}"]
    kernel(f"prims.{_name}.default", widen=_found.widen)(_found.function)

elementwise("prims.cbrt.default")(same_as("cbrt"))


@elementwise("prims.div.default")
def div(xp: Namespace, x: Array, other: Array) -> Array:
    return pointwise.div(xp, x, other, rounding_mode="trunc" if category(x.dtype) < 2 else None)


@kernel("prims.sum.default")
def total(xp: Namespace, x: Array, dims: Sequence[int] | None, *, output_dtype: np.dtype | None) -> Array:
    return reductions.total(xp, x, dims, dtype=output_dtype or x.dtype)


@kernel("prims.prod.default")
def prod(xp: Namespace, x: Array, dims: Sequence[int] | None, *, output_dtype: np.dtype | None) -> Array:
    return reductions.prod(xp, x, dims, dtype=output_dtype or x.dtype)


@kernel("prims.amax.default")
def amax(xp: Namespace, x: Array, dims: Sequence[int] | None, *, output_dtype: np.dtype | None) -> Array:
    return xp.max(x, reductions.axes_of(x, dims))


@kernel("prims.amin.default")
def amin(xp: Namespace, x: Array, dims: Sequence[int] | None, *, output_dtype: np.dtype | None) -> Array:
    return xp.min(x, reductions.axes_of(x, dims))


@kernel("prims.var.default")
def var(xp: Namespace, x: Array, dims: Sequence[int] | None, correction: float | None, *, output_dtype: Any) -> Array:
    correction = 1 if correction is None else correction
    return accumulate.moments(xp, x, reductions.axes_of(x, dims), correction, False)[0].astype(x.real.dtype)


@kernel("prims.convert_element_type.default", widen=False)
def convert_element_type(xp: Namespace, x: Array, dtype: np.dtype) -> Array:
    return cast(xp, x, dtype)


@kernel("prims.view_of.default", "prims.clone.default", "prims.device_put.default", widen=False)
def same_values(xp: Namespace, x: Array, *placement: Any, memory_format: str | None = None) -> Array:
    return x


@kernel("prims.broadcast_in_dim.default", widen=False)
def broadcast_in_dim(xp: Namespace, x: Array, shape: Sequence[int], dimensions: Sequence[int]) -> Array:
    return xp.broadcast_to(xp.expand_dims(x, tuple(sorted(set(range(len(shape))) - set(dimensions)))), shape)


@kernel("prims.collapse.default", "prims.collapse_view.default", widen=False)
def collapse(xp: Namespace, x: Array, start: int, end: int) -> Array:
    return x.reshape(*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :])


@kernel("prims.split_dim.default", widen=False)
def split_dim(xp: Namespace, x: Array, dim: int, outer_length: int) -> Array:
    return x.reshape(*x.shape[:dim], outer_length, x.shape[dim] // outer_length, *x.shape[dim + 1 :])


@kernel("prims.squeeze.default", widen=False)
def squeeze(xp: Namespace, x: Array, dimensions: Sequence[int]) -> Array:
    return x.squeeze(tuple(dimensions))


kernel("prims.reshape.default", widen=False)(same_as("reshape"))
kernel("prims.transpose.default", widen=False)(same_as("transpose"))
kernel("prims.rev.default", widen=False)(same_as("flip"))
kernel("prims.cat.default", widen=False)(same_as("concatenate"))


@kernel("prims.fill.default", widen=False)
def fill(xp: Namespace, x: Array, value: Any) -> Array:
    return xp.broadcast_to(cast(xp, value, x.dtype), x.shape).copy()


@kernel("prims.iota.default")
def iota(xp: Namespace, length: int, *, start: int, step: int, dtype: np.dtype, **placement: Any) -> Array:
    return (start + step * xp.arange(length)).astype(dtype)


@kernel("prims.normal.default", random=True)
def normal(
    xp: Namespace, shape: Sequence[int], *, mean: Any, std: Any, dtype: np.dtype, rng: Any, **rest: Any
) -> Array:
    if dtype.kind == "c":
        raise Unsupported
    return cast(xp, rng.normal(mean, std, shape), dtype)
