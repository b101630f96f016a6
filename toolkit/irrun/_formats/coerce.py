"""Arguments for a compiler's IR, as people write them, in the types that the program declares."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._graph.model import Value
from .._graph.types import (
    OpaqueType,
    ScalarType,
    TensorType,
    TupleType,
    Type,
    UnrankedType,
    abbreviate,
    dtype_named,
    is_float,
    is_integer,
    leaves,
    type_of,
)
from .._support.errors import IrrunError

_TOKEN = re.compile(r"None|token\[\]|![\w.]+[._]token(_v\d+)?")
_WRAPPED = re.compile(r"(seq|optional)\((.*)\)")
_DTYPES = {abbreviate(name): name for name in map(str, map(np.dtype, "?bhiqBHIQefdFDO"))} | {"bf16": "bfloat16"}


class Signless(np.ndarray):
    """Integers whose type, such as IREE's `i8`, leaves their sign to the program."""


class SequenceOrOptional(list[Any]):
    """The items of an ONNX sequence, or the one or none of an optional: their files cannot be told apart."""


def is_token(declared: Type) -> bool:
    return isinstance(declared, OpaqueType) and bool(_TOKEN.fullmatch(declared.text))


def may_be_left_out(declared: Type) -> bool:
    return is_token(declared) or (isinstance(declared, OpaqueType) and declared.text.startswith("optional("))


def grouped(inputs: Sequence[Value], args: Sequence[Any]) -> Sequence[Any]:
    """One argument for each input, where `args` spells out a tuple or the only array, or leaves out tokens."""
    if len(inputs) == 1 and _is_spelled_out(inputs[0].type, args):
        return [args]
    pairs = zip(inputs, args, strict=False)
    if len(args) == len(inputs) and all(_has_form(given, value.type) for value, given in pairs):
        return args
    types = list(leaves(value.type for value in inputs))
    with_tokens = len(args) == len(types)

    def take(declared: Type, rest: Iterator[Any]) -> Any:
        if isinstance(declared, TupleType):
            return tuple(take(item, rest) for item in declared.items)
        return None if is_token(declared) and not with_tokens else next(rest)

    if with_tokens or len(args) == sum(not is_token(leaf) for leaf in types):
        rest = iter(args)
        return [take(value.type, rest) for value in inputs]
    return args


def _has_form(given: Any, declared: Type) -> bool:
    if not isinstance(declared, TupleType):
        return True
    items = declared.items
    return isinstance(given, tuple | list) and len(given) == len(items) and all(map(_has_form, given, items))


def _is_spelled_out(declared: Type, args: Sequence[Any]) -> bool:
    """Whether `args` is itself the value of the only input: its rows, or the items of its tuple or sequence."""
    if isinstance(declared, TensorType):
        rank, item = 0, args
        while isinstance(item, tuple | list) and item and rank <= len(declared.shape):
            rank, item = rank + 1, item[0]
        return rank == len(declared.shape) and isinstance(item, int | float | complex | str)
    if isinstance(declared, OpaqueType):
        return declared.text.startswith("seq(") and bool(args) and hasattr(args[0], "__array__")
    return isinstance(declared, TupleType) and len(args) > 1 and _has_form(args, declared)


def coerced(given: Any, declared: Type, name: str, signless: bool) -> Any:
    """`given` as NumPy. Only Python's numbers change type; `signless` says that integers' signs are not declared."""
    if isinstance(declared, TupleType):
        if not isinstance(given, tuple | list) or len(given) != len(declared.items):
            raise IrrunError(f"Input {name} must be a tuple {declared}, but was given {type_of(given)}.")
        pairs = enumerate(zip(given, declared.items, strict=True))
        return tuple(coerced(item, kind, f"{name}[{index}]", signless) for index, (item, kind) in pairs)
    if is_token(declared):
        return None
    if isinstance(given, SequenceOrOptional) and not isinstance(declared, OpaqueType):
        raise IrrunError(f"Input {name} must be {declared}, but was given an ONNX sequence or optional.")
    if isinstance(declared, OpaqueType):
        return _container(given, declared.text, name)
    any_sign, given = isinstance(given, Signless), _as_numpy(given)
    if isinstance(declared, ScalarType):
        return float(given) if declared.kind == "float" and type(given) is int and abs(given) < 2**53 else given
    if not isinstance(given, np.ndarray | list | tuple | range | int | float | complex | str | bytes):
        return given
    if declared.dtype is None:
        return given if isinstance(given, np.ndarray) else _from_python(given, None, name)
    dtype = dtype_named(declared.dtype)
    if isinstance(given, np.ndarray):
        return as_stored(given, dtype, any_sign or (signless and dtype.name.startswith("int")))
    array = _from_python(given, dtype, name)
    if isinstance(declared, TensorType) and not array.size and 0 in declared.shape:  # `[]` stands for any empty shape.
        return array.reshape([size if isinstance(size, int) else 0 for size in declared.shape])
    return array


