"""Seeded inputs for a program that was given none."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._errors import IrrunError
from .._graph.model import Value
from .._graph.program import Program
from .._graph.types import Dim, ScalarType, TensorType, dtype_named, is_float


def generate_inputs(program: Program) -> tuple[Any, ...]:
    rng = np.random.default_rng(0)
    return tuple(_generate(value, rng) for value in program.entry.inputs)


def _generate(value: Value, rng: np.random.Generator) -> Any:
    if isinstance(value.type, ScalarType):
        return {"int": 2, "float": 0.5, "bool": True}[value.type.kind]
    if not isinstance(value.type, TensorType):
        raise IrrunError(f"Cannot generate input {value.name} of type {value.type}. Pass args.")
    shape = tuple(_size(size) if isinstance(size, Dim) else size for size in value.type.shape)
    dtype = dtype_named(value.type.dtype)
    if is_float(dtype):
        return np.asarray(rng.uniform(0.1, 1, shape)).astype(dtype)
    if dtype.kind == "c":
        return np.asarray(rng.uniform(0.1, 1, shape) + 1j * rng.uniform(0.1, 1, shape)).astype(dtype)
    return np.asarray(rng.integers(0, 2, shape)).astype(dtype)


def _size(dim: Dim) -> int:
    size = max(dim.hint or 2, dim.lower)
    return size if dim.upper is None else min(size, dim.upper)
