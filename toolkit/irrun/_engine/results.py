"""Check a kernel's results against the node, and lay them out as the node declares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import IrrunError
from .._graph import storage
from .._graph.model import Node
from .._graph.types import Dim, ScalarType, TensorType, TupleType, Type, UnrankedType, dtype_named, is_narrow, type_of

_NUMBERS = {"int": int, "float": float, "bool": bool}


class Nonconforming(IrrunError):
    """A kernel's result is not of the type that the node declares."""


def widen(value: Any) -> Any:
    """Narrow floats as float32."""
    return value.astype(np.float32) if isinstance(value, np.ndarray) and is_narrow(value.dtype) else value


def write_back(node: Node, results: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    """Store each result of an in-place or `out=` op in its operand, which then is that result."""
    stored = list(results)
    for index, operand in node.aliases:
        if operand in node.writes and stored[index] is not operands[operand]:
            result, target = np.asarray(stored[index]), operands[operand]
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
    roots = [storage.root(operand) if isinstance(operand, np.ndarray) else None for operand in operands]
    conformed = []
    for index, (value, result) in enumerate(zip(node.outputs, results, strict=True)):
        if isinstance(value.type, ScalarType):
            result = _NUMBERS[value.type.kind](result)
        elif isinstance(value.type, TensorType):
            result = _with_type(np.asarray(result), value.type)
            owner = storage.root(result)
            if not any(ours == index and roots[operand] is owner for ours, operand in node.aliases):
                result = _laid_out(result, value.type.layout, any(owner is other for other in roots))
                roots.append(storage.root(result))
        conformed.append(result)
    return conformed


def as_declared(node: Node, results: Sequence[Any]) -> list[Any]:
    """`conform` for dialects whose values never change: results may be views, and their layout is of no account."""
    if len(results) != len(node.outputs):
        raise Nonconforming(f"It gives {len(results)} result(s) where the node declares {len(node.outputs)}.")
    return [_as_type(result, value.type) for value, result in zip(node.outputs, results, strict=True)]


def _as_type(result: Any, declared: Type) -> Any:
    if isinstance(declared, TensorType) and declared.binding:
        array = _with_type(np.asarray(result), declared)
        for size, dim in zip(array.shape, declared.shape, strict=True):
            if isinstance(dim, Dim) and dim.upper is not None and size > dim.upper:
                raise Nonconforming(f"The result is {type_of(array)} where the node declares {declared}.")
        return array
    if isinstance(declared, TensorType | UnrankedType) and isinstance(result, np.ndarray | np.generic):
        array = np.asarray(result)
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
