"""The op that is being rewritten: its bodies as functions of `Tensor`s, and copies of it on other operands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ...._graph import roles
from ...._graph.constant import Constant
from ...._graph.model import Function, Node, Value
from ...._graph.types import TensorType, TupleType, Type
from ...rewrites import Site
from .basic import wide_dtype
from .tensor import (
    Body,
    Declined,
    Op,
    Tensor,
    broadcast,
    constant,
    only_if,
    packed,
    parameter,
    unpacked,
    without_layout,
)

if TYPE_CHECKING:
    from .language import Language

Dtypes = Mapping[str, str]  # The dtype to use in place of each.


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each element of the result depends on the operands' elements at its own position alone.
ELEMENTWISE = names(
    """abs add and atan2 bitcast_convert cbrt ceil clamp compare complex convert cosine count_leading_zeros divide
    exponential exponential_minus_one floor imag is_finite log log_plus_one logistic maximum minimum multiply negate not
    or popcnt power real reduce_precision remainder round_nearest_afz round_nearest_even rsqrt select shift_left
    shift_right_arithmetic shift_right_logical sign sine sqrt subtract tan tanh xor acos acosh asin asinh atan atanh
    bessel_i1e conj cosh digamma erf erf_inv erfc is_inf is_neg_inf is_pos_inf lgamma mulhi next_after polygamma sinh
    square zeta"""
)
ASSOCIATIVE = names("add multiply maximum minimum and or xor")
_KEEP_SCALARS = names("reshape broadcast_in_dim copy")


@dataclass(frozen=True, eq=False)
class Original:
    """`name` and `attrs` are in StableHLO's words. Where HLO has a tuple, it has several results."""

    site: Site
    language: Language
    name: str
    attrs: Mapping[str, Any]

    @cached_property
    def operands(self) -> list[Tensor]:
        return [parameter(value.type) for value in self.site.node.inputs]

    @cached_property
    def results(self) -> list[Tensor]:
        """Stand-ins, to ask for dtypes and shapes."""
        node = self.site.node
        whole = self.language.tuple_of(node)
        return list(map(parameter, whole.items if whole else (value.type for value in node.outputs)))

    @property
    def result(self) -> Tensor:
        return self.results[0]

    @property
    def regions(self) -> list[Region]:
        return [Region(self, function) for function in self.site.node.regions]

    def again(self, operands: Sequence[Tensor], dtypes: Dtypes | None = None) -> list[Tensor]:
        """The op itself on other operands of the same shapes, with other `dtypes` in its results and its bodies."""
        node = self.site.node
        if whole := self.language.tuple_of(node):
            return unpacked(self._copy(node, operands, [whole], dtypes or {})[0])
        return self._copy(node, operands, [value.type for value in node.outputs], dtypes or {})

    def _copy(self, node: Node, operands: Sequence[Tensor], types: Sequence[Type], dtypes: Dtypes) -> list[Tensor]:
        only_if(self.language.can_copy(self.site.program, node))
        bodies = tuple(Region(self, function, dtypes).body for function in node.regions)
        return Op("copy", tuple(operands), tuple(_retyped(type, dtypes) for type in types), {}, bodies, node).results

    def evaluated(self, function: Function, arguments: Sequence[Tensor], dtypes: Dtypes) -> list[Tensor]:
        """The function's ops on the arguments. If it takes scalars, it is applied to each element."""
        only_if(len(arguments) == len(function.inputs))
        known = {value.name: self._captured(value, dtypes) for value in function.captures}
        known.update(zip((value.name for value in function.inputs), arguments, strict=True))
        for node in function.nodes:
            only_if(node.outputs and not node.unstable and not node.refusal)
            results = self._results(node, [known[value.name] for value in node.inputs], dtypes)
            known.update(zip((value.name for value in node.outputs), results, strict=True))
        return [known[value.name] for value in function.outputs]

    def _results(self, node: Node, operands: list[Tensor], dtypes: Dtypes) -> list[Tensor]:
        name, types = self.language.restated(node)[0], [without_layout(value.type) for value in node.outputs]
        if node.role == "constant":
            return [_literal(node.attrs.get("value"), dtypes)]
        if roles.is_call(node):
            return self.evaluated(node.regions[0], operands, dtypes)
        if name == "tuple":
            return [packed(operands)]
        if name == "get_tuple_element":
            return [unpacked(operands[0])[node.attrs["index"]]]
        declared = [_retyped(value.type, dtypes) for value in node.inputs]
        if [each.type for each in operands] == declared:
            return self._copy(node, operands, types, dtypes)
        only_if(all(isinstance(type, TensorType) and not type.shape for type in (*declared, *types)))
        if name in _KEEP_SCALARS:
            return operands
        only_if(name in ELEMENTWISE)
        operands = broadcast(*operands)
        return self._copy(node, operands, [TensorType(parameter(types[0]).dtype, operands[0].sizes)], dtypes)

    def _captured(self, value: Value, dtypes: Dtypes) -> Tensor:
        """What replaces an op has only its operands, so its bodies can take nothing but constants from outside."""
        program = self.site.program
        if value.name in program.constants:
            return _literal(program.constants[value.name], dtypes)
        producer = next((node for node in program.entry.walk() if value in node.outputs), None)
        if producer is None or producer.role != "constant":
            raise Declined
        return _literal(producer.attrs.get("value"), dtypes)


