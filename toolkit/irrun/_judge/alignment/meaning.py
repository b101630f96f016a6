"""What an op does, apart from how its format spells that: one name, and attributes without defaults or metadata."""

from __future__ import annotations

import re
from typing import Any

from ..._dialects.meaning import meaning_of, plain
from ..._graph.dataflow import Graph, Op
from ..._graph.model import Region, map_attribute
from ..._graph.ops import info
from ..._graph.types import TensorType

_LOCATIONS = ("origin", "original_value", "statistics")
_HINTS = re.compile(
    r"frontend_attributes|control-predecessors|xla_shape|layout|(operand|result)_layouts|operand_layout_constraints"
    r"|api_version|consumed_inputs|__.*"
)
_AXES = ("axis", "dim", "dimension")

# Across families, the attributes that mean the same.
_COMMON_ATTRIBUTES = {
    **dict.fromkeys(("dim", "dimension", "axis"), "axis"),
    **dict.fromkeys(("stride", "window_strides", "strides"), "strides"),
    **dict.fromkeys(("dilation", "rhs_dilation", "dilations"), "dilations"),
    **dict.fromkeys(("groups", "feature_group_count", "group"), "group"),
    **dict.fromkeys(("dims", "permutation", "perm"), "perm"),
    **dict.fromkeys(("kernel_size", "kernel_shape"), "kernel_shape"),
    **dict.fromkeys(("eps", "epsilon"), "epsilon"),
    **dict.fromkeys(("negative_slope", "alpha"), "alpha"),
}


def common_name(op: Op) -> str:
    """The same for `aten.mul.Tensor`, `onnx.Mul` and `stablehlo.multiply`."""
    return "constant" if op.is_literal else info(op.node).name


def common_attributes(op: Op) -> dict[str, Any]:
    return {_COMMON_ATTRIBUTES[name]: value for name, value in op.attrs.items() if name in _COMMON_ATTRIBUTES}


def is_same_axis(name: str, first: Any, second: Any, *ops: Op) -> bool:
    """Whether one counts from the end, where only one of the ops knows its operand's rank."""
    ranks = [len(op.inputs[0].type.shape) for op in ops if op.inputs and isinstance(op.inputs[0].type, TensorType)]
    if name not in _AXES or len(ranks) != 1 or not (isinstance(first, int) and isinstance(second, int)):
        return False
    return min(first, second) < 0 and abs(first - second) == ranks[0]


def commutes(op: Op) -> bool:
    return len(op.inputs) == 2 and not op.attrs and info(op.node).commutes


def interpret(graph: Graph, translate: bool) -> None:
    """Fill in each op's `kind` and `attrs`. Without `translate` both are in one language, and keep its words."""
    for op in graph.walk():
        written = {
            name: value
            for key, value in op.node.attrs.items()
            if (name := key.removeprefix("mhlo.")) not in _LOCATIONS and not _names_regions(value)
        }
        attrs = {name: map_attribute(value, plain) for name, value in written.items() if not _HINTS.fullmatch(name)}
        meaning = meaning_of(op.node)
        op.family, op.kind, op.attrs = meaning.family, op.node.op, attrs
        if not translate and not op.is_literal:
            op.hints = {name: each for name, each in written.items() if name not in attrs or name == "backend_config"}
            if isinstance(earlier := op.hints.get("control-predecessors"), tuple):  # They go by name.
                op.hints["control-predecessors"] = len(earlier)
            op.details = {name: each for name, each in written.items() if name in attrs and name not in _AXES}
        if op.is_literal:
            op.kind, op.attrs = "constant", {}
        else:
            meaning.restate(op, translate)


def _names_regions(value: Any) -> bool:
    return isinstance(value, Region) or (isinstance(value, tuple) and any(isinstance(x, Region) for x in value))
