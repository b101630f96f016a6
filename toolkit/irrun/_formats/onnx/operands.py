"""What ONNX's schemas say of a node's operands. MLIR holds ONNX ops too, and loads without the onnx package."""

from __future__ import annotations

import importlib.util
from typing import Any

from ..._graph.model import Node, Value
from ..._graph.program import Program
from ..._support.errors import IrrunError

# The dtypes that one may be tried in place of, as schemas spell them.
_SPELLINGS = {"float32": "float", "float64": "double"} | {
    name: name for name in ("float16", "bfloat16", "int32", "int64")
}


def names(node: Node) -> list[str] | None:
    """The names of the op's inputs, or None if it has no schema."""
    schema = _schema(node)
    return [each.name for each in schema.inputs] if schema else None


def pinned(program: Program) -> set[str]:
    """The values that can have only the type that they have, as axes and shapes do."""
    return {value.name for node in program.entry.walk() for value, types in _allowed(node) if len(types) == 1}


def require_allowed(program: Program, new: str) -> None:
    """Raise unless every op takes the dtypes that it has, now that some were changed to `new`."""
    for node in program.entry.walk():
        for value, types in _allowed(node):
            spelling = _SPELLINGS.get(getattr(value.type, "dtype", ""))
            if spelling and f"tensor({spelling})" not in types:
                raise IrrunError(f"ONNX does not allow {new} there.")


def _allowed(node: Node) -> list[tuple[Value, list[str]]]:
    """For an ONNX op, each operand and result with the types that its schema lets it have."""
    if not (schema := _schema(node)):
        return []
    constraints = {each.type_param_str: list(each.allowed_type_strs) for each in schema.type_constraints}
    return [
        (value, constraints.get(type := formal[min(index, len(formal) - 1)].type_str, [type]))
        for values, formal in ((node.inputs, schema.inputs), (node.outputs, schema.outputs))
        for index, value in enumerate(values if formal else ())
    ]


def _schema(node: Node) -> Any:
    if not node.op.startswith("onnx.") or importlib.util.find_spec("onnx") is None:
        return None
    from .schemas import schema_of

    return schema_of(node.op, node.opset)
