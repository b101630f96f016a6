"""Where torch-mlir's own passes use an ATen op in a way that ATen does not, and the ATen call that they mean."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._graph.types import TensorType, Type, dtype_named, is_integer
from ..._support.errors import IrrunError
from .enums import dtype_number

_FACTORIES = ("aten.ones.", "aten.zeros.", "aten.empty.", "aten.full.", "aten.eye.", "aten.arange.")
_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
_AVERAGES = {f"aten.avg_pool{rank}d.default": rank for rank in (1, 2, 3)}


def in_atens_terms(op: str, arguments: Mapping[str, Any], result: Type | None) -> tuple[str, Mapping[str, Any]]:
    """`arguments` go by the schema's names, and `result` is the declared type of the first result."""
    dtype = getattr(result, "dtype", None)
    if op.startswith(_FACTORIES) and dtype and arguments.get("dtype", ...) is None:
        return op, {**arguments, "dtype": dtype_number(dtype)}
    if op == "aten.div.Tensor" and dtype and is_integer(dtype_named(dtype)):  # ONNX's Div of integers.
        return "aten.div.Tensor_mode", {**arguments, "rounding_mode": "trunc"}
    if op == "aten.select.int" and result == TensorType(dtype or "", (1,)) and arguments["self"].ndim == 1:
        return op, {**arguments, "self": arguments["self"][:, None], "dim": range(1)[arguments["dim"]]}
    if op in _AVERAGES:
        return op, _without_extras(arguments, _AVERAGES[op])
    if op == "aten.__interpolate.size_list_scale_list":
        return _upsampling(**arguments)
    if op == "quantized_decomposed.dequantize_per_channel.default" and arguments["zero_points"] is not None:
        # In the input's own dtype, torch would let the subtraction wrap around.
        return op, {**arguments, "zero_points": arguments["zero_points"].astype("int64")}
    return op, arguments


def _upsampling(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> tuple[str, Mapping[str, Any]]:
    """torch-mlir samples by the scale as given, as `F.interpolate` does. TorchScript's op would recompute it."""
    rank = input.ndim - 2
    if mode not in ("nearest", *_LINEAR.values()) or rank not in _LINEAR or recompute_scale_factor or antialias:
        raise IrrunError(f"It runs only plain nearest and linear interpolation, not this form of {mode!r}.")
    arguments = {"input": input, "output_size": size, "scale_factors": scale_factor}
    if mode == "nearest":
        return f"aten.upsample_nearest{rank}d.vec", arguments
    return f"aten.upsample_{_LINEAR[rank]}{rank}d.vec", {**arguments, "align_corners": bool(align_corners)}


def _without_extras(arguments: Mapping[str, Any], rank: int) -> Mapping[str, Any]:
    """For ONNX's AveragePool, the dilations follow the strides, and the padding at the ends that at the starts."""
    stride, padding = (list(arguments.get(name, ())) for name in ("stride", "padding"))
    if set(stride[rank:]) - {1} or padding[rank:] not in ([], padding[:rank]):
        raise IrrunError("It does not run torch-mlir's dilated or unevenly padded form of this op.")
    return {**arguments, "stride": stride[:rank], "padding": padding[:rank] or [0]}
