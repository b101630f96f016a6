"""Run a program's ops on tensors, so that autograd sees them. It uses no `nn.Module`, which export may be patching."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..._graph.model import Function, Node, Operand, Region, Token
from ..._guest.fx import resolve, resolve_token
from ..._support.cancel import checkpoint
from ..._support.errors import IrrunError
from . import schema
from .origins import RunOrigins


class Interpreter:
    """Tells `origins` which node is running, so that what is recorded has that node's line."""

    def __init__(self, origins: RunOrigins, constants: Mapping[str, Any]) -> None:
        self._origins, self._constants = origins, constants

    def run(self, function: Function, args: Sequence[Any]) -> list[Any]:
        values = {value.name: self._constants[value.name] for value in function.captures}
        values.update(zip((value.name for value in function.inputs), args, strict=True))
        last_use = {value.name: node for node in function.nodes for value in node.inputs}
        kept = {value.name for value in function.outputs}
        for node in function.nodes:
            checkpoint()
            self._origins.given = node.origin
            results = self._apply(node, [values[value.name] for value in node.inputs])
            self._origins.note_autograd_nodes()
            values.update(zip((value.name for value in node.outputs), results, strict=False))
            for name in {value.name for value in node.inputs} - kept:
                if last_use[name] is node:
                    del values[name]
        return [values[value.name] for value in function.outputs]

    def _apply(self, node: Node, operands: Sequence[Any]) -> Sequence[Any]:
        args, kwargs = schema.call_arguments(node)
        args = [_argument(node, operands, each) for each in args]
        if node.op == "higher_order.cond":
            return self.run(args[1] if args[0] else args[2], args[3])
        if node.op == "higher_order.while_loop":
            state = args[2]
            while self.run(args[0], [*state, *args[3]])[0]:
                state = self.run(args[1], [*state, *args[3]])
            return state
        if node.op == "higher_order.wrap_with_autocast":
            with torch.autocast(args[0], args[1], args[2], cache_enabled=False):
                return self.run(args[4], args[5:])
        if node.regions:
            raise IrrunError(f"irrun cannot differentiate {node.describe()}")
        result = resolve(node.op)(*args, **{key: _argument(node, operands, each) for key, each in kwargs.items()})
        return result if schema.is_packed(node) else [result]


def _argument(node: Node, operands: Sequence[Any], attribute: Any) -> Any:
    if isinstance(attribute, tuple):
        return [_argument(node, operands, item) for item in attribute]
    if isinstance(attribute, Token):
        return resolve_token(attribute.kind, attribute.name)
    if isinstance(attribute, Region):
        return node.regions[attribute.index]
    return operands[attribute.index] if isinstance(attribute, Operand) else attribute
