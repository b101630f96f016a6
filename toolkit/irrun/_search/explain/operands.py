"""What an op's specification calls its operands."""

from __future__ import annotations

import importlib.util
import inspect
import sys
from typing import Any

from ..._dialects.hlo.attributes import TRANSLATIONS
from ..._dialects.registry import KERNELS
from ..._graph.model import Function, Node, Operand


def first_use(function: Function, name: str) -> tuple[Node, str] | None:
    """The first op that takes the value `name`, and that operand's name if it is known. Calls are looked into."""
    for node in function.walk():
        for index in (index for index, value in enumerate(node.inputs) if value.name == name):
            if node.role == "op" and node.op != "torch.prim.ListConstruct":
                return node, _operand_name(node, index)
            if node.regions and len(node.regions[0].inputs) == len(node.inputs):
                found = first_use(node.regions[0], node.regions[0].inputs[index].name)
            else:
                found = first_use(function, node.outputs[0].name) if node.outputs else None
            if found:
                return found
    return None


def onnx_schema(node: Node) -> Any:
    """None where there is none, or no onnx package to ask: torch-mlir's ONNX ops load without it."""
    if not node.op.startswith("onnx.") or importlib.util.find_spec("onnx") is None:
        return None
    from ..._formats.onnx.schemas import schema_of

    return schema_of(node.op, node.opset)


def _operand_name(node: Node, index: int) -> str:
    if schema := onnx_schema(node):
        return _at([each.name for each in schema.inputs], index)
    if node.op.startswith("torch.aten.") and "torch" in sys.modules:  # The engine has imported it to run the op.
        from ..._formats.aten.schema import schema_of

        op = node.op.removeprefix("torch.")
        found = schema_of(op if op.count(".") == 2 else f"{op}.default")
        return _at([each.name for each in found.arguments], index) if found else ""
    for name, attribute in node.attrs.items():  # An ATen node keeps its operands under their schema's names.
        if any(isinstance(each, Operand) and each.index == index for each in _items(attribute)):
            return "" if name == "args" else name
    return _in_kernel(node, index)


def _in_kernel(node: Node, index: int) -> str:
    """StableHLO's kernels take their parameters' names from its specification, and HLO shares them."""
    dialect, _, name = node.op.partition(".")
    if dialect == "hlo":
        name = TRANSLATIONS[name][0] if name in TRANSLATIONS else name.replace("-", "_")
    kernel = KERNELS.get(f"stablehlo.{name}") if dialect in ("stablehlo", "mhlo", "hlo") else None
    parameters = list(inspect.signature(kernel.function).parameters.values())[1:] if kernel else []
    names = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
    if names != ["operands"]:
        return _at(names, index)
    # Element-wise ops share kernels. Those with regions divide their operands in their own ways.
    return "" if node.regions else _at({1: ["operand"], 2: ["lhs", "rhs"]}.get(len(node.inputs), []), index)


def _at(names: list[str], index: int) -> str:
    """The last parameter may stand for any number of operands."""
    return names[min(index, len(names) - 1)] if names else ""


def _items(attribute: Any) -> list[Any]:
    return [leaf for item in attribute for leaf in _items(item)] if isinstance(attribute, tuple) else [attribute]