def _container(given: Any, spelling: str, name: str) -> Any:
    """An ONNX sequence or optional. What else irrun does not interpret is taken as it comes."""
    if inner := _WRAPPED.fullmatch(spelling):
        if inner[1] == "optional":
            if isinstance(given, SequenceOrOptional) and _is_optional(given, inner[2]):
                given = given[0] if given else None
            return None if given is None else _container(given, inner[2], name)
        if not isinstance(given, list | tuple):
            raise IrrunError(f"Input {name} must be a list, {spelling}, but was given {type_of(given)}.")
        return [_container(item, inner[2], f"{name}[{index}]") for index, item in enumerate(given)]
    if dtype := _DTYPES.get(spelling.partition("[")[0]):
        given = coerced(given, UnrankedType(dtype), name, False)
        if not isinstance(given, np.ndarray) or given.dtype.name != dtype:
            raise IrrunError(f"Input {name} must be {spelling}, but was given {type_of(given)}.")
    return np.array(_as_numpy(given)) if hasattr(given, "__array__") else given


def _is_optional(items: SequenceOrOptional, content: str) -> bool:
    """A plain sequence also serves for an optional one."""
    return not items or (len(items) == 1 and isinstance(items[0], list) == content.startswith("seq("))


def as_stored(array: np.ndarray, dtype: np.dtype, signless: bool) -> np.ndarray:
    """The array as `dtype`, where that only gives the same bits their proper name. Otherwise it is left as it is."""
    if dtype.hasobject and array.dtype.kind in "SUT":
        return (np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array).astype(object)
    if array.dtype.type is np.void and array.dtype.names is None:  # What `numpy.savez` makes of ml_dtypes' types.
        return array.view(dtype) if dtype.isbuiltin != 1 and dtype.itemsize == array.itemsize else array
    if signless and is_integer(dtype) and array.dtype.name.removeprefix("u") == dtype.name.removeprefix("u"):
        return array.view(dtype) if array.dtype.isnative else array.astype(dtype)
    return array


def _as_numpy(given: Any) -> Any:
    if (torch := sys.modules.get("torch")) and isinstance(given, torch.Tensor):
        from .._graph.torch_tensors import to_numpy

        return to_numpy([given])[0]
    return np.asarray(given) if hasattr(given, "__array__") else given


def _from_python(given: Any, dtype: np.dtype | None, name: str) -> np.ndarray:
    try:
        array = np.asarray(given)
        if dtype is not None and dtype == np.uint64 and array.dtype.kind == "f":
            array = np.asarray(given, object)  # NumPy makes floats of a list of small and very large integers.
        if dtype is None or dtype.hasobject:
            return as_stored(array, np.dtype(object), False)
        if array.dtype.kind in "SU" or (array.dtype.kind == "c" and dtype.kind != "c"):
            return array
        if array.dtype.hasobject and not all(isinstance(item, int | float) for item in array.flat):
            raise ValueError("it holds something other than numbers")
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
            if is_float(dtype) or dtype.kind == "c":  # Rounding is what a decimal asks for; overflow is not.
                lost = np.isfinite(array.astype(complex)) != np.isfinite(cast.astype(complex))
            else:
                lost = cast.astype(np.uint64 if dtype == np.uint64 else np.int64) != array
    except (ValueError, TypeError, OverflowError) as error:
        raise IrrunError(f"Input {name} is not an array of {dtype or 'numbers'}: {error}") from error
    if lost.any():
        raise IrrunError(f"Input {name} has dtype {dtype}, which cannot hold {array[lost].flat[0]}.")
    return cast


def converted(value: Any, old: str, new: str) -> Any:
    """With each array of dtype `old` as one of `new`, inside tuples and lists too. Raises if a value is lost."""
    if isinstance(value, tuple | list):
        return type(value)(converted(item, old, new) for item in value)
    if not isinstance(value, np.ndarray) or value.dtype.name != old:
        return value
    with np.errstate(all="ignore"):
        result = value.astype(dtype_named(new))
        lost = np.isfinite(result) != np.isfinite(value) if is_float(value.dtype) else result != value
    if lost.any():
        raise IrrunError(f"The values do not fit in {new}.")
    return result
