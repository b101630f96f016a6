"""Check a kernel's results against the node, and lay them out as the node declares."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .._graph import storage
from .._graph.model import Node
from .._graph.storage import Tensor, as_tensor
from .._graph.types import Dim, ScalarType, TensorType, TupleType, Type, UnrankedType, dtype_named, is_narrow, type_of
from .._support.errors import IrrunError
from .shards import Shards

_NUMBERS = {"int": int, "float": float, "bool": bool}


class Nonconforming(IrrunError):
    """A kernel's result is not of the type that the node declares."""


def widen(value: Any) -> Any:
    """Narrow floats as float32."""
    return value.astype(np.float32) if isinstance(value, Tensor) and is_narrow(value.dtype) else value


def write_back(node: Node, results: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    """Store each result of an in-place or `out=` op in its operand, which then is that result."""
    stored = list(results)
    for index, operand in node.aliases:
        if operand in node.writes and stored[index] is not operands[operand]:
            result, target = as_tensor(stored[index]), operands[operand]
            if result.shape == target.shape:
                target[...] = result
                stored[index] = target
            else:  # Torch resizes an `out` of another shape. Later nodes use the result, so they see the new one.
                stored[index] = result.astype(target.dtype)
    return stored


def conform(node: Node, results: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    """Round to narrow floats, and give each result storage of its own unless the node says that it is a view."""
    if len(results) != len(node.outputs):
        raise Nonconforming(f"The kernel gave {len(results)} results where the node declares {len(node.outputs)}.")
    if len(results) == 1 and _is_ready(results[0], node.outputs[0].type, operands):
        return list(results)
    roots = [storage.root(operand) if isinstance(operand, Tensor) else None for operand in operands]
    conformed = []
    for index, (value, result) in enumerate(zip(node.outputs, results, strict=True)):
        if isinstance(value.type, ScalarType):
            result = _NUMBERS[value.type.kind](result)
        elif isinstance(value.type, TensorType):
            result = _with_type(as_tensor(result), value.type)
            owner = storage.root(result)
            if not any(ours == index and roots[operand] is owner for ours, operand in node.aliases):
                result = _laid_out(result, value.type.layout, any(owner is other for other in roots))
                roots.append(storage.root(result))
        conformed.append(result)
    return conformed


def _is_ready(result: Any, declared: Any, operands: Sequence[Any]) -> bool:
    """The usual case, which is quick to tell: a new row-major array of the declared type."""
    if not (_is_exactly(result, declared) and result.base is None and result.flags.carray):
        return False
    for operand in operands:
        if operand is result or (isinstance(operand, Tensor) and storage.root(operand) is result):
            return False
    return declared.layout == _row_major(result.ndim)


@cache
def _row_major(rank: int) -> tuple[int, ...]:
    return tuple(range(rank))


def _is_exactly(result: Any, declared: Type) -> bool:
    return (
        (type(result) is np.ndarray or isinstance(result, storage.DeviceTensor))
        and type(declared) is TensorType
        and result.shape == declared.shape
        and result.dtype == dtype_named(declared.dtype)
    )


def as_declared(node: Node, results: Sequence[Any]) -> list[Any]:
    """`conform` for dialects whose values never change: results may be views, and their layout is of no account."""
    if len(results) != len(node.outputs):
        raise Nonconforming(f"It gives {len(results)} result(s) where the node declares {len(node.outputs)}.")
    if len(results) == 1 and _is_exactly(results[0], node.outputs[0].type):
        return list(results)
    return [_as_type(result, value.type) for value, result in zip(node.outputs, results, strict=True)]


def _as_type(result: Any, declared: Type) -> Any:
    if isinstance(result, Shards):  # Devices that share an object go on sharing one.
        typed = {id(each): None if each is None else _as_type(each, declared) for each in result}
        return Shards(typed[id(each)] for each in result)
    if isinstance(declared, TensorType) and declared.binding:
        array = _with_type(as_tensor(result), declared)
        for size, dim in zip(array.shape, declared.shape, strict=True):
            if isinstance(dim, Dim) and dim.upper is not None and size > dim.upper:
                raise Nonconforming(f"The result is {type_of(array)} where the node declares {declared}.")
        return array
    if isinstance(declared, TensorType | UnrankedType) and isinstance(result, Tensor | np.generic):
        array = as_tensor(result)
        return _with_type(array, TensorType(declared.dtype, array.shape)) if declared.dtype else array
    if isinstance(declared, TupleType):
        if not isinstance(result, tuple) or len(result) != len(declared.items):
            raise Nonconforming(f"The result is {type_of(result)} where the node declares {declared}.")
        return tuple(map(_as_type, result, declared.items))
    return _NUMBERS[declared.kind](result) if isinstance(declared, ScalarType) else result


def _with_type(array: np.ndarray, declared: TensorType) -> np.ndarray:
    dtype = dtype_named(declared.dtype)
    if array.dtype != dtype and is_narrow(dtype) and array.dtype in (np.float32, np.float64):
        array = array.astype(dtype)
    if array.dtype != dtype or not declared.admits(array.shape):
        raise Nonconforming(f"The result is {type_of(array)} where the node declares {declared}.")
    return array


def _laid_out(array: np.ndarray, layout: tuple[int, ...] | None, shared: bool) -> np.ndarray:
    if layout is None:
        return array.copy() if shared else storage.adopt(array)
    ordered = array.transpose(layout)
    if not shared and storage.is_plain(ordered) and array.flags.writeable:
        return array
    return ordered.copy().transpose(np.argsort(layout))
