"""Inputs at the edges that the specification defines, and that passes tend to forget."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._graph.dataflow import flatten, upstream
from ..._graph.program import Program, arguments_of
from ..._graph.types import is_integer

# The operands that are indices. One that is out of range is clamped, or for a scatter skipped.
_INDICES = {
    "stablehlo.gather": slice(1, 2),
    "stablehlo.scatter": slice(1, 2),
    "stablehlo.dynamic_slice": slice(1, None),
    "stablehlo.dynamic_update_slice": slice(2, None),
}


def with_indices_out_of_range(program: Program) -> list[Any] | None:
    """Its arguments, with numbers past both ends in those that indices are computed from. None if there are none."""
    graph, args, is_changed = flatten(program), list(arguments_of(program)), False
    if len(graph.inputs) != len(args):
        return None
    ops = [op for op in graph.ops if op.node.op in _INDICES]
    indices = [slot for op in ops for slot in op.inputs[_INDICES[op.node.op]]]
    sources = {*indices, *(slot for op in upstream(indices) for slot in op.inputs)}
    extents = (size for op in ops for size in getattr(op.inputs[0].type, "shape", ()) if isinstance(size, int))
    past = max(extents, default=0) + 2
    for position, slot in enumerate(graph.inputs):
        if slot in sources and isinstance(given := args[position], np.ndarray) and is_integer(given.dtype):
            args[position], is_changed = np.resize([past, -past, 1], given.shape).astype(given.dtype), True
    return args if is_changed else None
