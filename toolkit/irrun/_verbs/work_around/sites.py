"""What a rewrite is told of an op of IR, and the program that it puts in that op's place."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._dialects.rewrites import Rewrite, Site
from ..._engine.load import read
from ..._engine.store import Stored, restored
from ..._graph import roles
from ..._graph.model import Node, Value
from ..._graph.program import Program
from ..._graph.types import Dim, TensorType, UnrankedType, leaves
from ..._search.scope import Scope
from ..._support.errors import IrrunError, summarize


def sites_in(root: Scope, nodes: Collection[Node]) -> dict[str, Site]:
    """By name, the sites of some nodes of the scope's program, at any depth. One that no run shows is as declared."""
    program = root.program
    wanted, fixed = {node.name: node for node in nodes}, _fixed_values(program)
    is_static = all(isinstance(value.type, TensorType) and not value.type.is_dynamic for value in program.entry.inputs)
    found: dict[str, Site] = {}

    def typed(values: Sequence[Value], contents: Sequence[Any]) -> tuple[Value, ...]:
        pairs = zip(values, contents, strict=False)
        return tuple(_typed(value, content, is_static or value.name in fixed) for value, content in pairs)

    for op in dict.fromkeys(node.op for node in nodes):
        for scope in root.walk({op}):
            for position, name in enumerate(each.name for each in scope.nodes):
                if (node := wanted.get(name)) is not None and name not in found:
                    reads = scope.stored_reads[position][: len(node.inputs)]
                    pairs = zip(node.inputs, reads, strict=True)
                    constants = tuple(restored(each) if value.name in fixed else None for value, each in pairs)
                    outputs = typed(node.outputs, scope.stored_results[position])
                    found[name] = Site(
                        replace(node, inputs=typed(node.inputs, reads), outputs=outputs), constants, program
                    )
    return {name: found.get(name) or Site(node, (None,) * len(node.inputs), program) for name, node in wanted.items()}


def replacement(site: Site, rewrite: Rewrite) -> Program | None:
    """The program that takes the op's place, or None where the rewrite does not apply."""
    if rewrite.one_shape and any(getattr(value.type, "is_dynamic", False) for value in site.node.inputs):
        return None
    try:
        made = rewrite.function(site)
    except IrrunError:
        raise
    except Exception as error:  # It may be the user's.
        raise IrrunError(summarize(error)) from error
    if made is NotImplemented or made is None:
        return None
    program, node = made if isinstance(made, Program) else read(made), site.node
    ours = len(program.entry.inputs), _count_leaves(program.entry.outputs)
    theirs = sum(bool(value.name) for value in node.inputs), _count_leaves(node.outputs)
    if ours != theirs:
        raise IrrunError("It has {} inputs and {} outputs, in place of {} and {}.".format(*ours, *theirs))
    return program


def _count_leaves(values: Sequence[Value]) -> int:
    """HLO spreads the tuple that ends a program, and no other."""
    return len(list(leaves(value.type for value in values)))


def _fixed_values(program: Program) -> set[str]:
    """Those that are the same in every run and at every call. The inputs of a function or a loop's body are not."""
    fixed = set(program.constants)
    for node in program.entry.walk():
        asks_static_size = roles.asks_size(node) and not getattr(node.inputs[0].type, "is_dynamic", True)
        if asks_static_size or (not node.unstable and all(value.name in fixed for value in node.reads if value.name)):
            fixed.update(value.name for value in node.outputs)
    return fixed


def _typed(value: Value, content: Any, is_static: bool) -> Value:
    if not isinstance(value.type, UnrankedType) or not isinstance(content, np.ndarray | Stored):
        return value
    shape = content.shape if is_static else tuple(Dim(hint=size) for size in content.shape)
    return Value(value.name, TensorType(content.dtype.name, shape, binding=False))