@dataclass(frozen=True, eq=False)
class Region:
    """A body of the op, in other `dtypes`. Called on tensors, it is applied to their elements."""

    owner: Original
    function: Function
    dtypes: Dtypes | None = None

    def __call__(self, *arguments: Tensor) -> list[Tensor]:
        results = self.owner.evaluated(self.function, arguments, self.dtypes or {})
        shaped = broadcast(*arguments)[0]
        return [broadcast(item, shaped)[0] for each in results for item in unpacked(each)]

    @property
    def body(self) -> Body:
        inputs = tuple(parameter(_retyped(value.type, self.dtypes or {})) for value in self.function.inputs)
        return Body(inputs, tuple(self.owner.evaluated(self.function, inputs, self.dtypes or {})), self.function)

    @property
    def ops(self) -> list[str]:
        return [self.owner.language.restated(node)[0] for node in self.function.walk() if node.role == "op"]

    @property
    def combiner(self) -> str:
        """The name of the associative op that it applies to its two inputs, if that is all that it does."""
        function = self.function
        if len(function.nodes) != 1 or len(function.inputs) != 2 or not ASSOCIATIVE.intersection(self.ops):
            return ""
        (node,) = function.nodes
        return self.ops[0] if set(node.inputs) == set(function.inputs) and node.outputs == function.outputs else ""

    @property
    def accumulating(self) -> Region:
        """In float32, if it adds or multiplies narrow floats."""
        first = parameter(self.function.inputs[0].type)
        if self.combiner in ("add", "multiply") and first.kind == "f":
            return replace(self, dtypes={first.dtype: wide_dtype(first)})
        return self

    def promoted(self, operands: Sequence[Tensor]) -> list[Tensor]:
        """In the dtypes of its first inputs, which may be wider."""
        types = (_retyped(value.type, self.dtypes or {}) for value in self.function.inputs)
        return [each.astype(parameter(type).dtype) for each, type in zip(operands, types, strict=False)]


def _literal(value: Any, dtypes: Dtypes) -> Tensor:
    if isinstance(value, Constant) and not value.missing:
        value = value.array
    only_if(isinstance(value, np.ndarray))
    return constant(value, dtypes.get(value.dtype.name, value.dtype.name))


def _retyped(type: Type, dtypes: Dtypes) -> Type:
    if isinstance(type, TupleType):
        return TupleType(tuple(_retyped(item, dtypes) for item in type.items))
    if isinstance(type, TensorType):
        return replace(type, dtype=dtypes.get(type.dtype, type.dtype), layout=None)
    return type
