"""The `quantized_decomposed` ops, in which PyTorch's export-based quantization writes a model.

They multiply by the reciprocal of a scale, where ONNX divides: that decides which way a near tie falls.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._graph.types import is_narrow
from ...registry import Array, Namespace, kernel
from .conversion import convert
from .promotion import FLOAT32, cast

_EPSILON = float(np.finfo(np.float32).eps)


def _named(name: str, *overloads: str) -> list[str]:
    return [f"quantized_decomposed.{name}.{overload}" for overload in ("default", *overloads)]


def _number(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def _along(parameter: Array, x: Array, axis: int) -> Array:
    return parameter.reshape(-1, *(1,) * (x.ndim - 1 - axis % x.ndim))


def _scaled_back(x: Array, scale: Array, zero_point: Array | None) -> Array:
    """In the floats of the scale, as in torch. NumPy would take wide integers to float64."""
    values = x.astype(scale.dtype)
    return (values if zero_point is None else values - zero_point.astype(scale.dtype)) * scale


@kernel(*_named("quantize_per_tensor", "tensor", "tensor2"))
def quantize_per_tensor(
    xp: Namespace, x: Array, scale: Any, zero_point: Any, low: Any, high: Any, dtype: np.dtype
) -> Array:
    steps = xp.rint(x * (1 / _number(scale))) + _number(zero_point)
    return convert(xp, xp.clip(steps, _number(low), _number(high)), dtype)


@kernel(*_named("dequantize_per_tensor", "tensor", "tensor2"))
def dequantize_per_tensor(
    xp: Namespace, x: Array, scale: Any, zero_point: Any, *_: Any, out_dtype: np.dtype | None = None
) -> Array:
    dtype = FLOAT32 if out_dtype is None else out_dtype
    values = convert(xp, x, FLOAT32 if is_narrow(dtype) else dtype)
    return convert(xp, (values - _number(zero_point)) * _number(scale), dtype)


@kernel(*_named("quantize_per_channel"))
def quantize_per_channel(
    xp: Namespace, x: Array, scales: Array, zero_points: Array, axis: int, low: int, high: int, dtype: np.dtype
) -> Array:
    steps = xp.rint(x * (1 / _along(scales, x, axis))) + _along(zero_points, x, axis)
    return convert(xp, xp.clip(steps, low, high), dtype)


@kernel(*_named("dequantize_per_channel"))
def dequantize_per_channel(
    xp: Namespace,
    x: Array,
    scales: Array,
    zero_points: Array | None,
    axis: int,
    *_: Any,
    out_dtype: np.dtype | None = None,
) -> Array:
    zero_points = None if zero_points is None else _along(zero_points, x, axis)
    values = _scaled_back(x, _along(scales, x, axis), zero_points)
    return convert(xp, values, FLOAT32 if out_dtype is None else out_dtype)


@kernel(*_named("fake_quant_per_channel"))
def fake_quant_per_channel(
    xp: Namespace, x: Array, scales: Array, zero_points: Array, axis: int, low: int, high: int
) -> Array:
    scales = cast(xp, scales, FLOAT32)
    steps = quantize_per_channel(xp, x, scales, zero_points, axis, low, high, FLOAT32)
    return dequantize_per_channel(xp, steps, scales, zero_points, axis)


@kernel(*_named("quantize_per_token"))
def quantize_per_token(
    xp: Namespace, x: Array, scales: Array, zero_points: Array, low: int, high: int, dtype: np.dtype
) -> Array:
    """This one adds the zero point before it rounds."""
    scaled = x * (1 / scales)
    return convert(xp, xp.clip(xp.rint(scaled + zero_points.astype(scaled.dtype)), low, high), dtype)


@kernel(*_named("dequantize_per_token"))
def dequantize_per_token(
    xp: Namespace, x: Array, scales: Array, zero_points: Array, low: int, high: int, dtype: Any, output_dtype: np.dtype
) -> Array:
    return convert(xp, _scaled_back(x, scales, zero_points), output_dtype)


@kernel(*_named("quantize_per_channel_group"))
def quantize_per_channel_group(
    xp: Namespace, x: Array, scales: Array, zero_points: Array, low: int, high: int, dtype: np.dtype, group_size: int
) -> Array:
    groups = x.reshape(-1, min(group_size, x.shape[-1]))
    steps = quantize_per_token(xp, groups, scales.reshape(-1, 1), zero_points.reshape(-1, 1), low, high, dtype)
    return steps.reshape(x.shape)


@kernel(*_named("dequantize_per_channel_group"))
def dequantize_per_channel_group(
    xp: Namespace,
    x: Array,
    scales: Array,
    zero_points: Array | None,
    low: int,
    high: int,
    dtype: Any,
    group_size: int,
    output_dtype: np.dtype,
) -> Array:
    groups = x.reshape(-1, min(group_size, x.shape[-1]))
    zero_points = None if zero_points is None else zero_points.reshape(-1, 1)
    return convert(xp, _scaled_back(groups, scales.reshape(-1, 1), zero_points), output_dtype).reshape(x.shape)


@kernel("quantized_decomposed.choose_qparams.tensor")
def choose_qparams(xp: Namespace, x: Array, low: int, high: int, eps: float, dtype: np.dtype) -> tuple[Array, Array]:
    least, most = x.min(initial=0).reshape(1), x.max(initial=0).reshape(1)
    scale = xp.maximum((most - least) / (high - low), eps)
    return scale.astype(xp.float64), xp.clip(low - xp.rint(least / scale), low, high).astype(xp.int64)


@kernel("quantized_decomposed.choose_qparams_symmetric.tensor")
def choose_qparams_symmetric(
    xp: Namespace, x: Array, low: int, high: int, eps: float, dtype: np.dtype
) -> tuple[Array, Array]:
    scale = xp.maximum(abs(x).max(initial=0).reshape(1) / ((high - low) / 2), eps)
    return scale.astype(xp.float64), xp.full(1, 128 if dtype == np.uint8 else 0, xp.int64)


@kernel(*_named("choose_qparams_per_token_asymmetric"))
def choose_qparams_per_token_asymmetric(xp: Namespace, x: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """The zero point is measured from whichever end of the range gives the smaller error."""
    least, most = x.min(-1, keepdims=True, initial=0), x.max(-1, keepdims=True, initial=0)
    scales = xp.maximum((most - least) / 255, _EPSILON)
    below, above = least / scales, most / scales
    zero_points = xp.where((below - 128) + (above + 127) > 0, -128 - below, 127 - above)
    return scales.astype(xp.float64), xp.rint(xp.clip(zero_points, -128, 127)).astype(xp.int64)


@kernel("quantized_decomposed.convert_element_type.no_fuse", widen=False)
def convert_element_type(xp: Namespace, x: Array, dtype: np.dtype) -> Array:
    return convert(xp, x, dtype)
