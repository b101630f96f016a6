"""What an op does, apart from how its format spells that: one name, and attributes without defaults or metadata."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._dialects.hlo.attributes import TRANSLATIONS
from ..._graph.model import Operand, Region, Token, map_attribute
from ..._graph.ops import info
from ..._graph.types import TensorType
from ..._support.errors import IrrunError
from .graph import Graph, Op, Slot, Tree, slots_in

_FAMILIES = {
    **dict.fromkeys(("hlo", "stablehlo", "mhlo", "chlo"), "hlo"),
    **dict.fromkeys(("aten", "torch", "prims", "higher_order"), "aten"),
}
_LOCATIONS = ("origin", "original_value", "statistics")
_HINTS = re.compile(
    r"frontend_attributes|control-predecessors|xla_shape|layout|(operand|result)_layouts|operand_layout_constraints"
    r"|api_version|consumed_inputs|__.*"
)
_AXES = ("axis", "dim", "dimension")
_HLO_KINDS = {"conditional": "case", "if": "case", "opt_barrier": "optimization_barrier", "topk": "top_k"}
# What `TRANSLATIONS` restates in other words, or gives for the sake of another op's kernel.
_RESTATED = {
    **dict.fromkeys(("broadcast_in_dim", "transpose", "concatenate", "sort", "scan", "map"), ("dimensions",)),
    **dict.fromkeys(("get_dimension_size", "set_dimension_size"), ("dimensions",)),
    **dict.fromkeys(("reduce_window", "select_and_scatter"), ("window", "lhs_dilation", "rhs_dilation")),
    "compare": ("direction", "type", "order"),
    "convolution": ("window", "dim_labels", "window_dimensions", "base_dilations", "window_dilations"),
    "dot_general": ("lhs_batch_dims", "rhs_batch_dims", "lhs_contracting_dims", "rhs_contracting_dims"),
    "dynamic_slice": ("dynamic_slice_sizes",),
    "pad": ("padding",),
    "rng": ("distribution",),
    "rng_bit_generator": ("algorithm",),
    "scatter": ("whole_windows",),
    "slice": ("slice",),
}
_RENAMED = {
    "custom_call_target": "call_target_name",
    "custom_call_has_side_effect": "has_side_effect",
    "operand_precision": "precision_config",
    "scatter_dimensions_to_operand_dimensions": "scatter_dims_to_operand_dims",
}
# An attribute is at its default when all its numbers are this one.
_NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(("window_strides", "lhs_dilation", "rhs_dilation", "base_dilations", "window_dilations"), 1),
    **dict.fromkeys(("feature_group_count", "batch_group_count", "dilations", "strides"), 1),
    **dict.fromkeys(("padding", "window_reversal", "index_vector_dim", "pads", "output_padding"), 0),
    "precision_config": "DEFAULT",
}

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


def family(op: Op) -> str:
    """The group of dialects that an op is in, whose ops have the same attributes. Empty for any other."""
    return "onnx" if op.node.opset or op.node.op.startswith("onnx.") else _FAMILIES.get(op.node.op.split(".")[0], "")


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
        attrs = {
            _RENAMED.get(name, name) if translate else name: map_attribute(value, _plain)
            for name, value in written.items()
            if not _HINTS.fullmatch(name)
        }
        op.kind, op.attrs = op.node.op, attrs
        if not translate and not op.is_literal:
            op.hints = {name: each for name, each in written.items() if name not in attrs or name == "backend_config"}
            if isinstance(earlier := op.hints.get("control-predecessors"), tuple):  # They go by name.
                op.hints = {**op.hints, "control-predecessors": len(earlier)}
            op.details = {name: each for name, each in written.items() if name in attrs and name not in _AXES}
        if op.is_literal:
            op.kind, op.attrs = "constant", {}
        elif family(op) == "hlo":
            _hlo(op, attrs, translate)
        elif family(op) == "onnx":
            _onnx(op, attrs)
        elif op.node.op.startswith(("aten.", "torch.aten.")):
            _aten(op, attrs)


def _plain(value: Any) -> Any:
    """An attribute as it is compared: a token by its name, and a float with the 32 bits that files give it."""
    if isinstance(value, float) and 1e-37 < abs(value) < 1e38:
        return float(str(np.float32(value)))
    return value.name if isinstance(value, Token) else value


def _names_regions(value: Any) -> bool:
    return isinstance(value, Region) or (isinstance(value, tuple) and any(isinstance(x, Region) for x in value))


def _without_defaults(attrs: Mapping[str, Any]) -> dict[str, Any]:
    def is_neutral(name: str, value: Any) -> bool:
        if isinstance(value, tuple):
            return all(is_neutral(name, item) for item in value)
        return name in _NEUTRAL and isinstance(value, int | str) and value == _NEUTRAL[name]

    return {name: value for name, value in attrs.items() if value is not False and not is_neutral(name, value)}


def _from_front(attrs: dict[str, Any], name: str, op: Op) -> None:
    type = op.inputs[0].type if op.inputs else None
    if isinstance(attrs.get(name), int) and attrs[name] < 0 and isinstance(type, TensorType):
        attrs[name] += len(type.shape)


def _hlo(op: Op, attrs: dict[str, Any], translate: bool) -> None:
    dialect, _, name = op.node.op.partition(".")
    if dialect == "hlo" and name in TRANSLATIONS:
        name, restate = TRANSLATIONS[name]
        with contextlib.suppress(IrrunError, LookupError, TypeError):  # Damaged attributes stay as they were written.
            if translate:
                attrs = {k: v for k, v in {**attrs, **restate(attrs)}.items() if k not in _RESTATED.get(name, ())}
    name = name.replace("-", "_")
    if name == "dot" and len(op.inputs) == 2 and isinstance(lhs := op.inputs[0].type, TensorType):
        name = "dot_general"
        attrs |= {"lhs_contracting_dimensions": (len(lhs.shape) - 1,), "rhs_contracting_dimensions": (0,)}
    if name == "sort" and "dimensions" not in attrs:
        attrs.setdefault("dimension", -1)
        _from_front(attrs, "dimension", op)
    if name != "custom_call" or translate:  # Elsewhere it holds a scheduler's notes, and each format has its own form.
        attrs.pop("backend_config", None)
    if attrs.get("compare_type") != "TOTALORDER":  # The others follow from the operands' type.
        attrs.pop("compare_type", None)
    if isinstance(attrs.get("precision_config"), tuple):
        attrs["precision_config"] = tuple(str(each).upper() for each in attrs["precision_config"])
    if isinstance(sharding := attrs.get("sharding"), tuple):
        attrs["sharding"] = f"{{{' '.join(map(str, sharding))}}}"
    op.kind, op.attrs = f"hlo.{_HLO_KINDS.get(name, name)}", _without_defaults(attrs)
    # HLO writes StableHLO's splat constant as the broadcast of a scalar.
    is_splat = name == "broadcast_in_dim" and not op.attrs and [each.is_literal for each in op.inputs] == [True]
    op.is_literal = translate and is_splat


def _onnx(op: Op, attrs: dict[str, Any]) -> None:
    from onnx import helper

    from ..._formats.onnx.schemas import schema_of

    schema = schema_of(op.node.op, op.node.opset)
    for name, attribute in schema.attributes.items() if schema else ():
        if attribute.default_value.type:
            default = helper.get_attribute_value(attribute.default_value)
            default = tuple(default) if isinstance(default, list) else default
            default = map_attribute(default, lambda each: each.decode() if isinstance(each, bytes) else _plain(each))
            if name == "axis":  # Its default changes with the opset.
                attrs.setdefault(name, default)
            elif attrs.get(name) == default:
                del attrs[name]
    if op.node.op != "onnx.OneHot":
        _from_front(attrs, "axis", op)
    if op.node.op in ("onnx.Conv", "onnx.ConvTranspose"):  # The weight's shape says the same.
        attrs.pop("kernel_shape", None)
    if op.node.op == "onnx.If" and op.node.attrs.get("then_branch") == Region(0) and len(op.regions) == 2:
        _swap_branches(op)
    op.attrs = _without_defaults(attrs)
    op.inputs = [slot for slot in op.inputs if not (slot.op and slot.op.node.op == "torch.constant.none")]


def _swap_branches(op: Op) -> None:
    """Put the branches into the order of their names, which torch-mlir uses."""
    first, second = op.regions
    split = 1 + len(first.inputs)
    op.regions, op.inputs = (second, first), op.inputs[:1] + op.inputs[split:] + op.inputs[1:split]


def _aten(op: Op, attrs: dict[str, Any]) -> None:
    """Restate an op as `torch.export` has it, with attributes for the torch dialect's constant operands."""
    op.kind = op.node.op.removeprefix("torch.") + ".default" * (op.node.op.removeprefix("torch.").count(".") == 1)
    try:
        from ..._formats.aten import schema
    except ImportError:
        return
    if (signature := schema.schema_of(op.kind)) is None:
        return
    if op.node.op.startswith("torch."):
        for argument, operand in zip(signature.arguments, op.operands, strict=False):
            attrs[argument.name] = _argument(operand, str(argument.real_type))
        op.inputs = [slot for slot in op.inputs if not _is_number(slot)]
    defaults = {each.name: map_attribute(each.default, _plain) for each in schema.parameters(op.kind)}
    op.attrs = {
        name: value
        for name, given in attrs.items()
        if (value := map_attribute(given, lambda each: ... if isinstance(each, Operand) else each)) is not ...
        and value != defaults.get(name)
        and not (isinstance(value, tuple) and set(value) == {...})
        and name not in ("device", "pin_memory", "layout")
    }
    if "unsqueeze" not in op.kind and "stack" not in op.kind:  # These count the result's axes.
        _from_front(op.attrs, "dim", op)


def _is_number(slot: Slot) -> bool:
    return slot.op is not None and slot.op.node.op.startswith("torch.constant.")


def _argument(operand: Tree, kind: str) -> Any:
    from ..._dialects.torch_mlir.enums import token

    if isinstance(operand, tuple):
        return tuple(_argument(item, kind) for item in operand)
    if not all(map(_is_number, slots_in(operand))):
        return Operand(0)
    value = operand and operand.op.node.attrs.get("value")
    enumeration = "dtype" if "ScalarType" in kind else "memory_format" if "MemoryFormat" in kind else ""
    with contextlib.suppress(IrrunError):
        return _plain(token(enumeration, value) if enumeration and value is not None else value)
    return value
