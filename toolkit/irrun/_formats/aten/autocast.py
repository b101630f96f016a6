"""The casts that autocast made for an op, worked out from the dtype that export declares for its result.

Programs are moved to the CPU, whose autocast has other rules than CUDA's and ignores a block that names another device.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from ..._graph.model import Node, Value
from ..._graph.types import TensorType

_ELIGIBLE = ("float16", "bfloat16", "float32")


def casts(node: Node, target: Any) -> dict[int, TensorType]:
    """The type that each operand is cast to, by position, for a node inside an enabled block."""
    if not isinstance(target, torch._ops.OpOverload) or node.writes or node.aliases or node.attrs.get("dtype"):
        return {}
    results, operands = list(_floats(node.outputs).values()), _floats(node.inputs)
    if not results or not operands:
        return {}
    dtype = results[0].dtype
    if not _has_kernel(target, "AutocastCUDA"):
        # An op with no rule may be made of ops that have one. Then its result is not of the type that promotion gives.
        ranked = {each.dtype for each in operands.values() if each.shape} or {each.dtype for each in operands.values()}
        promoted = "float32" if len(ranked) > 1 else ranked.pop()
        if dtype == promoted or not _has_kernel(target, "CompositeImplicitAutograd"):
            return {}
    return {index: replace(each, dtype=dtype) for index, each in operands.items() if each.dtype != dtype}


def _floats(values: tuple[Value, ...]) -> dict[int, TensorType]:
    types = enumerate(value.type for value in values)
    return {index: each for index, each in types if isinstance(each, TensorType) and each.dtype in _ELIGIBLE}


def _has_kernel(target: Any, key: str) -> bool:
    name = target.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)
