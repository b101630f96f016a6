"""The values that a program is run on: the user's, checked against its types, or generated ones."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import IrrunError
from .._graph import storage
from .._graph.model import Value
from .._graph.program import Program
from .._graph.types import Dim, ScalarType, TensorType, type_of
from .npz import read_npz

_LINEAR = re.compile(r"(?:([1-9]\d*)\*)?(\w+)( [+-] \d+)?")  # A size that follows from another, such as `2*s0 + 1`.


def normalize_args(args: Any) -> Any:
    """None, a tuple or a mapping, from every way that `args` may be written."""
    if isinstance(args, str | os.PathLike):
        return read_npz(Path(args).expanduser())
    if args is None or isinstance(args, Mapping):
        return args
    return tuple(args) if isinstance(args, tuple | list) else (args,)


def with_args(program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> Program:
    """The program, holding a copy of the given arguments, else those it came with. Failing both, a run makes some."""
    if args is None and not kwargs:
        if program._args is not None:
            return program
        return replace(program, inputs_generated=bool(program.entry.inputs))
    flat = program._format.flatten_args(program, () if args is None else args, kwargs)
    return replace(program, _args=checked_args(program, flat), inputs_generated=False)


def checked_args(program: Program, flat: Sequence[Any]) -> tuple[Any, ...]:
    """Copies of one value for each input, once they are known to fit."""
    values = [_coerce(value, given) for value, given in zip(program.entry.inputs, flat, strict=True)]
    _check_sizes(program.entry.inputs, values)
    return tuple(storage.copy_all(values))


def arguments_of(program: Program) -> tuple[Any, ...]:
    return program._format.generate_inputs(program) if program._args is None else program._args


def _coerce(value: Value, given: Any) -> Any:
    if isinstance(value.type, ScalarType):
        given = given.item() if isinstance(given, np.ndarray | np.generic) and given.size == 1 else given
        fits = type_of(given) == value.type
    elif isinstance(value.type, TensorType):
        given = np.asarray(given) if isinstance(given, np.generic) else given
        fits = isinstance(given, np.ndarray) and given.dtype.name == value.type.dtype and value.type.admits(given.shape)
        given = storage.adopt(given) if fits else given
    else:
        fits = True
    if not fits:
        raise IrrunError(f"Input {value.name} must be {value.type}, but was given {type_of(given)}.")
    return given


def _check_sizes(inputs: Sequence[Value], given: Sequence[Any]) -> None:
    seen: dict[str, tuple[float, int, Dim, str]] = {}
    for value, array in zip(inputs, given, strict=True):
        for axis, dim in enumerate(value.type.shape if isinstance(value.type, TensorType) else ()):
            if not isinstance(dim, Dim):
                continue
            size, place = array.shape[axis], f"dimension {axis} of input {value.name}"
            if size < dim.lower or (dim.upper is not None and size > dim.upper):
                allowed = f"at least {dim.lower}" if size < dim.lower else f"at most {dim.upper}"
                raise IrrunError(f"The size of {place} must be {allowed}, but is {size}.")
            if dim.symbol == "?" or not dim.binding:
                continue
            linear = _LINEAR.fullmatch(dim.symbol)
            factor, symbol, addend = linear.groups() if linear else (None, dim.symbol, None)
            solved = (size - int((addend or "0").replace(" ", ""))) / int(factor or 1)
            if not solved.is_integer():
                raise IrrunError(f"The size of {place} must have the form {dim}, but is {size}.")
            earlier, first, other, where = seen.setdefault(symbol, (solved, size, dim, place))
            if earlier != solved:
                relation = "equal" if other.symbol == dim.symbol else f"{other} and {dim}"
                raise IrrunError(f"The sizes of {where} and {place} must be {relation}, but are {first} and {size}.")
