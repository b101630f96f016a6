"""The ops that run regions, and calls of a model's own functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._graph.model import Node, Region, Value
from ..._graph.types import TensorType, dtype_named
from ..._support.errors import IrrunError
from ..._support.limits import MAX_ITERATIONS
from ..executor import Context

Body = Callable[..., list[Any]]


def evaluate(node: Node, operands: Sequence[Any], context: Context) -> list[Any]:
    if len(context.regions) < (2 if node.op == "onnx.If" else 1):
        raise IrrunError("It lacks a subgraph.")
    return (_call if node.role == "wrapper" else OPS[node.op])(node, operands, context.regions)


def _call(node: Node, operands: Sequence[Any], regions: Sequence[Body]) -> list[Any]:
    omitted = len(node.regions[0].inputs) - len(operands)
    if omitted < 0:
        raise IrrunError(f"The function takes {len(node.regions[0].inputs)} operand(s), but is given {len(operands)}.")
    return regions[0](*operands, *[None] * omitted)


def _if(node: Node, operands: Sequence[Any], regions: Sequence[Body]) -> list[Any]:
    """torch-mlir names no branch, and orders them by the attribute's name."""
    name, default = ("then_branch", Region(1)) if _truth(operands[0]) else ("else_branch", Region(0))
    return regions[node.attrs.get(name, default).index]()


def _loop(node: Node, operands: Sequence[Any], regions: Sequence[Body]) -> list[Any]:
    trips, condition, *carried = [*operands, None][: max(len(operands), 2)]
    # Without a first condition the standard ignores the body's; runtimes heed it, and exporters rely on them.
    condition = np.array(True) if condition is None else condition
    rows: list[list[Any]] = []
    while _truth(condition) and (trips is None or len(rows) < trips.item()):
        if len(rows) == MAX_ITERATIONS:
            raise IrrunError(f"The loop has not ended after {MAX_ITERATIONS:,} iterations.")
        condition, *results = regions[0](np.array(len(rows), np.int64), condition, *carried)
        rows.append(results[len(carried) :])
        carried = results[: len(carried)]
    return carried + _stacked(rows, node.regions[0].outputs[1 + len(carried) :], node.outputs[len(carried) :])


def _scan(node: Node, operands: Sequence[Any], regions: Sequence[Body]) -> list[Any]:
    if node.opset != 8:
        return _scan_once(node, operands, regions[0], node.attrs.get("scan_input_directions"))
    lengths, *batched = operands  # Opset 8 has a batch axis, and pads each entry's results to the longest.
    states = len(batched) - node.attrs["num_scan_inputs"]
    rows = []
    for entry in range(len(batched[0])):
        length = None if lengths is None else int(lengths[entry])
        given = [each[entry, ...] for each in batched[:states]] + [each[entry, :length] for each in batched[states:]]
        results = _scan_once(node, given, regions[0], node.attrs.get("directions"))
        padded = [np.pad(x, [(0, batched[-1].shape[1] - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in results[states:]]
        rows.append(results[:states] + padded)
    return [np.stack(column) for column in zip(*rows, strict=True)]


def _scan_once(node: Node, operands: Sequence[Any], body: Body, directions: Sequence[int] | None) -> list[Any]:
    count = node.attrs["num_scan_inputs"]
    if not 0 < count <= len(operands):
        raise IrrunError(f"It cannot scan {count} of its {len(operands)} operand(s).")
    states = list(operands[:-count])
    axes = node.attrs.get("scan_input_axes") or [0] * count
    scanned = [
        np.moveaxis(operand, axis, 0)[:: -1 if backwards else 1]
        for operand, axis, backwards in zip(operands[-count:], axes, directions or [0] * count, strict=True)
    ]
    if len(lengths := {len(each) for each in scanned}) > 1:
        raise IrrunError(f"The scanned operands differ in length: {sorted(lengths)}.")
    if len(scanned[0]) > MAX_ITERATIONS:
        raise IrrunError(f"It has more than the limit of {MAX_ITERATIONS:,} iterations.")
    rows = []
    for index in range(len(scanned[0])):
        results = body(*states, *(each[index, ...] for each in scanned))
        rows.append(results[len(states) :])
        states = results[: len(states)]
    stacks = _stacked(rows, node.regions[0].outputs[len(states) :], node.outputs[len(states) :])
    axes = node.attrs.get("scan_output_axes") or [0] * len(stacks)
    directions = node.attrs.get("scan_output_directions") or [0] * len(stacks)
    return states + [
        np.moveaxis(stack[:: -1 if backwards else 1], 0, axis)
        for stack, axis, backwards in zip(stacks, axes, directions, strict=True)
    ]


def _sequence_map(node: Node, operands: Sequence[Any], regions: Sequence[Body]) -> list[Any]:
    columns = [each if isinstance(each, list) else [each] * len(operands[0]) for each in operands]
    rows = [regions[0](*row) for row in zip(*columns, strict=True)]
    return [[row[index] for row in rows] for index in range(len(node.outputs))]


def _stacked(rows: list[list[Any]], inner: Sequence[Value], outer: Sequence[Value]) -> list[Any]:
    if rows:
        return [np.stack(column) for column in zip(*rows, strict=True)]
    return list(map(_empty_stack, inner, outer))


def _empty_stack(inner: Value, outer: Value) -> np.ndarray:
    """After no iteration only the types can tell the shape."""
    dtype = getattr(inner.type, "dtype", None) or getattr(outer.type, "dtype", None)
    if dtype is None:
        raise IrrunError(f"The body never ran, and nothing gives the type of {inner.name}.")
    shape = outer.type.shape[1:] if isinstance(outer.type, TensorType) else ()
    shape = inner.type.shape if isinstance(inner.type, TensorType) else shape
    return np.empty((0, *(size if isinstance(size, int) else 0 for size in shape)), dtype_named(dtype))


def _truth(condition: np.ndarray) -> bool:
    if condition.size != 1:
        raise IrrunError(f"A condition must have one element, but has shape {list(condition.shape)}.")
    return bool(condition.item())


OPS = {"onnx.If": _if, "onnx.Loop": _loop, "onnx.Scan": _scan, "onnx.SequenceMap": _sequence_map}
