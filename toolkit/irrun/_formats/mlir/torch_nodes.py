"""How ops of the torch dialect are named, and which ONNX opset they are in."""

from __future__ import annotations

from typing import Any

from .tree import Op

_PREFIX = "torch.onnx."


def transcribe(op: Op, attrs: dict[str, Any], function: Op | None) -> tuple[str, dict[str, Any], int | None]:
    """The name, attributes and opset of the node for a `torch.operator`."""
    name = attrs.pop("name", None)
    if not isinstance(name, str):
        return op.name, attrs, None
    if not name.startswith("onnx."):
        return name, attrs, None
    opset = attrs.get("torch.onnx_meta.version") or (function and function.get("torch.onnx_meta.opset_version"))
    attrs = {key.removeprefix(_PREFIX): value for key, value in attrs.items() if key.startswith(_PREFIX)}
    return name, attrs, opset if isinstance(opset, int) else None


def is_constant(name: str) -> bool:
    return name.startswith("torch.constant.") or name in ("onnx.Constant", "torch.vtensor.literal")
