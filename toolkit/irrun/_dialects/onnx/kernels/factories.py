"""Ops that make a tensor from attributes, sizes or chance."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np

from ...._formats.onnx.types import dtype_of
from ...._graph.memory import allocatable
from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel
from .arguments import integers

_CONSTANTS = {"value": None, "sparse_value": None} | {
    f"value_{kind}{plural}": dtype
    for kind, dtype in (("int", "int64"), ("float", "float32"), ("string", "object"))
    for plural in ("", "s")
}


@kernel("onnx.Constant", widen=False)
def constant(xp: Namespace, **attributes: Any) -> Array:
    if len(attributes) != 1 or not attributes.keys() <= _CONSTANTS.keys():
        raise IrrunError(f"A constant needs exactly one of the attributes {', '.join(_CONSTANTS)}.")
    ((name, value),) = attributes.items()
    return xp.asarray(value, _CONSTANTS[name])


@kernel("onnx.ConstantOfShape", widen=False)
def constant_of_shape(xp: Namespace, shape: Array, *, value: Array = None) -> Array:
    value = xp.zeros((), "float32") if value is None else value.reshape(())
    return xp.full(allocatable(integers(shape), value.dtype), value, value.dtype)


@kernel("onnx.EyeLike", widen=False)
def eye_like(xp: Namespace, x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    rows, columns = x.shape
    return xp.eye(rows, columns, k, dtype_of(dtype) if dtype else x.dtype)


@kernel("onnx.Range")
def range_(xp: Namespace, start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    """Narrow floats are computed in float32 whatever `stash_type` says: each element is rounded once."""
    first, last, step = start.item(), limit.item(), delta.item()
    if not step:
        raise IrrunError("The step of a range cannot be zero.")
    count = -((first - last) // step) if isinstance(step, int) else math.ceil(((limit - start) / delta).item())
    return first + xp.arange(*allocatable([max(count, 0)], np.dtype("int64"))) * step


def _seeded(rng: np.random.Generator, seed: float | None) -> np.random.Generator:
    return rng if seed is None else np.random.default_rng(list(struct.pack("d", seed)))


@kernel("onnx.RandomNormal", "onnx.RandomNormalLike", widen=False, random=True)
def random_normal(
    xp: Namespace,
    like: Array = None,
    *,
    rng: np.random.Generator,
    shape: tuple[int, ...] = (),
    dtype: int | None = None,
    seed: float | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
) -> Array:
    shape, element = _form(like, shape, dtype)
    return xp.asarray(_seeded(rng, seed).normal(mean, scale, shape)).astype(element)


@kernel("onnx.RandomUniform", "onnx.RandomUniformLike", widen=False, random=True)
def random_uniform(
    xp: Namespace,
    like: Array = None,
    *,
    rng: np.random.Generator,
    shape: tuple[int, ...] = (),
    dtype: int | None = None,
    seed: float | None = None,
    low: float = 0.0,
    high: float = 1.0,
) -> Array:
    shape, element = _form(like, shape, dtype)
    return xp.asarray(_seeded(rng, seed).uniform(low, high, shape)).astype(element)


def _form(like: Array, shape: tuple[int, ...], code: int | None) -> tuple[tuple[int, ...], np.dtype]:
    dtype = dtype_of(code) if code else np.dtype("float32") if like is None else like.dtype
    return allocatable(shape if like is None else like.shape, np.dtype("float64")), dtype


@kernel("onnx.Bernoulli", widen=False, random=True)
def bernoulli(
    xp: Namespace, x: Array, *, rng: np.random.Generator, dtype: int | None = None, seed: float | None = None
) -> Array:
    shape, element = _form(x, (), dtype)
    return (xp.asarray(_seeded(rng, seed).random(shape)) < x.astype("float64")).astype(element)


@kernel("onnx.Multinomial", random=True)
def multinomial(
    xp: Namespace,
    logits: Array,
    *,
    rng: np.random.Generator,
    dtype: int = 6,
    seed: float | None = None,
    sample_size: int = 1,
) -> Array:
    batch, classes = logits.shape
    noise = _seeded(rng, seed).gumbel(size=allocatable((batch, sample_size, classes), np.dtype("float64")))
    return xp.argmax(logits[:, None] + xp.asarray(noise), -1).astype(dtype_of(dtype))
