"""Ops without a kernel of ours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto, helper

from ..._formats.onnx import native
from ..._formats.onnx.graphs import Findings, bound
from ..._formats.onnx.reader import transcribe
from ..._formats.onnx.schemas import NEWEST, node_proto, schema_of
from ..._formats.onnx.types import type_for
from ..._formats.onnx.walk import free_names, tensors_in
from ..._graph import model
from ..._graph.model import Node, Value
from ..._graph.storage import NeedsHost
from ..._support.errors import IrrunError, RunError
from ..dispatch import DialectEngine
from ..executor import Context, How
from ..registry import NAMESPACE, NotCovered


def decompose(node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How] | None:
    """Run the function by which the standard defines the op, if it has one."""
    function = definition(node, [None if operand is None else type_for(operand) for operand in operands])
    if function is None:
        return None
    inputs = [ValueInfoProto(name=name) for name in function.input]
    outputs = [ValueInfoProto(name=name) for name in function.output[: len(node.outputs)]]
    graph = GraphProto(node=function.node, input=inputs, output=outputs)
    opsets = [helper.make_opsetid("", NEWEST), *function.opset_import]  # Other domains' definitions may omit it.
    try:
        program = transcribe(ModelProto(graph=graph, opset_import=opsets), None, Findings())
    except IrrunError:  # Some definitions leave an optional result out.
        return None
    evaluator = context.evaluator(program, DialectEngine(program))
    try:
        delegated = [step.delegated for step in evaluator.steps([*operands, *[None] * len(inputs)][: len(inputs)])]
    except RunError as error:  # The user's node is the one to name.
        raise IrrunError(f"In the op's definition: {error}") from error
    return evaluator.outputs, "delegated" if any(delegated) else "decomposed"


def definition(node: Node, types: Sequence[TypeProto | None], opset: int = NEWEST) -> FunctionProto | None:
    """The op's function in the standard, for operands of these types, in no opset after `opset`, if there is one."""
    schema: Any = schema_of(node.op, node.opset)
    if not _stands_alone(node):
        return None
    plain, dependent = (
        [version for version in versions if version <= opset]
        for versions in (schema.function_opset_versions, schema.context_dependent_function_opset_versions)
    )
    if not (plain or dependent):
        return None
    proto = _checked_proto(node, types)
    if plain:
        data = schema.get_function_with_opset_version(max(plain))
    else:
        given_types = [(each or TypeProto()).SerializeToString() for each in types]
        op = schema.name, schema.since_version, schema.domain
        try:
            data = native.call("define", (*op, max(dependent), proto.SerializeToString(), given_types))
        except native.Failure as error:
            raise IrrunError(f"Cannot build the op's definition: {error}") from error
    function = FunctionProto.FromString(data)
    given = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
    return bound(function, given | {each.name: each for each in proto.attribute}) if function.node else None


def delegate(node: Node, operands: Sequence[Any]) -> Sequence[Any]:
    from onnx.reference import ReferenceEvaluator

    refusal = NotCovered(f"It has no kernel for this {node.op}. The program can still be drawn and saved.")
    if not _stands_alone(node):
        raise refusal
    if NAMESPACE.get() is not np:
        raise NeedsHost("onnx.reference computes it.")
    proto = _checked_proto(node, operands)
    # Copies, since some of its ops write to their operands.
    feeds = {
        name: operand.copy() if isinstance(operand, np.ndarray) else operand
        for name, operand in zip(proto.input, operands, strict=True)
        if name
    }
    inputs = [helper.make_value_info(name, type_for(operand)) for name, operand in feeds.items()]
    graph = GraphProto(node=[proto], input=inputs, output=[ValueInfoProto(name=name) for name in proto.output])
    try:
        with np.errstate(all="ignore"):
            opsets = {"": NEWEST, proto.domain: node.opset or NEWEST}
            results = ReferenceEvaluator(graph, opsets=opsets).run(None, feeds)
    except NotImplementedError as error:
        raise refusal from error
    return list(map(_narrowed, results, node.outputs))


def _narrowed(result: Any, value: Value) -> Any:
    """Some of its ops let NumPy promote float32."""
    is_promoted = getattr(result, "dtype", "") == "float64" and getattr(value.type, "dtype", "") == "float32"
    return result.astype("float32") if is_promoted else result


def _stands_alone(node: Node) -> bool:
    """Whether onnx knows the op, and the node can be shown to it without the graph around it."""
    return schema_of(node.op, node.opset) is not None and all(
        isinstance(graph := model.native(region), GraphProto)
        and not free_names(graph)
        and not any(tensor.external_data for tensor in tensors_in(ModelProto(graph=graph)))
        for region in node.regions
    )


def _checked_proto(node: Node, operands: Sequence[Any]) -> NodeProto:
    """onnx's own code takes a node's form on trust."""
    schema: Any = schema_of(node.op, node.opset)
    if unknown := [name for name in node.attrs if name not in schema.attributes and name != "consumed_inputs"]:
        raise IrrunError(f"{node.op} has no attribute {unknown[0]} in opset {node.opset}.")
    if lacking := [name for name, each in schema.attributes.items() if each.required and name not in node.attrs]:
        raise IrrunError(f"It lacks the attribute {lacking[0]}.")
    if not schema.min_input <= sum(operand is not None for operand in operands) <= len(operands) <= schema.max_input:
        raise IrrunError(f"{node.op} does not take {len(operands)} operand(s).")
    inputs = ["" if operand is None else f"operand{index}" for index, operand in enumerate(operands)]
    return node_proto(node, inputs, [f"result{index}" for index in range(len(node.outputs))])
