"""The structured ops that have a body: `linalg.generic`, and `map` and `reduce`, which are short for one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._formats.mlir.affine import AffineMap, affine_map
from ...._graph.model import Function, Node, Value
from ...._graph.types import TensorType
from ...._support.cancel import checkpoint
from ...._support.errors import IrrunError
from ...executor import Context
from ...registry import Array, Namespace, NotCovered, kernel
from ..body import Body, Values, grid
from ..loops import Loops

_ADDS, _MULTIPLIES = ("arith.addf", "arith.addi", "complex.add"), ("arith.mulf", "arith.muli", "complex.mul")
# The ops whose order does not matter, but for rounding. On `i1` only the last three mean what NumPy's do.
_COMBINERS: dict[str, np.ufunc] = {
    **dict.fromkeys(_ADDS, np.add),
    **dict.fromkeys(_MULTIPLIES, np.multiply),
    "arith.maximumf": np.maximum,
    "arith.maxnumf": np.fmax,
    "arith.maxsi": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.minnumf": np.fmin,
    "arith.minsi": np.minimum,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
}
_MOST_STEPS = 2_000_000  # Of a reduction that has to be made in order.


@kernel("linalg.generic", widen=False)
def generic(
    xp: Namespace, *, ins: Sequence[Array] = (), outs: Sequence[Array], indexing_maps: Any, node: Node, context: Context
) -> list[Array]:
    return structured(list(map(affine_map, indexing_maps)), ins, outs, Body(node.regions[0], context))


@kernel("linalg.map", widen=False)
def map_(xp: Namespace, *, ins: Sequence[Array] = (), outs: Sequence[Array], node: Node, context: Context) -> Array:
    """Only recent releases give the region the result's old element too."""
    body, shape = Body(_region(node, len(ins)), context), outs[0].shape
    body.indices = grid(shape)
    (result,) = body(*[*ins, *outs][: len(body.function.inputs)])
    return np.broadcast_to(_as(result, outs[0]), shape)


@kernel("linalg.reduce", widen=False)
def reduce(
    xp: Namespace, *, ins: Sequence[Array], outs: Sequence[Array], dimensions: Any, node: Node, context: Context
) -> list[Array]:
    rank = ins[0].ndim
    whole, kept = (AffineMap.picking(rank, [x for x in range(rank) if x not in gone]) for gone in ((), dimensions))
    body = Body(_region(node, 2, is_reversed=True), context)
    return structured([whole] * len(ins) + [kept] * len(outs), ins, outs, body)


def _region(node: Node, count: int, *, is_reversed: bool = False) -> Function:
    """Its own, or what the short form `{ arith.addf }` stands for. A reduction's takes the accumulator first."""
    if node.regions:
        return node.regions[0]
    op = next((name for name, value in node.attrs.items() if "." in name and value is True), None)
    if op is None:
        raise IrrunError("It has no body.")
    scalars = [TensorType(getattr(value.type, "dtype", ""), ()) for value in (*node.inputs[:count], node.outputs[0])]
    *arguments, result = (Value(f"{node.name}.{index}", type) for index, type in enumerate(scalars))
    applied = Node(op, result.name, tuple(arguments[:: -1 if is_reversed else 1]), (result,))
    return Function("region 0", tuple(arguments), (applied,), (result,))


def structured(maps: Sequence[AffineMap], ins: Sequence[Array], outs: Sequence[Array], body: Body) -> list[Array]:
    loops = Loops(maps, [*ins, *outs], len(outs))
    if loops.is_empty:
        return list(outs)
    if len(body.function.outputs) != len(outs):
        raise IrrunError(f"Its region gives {len(body.function.outputs)} value(s) for {len(outs)} result(s).")
    body.indices = grid(loops.shape)
    values = body.bound([loops.view(number) for number in range(len(maps))])
    if not loops.reduced:
        values = body.evaluated(body.function.nodes, values)
        results = [values[value.name] for value in body.function.outputs]
    else:
        accumulators = body.function.inputs[len(ins) :]
        ways = (_combined, _with_choices, _in_order)
        results = next(filter(None, (way(body, loops, values, accumulators) for way in ways)))
    return [loops.written(len(ins) + at, _as(results[at], out)) for at, out in enumerate(outs)]


def _as(result: Array, out: Array) -> Array:
    """In a run in float64, a constant that is yielded as it is has kept its own type."""
    return result.astype(out.dtype) if out.dtype in (np.float64, np.complex128) else result


