"""What an ONNX model says beside its graph, for comparing two files: opsets and unused functions."""

from __future__ import annotations

from typing import Any

from onnx import FunctionProto, ModelProto, helper

from ..._graph.program import Program


def file_facts(program: Program, model: ModelProto) -> dict[str, Any]:
    nodes = list(program.entry.walk())
    opsets = {f"the opset of {node.op.rpartition('.')[0]}": node.opset for node in nodes if node.opset}
    called = {region.name for node in nodes for region in node.regions} | {program.entry.name}
    idle = sorted(_listing(each) for each in model.functions if each.name not in called)
    return opsets | {f"unused function {index}": each for index, each in enumerate(idle)}


def _listing(function: FunctionProto) -> str:
    """A function in one line, with its values numbered."""
    names = [*function.input, *(name for node in function.node for name in node.output)]
    numbers = {name: index for index, name in enumerate(names)}
    lines = [
        f"{node.op_type}{[numbers.get(name) for name in node.input]}"
        f"{ {each.name: each.ref_attr_name or helper.get_attribute_value(each) for each in node.attribute} or '' }"
        for node in function.node
    ]
    return "; ".join([*lines, f"return {[numbers.get(name) for name in function.output]}"])
