"""What an op's specification calls its operands."""

from __future__ import annotations

import inspect

from ..._dialects.hlo.attributes import TRANSLATIONS
from ..._dialects.registry import KERNELS
from ..._graph.model import Function, Node
from ..._graph.program import Program, format_of


def first_use(function: Function, name: str) -> tuple[Node, int] | None:
    """The first op that takes the value `name`, and as which operand. Calls are looked into."""
    for node in function.walk():
        for index in (index for index, value in enumerate(node.inputs) if value.name == name):
            if node.role == "op" and node.op != "torch.prim.ListConstruct":
                return node, index
            if node.regions and len(node.regions[0].inputs) == len(node.inputs):
                found = first_use(node.regions[0], node.regions[0].inputs[index].name)
            else:
                found = first_use(function, node.outputs[0].name) if node.outputs else None
            if found:
                return found
    return None


def operand_name(program: Program, node: Node, index: int) -> str:
    """The name of a node's operand, or nothing where that is not known."""
    names = format_of(program).operand_names(node)
    return _in_kernel(node, index) if names is None else _at(names, index)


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
