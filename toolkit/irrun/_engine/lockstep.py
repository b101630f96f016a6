"""Run a region on several devices: all of them finish an op before any starts the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._dialects.executor import Context, Executor, How
from .._dialects.registry import NotCovered
from .._dialects.shards import Devices, Shards, is_collective, on_device, running_on
from .._graph.model import Node
from .._graph.roles import is_combining


def on_each_device(
    devices: Devices, executor: Executor, node: Node, operands: Sequence[Any], context: Context
) -> tuple[Sequence[Any], How]:
    """The node's results on all devices. Those that have the same operands share one execution.

    A collective, a call, a branch or a loop is executed once, and sees every device's operands.
    """
    if is_collective(node) or (node.regions and not is_combining(node)):
        return executor(node, operands, context)
    if any(isinstance(context.scope[value.name], Shards) for region in node.regions for value in region.captures):
        raise NotCovered("Its region reads an outer value that differs between devices, which is not covered.")
    done: dict[tuple[int, ...], tuple[Sequence[Any], How]] = {}
    results = {}
    with running_on(None):
        for device in devices.active:
            own = tuple(on_device(operand, device) for operand in operands)
            if (key := tuple(map(id, own))) not in done or node.attrs.get("has_side_effect"):
                done[key] = executor(node, own, replace(context, device=device))
            results[device], how = done[key]
    columns = range(len(node.outputs))
    return [devices.gathered({device: row[index] for device, row in results.items()}) for index in columns], how
