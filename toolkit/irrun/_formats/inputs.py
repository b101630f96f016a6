"""The values that a program is run on: the user's, checked against its types, or generated ones."""

from __future__ import annotations

import re
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._graph import storage
from .._graph.model import Value
from .._graph.program import Program, derive, format_of, held_arguments, signature_of
from .._graph.types import Dim, ScalarType, TensorType, TupleType, UnrankedType, type_of
from .._support.errors import IrrunError
from .input_files import Word, is_word, ordered, read_words

_LINEAR = re.compile(r"(?:([1-9]\d*)\*)?(\w+)( [+-] \d+)?")  # A size that follows from another, such as `2*s0 + 1`.


def normalize_args(args: Any, raw: bool = False) -> Any:
    """None, a tuple or a mapping, from every way that `args` may be written. `raw` is as for `read_words`."""
    if args is None:
        return None
    if isinstance(args, str):
        args = Word(args)
    if not isinstance(args, Mapping):
        args = tuple(args) if isinstance(args, tuple | list) else (args,)
    has_words = any(map(is_word, args.values() if isinstance(args, Mapping) else args))
    return read_words(args, raw) if has_words else args


def with_args(program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> Program:
    """The program, holding a copy of the given arguments, else those it came with. Failing both, a run makes some."""
    if args is None and not kwargs:
        if held_arguments(program) is not None:
            return program
        return replace(program, inputs_generated=bool(program.entry.inputs))
    call = signature_of(program).call
    parameters = call.arguments if call else ()
    args = ordered(args, {*parameters, *(value.name for value in program.entry.inputs)})
    flat = format_of(program).flatten_args(program, () if args is None else args, kwargs)
    return replace(derive(program, args=checked_args(program, flat)), inputs_generated=False)


def in_order(
    inputs: Sequence[Value], args: Any, kwargs: Mapping[str, Any] | None, optional: Container[str] = ()
) -> list[Any]:
    """An argument for each input, given by position or by name. The `%` of MLIR and HLO may be left out or put in."""
    names = dict.fromkeys(value.name for value in inputs)
    takes = f"The program takes {len(names)} input(s) ({', '.join(names)})"
    if not isinstance(args, Mapping):
        if len(args) > len(names):
            raise IrrunError(f"{takes}, but was given {len(args)}.")
        args = dict(zip(names, args, strict=False))
    given: dict[str, Any] = {}
    for name, value in (*args.items(), *(kwargs or {}).items()):
        if spelled(name, names) in given:
            raise IrrunError(f"{takes}; {name} is given twice.")
        given[spelled(name, names)] = value
    if unknown := [str(name) for name in given if name not in names]:
        raise IrrunError(f"{takes}; it has none named {', '.join(unknown)}.")
    if missing := [name for name in names if name not in given and name not in optional]:
        raise IrrunError(f"{takes}; missing: {', '.join(missing)}.")
    return [given.get(value.name) for value in inputs]


def spelled(name: str, known: Collection[str]) -> str:
    """`name` as the program has it: the `%` of MLIR and HLO may be left out or put in."""
    if name in known or not isinstance(name, str):
        return name
    spellings = (f"%{name}", name.removeprefix("%"))
    renamed = (each for each in known if getattr(each, "written", None) in (name, *spellings))  # An input of JAX's.
    return next((each for each in spellings if each in known), None) or next(renamed, name)


def checked_args(program: Program, flat: Sequence[Any]) -> tuple[Any, ...]:
    """Copies of one value for each input, once they are known to fit."""
    return _checked(program.entry.inputs, flat)


def _checked(inputs: Sequence[Value], flat: Sequence[Any]) -> tuple[Any, ...]:
    values = [_coerce(value, given) for value, given in zip(inputs, flat, strict=True)]
    _check_sizes(inputs, values)
    return tuple(storage.copy_all(values))


def _coerce(value: Value, given: Any) -> Any:
    if isinstance(value.type, ScalarType):
        given = given.item() if isinstance(given, np.ndarray | np.generic) and given.size == 1 else given
        fits = type_of(given) == value.type
    elif isinstance(value.type, TensorType):
        given = np.asarray(given) if isinstance(given, np.generic) else given
        fits = isinstance(given, np.ndarray) and given.dtype.name == value.type.dtype and value.type.admits(given.shape)
        given = storage.adopt(given) if fits else given
    elif isinstance(value.type, UnrankedType):
        fits = value.type.dtype is None or (isinstance(given, np.ndarray) and given.dtype.name == value.type.dtype)
        given = storage.adopt(given) if isinstance(given, np.ndarray) else given
    elif isinstance(value.type, TupleType) and isinstance(given, tuple) and len(given) == len(value.type.items):
        items = [Value(f"{value.name}[{index}]", item) for index, item in enumerate(value.type.items)]
        return _checked(items, given)
    else:
        fits = not isinstance(value.type, TupleType)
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
