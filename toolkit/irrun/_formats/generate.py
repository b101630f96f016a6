"""Seeded inputs for a program that was given none."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._graph.memory import require_room
from .._graph.program import Program
from .._graph.types import Dim, ScalarType, TensorType, TupleType, Type, UnrankedType, dtype_named, iinfo, is_float
from .._support.errors import IrrunError
from .coerce import may_be_left_out

FREE_SIZE = 2  # Of a dimension that may have any.
_AT_ONCE = 1 << 22  # Numbers are drawn with 64 bits, which may be eight times what the tensor takes.


def generate_inputs(program: Program, ranges: Mapping[str, range] | None = None) -> tuple[Any, ...]:
    """A seeded value for each input. Integers are 0 or 1, unless `ranges` has the input's name."""
    rng = np.random.default_rng(0)
    inputs = program.entry.inputs
    try:
        require_room(*(_concrete(value.type) for value in inputs))
        return tuple(_generate(each.name, each.type, (ranges or {}).get(each.name, range(2)), rng) for each in inputs)
    except (IrrunError, ValueError, OverflowError, MemoryError) as error:
        raise IrrunError(f"Cannot generate inputs. {error}") from error


def _generate(name: str, declared: Type, allowed: range, rng: np.random.Generator) -> Any:
    declared = _concrete(declared)
    if isinstance(declared, ScalarType):
        return {"int": 2, "float": 0.5, "bool": True}[declared.kind]
    if isinstance(declared, TupleType):
        return tuple(_generate(name, item, allowed, rng) for item in declared.items)
    if may_be_left_out(declared):
        return None
    if not isinstance(declared, TensorType):
        raise IrrunError(f"Input {name} has type {declared}. Pass args.")
    require_room(declared)
    array = np.empty(list(map(_size, declared.shape)), dtype_named(declared.dtype))
    for start in range(0, array.size, _AT_ONCE):
        array.reshape(-1)[start : start + _AT_ONCE] = _draw(
            array.dtype, min(_AT_ONCE, array.size - start), allowed, rng
        )
    if declared.layout is None:
        return array
    return np.asarray(array.transpose(declared.layout), order="C").transpose(np.argsort(declared.layout).astype(int))


def _draw(dtype: np.dtype, count: int, allowed: range, rng: np.random.Generator) -> np.ndarray:
    if is_float(dtype):
        numbers: Any = rng.uniform(0.1, 1, count)  # Where logarithms, roots and inverse sines are all defined.
    elif dtype.kind == "c":
        numbers = rng.uniform(0.1, 1, count) + 1j * rng.uniform(0.1, 1, count)
    elif dtype.kind == "b":
        numbers = rng.integers(0, 2, count)
    elif dtype.hasobject:
        numbers = rng.integers(0, 10, count).astype(str)  # Digits are text to any op, and numbers to a cast.
    else:
        numbers = rng.integers(allowed.start, min(allowed.stop, iinfo(dtype).max + 1), count)
    return numbers.astype(dtype)


def _concrete(declared: Type) -> Type:
    if isinstance(declared, UnrankedType):
        return TensorType(declared.dtype or "float32", (2,))
    return replace(declared, shape=tuple(map(_size, declared.shape))) if isinstance(declared, TensorType) else declared


def _size(dim: int | Dim) -> int:
    if not isinstance(dim, Dim):
        return dim
    size = max(dim.hint or FREE_SIZE, dim.lower)
    return size if dim.upper is None else min(size, dim.upper)
