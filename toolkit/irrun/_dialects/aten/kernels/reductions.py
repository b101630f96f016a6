"""Reductions and scans."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...maths import accumulate
from ...maths.accumulate import Axes, accumulator
from ...registry import Array, Namespace, Unsupported, kernel
from .elementwise import operands, overloads, widened
from .promotion import BOOL, INT64, cast, category

Dims = int | Sequence[int] | None


def axes_of(x: Array, dim: Dims) -> Axes:
    """No dimensions means all of them. A zero-dimensional tensor accepts 0 and -1, and has nothing to reduce."""
    dims = (dim,) if isinstance(dim, int) else dim
    return tuple(each % x.ndim for each in dims) if dims and x.ndim else tuple(range(x.ndim))


def _summand(xp: Namespace, x: Array, dtype: np.dtype | None) -> Array:
    """`dtype=` converts the elements, not the result. Without it, integers and booleans are counted in int64."""
    if dtype is None:
        dtype = INT64 if category(x.dtype) < 2 else x.dtype
    return widened(cast(xp, x, dtype))


@kernel(*overloads("sum", "default dim_IntList"))
def total(xp: Namespace, x: Array, dim: Dims = None, keepdim: bool = False, *, dtype: np.dtype | None) -> Array:
    return accumulate.total(xp, _summand(xp, x, dtype), axes_of(x, dim), keepdim)


@kernel("aten.nansum.default")
def nansum(xp: Namespace, x: Array, dim: Dims, keepdim: bool, *, dtype: np.dtype | None) -> Array:
    return total(xp, xp.where(x != x, xp.zeros_like(x), x), dim, keepdim, dtype=dtype)


@kernel(*overloads("mean", "default dim"))
def mean(xp: Namespace, x: Array, dim: Dims = None, keepdim: bool = False, *, dtype: np.dtype | None) -> Array:
    return accumulate.mean(xp, _summand(xp, x, dtype), axes_of(x, dim), keepdim)


@kernel(*overloads("prod", "default dim_int"))
def prod(xp: Namespace, x: Array, dim: Dims = None, keepdim: bool = False, *, dtype: np.dtype | None) -> Array:
    x = _summand(xp, x, dtype)
    return xp.prod(x, axes_of(x, dim), accumulator(x.dtype), keepdims=keepdim).astype(x.dtype)


@kernel(*overloads("count_nonzero", "default dim_IntList"))
def count_nonzero(xp: Namespace, x: Array, dim: Dims) -> Array:
    return total(xp, x != 0, dim, dtype=None)


def _quantifier(name: str, xp: Namespace, x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    """These two alone reduce nothing for an empty list of dimensions, and they keep uint8."""
    result = getattr(xp, name)(cast(xp, x, BOOL), () if dim == () else axes_of(x, dim), keepdims=keepdim)
    return result.astype(x.dtype) if x.dtype == np.uint8 else result


def _extreme(name: str, xp: Namespace, x: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    return getattr(xp, name)(x, axes_of(x, dim), keepdims=keepdim)


def _position(name: str, xp: Namespace, x: Array, dim: int | None, keepdim: bool) -> Array:
    return getattr(xp, f"arg{name}")(x, dim if x.ndim else None, keepdims=keepdim).astype(INT64)


def _extreme_and_position(name: str, xp: Namespace, x: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
    return _extreme(name, xp, x, dim, keepdim), _position(name, xp, x, dim, keepdim)


def _running_extreme(name: str, xp: Namespace, x: Array, dim: int) -> list[Array]:
    lifted = xp.atleast_1d(x)
    results = accumulate.running_extreme(xp, lifted, dim % lifted.ndim, largest=name == "max")
    return [result.reshape(x.shape) for result in results]


for _name in ("all", "any"):
    kernel(*overloads(_name, "default dim dims"))(partial(_quantifier, _name))

for _name in ("max", "min"):
    kernel(*overloads(f"{_name} a{_name}"))(partial(_extreme, _name))
    kernel(f"aten.arg{_name}.default")(partial(_position, _name))
    kernel(f"aten.{_name}.dim")(partial(_extreme_and_position, _name))
    kernel(f"aten.cum{_name}.default")(partial(_running_extreme, _name))


@kernel("aten.aminmax.default")
def aminmax(xp: Namespace, x: Array, *, dim: int | None, keepdim: bool) -> tuple[Array, Array]:
    return _extreme("min", xp, x, dim, keepdim), _extreme("max", xp, x, dim, keepdim)


def _register_spread(name: str) -> None:
    """`var`, `std` and their `_mean` forms have the same three overloads."""

    @kernel(f"aten.{name}.correction")
    def spread(xp: Namespace, x: Array, dim: Dims, *, correction: float | None, keepdim: bool) -> Any:
        correction = 1 if correction is None else correction
        variance, centre = accumulate.moments(xp, x, axes_of(x, dim), correction, keepdim)
        result = (xp.sqrt(variance) if name.startswith("std") else variance).astype(x.real.dtype)
        return (result, centre.astype(x.dtype)) if name.endswith("_mean") else result

    @kernel(f"aten.{name}.dim")
    def along(xp: Namespace, x: Array, dim: Dims, unbiased: bool, keepdim: bool) -> Any:
        return spread(xp, x, dim, correction=int(unbiased), keepdim=keepdim)

    @kernel(f"aten.{name}.default")
    def overall(xp: Namespace, x: Array, unbiased: bool) -> Any:
        return along(xp, x, None, unbiased, False)


for _name in ("var", "std", "var_mean", "std_mean"):
    _register_spread(_name)


@kernel(*overloads("logsumexp special_logsumexp"))
def logsumexp(xp: Namespace, x: Array, dim: Dims, keepdim: bool) -> Array:
    (x,) = operands(xp, x, to_float=True)
    return accumulate.log_sum_exp(xp, x, axes_of(x, dim), keepdim)


@kernel(
    "aten.linalg_vector_norm.default",
    *overloads("norm", "Scalar ScalarOpt_dim ScalarOpt_dtype ScalarOpt_dim_dtype"),
)
def vector_norm(
    xp: Namespace,
    x: Array,
    order: float | None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: np.dtype | None = None,
) -> Array:
    return accumulate.vector_norm(xp, _summand(xp, x, dtype), 2 if order is None else order, axes_of(x, dim), keepdim)


def _scan(xp: Namespace, function: Callable[..., Array], x: Array, dim: int) -> Array:
    return function(xp.atleast_1d(x), dim, accumulator(x.dtype)).astype(x.dtype).reshape(x.shape)


@kernel("aten.cumsum.default")
def cumsum(xp: Namespace, x: Array, dim: int, *, dtype: np.dtype | None) -> Array:
    return _scan(xp, xp.cumsum, _summand(xp, x, dtype), dim)


@kernel("aten.cumprod.default")
def cumprod(xp: Namespace, x: Array, dim: int, *, dtype: np.dtype | None) -> Array:
    return _scan(xp, xp.cumprod, _summand(xp, x, dtype), dim)


@kernel(*overloads("logcumsumexp _logcumsumexp"))
def logcumsumexp(xp: Namespace, x: Array, dim: int) -> Array:
    if x.dtype.kind == "c":
        raise Unsupported
    return _scan(xp, xp.logaddexp.accumulate, x, dim)


def _median_along(skips_nan: bool, xp: Namespace, x: Array, dim: int, keepdim: bool) -> list[Array]:
    """The lower of the two middle elements. Equal ones rank by position, and NaNs come last."""
    if not x.ndim:
        return [x, xp.zeros((), INT64)]
    size, nans = x.shape[dim], xp.sum(x != x, dim, keepdims=True)
    if skips_nan:
        rank = (xp.where(nans == size, size, size - nans) - 1) // 2
    else:
        rank = xp.where(nans > 0, size - nans, (size - 1) // 2)
    indices = xp.take_along_axis(xp.argsort(x, dim, kind="stable"), rank, dim)
    return [each if keepdim else each.squeeze(dim) for each in (xp.take_along_axis(x, indices, dim), indices)]


def _median(skips_nan: bool, xp: Namespace, x: Array) -> Array:
    return _median_along(skips_nan, xp, x.ravel(), 0, False)[0] if x.size else cast(xp, math.nan, x.dtype)


for _name in ("median", "nanmedian"):
    kernel(f"aten.{_name}.default")(partial(_median, _name == "nanmedian"))
    kernel(f"aten.{_name}.dim")(partial(_median_along, _name == "nanmedian"))
