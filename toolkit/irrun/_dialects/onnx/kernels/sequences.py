"""Sequences, which are lists of arrays, and optionals, which are their element or None."""

from __future__ import annotations

from typing import Any

from ...._support.errors import IrrunError
from ...registry import Array, Namespace, kernel
from .arguments import axis_in, integer, integers
from .slicing import parts


@kernel("onnx.SequenceEmpty")
def sequence_empty(xp: Namespace, *, dtype: int = 1) -> list[Array]:
    return []


@kernel("onnx.SequenceConstruct", widen=False)
def sequence_construct(xp: Namespace, *tensors: Array) -> list[Array]:
    return list(tensors)


@kernel("onnx.SequenceLength")
def sequence_length(xp: Namespace, sequence: list[Array]) -> Array:
    return xp.asarray(len(sequence), "int64")


@kernel("onnx.SequenceAt")
def sequence_at(xp: Namespace, sequence: list[Array], position: Array) -> Array:
    return sequence[_index(sequence, position, len(sequence) - 1)]


@kernel("onnx.SequenceInsert", widen=False)
def sequence_insert(xp: Namespace, sequence: list[Array], tensor: Array, position: Array = None) -> list[Array]:
    index = len(sequence) if position is None else _index(sequence, position, len(sequence))
    return [*sequence[:index], tensor, *sequence[index:]]


@kernel("onnx.SequenceErase")
def sequence_erase(xp: Namespace, sequence: list[Array], position: Array = -1) -> list[Array]:
    index = _index(sequence, position, len(sequence) - 1)
    return [*sequence[:index], *sequence[index + 1 :]]


def _index(sequence: list[Array], position: Array, last: int) -> int:
    index = integer(position)
    if not -len(sequence) <= index <= last:
        raise IrrunError(f"Position {index} is out of bounds for a sequence of {len(sequence)}.")
    return index + len(sequence) if index < 0 else index


@kernel("onnx.ConcatFromSequence")
def concat_from_sequence(xp: Namespace, sequence: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    return (xp.stack if new_axis else xp.concatenate)(sequence, axis)


@kernel("onnx.SplitToSequence", widen=False)
def split_to_sequence(xp: Namespace, x: Array, split: Array = None, *, axis: int = 0, keepdims: int = 1) -> list[Array]:
    axis = axis_in(x.ndim, axis)
    if split is not None and split.ndim:
        return parts(x, integers(split), axis)
    chunk = 1 if split is None else integer(split)
    pieces = parts(x, [min(chunk, x.shape[axis] - start) for start in range(0, x.shape[axis], chunk)], axis)
    return pieces if keepdims or split is not None else [piece.squeeze(axis) for piece in pieces]


@kernel("onnx.Optional", widen=False)
def optional(xp: Namespace, element: Any = None, *, type: str = "") -> Any:
    return element


@kernel("onnx.OptionalHasElement", widen=False)
def optional_has_element(xp: Namespace, optional: Any = None) -> Array:
    return xp.asarray(optional is not None)


@kernel("onnx.OptionalGetElement", widen=False)
def optional_get_element(xp: Namespace, optional: Any) -> Any:
    if optional is None:
        raise IrrunError("The optional is empty.")
    return optional
