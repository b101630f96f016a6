"""What the onnx package knows of an op, and a node of any format as that op's proto."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from onnx import AttributeProto, NodeProto, defs, helper, numpy_helper

from ..._graph.constant import Constant
from ..._graph.model import Node, Region, native

NEWEST = defs.onnx_opset_version()


def op_name(domain: str, op_type: str) -> str:
    return f"{'onnx' if domain in ('', 'ai.onnx') else domain}.{op_type}"


def split_op(op: str) -> tuple[str, str]:
    """The domain and the op type."""
    domain, _, op_type = op.rpartition(".")
    return "" if domain == "onnx" else domain, op_type


@lru_cache(maxsize=4096)
def schema_of(op: str, opset: int | None) -> defs.OpSchema | None:
    domain, op_type = split_op(op)
    try:
        return defs.get_schema(op_type, min(opset or NEWEST, NEWEST), domain)
    except (defs.SchemaError, TypeError):
        return None


def is_variadic(parameter: defs.OpSchema.FormalParameter) -> bool:
    return parameter.option == defs.OpSchema.FormalParameterOption.Variadic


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


@cache
def float_defaults(op: str, opset: int | None) -> list[tuple[str, float]]:
    """As the schema has them, which is in float32. That shows in a result of float64."""
    schema = schema_of(op, opset)
    defaults = (each.default_value for each in schema.attributes.values()) if schema else ()
    return [(each.name, each.f) for each in defaults if each.type == each.FLOAT]
