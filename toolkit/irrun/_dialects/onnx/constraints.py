"""The type constraints of an op's schema. NumPy would promote operands that ONNX requires to be alike."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..._formats.onnx.schemas import is_variadic, schema_of
from ..._graph.model import Node
from ..._graph.storage import Tensor
from ..._graph.types import abbreviate, is_float, is_narrow
from ..._support.errors import IrrunError


def result_dtypes(node: Node, operands: Sequence[Any]) -> list[np.dtype | None]:
    """For each result, the dtype that it shares with an operand, if it does."""
    variables = _variables(node.op, node.opset, len(operands), len(node.outputs))
    if variables is None:
        return [_shared_narrow(node, operands), *[None] * len(node.outputs)][: len(node.outputs)]
    bound: dict[str | None, np.dtype] = {}
    for variable, operand in zip(variables[0], operands, strict=True):
        if variable and isinstance(operand, Tensor) and bound.setdefault(variable, operand.dtype) != operand.dtype:
            first, second = abbreviate(bound[variable].name), abbreviate(operand.dtype.name)
            raise IrrunError(f"Operands that must have the same element type are {first} and {second}.")
    return [bound.get(variable) for variable in variables[1]]


def _shared_narrow(node: Node, operands: Sequence[Any]) -> np.dtype | None:
    """Without a schema, an op on one narrow float type is taken to give that type, unless the model says otherwise."""
    floats = {each.dtype for each in operands if isinstance(each, Tensor) and is_float(each.dtype)}
    if len(floats) != 1 or not node.outputs or getattr(node.outputs[0].type, "dtype", None):
        return None
    return next((dtype for dtype in floats if is_narrow(dtype) and "Quantize" not in node.op), None)


@lru_cache(maxsize=4096)
def _variables(op: str, opset: int | None, inputs: int, outputs: int) -> tuple[list[str | None], ...] | None:
    schema = schema_of(op, opset)
    return schema and (_spread(schema.inputs, inputs), _spread(schema.outputs, outputs))


def _spread(parameters: Sequence[Any], count: int) -> list[str | None]:
    variables = [each.type_str if each.is_homogeneous else None for each in parameters]
    rest = variables[-1] if parameters and is_variadic(parameters[-1]) else None
    return (variables + [rest] * count)[:count]
