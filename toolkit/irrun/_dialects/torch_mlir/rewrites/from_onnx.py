"""Write an ONNX program as torch-mlir's importer would."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._formats.mlir.elements import to_literal
from ...._formats.mlir.types import spell
from ...._graph.constant import Constant
from ...._graph.model import Node, Value
from ...._graph.program import Program
from ...._graph.types import TensorType, type_of


class _Unwritable(Exception):
    """The program has a region, an op of another domain, or a value of no known rank."""


def as_torch_mlir(program: Program, replaced: Node, opset: int) -> str | None:
    """A function with the types of the node that it is to replace. None if some part cannot be written."""
    try:
        return _function(program, replaced, opset)
    except _Unwritable:
        return None


def _function(program: Program, replaced: Node, opset: int) -> str:
    entry = program.entry
    operands = [value for value in replaced.inputs if value.name]
    types = {ours.name: _type(theirs) for ours, theirs in zip(entry.inputs, operands, strict=True)}
    names = {value.name: f"%arg{index}" for index, value in enumerate(entry.inputs)}
    head = ", ".join(f"{names[name]}: {type}" for name, type in types.items())
    lines = []

    def define(value: Value) -> str:
        names[value.name], types[value.name] = f"%{len(names)}", _type(value)
        return names[value.name]

    if any(not value.name for node in entry.nodes for value in node.inputs):
        names[""], types[""] = "%none", "!torch.none"
        lines.append("%none = torch.constant.none")
    for value in entry.captures:
        literal = f"{{torch.onnx.value = {_dense(program.constants[value.name])}}}"
        lines.append(f'{define(value)} = torch.operator "onnx.Constant"() {literal} : () -> {_type(value)}')
    for node in entry.nodes:
        if node.regions or not node.op.startswith("onnx."):
            raise _Unwritable
        given = ", ".join(names[value.name] for value in node.inputs)
        taken = ", ".join(types[value.name] for value in node.inputs)
        attrs = ", ".join(f"torch.onnx.{name} = {_attribute(value)}" for name, value in node.attrs.items())
        results, made = ", ".join(map(define, node.outputs)), ", ".join(map(_type, node.outputs))
        lines.append(f'{results} = torch.operator "{node.op}"({given}) {{{attrs}}} : ({taken}) -> ({made})')
    returned, wanted = [], [_type(value) for value in replaced.outputs]
    for index, (value, type) in enumerate(zip(entry.outputs, wanted, strict=True)):
        name = names[value.name]
        if types[value.name] != type:
            lines.append(f"%result{index} = torch.tensor_static_info_cast {name} : {types[value.name]} to {type}")
            name = f"%result{index}"
        returned.append(name)
    lines.append(f"return {', '.join(returned)} : {', '.join(wanted)}")
    version = f"attributes {{torch.onnx_meta.opset_version = {opset} : si64}}"
    return "\n  ".join([f"func.func @main({head}) -> ({', '.join(wanted)}) {version} {{", *lines]) + "\n}\n"


def _type(value: Value) -> str:
    if not isinstance(value.type, TensorType):
        raise _Unwritable
    return spell(value.type, torch=True)


def _dense(array: np.ndarray) -> str:
    return f"dense<{to_literal(array)}> : {spell(type_of(array), signed=True)}"


def _attribute(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_attribute, value))}]"
    if isinstance(value, Constant):
        return _dense(value.array)
    if isinstance(value, str):
        return to_literal(np.array(value, object))
    return f"{to_literal(np.array(value, np.float32))} : f32" if isinstance(value, float) else f"{value} : si64"
