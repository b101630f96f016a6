"""Run a node that has quantized operands or results. At run time such a tensor is its array of stored integers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._graph.checks import is_check
from ..._graph.model import Node, Value
from ..._graph.storage import as_tensor
from ..._graph.types import Quantization, TensorType, Type, dtype_named, iinfo, is_integer, type_of
from ..._support.errors import IrrunError
from ..registry import NAMESPACE
from .kernels.elements import convert, native

Apply = Callable[[Node, Sequence[Any]], list[Any]]

# These move stored integers. The operands that the slice picks must be quantized as the result is.
_MOVING = {
    **dict.fromkeys(("reshape", "transpose", "reverse", "slice", "broadcast", "broadcast_in_dim", "gather"), slice(1)),
    **dict.fromkeys(("dynamic_reshape", "dynamic_slice", "real_dynamic_slice", "dynamic_gather"), slice(1)),
    **dict.fromkeys(("dynamic_broadcast_in_dim", "set_dimension_size", "torch_index_select", "copy"), slice(1)),
    **dict.fromkeys(("pad", "dynamic_pad", "dynamic_update_slice"), slice(2)),
    "concatenate": slice(None),
}
# These do not care what the integers stand for.
_STORED = {
    *("constant", "bitcast_convert", "get_dimension_size", "shape_of", "dim", "cast", "unrealized_conversion_cast"),
    *("tuple", "get_tuple_element", "optimization_barrier", "custom_call", "sharding_constraint"),
    *("probe", "print", "expect_eq_const"),
}
_ACCUMULATING = ("reduce", "reduce_window", "scatter", "select_and_scatter")


def execute(node: Node, operands: Sequence[Any], apply: Apply) -> list[Any]:
    name = node.op.partition(".")[2]
    if name in _ACCUMULATING and node.regions:
        return _accumulate(name, node, operands, apply)
    if name in _MOVING:
        for value in node.inputs[_MOVING[name]]:
            _require_same_meaning(value.type, node.outputs[0].type)
    if name in _MOVING or (name in _STORED and not (name == "custom_call" and is_check(node))) or node.regions:
        return apply(node, operands)
    reals = [dequantize(operand, value.type) for operand, value in zip(operands, node.inputs, strict=True)]
    if name not in ("uniform_quantize", "uniform_dequantize"):
        if name in ("dot", "dot_general", "convolution", "dynamic_conv") and _is_plain_integer(node.outputs[0].type):
            raise IrrunError("A product of quantized tensors must have a quantized or floating-point result.")
        inputs, outputs = (tuple(map(expressed_value, values)) for values in (node.inputs, node.outputs))
        reals = apply(replace(node, inputs=inputs, outputs=outputs), reals)
    return [quantize(real, value.type) for real, value in zip(reals, node.outputs, strict=True)]


def _accumulate(name: str, node: Node, operands: Sequence[Any], apply: Apply) -> list[Any]:
    """The body may be quantized more widely than the operands. These are then converted to its types first."""
    count = len(node.outputs)
    body = [value.type for value in node.regions[-1].inputs[:count]]
    targets = {"scatter": [*body, None, *body], "select_and_scatter": [None, *body, *body]}.get(name, body * 2)
    converted, inputs = list(operands), list(node.inputs)
    for index, (value, target) in enumerate(zip(node.inputs, targets, strict=True)):
        if isinstance(target, TensorType) and target.quantization not in (None, _quantization(value.type)):
            converted[index] = quantize(dequantize(operands[index], value.type), target)
            inputs[index] = Value(value.name, replace(target, shape=converted[index].shape))
    for value, target in zip(node.outputs, body, strict=True):
        _require_same_meaning(target, value.type)
    return apply(replace(node, inputs=tuple(inputs)), converted)


def dequantize(stored: Any, declared: Type) -> Any:
    if not (quantization := _quantization(declared)):
        return stored
    expressed = dtype_named(quantization.expressed)
    scales, zero_points = _parameters(quantization, stored)
    steps = convert(NAMESPACE.get(), native(stored).astype("int64") - zero_points, expressed)
    return as_tensor(convert(NAMESPACE.get(), native(steps) * scales, expressed))


def quantize(real: Any, declared: Type) -> Any:
    if not isinstance(declared, TensorType) or not (quantization := declared.quantization):
        return real
    expressed, storage = dtype_named(quantization.expressed), dtype_named(declared.dtype)
    real = as_tensor(real)
    if is_integer(real.dtype):
        raise IrrunError(f"It can quantize floats and quantized tensors, but not a {type_of(real)}.")

    def rounded(x: Any) -> Any:
        return native(convert(NAMESPACE.get(), x, expressed))

    scales, zero_points = _parameters(quantization, real)
    steps = rounded(rounded(rounded(real) / scales) + rounded(zero_points))
    low, high = quantization.bounds or (iinfo(storage).min, iinfo(storage).max)
    return as_tensor(convert(NAMESPACE.get(), np.rint(np.clip(steps.astype("float64"), int(low), int(high))), storage))


def _parameters(quantization: Quantization, tensor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scales and zero points, shaped to broadcast against the tensor."""
    shape, axis = [1] * tensor.ndim, quantization.axis
    if axis is not None:
        if not 0 <= axis < tensor.ndim or tensor.shape[axis] != len(quantization.scales):
            raise IrrunError(f"{len(quantization.scales)} scale(s) do not fit axis {axis} of a {type_of(tensor)}.")
        shape[axis] = tensor.shape[axis]
    scales = native(
        convert(NAMESPACE.get(), np.array(quantization.scales, "float64"), dtype_named(quantization.expressed))
    )
    return scales.reshape(shape), np.array(quantization.zero_points, "int64").reshape(shape)


def _require_same_meaning(operand: Type, result: Type) -> None:
    """The axis may move, and a broadcast may repeat its one scale."""

    def steps(declared: Type) -> list[tuple[float, int]]:
        found = _quantization(declared)
        return list(dict.fromkeys(zip(found.scales, found.zero_points, strict=True))) if found else []

    if steps(operand) != steps(result):
        raise IrrunError("Its result is not quantized as its operand is. Only uniform_quantize may change that.")


def _quantization(declared: Type) -> Quantization | None:
    return declared.quantization if isinstance(declared, TensorType) else None


def _is_plain_integer(declared: Type) -> bool:
    return isinstance(declared, TensorType) and not declared.quantization and is_integer(dtype_named(declared.dtype))


def expressed_value(value: Value) -> Value:
    if isinstance(value.type, TensorType) and value.type.quantization:
        return Value(value.name, TensorType(value.type.quantization.expressed, value.type.shape))
    return value
