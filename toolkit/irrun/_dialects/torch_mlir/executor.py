"""Run an op of the torch dialect. Only ops on tensors need ATen, and so import torch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._graph.model import Node
from ..executor import Context, How
from . import script, structure


def execute(node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
    if node.op in structure.OPS:
        return structure.OPS[node.op](node, operands, context), "kernel"
    if function := script.lookup(node.op.removeprefix("torch."), operands):
        return [function(*operands)][: len(node.outputs)], "kernel"

    from . import aten

    return aten.call(node, operands, context)


def has_kernel(op: str) -> bool:
    name = op.removeprefix("torch.")
    if op in structure.OPS or script.lookup(name, [0]):
        return True

    from ..aten import executor

    return executor.has_kernel(name)
