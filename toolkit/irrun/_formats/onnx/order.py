"""The order in which a graph's nodes can run. The standard asks for it, but editing tools do not always keep it."""

from __future__ import annotations

import heapq
from collections.abc import Container, Sequence

from onnx import GraphProto, NodeProto

from ..._support.errors import IrrunError
from .walk import subgraphs


def in_order(nodes: Sequence[NodeProto], outer: Container[str]) -> list[NodeProto]:
    """The nodes in the file's order, but for those that have to wait. `outer` has the names defined before."""
    nodes = list(nodes)
    first: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            first.setdefault(name, position)
    users: list[list[int]] = [[] for _ in nodes]
    waits = [0] * len(nodes)
    for position, node in enumerate(nodes):
        for name in _reads(node):
            if name in first and name not in outer:
                users[first[name]].append(position)
                waits[position] += 1
    ready = [position for position, count in enumerate(waits) if not count]
    ordered = []
    while ready:
        position = heapq.heappop(ready)
        ordered.append(nodes[position])
        for user in users[position]:
            waits[user] -= 1
            if not waits[user]:
                heapq.heappush(ready, user)
    if len(ordered) < len(nodes):
        stuck = next(node for node, count in zip(nodes, waits, strict=True) if count)
        raise IrrunError(f"The graph has a cycle, at or before the {stuck.op_type} that gives {list(stuck.output)}.")
    return ordered


def free_names(graph: GraphProto) -> set[str]:
    """The values that a subgraph takes from the graphs around it."""
    names = {value.name for value in graph.output}.union(*map(_reads, graph.node))
    names.difference_update(value.name for value in (*graph.input, *graph.initializer))
    return names.difference([""], (name for node in graph.node for name in node.output))


def _reads(node: NodeProto) -> set[str]:
    return set(node.input).union(*map(free_names, subgraphs(node)))
