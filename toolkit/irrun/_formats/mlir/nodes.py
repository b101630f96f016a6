"""What a node takes from its op alone: its name and attributes, its nature, and where it came from."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.model import Origin
from ..._graph.types import TensorType, dtype_named
from . import stablehlo_nodes, torch_nodes
from .attributes import Resource
from .module import Module
from .tree import Op, Spelled

_CONSTANTS = frozenset(
    ("stablehlo.constant", "mhlo.constant", "chlo.constant", "arith.constant", "util.unfoldable_constant")
)
_RANDOM = re.compile(r"(?:stablehlo|mhlo)\.rng|onnx\.(?:Random\w+|Bernoulli|Multinomial)")
_HLO = ("stablehlo.", "chlo.", "mhlo.", "check.", "interpreter.")
_LONGEST_CODE = 200


def transcribe(module: Module, op: Op, function: Op | None) -> tuple[str, dict[str, Any], int | None]:
    """The op's name, attributes and ONNX opset."""
    resources = module.parser.resources
    attrs = {
        name: value.constant(resources) if isinstance(value, Resource) else value
        for name, (value, _) in op.attrs.items()
    }
    if op.name.startswith(_HLO):
        return op.name, stablehlo_nodes.flatten(attrs), None
    if op.name == "torch.operator":
        return torch_nodes.transcribe(op, attrs, function)
    if op.name in ("torch.vtensor.literal", "torch.tensor.literal"):
        return op.name, torch_nodes.with_declared_sign(op, attrs), None
    if op.name in _CONSTANTS and isinstance(number := op.get("value"), int | float) and op.result_types:
        attrs["value"] = _scalar(number, op.result_types[0])
    return op.name, attrs, None


def origin_of(module: Module, op: Op) -> Origin:
    source, scope = module.source, ""
    if op.location:
        place = module.locations.resolve(op.location)
        scope = place.module
        if place.file:
            return Origin(scope, file=place.file, line=place.line)
    code = source.text[op.start : min(op.end, op.start + _LONGEST_CODE)]
    first = code.partition("\n")[0]
    code = first if op.end <= op.start + len(first) else f"{first} ..."
    return Origin(scope, file=source.file, line=source.line_at(op.start), code=code)


@lru_cache(maxsize=4096)
def nature_of(op: str) -> tuple[Any, Any]:
    """A node's `unstable` and `role`."""
    is_constant, is_call = op in _CONSTANTS or torch_nodes.is_constant(op), op.partition(".")[2] == "call"
    unstable = "random" if _RANDOM.fullmatch(op) else torch_nodes.instability(op)
    return unstable, "constant" if is_constant else "wrapper" if is_call else "op"


def _scalar(value: float, type: Spelled) -> Any:
    if not isinstance(type.type, TensorType) or type.type.shape:
        return value
    wide = np.array(value % (1 << 64), np.uint64) if isinstance(value, int) else np.array(value)
    return Constant.of(wide.astype(dtype_named(type.type.dtype)))
