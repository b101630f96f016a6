"""Seeded inputs for a program that was given none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from .._errors import IrrunError
from .._graph.model import Value
from .._graph.program import Program
from .._graph.types import Dim, ScalarType, TensorType, dtype_named, is_float


def generate_inputs(program: Program, ranges: Mapping[str, range] | None = None) -> tuple[Any, ...]:
    """`ranges` says, by name, what an input of integers may hold. The others hold 0 and 1."""
    rng = np.random.default_rng(0)
    return tuple(_generate(value, (ranges or {}).get(value.name, range(2)), rng) for value in program.entry.inputs)


def _generate(value: Value, allowed: range, rng: np.random.Generator) -> Any:
    if isinstance(value.type, ScalarType):
        return {"int": 2, "float": 0.5, "bool": True}[value.type.kind]
    if not isinstance(value.type, TensorType):
        raise IrrunError(f"Cannot generate input {value.name} of type {value.type}. Pass args.")
    shape = tuple(_size(size) if isinstance(size, Dim) else size for size in value.type.shape)
    dtype = dtype_named(value.type.dtype)
    if is_float(dtype):
        numbers: Any = rng.uniform(0.1, 1, shape)  # Where logarithms, roots and inverse sines are all defined.
    elif dtype.kind == "c":
        numbers = rng.uniform(0.1, 1, shape) + 1j * rng.uniform(0.1, 1, shape)
    elif dtype.kind == "b":
        numbers = rng.integers(0, 2, shape)
    else:
        numbers = rng.integers(allowed.start, min(allowed.stop, ml_dtypes.iinfo(dtype).max + 1), shape)
    layout = value.type.layout or tuple(range(len(shape)))
    return np.asarray(numbers).transpose(layout).astype(dtype, order="C").transpose(np.argsort(layout).astype(int))


def _size(dim: Dim) -> int:
    size = max(dim.hint or 2, dim.lower)
    return size if dim.upper is None else min(size, dim.upper)
