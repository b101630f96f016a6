"""How ops of the torch dialect are named, and which ONNX opset they are in."""

from __future__ import annotations

import re
from typing import Any, Literal

from ..._graph.constant import Constant
from ..._graph.types import TensorType, dtype_named
from .tree import Op

_PREFIX = "torch.onnx."
_RANDOM = re.compile(r"torch\.(?:valsem\.)?aten\.(?:rand|bernoulli|uniform|normal|multinomial|exponential|poisson)")
_UNINITIALISED = ("torch.aten.empty", "torch.aten.new_empty")


def transcribe(op: Op, attrs: dict[str, Any], function: Op | None) -> tuple[str, dict[str, Any], int | None]:
    """The name, attributes and opset of the node for a `torch.operator`."""
    name = attrs.pop("name", None)
    if not isinstance(name, str):
        return op.name, attrs, None
    if not name.startswith("onnx."):
        return name, attrs, None
    opset = attrs.get("torch.onnx_meta.version") or (function and function.get("torch.onnx_meta.opset_version"))
    attrs = {key.removeprefix(_PREFIX): value for key, value in attrs.items() if key.startswith(_PREFIX)}
    if name == "onnx.Constant":
        attrs = with_declared_sign(op, attrs)
    return name, attrs, opset if isinstance(opset, int) else None


def with_declared_sign(op: Op, attrs: dict[str, Any]) -> dict[str, Any]:
    """A constant of `ui8` may hold a signless `tensor<4xi8>`, which is read as signed."""
    value, dtype = attrs.get("value"), getattr(op.result_types[0].type, "dtype", None) if op.result_types else None
    if not isinstance(value, Constant) or dtype != f"u{value.type.dtype}":
        return attrs
    decode = None if value.missing else lambda: value.array.view(dtype_named(dtype))
    return {**attrs, "value": Constant(TensorType(dtype, value.type.shape), decode, str(op.start))}


def instability(name: str) -> Literal["random", "uninitialised"] | None:
    return "random" if _RANDOM.match(name) else "uninitialised" if name.startswith(_UNINITIALISED) else None


def is_constant(name: str) -> bool:
    return name.startswith("torch.constant.") or name in ("onnx.Constant", "torch.vtensor.literal")
