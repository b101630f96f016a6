"""What can be told of an instruction's types: a shape that its text omits, and how it is inconsistent."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..._graph.model import Function
from ..._graph.types import TensorType, TupleType, Type, UnrankedType
from .shapes import TOKEN, compatible, same_sizes

_UNARY = """
    acos acosh asin asinh atanh cbrt ceil copy cosh cosine count-leading-zeros erf exponential exponential-minus-one
    floor log log-plus-one logistic negate not popcnt reduce-precision round-nearest-afz round-nearest-even rsqrt sign
    sine sinh sqrt tan tanh
"""
_BINARY = """
    add and atan2 divide maximum minimum mulhi multiply or power remainder shift-left shift-right-arithmetic
    shift-right-logical subtract xor
"""
_KEEPS_TYPE = {**dict.fromkeys(_UNARY.split(), 1), **dict.fromkeys(_BINARY.split(), 2)}
_ELEMENTWISE = {
    **_KEEPS_TYPE,
    **dict.fromkeys(("abs", "convert", "imag", "is-finite", "real"), 1),
    **dict.fromkeys(("compare", "complex"), 2),
    **dict.fromkeys(("clamp", "select"), 3),
}
_ARITY = {
    **_ELEMENTWISE,
    **dict.fromkeys(("bitcast", "broadcast", "domain", "get-tuple-element", "opt-barrier", "reshape", "while"), 1),
    **dict.fromkeys(("add-dependency", "convolution", "dot", "gather", "pad", "set-dimension-size"), 2),
}
_REQUIRED = {
    **dict.fromkeys(("call", "map", "reduce-window", "sort"), ("to_apply",)),
    "compare": ("direction",),
    "concatenate": ("dimensions",),
    "convolution": ("dim_labels",),
    "dynamic-slice": ("dynamic_slice_sizes",),
    "fusion": ("calls",),
    "gather": ("index_vector_dim", "slice_sizes"),
    "get-tuple-element": ("index",),
    "iota": ("iota_dimension",),
    "pad": ("padding",),
    "reduce": ("dimensions", "to_apply"),
    "scatter": ("index_vector_dim", "to_apply"),
    "select-and-scatter": ("select", "scatter"),
    "set-dimension-size": ("dimensions",),
    "slice": ("slice",),
    "transpose": ("dimensions",),
    "while": ("condition", "body"),
}
_PREDICATE = TensorType("bool", ())


def operand_type(opcode: str, position: int, result: Type) -> Type:
    """The type of an operand that an excerpt does not define, as far as its user tells."""
    if opcode == "select" and position == 0 and isinstance(result, TensorType):
        return replace(result, dtype="bool")
    if opcode == "tuple" and isinstance(result, TupleType) and position < len(result.items):
        return result.items[position]
    return result if opcode in _KEEPS_TYPE or opcode in ("select", "while") else UnrankedType()


def result_type(opcode: str, operands: Sequence[Type], attrs: Mapping[str, Any], regions: Sequence[Function]) -> Type:
    """The type of an instruction's result, where its operands settle it."""
    first = operands[0] if operands else UnrankedType()
    if opcode == "tuple":
        return TupleType(tuple(operands))
    if opcode == "after-all":
        return TOKEN
    if opcode == "get-tuple-element" and isinstance(first, TupleType) and _is_index(attrs.get("index"), first):
        return first.items[attrs["index"]]
    if opcode in ("call", "fusion", "conditional") and regions:
        return regions[0].outputs[0].type
    if opcode in ("compare", "is-finite") and isinstance(first, TensorType):
        return replace(first, dtype="bool")
    if opcode in ("select", "clamp") and len(operands) == 3:
        return operands[1]
    if opcode in _KEEPS_TYPE or opcode in ("while", "reverse", "dynamic-update-slice", "opt-barrier"):
        return first
    return UnrankedType()


def refusal(opcode: str, operand_count: int, attrs: Mapping[str, Any]) -> str:
    """Why the instruction has no meaning at all, if so."""
    if lacking := [name for name in _REQUIRED.get(opcode, ()) if name not in attrs]:
        return f"It lacks the attribute {lacking[0]}."
    if (expected := _ARITY.get(opcode, operand_count)) != operand_count:
        return f"It takes {expected} operand(s), but has {operand_count}."
    return ""


def problems(
    opcode: str, operands: Sequence[Type], result: Type, attrs: Mapping[str, Any], regions: Sequence[Function]
) -> Iterator[str]:
    if opcode in _ELEMENTWISE:
        yield from _elementwise(opcode, operands, result)
    if opcode == "get-tuple-element" and not (
        isinstance(operands[0], UnrankedType) or _is_index(attrs["index"], operands[0])
    ):
        yield f"{operands[0]} has no element {attrs['index']}."
    if not compatible(expected := result_type(opcode, operands, attrs, regions), result):
        yield f"It gives {expected}, but is declared as {result}."
    for region, (arguments, returned) in zip(regions, _calls(opcode, operands, result), strict=False):
        if len(arguments) != len(region.inputs):
            yield f"{region.name} takes {len(region.inputs)} parameter(s), but is given {len(arguments)}."
            continue
        for given, parameter in zip(arguments, region.inputs, strict=True):
            if not compatible(given, parameter.type):
                yield f"Parameter {parameter.name} of {region.name} is {parameter.type}, but is given {given}."
        if not compatible(returned, region.outputs[0].type):
            yield f"{region.name} must return {returned}, but returns {region.outputs[0].type}."


def _is_index(index: Any, type: Type) -> bool:
    return isinstance(type, TupleType) and isinstance(index, int) and 0 <= index < len(type.items)


def _elementwise(opcode: str, operands: Sequence[Type], result: Type) -> Iterator[str]:
    tensors = [each for each in operands if isinstance(each, TensorType)]
    for each in tensors:
        may_be_scalar = opcode in ("select", "clamp") and not each.shape
        if isinstance(result, TensorType) and not may_be_scalar and not same_sizes(each, result):
            yield f"An operand is {each}, but the result is {result}."
            return
    if len(operands) == 2 and len({each.dtype for each in tensors}) > 1:
        yield f"Its operands are {operands[0]} and {operands[1]}."


def _calls(opcode: str, operands: Sequence[Type], result: Type) -> list[tuple[Sequence[Type], Type]]:
    """What each region is given, and what it must return."""
    anything = UnrankedType()
    if opcode in ("call", "fusion"):
        return [(operands, anything)]
    if opcode == "while":
        return [(operands, _PREDICATE), (operands, result)]
    if opcode == "conditional":
        return [([operand], result if branch else anything) for branch, operand in enumerate(operands[1:])]
    count = len(operands)
    arity = {"map": count, "reduce": count, "reduce-window": count, "scatter": count - 1, "sort": 2 * count}
    return [([anything] * arity[opcode], anything)] if opcode in arity else []
