"""The parts of a model, however deeply they are nested, and the order in which its nodes can run."""

from __future__ import annotations

import heapq
from collections.abc import Container, Iterator, Sequence
from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from ..._support.errors import IrrunError


def messages_in(message: Any) -> Iterator[Any]:
    """It and all those inside it, in the order of the file."""
    yield message
    for field in sorted(message.DESCRIPTOR.fields, key=lambda field: field.number):
        if field.message_type is not None:
            value = getattr(message, field.name)
            for inner in value if hasattr(value, "extend") else [value] * message.HasField(field.name):
                yield from messages_in(inner)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from _graphs_of(attribute)


def nested_nodes(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def nodes_in(model: ModelProto) -> list[NodeProto]:
    return list(nested_nodes([node for holder in (*_outer_graphs(model), *model.functions) for node in holder.node]))


def graphs_in(model: ModelProto) -> list[GraphProto]:
    return [*_outer_graphs(model), *(graph for node in nodes_in(model) for graph in subgraphs(node))]


def tensors_in(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor, used or not: one that is overlooked could take the name of a file on to a compiler."""
    graphs = graphs_in(model)
    attributes = [each for node in nodes_in(model) for each in node.attribute] + _defaults(model)
    sparse = [each for graph in graphs for each in graph.sparse_initializer]
    sparse += [each.sparse_tensor for each in attributes if each.HasField("sparse_tensor")]
    sparse += [tensor for each in attributes for tensor in each.sparse_tensors]
    yield from (tensor for graph in graphs for tensor in graph.initializer)
    yield from (each.t for each in attributes if each.HasField("t"))
    yield from (tensor for each in attributes for tensor in each.tensors)
    yield from (tensor for each in sparse for tensor in (each.values, each.indices))


def _graphs_of(attribute: AttributeProto) -> Iterator[GraphProto]:
    if attribute.type == AttributeProto.GRAPH or attribute.HasField("g"):
        yield attribute.g
    yield from attribute.graphs


def _defaults(model: ModelProto) -> list[AttributeProto]:
    return [each for function in model.functions for each in function.attribute_proto]


def _outer_graphs(model: ModelProto) -> list[GraphProto]:
    """Those that no node holds."""
    training = (graph for info in model.training_info for graph in (info.initialization, info.algorithm))
    return [model.graph, *training, *(graph for each in _defaults(model) for graph in _graphs_of(each))]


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
