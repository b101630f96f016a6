"""Arguments for a compiler's IR, as people write them, in the types that the program declares."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._errors import IrrunError
from .._graph.model import Value
from .._graph.types import (
    OpaqueType,
    ScalarType,
    TensorType,
    TupleType,
    Type,
    UnrankedType,
    dtype_named,
    is_float,
    is_integer,
    type_of,
)


def is_token(declared: Type) -> bool:
    return isinstance(declared, OpaqueType) and "token" in declared.text


def leaves(declared: Type) -> list[Type]:
    if isinstance(declared, TupleType):
        return [leaf for item in declared.items for leaf in leaves(item)]
    return [declared]


def nested(inputs: Sequence[Value], args: Sequence[Any]) -> Sequence[Any]:
    """One argument for each input, where `args` spells out the items of tuples or leaves out tokens."""
    types = [leaf for value in inputs for leaf in leaves(value.type)]
    pairs = zip(inputs, args, strict=False)
    if len(args) == len(inputs) and all(isinstance(a, tuple | list) for v, a in pairs if isinstance(v.type, TupleType)):
        return args
    with_tokens = len(args) == len(types)

    def take(declared: Type, rest: Iterator[Any]) -> Any:
        if isinstance(declared, TupleType):
            return tuple(take(item, rest) for item in declared.items)
        return None if is_token(declared) and not with_tokens else next(rest)

    if with_tokens or len(args) == sum(not is_token(leaf) for leaf in types):
        rest = iter(args)
        return [take(value.type, rest) for value in inputs]
    if len(inputs) == 1 and isinstance(inputs[0].type, TupleType) and len(args) == len(inputs[0].type.items):
        return [tuple(args)]
    return args


def coerced(given: Any, declared: Type, name: str, signless: bool) -> Any:
    """`given` as NumPy. Only Python's numbers change type; `signless` says that integers' signs are not declared."""
    if isinstance(declared, TupleType):
        if not isinstance(given, tuple | list) or len(given) != len(declared.items):
            raise IrrunError(f"Input {name} must be a tuple {declared}, but was given {type_of(given)}.")
        pairs = enumerate(zip(given, declared.items, strict=True))
        return tuple(coerced(item, kind, f"{name}[{index}]", signless) for index, (item, kind) in pairs)
    if is_token(declared):
        return None
    if isinstance(declared, OpaqueType):  # An ONNX sequence, map or optional, or a list of torch's.
        if isinstance(given, list | tuple):
            return [coerced(item, declared, name, signless) for item in given]
        return _own(_as_numpy(given))
    given = _as_numpy(given)
    if isinstance(declared, ScalarType):
        return float(given) if declared.kind == "float" and type(given) is int and abs(given) < 2**53 else given
    if not isinstance(given, np.ndarray | list | tuple | range | int | float | complex | str | bytes):
        return given
    if declared.dtype is None:
        return given if isinstance(given, np.ndarray) else _from_python(given, None, name)
    dtype = dtype_named(declared.dtype)
    array = as_stored(given, dtype, signless) if isinstance(given, np.ndarray) else _from_python(given, dtype, name)
    if isinstance(declared, UnrankedType) and array.dtype != dtype:
        raise IrrunError(f"Input {name} must be {declared}, but was given {type_of(array)}.")
    if (
        isinstance(declared, TensorType)
        and not array.size
        and not isinstance(given, np.ndarray)
        and 0 in declared.shape
    ):
        return array.reshape([size if isinstance(size, int) else 0 for size in declared.shape])
    return array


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
        from .aten.tensors import to_numpy

        return to_numpy([given])[0]
    return np.asarray(given) if hasattr(given, "__array__") else given


def _own(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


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
