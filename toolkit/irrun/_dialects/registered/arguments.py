"""A node's operands and attributes as a registered kernel gets them: the same plain values in every dialect."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._formats.mlir.parser import AttributeParser
from ..._formats.source import Source
from ..._graph.constant import Constant
from ..._graph.model import Node, Operand, Region, Token
from ..._graph.ops import CALL_TARGETS
from ..._graph.types import TensorType, dtype_named, leaves
from ..._support.errors import IrrunError, ParseError
from ..executor import Context
from .table import Function

# These say nothing of what an op computes.
_BOOKKEEPING = frozenset(
    """api_version backend_config call_target_name called_computations custom_call_has_side_effect custom_call_target
    frontend_attributes has_side_effect indices_of_shape_operands operand_layout_constraints operand_layouts
    operandSegmentSizes output_operand_aliases output_to_operand_aliasing result_layouts resultSegmentSizes schedule
    sharding""".split()  # noqa: SIM905
)
_CONFIGS = ("backend_config", "mhlo.backend_config", "mhlo.attributes")


@dataclass
class Arguments:
    """A kernel must take every one of `attributes`: to drop one in silence would give wrong expected values."""

    operands: list[Any]
    attributes: dict[str, Any]
    optional: dict[str, Any] = field(default_factory=dict)  # For a kernel that takes them.


def of_ir(node: Node, operands: Sequence[Any]) -> Arguments:
    shapes = node.attrs.get("indices_of_shape_operands") or ()  # They only restate the shapes of the results.
    found = Arguments([operand for position, operand in enumerate(operands) if position not in shapes], {})
    for key, value in node.attrs.items():
        name = key.removeprefix("torch.onnx.")
        if node.op in CALL_TARGETS and name in _CONFIGS:
            found.attributes.update(_options(value, node.op.startswith("hlo.")))
        elif name not in _BOOKKEEPING or node.opset is not None:
            # A name with a dot is some tool's note, such as `mhlo.sharding`.
            (found.attributes if name.isidentifier() and name[0] != "_" else found.optional)[name] = value
    return found


def of_schema(node: Node, parameters: Sequence[tuple[str, bool, Any]], kernel: Function) -> Arguments:
    """ATen's arguments, each with whether it is keyword-only and its default, by position as far as the kernel goes."""
    kinds = [each.kind for each in inspect.signature(kernel).parameters.values()]
    room = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds) - 1
    keywords = {name for name, each in inspect.signature(kernel).parameters.items() if each.kind is each.KEYWORD_ONLY}
    found = Arguments([], {})
    for position, (name, is_keyword, default) in enumerate(parameters):
        value = node.attrs.get(name, default)
        fits = position < room or (inspect.Parameter.VAR_POSITIONAL in kinds and name not in keywords)
        if fits and not is_keyword and position == len(found.operands):
            found.operands.append(value)
        else:
            (found.optional if value == default else found.attributes)[name] = value
    return found


def for_call(
    arguments: Arguments, kernel: Function, node: Node, operands: Sequence[Any], context: Context
) -> tuple[list[Any], dict[str, Any]]:
    """Raises `IrrunError` with the rest of a sentence about the kernel."""

    def plain(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: plain(each) for key, each in item.items()}
        if isinstance(item, tuple):
            return tuple(map(plain, item))
        if isinstance(item, Token):
            return dtype_named(item.name) if item.kind == "dtype" else item.name
        if isinstance(item, Operand | Region):
            return (operands if isinstance(item, Operand) else context.regions)[item.index]
        return item.array if isinstance(item, Constant) else item

    signature = inspect.signature(kernel)
    named = signature.parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in named.values())
    if not takes_any and (name := next((name for name in arguments.attributes if name not in named), None)):
        raise IrrunError(f"does not take the attribute {name}. Add that keyword, or ** to ignore it.")
    keywords = {name: value for name, value in _on_request(node, context).items() if name in named}
    keywords.update((name, value) for name, value in arguments.optional.items() if takes_any or name in named)
    args, keywords = list(map(plain, arguments.operands)), plain(keywords | arguments.attributes)
    try:
        signature.bind(None, *args, **keywords)
    except TypeError as error:
        given = ", ".join(["xp", f"{len(args)} operand(s)", *(f"{name}=" for name in keywords)])
        raise IrrunError(f"cannot be called with {given}: {error}.") from None
    return args, keywords


def _on_request(node: Node, context: Context) -> dict[str, Any]:
    types: list[Any] = list(leaves(value.type for value in node.outputs))
    return {
        "result_shapes": tuple(
            tuple(size if isinstance(size, int) else None for size in each.shape)
            if isinstance(each, TensorType)
            else None
            for each in types
        ),
        "result_dtypes": tuple(dtype_named(each.dtype) if getattr(each, "dtype", None) else None for each in types),
        "regions": context.regions,
    }


def _options(config: Any, is_hlo: bool) -> Mapping[str, Any]:
    """A dictionary gives its entries. HLO holds one as MLIR text."""
    if is_hlo and isinstance(config, str) and config.startswith("{"):
        with contextlib.suppress(ParseError):
            entries = AttributeParser(Source(config)).dictionary()
            config = {name: attribute.value for name, attribute in entries.items()}
    return config if isinstance(config, dict) else {} if config in ("", ()) else {"backend_config": config}
