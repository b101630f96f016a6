"""Control flow, and arithmetic on sizes. These are the same whoever computes the tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._graph.model import Node, Operand, Region, map_attribute
from ..._graph.storage import Tensor
from ..._guest.fx import PYTHON_OPS
from ..._support.errors import IrrunError
from ..._support.limits import MAX_ITERATIONS
from ..executor import Context

Body = Callable[..., list[Any]]


def cond(predicate: Any, if_true: Body, if_false: Body, operands: Sequence[Any]) -> list[Any]:
    return (if_true if predicate else if_false)(*operands)


def while_loop(condition: Body, body: Body, carried: Sequence[Any], extra: Sequence[Any]) -> Sequence[Any]:
    for _ in range(MAX_ITERATIONS + 1):
        if not condition(*carried, *extra)[0]:
            return carried
        carried = body(*carried, *extra)
    raise IrrunError(f"The loop did not end within irrun's limit of {MAX_ITERATIONS:,} iterations.")


OPS: dict[str, Callable[..., Any]] = {"higher_order.cond": cond, "higher_order.while_loop": while_loop}


def evaluate(node: Node, operands: Sequence[Any], context: Context) -> Sequence[Any] | None:
    """The node's results, or None if it is not one of these ops."""
    if node.op not in PYTHON_OPS and node.op not in OPS:
        return None

    def leaf(item: Any) -> Any:
        if isinstance(item, Operand):
            return operands[item.index]
        return context.regions[item.index] if isinstance(item, Region) else item

    if node.op in PYTHON_OPS:
        function = math.sqrt if node.op == "torch.sym_sqrt" else PYTHON_OPS[node.op]
        return [function(*map_attribute(node.attrs["args"], leaf))]
    if node.op in OPS and not node.writes:
        results = OPS[node.op](*map_attribute(node.attrs["args"], leaf))
        # A loop that never ran hands its operands on, but its results are new tensors.
        return [r.copy("K") if isinstance(r, Tensor) and any(r is o for o in operands) else r for r in results]
    return None
