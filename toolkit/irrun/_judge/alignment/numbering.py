"""Value numbering across two graphs: ops that do the same to the same operands get one number."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ..._dialects.meaning import meaning_of
from ..._graph.constant import Constant
from ..._graph.dataflow import Graph, Op, Slot
from ..._graph.types import Dim, OpaqueType, TensorType, Type
from ..._support.errors import IrrunError
from .meaning import common_name, commutes


class Numbering:
    """Gives one number to the ops of two graphs that compute the same.

    `label` is what an op does, and `of` what an op or a slot holds. `loosely` goes by the ops' names alone.

    With `one_language`, both graphs are of one format, or both are MLIR, so that other words are a change. With
    `any_width`, an op is the same whatever floats it gives.
    """

    def __init__(self, loosely: bool, one_language: bool, any_width: bool = False) -> None:
        self.loosely, self.one_language, self._any_width = loosely, one_language, any_width
        self.label: dict[Op, int] = {}
        self.of: dict[Op | Slot, int] = {}
        self._known: dict[Hashable, int] = {}

    def add(self, graph: Graph, inputs: Iterable[Hashable] | None = None) -> Hashable:
        """Number a graph, whose inputs are told apart by `inputs` or else by position. Gives what it computes."""
        for slot, key in zip(graph.inputs, inputs or range(len(graph.inputs)), strict=True):
            self.of[slot] = self._intern("input", key)
        for op in graph.ops:
            regions = tuple(map(self.add, op.regions))
            self.label[op] = self._intern(self._label(op), () if self.loosely else regions)
            key = self.key(op, [self.of.get(slot, -1) for slot in self.operands(op)])
            # A name alone does not tell `x * 2` from `x * 3`.
            self.of[op] = number = self._intern(op if self.loosely and not op.is_literal else key)
            self.of.update((slot, self._intern(number, slot.index)) for slot in op.outputs)
        return tuple(self.of.get(slot, -1) for slot in graph.outputs)

    def operands(self, op: Op) -> list[Slot]:
        """The inputs that count. Between families constants do not, since one's operand is another's attribute."""
        return [] if op.is_literal else op.variables if self.loosely else op.inputs

    def key(self, op: Op, operands: list[int]) -> Hashable:
        return self.label[op], *(sorted(operands) if commutes(op) else operands)

    def _label(self, op: Op) -> Hashable:
        if op.is_literal:
            return _literal(op)
        if self.loosely:
            return common_name(op)
        types = tuple(map(self._outline, op.outputs)) if meaning_of(op.node).has_typed_results else len(op.node.outputs)
        return op.kind, frozen(op.attrs), types

    def _outline(self, slot: Slot) -> Hashable:
        type = slot.type
        if self._any_width and isinstance(type, TensorType) and "float" in type.dtype:
            type = replace(type, dtype="float32")
        return outline(type)

    def _intern(self, *key: Hashable) -> int:
        return self._known.setdefault(key, len(self._known))


def outline(type: Type) -> Hashable:
    """A type without its layout or the names of its sizes."""
    if not isinstance(type, TensorType):
        return "token" if isinstance(type, OpaqueType) and "token" in type.text else type
    return type.dtype, tuple((size.upper,) if isinstance(size, Dim) else size for size in type.shape), type.quantization


def frozen(value: Any) -> Hashable:
    """A key that is equal for attributes that mean the same."""
    if isinstance(value, dict):
        return tuple(sorted((name, frozen(item)) for name, item in value.items()))
    if isinstance(value, tuple | list):
        return tuple(map(frozen, value))
    if isinstance(value, Constant):
        try:
            return ("missing", outline(value.type)) if value.missing else frozen(value.array)
        except IrrunError:
            return "unreadable", outline(value.type)
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, _digest(value)
    if isinstance(value, float) and np.isnan(value):
        return "nan"
    return value if isinstance(value, Hashable) else repr(value)


def content(op: Op) -> Any:
    """What a literal holds. For a splat that is its one element."""
    source = op.inputs[0].op if op.inputs else op
    attrs = source.node.attrs if source else {}
    name, value = next(((name, value) for name, value in attrs.items() if "value" in name), ("", None))
    if name.startswith(("value_int", "value_float")):
        return np.array(value, np.int64 if "int" in name else np.float32)
    return value


def _literal(op: Op) -> Hashable:
    held, type = frozen(content(op)), op.outputs[0].type if op.outputs else None
    if op.inputs and isinstance(type, TensorType) and isinstance(held, tuple):
        held = type.dtype, type.shape, held[-1]
    return held, getattr(type, "quantization", None) or getattr(type, "kind", None)


def _digest(array: np.ndarray) -> Hashable:
    if array.dtype.hasobject:
        return tuple(map(str, array.flat))
    first = array[(slice(1),) * array.ndim + (...,)].tobytes()
    if not any(array.strides) or (data := array.tobytes()) == first * array.size:
        return first
    return hashlib.blake2b(data, digest_size=16).digest()
