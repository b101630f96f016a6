"""Linear quantization, and the products of quantized tensors."""

from __future__ import annotations

from typing import Any

import ml_dtypes

from ...._formats.onnx.types import dtype_of
from ...._graph.types import is_integer
from ...maths.contraction import matmul
from ...registry import Array, Namespace, kernel
from .convolution import conv
from .geometry import per_channel


def _spread(xp: Namespace, parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or zero point, shaped to broadcast against `x`."""
    if parameter.size == 1:
        return parameter.reshape(())
    extent = x.shape[axis]
    if not block_size:
        return parameter.reshape(extent, *(1,) * (x.ndim - 1 - axis % x.ndim))
    if parameter.shape[axis] != -(-extent // block_size):
        raise ValueError(f"{extent} elements do not make {parameter.shape[axis]} blocks of {block_size}")
    return xp.take(parameter, xp.arange(extent) // block_size, axis)


def _in_precision(xp: Namespace, x: Array, dtype: Any) -> Array:
    """`x` rounded to `dtype`, in a type that NumPy can compute with."""
    rounded = x.astype(dtype, copy=False)
    return rounded if dtype.itemsize >= 4 else rounded.astype(xp.float32)


def to_integers(xp: Namespace, scaled: Array, zero_point: Array, dtype: Any) -> Array:
    limits = ml_dtypes.iinfo(dtype)
    shifted = xp.rint(scaled) + zero_point.astype(xp.float32)
    return xp.clip(shifted, limits.min, limits.max).astype(xp.int32).astype(dtype)


@kernel("onnx.QuantizeLinear", "com.microsoft.QuantizeLinear", widen=False)
def quantize_linear(
    xp: Namespace,
    x: Array,
    y_scale: Array,
    y_zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    if y_zero_point is None:
        y_zero_point = xp.zeros((), dtype_of(output_dtype) if output_dtype else xp.uint8)
    dtype = y_zero_point.dtype
    if output_dtype and dtype_of(output_dtype) != dtype:
        raise ValueError(f"output_dtype is {dtype_of(output_dtype)}, but the zero point is {dtype}")
    scale, zero_point = (_spread(xp, each, x, axis, block_size) for each in (y_scale, y_zero_point))
    working = dtype_of(precision) if precision else scale.dtype
    if is_integer(working) or working.itemsize == 1:  # Neither can hold a quotient.
        working = xp.dtype(xp.float64 if is_integer(working) else xp.float32)
    scaled = _in_precision(xp, _in_precision(xp, x, working) / _in_precision(xp, scale, working), working)
    if is_integer(dtype):
        return to_integers(xp, scaled, zero_point, dtype)
    offset = zero_point.astype(scaled.dtype)
    shifted = xp.where(offset == 0, scaled, scaled + offset)  # Adding zero would lose the sign of -0.
    largest = float(ml_dtypes.finfo(dtype).max)
    return (xp.clip(shifted, -largest, largest) if saturate else shifted).astype(dtype)


@kernel("onnx.DequantizeLinear", "com.microsoft.DequantizeLinear", widen=False)
def dequantize_linear(
    xp: Namespace,
    x: Array,
    x_scale: Array,
    x_zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    values = x.astype(xp.float32)
    if x_zero_point is not None:
        values -= _spread(xp, x_zero_point.astype(xp.float32), x, axis, block_size)
    values *= _spread(xp, x_scale.astype(xp.float32), x, axis, block_size)
    return values.astype(dtype_of(output_dtype) if output_dtype else x_scale.dtype, copy=False)


@kernel("onnx.DynamicQuantizeLinear")
def dynamic_quantize_linear(xp: Namespace, x: Array) -> tuple[Array, Array, Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = xp.where(high == low, 1, (high - low) / 255)
    zero_point = to_integers(xp, -low / scale, xp.zeros(()), xp.uint8)
    return to_integers(xp, x / scale, zero_point, xp.uint8), scale, zero_point


def _centered(xp: Namespace, x: Array, zero_point: Array | None) -> Array:
    """In float64, which reaches BLAS and holds every sum of products of such small integers exactly."""
    values = x.astype(xp.float64)
    return values if zero_point is None else values - zero_point.astype(xp.float64)


def _per_row(parameter: Array | None, trailing: int = 1) -> Array:
    """A vector runs along the first of `trailing + 1` axes."""
    if parameter is None or parameter.ndim != 1:
        return parameter
    return parameter.reshape(() if parameter.size == 1 else (-1, *(1,) * trailing))


def _as_int32(xp: Namespace, total: Array) -> Array:
    return total.astype(xp.int64).astype(xp.int32)  # The accumulator wraps.


def _requantize(xp: Namespace, total: Array, a_scale: Array, b_scale: Array, scale: Array, zero_point: Array) -> Array:
    """The three scales are first combined in float32, as runtimes do: that decides which way a near tie falls."""
    factor = a_scale.astype(xp.float32) * b_scale.astype(xp.float32) / scale.astype(xp.float32)
    scaled = total * factor
    if is_integer(zero_point.dtype):
        return to_integers(xp, scaled, zero_point, zero_point.dtype)
    return quantize_linear(xp, scaled, xp.ones(()), zero_point)


@kernel("onnx.MatMulInteger", widen=False)
def matmul_integer(
    xp: Namespace, a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None
) -> Array:
    return _as_int32(xp, centered_product(xp, a, b, a_zero_point, b_zero_point))


def centered_product(
    xp: Namespace, a: Array, b: Array, a_zero_point: Array | None, b_zero_point: Array | None
) -> Array:
    return matmul(xp, _centered(xp, a, _per_row(a_zero_point)), _centered(xp, b, _per_row(b_zero_point, 0)))


@kernel("onnx.QLinearMatMul", widen=False)
def qlinear_matmul(
    xp: Namespace,
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Array:
    total = centered_product(xp, a, b, a_zero_point, b_zero_point)
    return _requantize(xp, total, _per_row(a_scale), _per_row(b_scale, 0), _per_row(y_scale), _per_row(y_zero_point))


@kernel("onnx.ConvInteger", widen=False)
def conv_integer(
    xp: Namespace,
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    **attrs: Any,
) -> Array:
    weight = _centered(xp, w, _per_row(w_zero_point, w.ndim - 1))
    return _as_int32(xp, conv(xp, _centered(xp, x, x_zero_point), weight, **attrs))


@kernel("onnx.QLinearConv", widen=False)
def qlinear_conv(
    xp: Namespace,
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    b: Array | None = None,
    **attrs: Any,
) -> Array:
    total = conv_integer(xp, x, w, x_zero_point, w_zero_point, **attrs)
    total = total if b is None else total + per_channel(b, x.ndim)
    return _requantize(xp, total, x_scale, per_channel(w_scale, x.ndim), y_scale, y_zero_point)
