"""The parts of a model, however deeply they are nested."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield attribute.g
        yield from attribute.graphs


def nested_nodes(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def nodes_in(model: ModelProto) -> list[NodeProto]:
    return list(nested_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)]))


def graphs_in(model: ModelProto) -> list[GraphProto]:
    return [model.graph, *(graph for node in nodes_in(model) for graph in subgraphs(node))]


def tensors_in(model: ModelProto) -> Iterator[TensorProto]:
    graphs = graphs_in(model)
    attributes = [each for node in nodes_in(model) for each in node.attribute]
    attributes += [each for function in model.functions for each in function.attribute_proto]
    sparse = [each for graph in graphs for each in graph.sparse_initializer]
    sparse += [each.sparse_tensor for each in attributes if each.HasField("sparse_tensor")]
    yield from (tensor for graph in graphs for tensor in graph.initializer)
    yield from (each.t for each in attributes if each.HasField("t"))
    yield from (tensor for each in attributes for tensor in each.tensors)
    yield from (tensor for each in sparse for tensor in (each.values, each.indices))
