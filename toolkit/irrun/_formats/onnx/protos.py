"""Nodes as NodeProtos, whichever format they were read from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import AttributeProto, NodeProto, helper, numpy_helper

from ..._graph.constant import Constant
from ..._graph.model import Node, Region, native
from .schemas import schema_of, split_op


def node_proto(node: Node, inputs: Sequence[str], outputs: Sequence[str]) -> NodeProto:
    """A proto for the node that holds its tensors' data itself. Subgraphs are those that were read."""
    domain, op_type = split_op(node.op)
    proto = helper.make_node(op_type, inputs, outputs, domain=domain)
    schema = schema_of(node.op, node.opset)
    for name, value in node.attrs.items():
        kind = int(schema.attributes[name].type) if schema and name in schema.attributes else None
        value = native(node.regions[value.index]) if isinstance(value, Region) else value
        proto.attribute.append(helper.make_attribute(name, _plain(value, kind), attr_type=kind))
    return proto


def _plain(value: Any, kind: int | None) -> Any:
    if isinstance(value, Constant):
        return numpy_helper.from_array(value.array)
    if isinstance(value, tuple):
        return [_plain(item, kind) for item in value]
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return float(value) if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS) else value
