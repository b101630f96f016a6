"""The types that torch-mlir declares and does not mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._graph.model import Node, Value
from ..._graph.types import OpaqueType, TensorType, UnrankedType


def as_meant(node: Node, results: Sequence[Any]) -> Node:
    """The node to check `results` against."""
    if node.op == "torch.symbolic_int":  # It only names a size.
        return replace(node, outputs=tuple(Value(value.name, OpaqueType("symbol")) for value in node.outputs))
    # The ONNX importer gives a tensor of unknown rank the type of a scalar, `!torch.vtensor<[],f32>`.
    if not any(map(_belies_scalar, node.outputs, results)) or not _is_from_onnx(node):
        return node
    return replace(node, outputs=tuple(map(_unranked, node.outputs)))


def _is_scalar(value: Value) -> bool:
    return isinstance(value.type, TensorType) and not value.type.shape


def _belies_scalar(value: Value, result: Any) -> bool:
    return _is_scalar(value) and getattr(result, "ndim", 0) > 0


def _is_from_onnx(node: Node) -> bool:
    """The importer expands some ops into calls. What a callee returns has been checked where it was made."""
    return node.op.startswith("onnx.") or (
        node.role == "wrapper" and any(inner.op.startswith("onnx.") for inner in node.regions[0].walk())
    )


def _unranked(value: Value) -> Value:
    return Value(value.name, UnrankedType(getattr(value.type, "dtype", None))) if _is_scalar(value) else value
