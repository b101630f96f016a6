"""Value numbering across two graphs: ops that do the same to the same operands get one number.

`interpret` first says what each op does, apart from how its format spells that.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ..._dialects.meaning import meaning_of, plain
from ..._graph.constant import Constant
from ..._graph.dataflow import Graph, Op, Slot
from ..._graph.model import Region, map_attribute
from ..._graph.ops import info
from ..._graph.types import Dim, OpaqueType, TensorType, Type
from ..._support.errors import IrrunError
from ..metrics import slices

_LOCATIONS = ("origin", "original_value", "statistics")
_HINTS = re.compile(
    r"frontend_attributes|control-predecessors|xla_shape|layout|(operand|result)_layouts|operand_layout_constraints"
    r"|api_version|consumed_inputs|__.*"
)
_AXES = ("axis", "dim", "dimension")

# Across families, the attributes that mean the same.
_COMMON_ATTRIBUTES = {
    **dict.fromkeys(("dim", "dimension", "axis"), "axis"),
    **dict.fromkeys(("stride", "window_strides", "strides"), "strides"),
    **dict.fromkeys(("dilation", "rhs_dilation", "dilations"), "dilations"),
    **dict.fromkeys(("groups", "feature_group_count", "group"), "group"),
    **dict.fromkeys(("dims", "permutation", "perm"), "perm"),
    **dict.fromkeys(("kernel_size", "kernel_shape"), "kernel_shape"),
    **dict.fromkeys(("eps", "epsilon"), "epsilon"),
    **dict.fromkeys(("negative_slope", "alpha"), "alpha"),
}


def common_name(op: Op) -> str:
    """The same for `aten.mul.Tensor`, `onnx.Mul` and `stablehlo.multiply`."""
    return "constant" if op.is_literal else info(op.node).name


def common_attributes(op: Op) -> dict[str, Any]:
    return {_COMMON_ATTRIBUTES[name]: value for name, value in op.attrs.items() if name in _COMMON_ATTRIBUTES}


def is_same_axis(name: str, first: Any, second: Any, *ops: Op) -> bool:
    """Whether one counts from the end, where only one of the ops knows its operand's rank."""
    ranks = [len(op.inputs[0].type.shape) for op in ops if op.inputs and isinstance(op.inputs[0].type, TensorType)]
    if name not in _AXES or len(ranks) != 1 or not (isinstance(first, int) and isinstance(second, int)):
        return False
    return min(first, second) < 0 and abs(first - second) == ranks[0]


def commutes(op: Op) -> bool:
    return len(op.inputs) == 2 and not op.attrs and info(op.node).commutes


def interpret(graph: Graph, translate: bool) -> None:
    """Fill in each op's `kind` and `attrs`. Without `translate` both are in one language, and keep its words."""
    for op in graph.walk():
        written = {
            name: value
            for key, value in op.node.attrs.items()
            if (name := key.removeprefix("mhlo.")) not in _LOCATIONS and not _names_regions(value)
        }
        attrs = {name: map_attribute(value, plain) for name, value in written.items() if not _HINTS.fullmatch(name)}
        meaning = meaning_of(op.node)
        op.family, op.kind, op.attrs = meaning.family, op.node.op, attrs
        if not translate and not op.is_literal:
            op.hints = {name: each for name, each in written.items() if name not in attrs or name == "backend_config"}
            if isinstance(earlier := op.hints.get("control-predecessors"), tuple):  # They go by name.
                op.hints["control-predecessors"] = len(earlier)
            op.details = {name: each for name, each in written.items() if name in attrs and name not in _AXES}
        if op.is_literal:
            op.kind, op.attrs = "constant", {}
        else:
            meaning.restate(op, translate)


def _names_regions(value: Any) -> bool:
    return isinstance(value, Region) or (isinstance(value, tuple) and any(isinstance(x, Region) for x in value))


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
    if not any(array.strides) or all(part.tobytes() == first * part.size for _, (part,) in slices(array)):
        return first
    digest = hashlib.sha256()
    for _, (part,) in slices(array):
        digest.update(part.tobytes())
    return digest.digest()
