"""The parts of a model, however deeply they are nested."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto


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