def _combined(body: Body, loops: Loops, values: Values, accumulators: Sequence[Value]) -> list[Array] | None:
    """The results, if each is its own accumulator combined with a term that depends on no accumulator."""
    varying, plans, skipped = body.after(accumulators), [], set()
    for accumulator, result in zip(accumulators, body.function.outputs, strict=True):
        last = body.maker(result)
        terms = _term_of(last, accumulator, varying)
        if not (last and terms and body.readers(accumulator) == body.readers(result) == 1):
            return None
        skipped.add(last)
        product = body.maker(terms[0])
        if last.op in _ADDS and product and product.op in _MULTIPLIES and body.readers(terms[0]) == 1:
            skipped.add(product)
            terms = list(product.inputs)
        plans.append((_COMBINERS[last.op], terms, values[accumulator.name]))
    values = body.evaluated([node for node in body.function.nodes if node not in skipped], values)
    results = []
    for combine, terms, initial in plans:
        first, *second = (_as(values[term.name], initial) for term in terms)
        results.append(loops.contracted(first, second[0], initial) if second else loops.folded(combine, first, initial))
    return results


def _term_of(last: Node | None, accumulator: Value, varying: set[str]) -> list[Value]:
    """What the node combines with the accumulator, if it does no more, and that is not among the `varying`."""
    if last is None or last.op not in _COMBINERS:
        return []
    terms = [value for value in last.inputs if value.name != accumulator.name]
    is_alike = getattr(accumulator.type, "dtype", "") != "bool" or last.op in ("arith.andi", "arith.ori", "arith.xori")
    return terms if is_alike and len(terms) == 1 and terms[0].name not in varying else []


def _with_choices(body: Body, loops: Loops, values: Values, accumulators: Sequence[Value]) -> list[Array] | None:
    """The results of one loop like an argmax, in which each is combined, or else replaced where a condition holds.

    The conditions may read those that are combined, whose values before every step are one scan.
    """
    varying, (axis, *others) = body.after(accumulators), loops.reduced
    lasts = dict(zip(accumulators, map(body.maker, body.function.outputs), strict=True))
    terms = {each: found[0] for each, last in lasts.items() if (found := _term_of(last, each, varying))}
    chosen = {
        each: last for each, last in lasts.items() if last and last.op == "arith.select" and each in last.inputs[1:]
    }
    if others or len(terms) + len(chosen) < len(lasts) or any(body.readers(each) != 1 for each in chosen):
        return None
    if any(body.readers(last.outputs[0]) != 1 for last in chosen.values()):
        return None
    later = [node for node in body.function.nodes if any(value.name in varying for value in node.reads)]
    values, results = body.evaluated([node for node in body.function.nodes if node not in later], dict(values)), {}
    for each, term in terms.items():
        initial = values[each.name]
        steps = np.broadcast_to(_as(values[term.name], initial), loops.shape)
        scan = _COMBINERS[lasts[each].op].accumulate(np.concatenate([initial, steps], axis), axis, initial.dtype)  # type: ignore[union-attr]
        values[each.name], results[each] = np.split(scan, [-1], axis)
    body.evaluated([node for node in later if node not in chosen.values()], values)
    for each, last in chosen.items():
        is_kept_if_true = last.inputs[1] == each
        replaces = np.broadcast_to(values[last.inputs[0].name] != is_kept_if_true, loops.shape)
        latest = loops.shape[axis] - 1 - np.flip(replaces, axis).argmax(axis, keepdims=True)
        new = np.take_along_axis(
            np.broadcast_to(values[last.inputs[1 + is_kept_if_true].name], loops.shape), latest, axis
        )
        results[each] = np.where(replaces.any(axis, keepdims=True), new, values[each.name])
    return [results[each] for each in accumulators]


def _in_order(body: Body, loops: Loops, values: Values, accumulators: Sequence[Value]) -> list[Array]:
    """Any other reduction takes one step after the other, each for all elements of the results at once."""
    steps = [loops.shape[loop] for loop in loops.reduced]
    if math.prod(steps) > _MOST_STEPS:
        raise NotCovered(f"irrun makes at most {_MOST_STEPS:,} steps of a reduction whose order matters.")
    varying, names = body.after(accumulators), [value.name for value in accumulators]
    later = [node for node in body.function.nodes if any(value.name in varying for value in node.reads)]
    values = body.evaluated([node for node in body.function.nodes if node not in later], values)
    read = {value for node in later for value in node.reads} | set(body.function.outputs)
    points = {value.name for value in read if getattr(value.type, "shape", None) == () and value.name not in varying}
    stepped = {
        name: values[name] for name in points if any(values[name].shape[x : x + 1] > (1,) for x in loops.reduced)
    }
    indices = body.indices
    for position in np.ndindex(*steps):
        checkpoint()
        at = dict(zip(loops.reduced, position, strict=True))
        body.indices = [_at(each, at) for each in indices] if any(node.regions for node in later) else indices
        values.update((name, _at(each, at)) for name, each in stepped.items())
        body.evaluated(later, values)
        values.update(zip(names, [values[value.name] for value in body.function.outputs], strict=True))
    return [values[name] for name in names]


def _at(array: Array, position: dict[int, int]) -> Array:
    """At one step of the reduced loops, with their axes kept."""
    steps = (position.get(axis) if size > 1 else None for axis, size in enumerate(array.shape))
    return array[tuple(slice(None) if step is None else slice(step, step + 1) for step in steps)]
