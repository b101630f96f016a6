"""Random ops. They draw from torch's distributions but not its stream, so only shapes and dtypes can be compared."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from ...._graph.types import finfo
from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel
from .conversion import convert
from .factories import DType, dtype_or
from .promotion import FLOAT32, INT64, category, result_type

Shape = Sequence[int]


def sampler(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return kernel(*(f"aten.{name}" for name in names), widen=False, random=True)


def _draw(xp: Namespace, draw: Callable[[], Any], dtype: np.dtype) -> Array:
    return convert(xp, draw() + 1j * draw() if dtype.kind == "c" else draw(), dtype)


def _unit(rng: Generator, size: Shape, dtype: np.dtype) -> Any:
    """Uniform in [0, 1), with no more digits than `dtype` has: rounding would reach 1."""
    levels = 2 ** (finfo(dtype).nmant + 1)
    return rng.integers(levels, size=size) / levels


@sampler("rand.default", "rand.generator")
def rand(xp: Namespace, size: Shape, *, dtype: DType, rng: Generator, **placement: Any) -> Array:
    chosen = dtype_or(dtype, FLOAT32)
    return _draw(xp, lambda: _unit(rng, size, chosen), chosen)


@sampler("rand_like.default", "rand_like.generator")
def rand_like(xp: Namespace, x: Array, *, dtype: DType, **options: Any) -> Array:
    return rand(xp, x.shape, dtype=dtype_or(dtype, x.dtype), **options)


@sampler("uniform.default")
def uniform(xp: Namespace, x: Array, low: float, high: float, *, generator: None, rng: Generator) -> Array:
    result = _draw(xp, lambda: low + (high - low) * _unit(rng, x.shape, x.dtype), x.dtype)
    return xp.where(result == convert(xp, high, x.dtype), convert(xp, low, x.dtype), result)


@sampler("normal.float_float")
def normal(xp: Namespace, mean: Any, std: Any, size: Shape, *, dtype: DType, rng: Generator, **placement: Any) -> Array:
    if xp.any(xp.asarray(std) < 0):
        raise IrrunError("A standard deviation cannot be negative.")
    dtype = dtype_or(dtype, FLOAT32)
    wide = np.result_type(np.complex128 if dtype.kind == "c" else np.float64)
    noise = _draw(xp, lambda: rng.normal(0, math.sqrt(0.5) if dtype.kind == "c" else 1, size), wide)
    return convert(xp, convert(xp, mean, wide) + convert(xp, std, wide) * noise, dtype)


@sampler("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor")
def normal_of_tensors(xp: Namespace, mean: Any, std: Any, **options: Any) -> Array:
    size = np.broadcast_shapes(np.shape(mean), np.shape(std))
    return normal(xp, mean, std, size, dtype=result_type(mean, std), **options)


@sampler("normal_functional.default", "normal_.default")
def normal_like(xp: Namespace, x: Array, mean: float, std: float, **options: Any) -> Array:
    return normal(xp, mean, std, x.shape, dtype=x.dtype, **options)


@sampler("randn.default", "randn.generator")
def randn(xp: Namespace, size: Shape, **options: Any) -> Array:
    return normal(xp, 0, 1, size, **options)


@sampler("randn_like.default", "randn_like.generator")
def randn_like(xp: Namespace, x: Array, *, dtype: DType, **options: Any) -> Array:
    return normal(xp, 0, 1, x.shape, dtype=dtype_or(dtype, x.dtype), **options)


@sampler("randint.low", "randint.low_generator")
def randint(
    xp: Namespace, low: int, high: int, size: Shape, *, dtype: DType, rng: Generator, **placement: Any
) -> Array:
    return convert(xp, rng.integers(low, high, size), dtype_or(dtype, INT64))


@sampler("randint.default", "randint.generator")
def randint_from_zero(xp: Namespace, high: int, size: Shape, **options: Any) -> Array:
    return randint(xp, 0, high, size, **options)


@sampler("randint_like.low_dtype")
def randint_like(xp: Namespace, x: Array, low: int, high: int, *, dtype: DType, **options: Any) -> Array:
    return randint(xp, low, high, x.shape, dtype=dtype_or(dtype, x.dtype), **options)


@sampler("randint_like.default", "randint_like.Tensor")
def randint_like_from_zero(xp: Namespace, x: Array, high: int | Array, **options: Any) -> Array:
    return randint_like(xp, x, 0, int(high), **options)


@sampler("random.from")
def random_from(xp: Namespace, x: Array, low: int, high: int | None, **options: Any) -> Array:
    if high is None:  # Up to the largest value below which the dtype holds every integer.
        kind = category(x.dtype)
        high = 1 + (1 if kind == 0 else np.iinfo(x.dtype).max if kind == 1 else 2 << finfo(x.dtype).nmant)
    return randint(xp, low, high, x.shape, dtype=x.dtype, **options)


@sampler("random.default", "random.to")
def random(xp: Namespace, x: Array, high: int | None = None, **options: Any) -> Array:
    return random_from(xp, x, 0, high, **options)


@sampler("randperm.default", "randperm.generator")
def randperm(xp: Namespace, n: int, *, dtype: DType, rng: Generator, **placement: Any) -> Array:
    return convert(xp, rng.permutation(n), dtype_or(dtype, INT64))


@sampler("bernoulli.default", "bernoulli.p", "bernoulli.Tensor")
def bernoulli(xp: Namespace, x: Array, p: Any = None, *, generator: None, rng: Generator) -> Array:
    chance = xp.asarray(x if p is None else p).astype(xp.float64)
    if not ((chance >= 0) & (chance <= 1)).all():
        raise IrrunError("A probability must be between 0 and 1.")
    return convert(xp, xp.asarray(rng.random(x.shape)) < chance, x.dtype)


@sampler("exponential.default")
def exponential(xp: Namespace, x: Array, lambd: float, *, generator: None, rng: Generator) -> Array:
    return convert(xp, rng.exponential(1 / lambd, x.shape), x.dtype)


@sampler("cauchy.default")
def cauchy(xp: Namespace, x: Array, median: float, sigma: float, *, generator: None, rng: Generator) -> Array:
    return convert(xp, median + sigma * rng.standard_cauchy(x.shape), x.dtype)


@sampler("log_normal.default")
def log_normal(xp: Namespace, x: Array, mean: float, std: float, *, generator: None, rng: Generator) -> Array:
    return convert(xp, rng.lognormal(mean, std, x.shape), x.dtype)


@sampler("geometric.default")
def geometric(xp: Namespace, x: Array, p: float, *, generator: None, rng: Generator) -> Array:
    return convert(xp, rng.geometric(p, x.shape), x.dtype)


@sampler("poisson.default")
def poisson(xp: Namespace, x: Array, generator: None, *, rng: Generator) -> Array:
    return convert(xp, rng.poisson(x.astype(xp.float64), x.shape), x.dtype)


@sampler("multinomial.default")
def multinomial(xp: Namespace, x: Array, count: int, replacement: bool, *, generator: None, rng: Generator) -> Array:
    weights = xp.atleast_2d(x).astype(xp.float64)
    if not (xp.isfinite(weights).all() and (weights >= 0).all() and weights.any(-1).all()):
        raise IrrunError("Each row of probabilities must be finite, not negative, and not all zero.")
    if replacement:
        totals = weights.cumsum(-1)
        picks = [xp.searchsorted(row, xp.asarray(rng.random(count)) * row[-1], "right") for row in totals]
    else:  # The order in which exponential clocks of these rates ring is a draw without replacement.
        picks = xp.argsort(xp.asarray(rng.exponential(size=weights.shape)) / weights, -1)[:, :count]
    return xp.asarray(picks, xp.int64).reshape(*x.shape[:-1], count)
