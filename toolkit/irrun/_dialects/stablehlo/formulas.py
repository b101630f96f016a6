"""A region on scalars as a straight line of elementwise ops, which can then run on whole arrays.

Ops are known by their name without its dialect, so that HLO's computations are served too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from ..._graph.model import Function, Node, Value
from ..._graph.types import Dim, TensorType

_ELEMENTWISE = frozenset(
    """abs add and atan2 bitcast_convert cbrt ceil clamp compare complex convert cosine count_leading_zeros divide erf
    exponential exponential_minus_one floor imag is_finite log log_plus_one logistic maximum minimum multiply negate not
    or popcnt power real reduce_precision remainder round_nearest_afz round_nearest_even rsqrt select shift_left
    shift_right_arithmetic shift_right_logical sign sine sqrt subtract tan tanh uniform_dequantize uniform_quantize
    xor acos acosh asin asinh atanh cosh sinh mulhi""".split()  # noqa: SIM905
)
_KEEP_A_SCALAR = ("broadcast", "broadcast_in_dim", "copy", "reshape", "sharding_constraint", "transpose")
_CALLS = ("call", "composite", "fusion")
_MAX_TERMS = 10_000  # Inlining can grow a region exponentially.


@dataclass(frozen=True, eq=False)
class Term:
    """A value of a formula. `varies` has the positions of the region's arguments that it depends on.

    Without a node it is such an argument, or else the captured value called `name`. A node that varies is retyped to
    work on vectors.
    """

    name: str
    varies: frozenset[int] = frozenset()
    node: Node | None = None
    operands: tuple[Term, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Formula:
    arguments: tuple[Term, ...]
    terms: tuple[Term, ...]
    results: tuple[Term, ...]


class _NotElementwise(Exception):
    pass


@lru_cache(maxsize=256)
def formula_of(function: Function) -> Formula | None:
    if not all(map(_is_scalar, function.inputs)):
        return None
    arguments = tuple(Term("", frozenset([position])) for position in range(len(function.inputs)))
    captured = {value.name: Term(value.name) for value in function.captures}
    terms = list(captured.values())
    try:
        results = _inline(function, arguments, captured, terms, iter(range(_MAX_TERMS)))
    except _NotElementwise:
        return None
    return Formula(arguments, tuple(terms), tuple(untupled(results)))


def untupled(results: Sequence[Any]) -> list[Any]:
    """HLO returns several results as one tuple."""
    return list(results[0] if len(results) == 1 and isinstance(results[0], tuple) else results)


def _inline(
    function: Function, arguments: Sequence[Any], outer: dict[str, Any], terms: list[Term], budget: Any
) -> list[Any]:
    """Append the function's terms to `terms`. A value is a term, or a tuple of values."""
    if len(arguments) != len(function.inputs):
        raise _NotElementwise
    values = {value.name: outer[value.name] for value in function.captures}
    values.update(zip((value.name for value in function.inputs), arguments, strict=True))
    for node in function.nodes:
        if node.refusal or node.problems or node.unstable or next(budget, None) is None:
            raise _NotElementwise
        if node.op == "hlo.bitcast" and all(map(_is_scalar, (*node.inputs, *node.outputs))):
            node = replace(node, op="hlo.bitcast-convert")  # XLA's comparators of floats have it.
        name = node.op.rpartition(".")[2].replace("-", "_")
        operands = tuple(values[value.name] for value in node.inputs)
        if name in _CALLS and node.regions:
            results = _inline(node.regions[0], operands, values, terms, budget)
        elif name == "tuple":
            results = [operands]
        elif name == "get_tuple_element" and isinstance(operands[0], tuple):
            results = [operands[0][node.attrs["index"]]]
        elif name in _KEEP_A_SCALAR and all(map(_is_scalar, (*node.inputs, *node.outputs))):
            results = list(operands)
        else:
            terms.append(_term(name, node, operands))
            results = terms[-1:]
        if len(results) != len(node.outputs):
            raise _NotElementwise
        values.update(zip((value.name for value in node.outputs), results, strict=True))
    return [values[value.name] for value in function.outputs]


def _term(name: str, node: Node, operands: tuple[Any, ...]) -> Term:
    if node.regions or len(node.outputs) != 1 or not all(isinstance(operand, Term) for operand in operands):
        raise _NotElementwise
    varies = frozenset[int]().union(*(operand.varies for operand in operands))
    if varies:
        elementwise = name in _ELEMENTWISE or (node.op.startswith("chlo.") and "broadcast_dimensions" not in node.attrs)
        if not elementwise or not all(map(_is_scalar, (*node.inputs, *node.outputs))):
            raise _NotElementwise
        node = replace(node, inputs=_as_vectors(node.inputs), outputs=_as_vectors(node.outputs))
    return Term(name, varies, node, operands)


def _is_scalar(value: Value) -> bool:
    return isinstance(value.type, TensorType) and not value.type.shape


def _as_vectors(values: Sequence[Any]) -> tuple[Value, ...]:
    return tuple(Value(value.name, replace(value.type, shape=(Dim(),), layout=None)) for value in values)
