"""The ops on quantized tensors that ONNX Runtime's quantizers and optimizers leave in a model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...maths.special import library
from ...registry import KERNELS, Array, Namespace, Unsupported, kernel
from .fused import embed_layer_normalization, total_of
from .fused_attention import packed_attention
from .pooling import average_pool, global_average_pool, max_pool
from .quantization import centered_product, dequantize_linear, dynamic_quantize_linear, qlinear_conv, quantize_linear
from .recurrent import lstm_by


@kernel("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    xp: Namespace,
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero_point: Array | None = None,
    b_zero_point: Array | None = None,
    bias: Array | None = None,
) -> Array:
    product = centered_product(xp, a, b, a_zero_point, b_zero_point)
    return total_of(product * a_scale * b_scale, bias).astype(a_scale.dtype)


@kernel("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    xp: Namespace, a: Array, b: Array, b_scale: Array, b_zero_point: Array | None = None, bias: Array | None = None
) -> Array:
    quantized, scale, zero_point = dynamic_quantize_linear(xp, a)
    return matmul_integer_to_float(xp, quantized, b, scale, b_scale, zero_point, b_zero_point, bias)


@kernel("com.microsoft.QGemm")
def qgemm(
    xp: Namespace,
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero_point: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    product = centered_product(xp, a.T if transA else a, b.T if transB else b, a_zero_point, b_zero_point)
    y = (total_of(product, c) * alpha * a_scale * b_scale).astype(a_scale.dtype)
    return y if y_scale is None else quantize_linear(xp, y, y_scale, y_zero_point)


def _quantized_like(xp: Namespace, like: Array, y: Array, scale: Array, zero_point: Array | None) -> Array:
    return quantize_linear(xp, y, scale, xp.zeros((), like.dtype) if zero_point is None else zero_point)


def _register_binary(op: str, ufunc: str) -> None:
    @kernel(op)
    def binary(
        xp: Namespace,
        a: Array,
        a_scale: Array,
        a_zero_point: Array | None,
        b: Array,
        b_scale: Array,
        b_zero_point: Array | None,
        c_scale: Array,
        c_zero_point: Array | None = None,
    ) -> Array:
        operands = dequantize_linear(xp, a, a_scale, a_zero_point), dequantize_linear(xp, b, b_scale, b_zero_point)
        return _quantized_like(xp, a, getattr(xp, ufunc)(*operands), c_scale, c_zero_point)


_register_binary("com.microsoft.QLinearAdd", "add")
_register_binary("com.microsoft.QLinearMul", "multiply")


@kernel("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(
    xp: Namespace,
    x: Array,
    x_scale: Array,
    x_zero_point: Array | None,
    y_scale: Array,
    y_zero_point: Array | None = None,
) -> Array:
    y = library(xp).expit(dequantize_linear(xp, x, x_scale, x_zero_point))
    return _quantized_like(xp, x, y, y_scale, y_zero_point)


@kernel("com.microsoft.QLinearLeakyRelu")
def qlinear_leaky_relu(
    xp: Namespace,
    x: Array,
    x_scale: Array,
    x_zero_point: Array | None,
    y_scale: Array,
    y_zero_point: Array | None = None,
    *,
    alpha: float = 0.01,
) -> Array:
    real = dequantize_linear(xp, x, x_scale, x_zero_point)
    return _quantized_like(xp, x, xp.where(real < 0, alpha * real, real), y_scale, y_zero_point)


@kernel("com.microsoft.QLinearSoftmax")
def qlinear_softmax(
    xp: Namespace,
    x: Array,
    x_scale: Array,
    x_zero_point: Array | None,
    y_scale: Array,
    y_zero_point: Array | None = None,
    *,
    axis: int | None = None,
    opset: int,
) -> Array:
    """`opset` is an attribute here: that of the Softmax which it stands for."""
    softmax = KERNELS["onnx.Softmax"].function
    y = softmax(xp, dequantize_linear(xp, x, x_scale, x_zero_point), axis=axis, opset=opset)
    steps = xp.floor(1 / y_scale)  # ONNX Runtime, which alone defines the op, cuts 1 into a whole number of steps.
    return _quantized_like(xp, x, y * steps, xp.ones((), xp.float32), y_zero_point)


@kernel("com.microsoft.QLinearConcat")
def qlinear_concat(xp: Namespace, y_scale: Array, y_zero_point: Array, *operands: Array, axis: int) -> Array:
    """`operands` are a tensor, its scale and its zero point, and so on."""
    if not operands or len(operands) % 3:
        raise ValueError("each tensor must come with its scale and its zero point")
    parts = [dequantize_linear(xp, *operands[start : start + 3]) for start in range(0, len(operands), 3)]
    return quantize_linear(xp, xp.concatenate(parts, axis), y_scale, y_zero_point)


@kernel("com.microsoft.QLinearWhere")
def qlinear_where(
    xp: Namespace,
    condition: Array,
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    y: Array,
    y_scale: Array,
    y_zero_point: Array,
    z_scale: Array,
    z_zero_point: Array,
) -> Array:
    choices = dequantize_linear(xp, x, x_scale, x_zero_point), dequantize_linear(xp, y, y_scale, y_zero_point)
    return quantize_linear(xp, xp.where(condition, *choices), z_scale, z_zero_point)


def _in_layout(xp: Namespace, channels_last: int, x: Array, layer: Callable[[Array], Array]) -> Array:
    """Apply a layer that takes its channels first."""
    return xp.moveaxis(layer(xp.moveaxis(x, -1, 1)), 1, -1) if channels_last else layer(x)


def _register_pool(op: str, pool: Callable[..., Array]) -> None:
    @kernel(op)
    def quantized_pool(
        xp: Namespace,
        x: Array,
        x_scale: Array,
        x_zero_point: Array | None,
        y_scale: Array,
        y_zero_point: Array | None = None,
        *,
        channels_last: int = 0,
        **attrs: Any,
    ) -> Array:
        real = dequantize_linear(xp, x, x_scale, x_zero_point)
        y = _in_layout(xp, channels_last, real, lambda planes: pool(xp, planes, **attrs))
        return _quantized_like(xp, x, y, y_scale, y_zero_point)


_register_pool("com.microsoft.QLinearAveragePool", average_pool)
_register_pool("com.microsoft.QLinearGlobalAveragePool", global_average_pool)


@kernel("com.microsoft.NhwcMaxPool")
def nhwc_max_pool(xp: Namespace, x: Array, **attrs: Any) -> Array:
    return _in_layout(xp, True, x, lambda planes: max_pool(xp, planes, **attrs))


@kernel("com.microsoft.QLinearConv", widen=False)
def qlinear_conv_in_layout(xp: Namespace, x: Array, *operands: Array, channels_last: int = 0, **attrs: Any) -> Array:
    return _in_layout(xp, channels_last, x, lambda planes: qlinear_conv(xp, planes, *operands, **attrs))


@kernel("com.microsoft.QAttention")
def quantized_attention(
    xp: Namespace,
    x: Array,
    weight: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask_index: Array | None = None,
    x_zero_point: Array | None = None,
    weight_zero_point: Array | None = None,
    past: Array | None = None,
    *,
    n_outputs: int = 1,
    **attrs: Any,
) -> tuple[Array, ...]:
    projected = matmul_integer_to_float(xp, x, weight, x_scale, weight_scale, x_zero_point, weight_zero_point)
    return packed_attention(xp, projected, bias, mask_index, past, None, n_outputs=n_outputs, **attrs)


@kernel("com.microsoft.QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    xp: Namespace, input_ids: Array, segment_ids: Array | None, *operands: Array | None, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    """`operands` are the three embeddings, gamma and beta; a mask; the scales of those five; their zero points."""
    tables, mask, scales, zero_points = operands[:5], operands[5], operands[6:11], operands[11:]
    reals: list[Any] = [
        None if table is None else dequantize_linear(xp, table, scale, zero_point)
        for table, scale, zero_point in zip(tables, scales, zero_points, strict=True)
    ]
    word, position, segment, gamma, beta = reals
    return embed_layer_normalization(
        xp, input_ids, segment_ids, word, position, segment, gamma, beta, mask, epsilon=epsilon
    )[:2]


@kernel("com.microsoft.DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None,
    sequence_lens: Array | None,
    initial_h: Array | None,
    initial_c: Array | None,
    p: Array | None,
    w_scale: Array,
    w_zero_point: Array,
    r_scale: Array,
    r_zero_point: Array,
    **attrs: Any,
) -> tuple[Array, ...]:
    """The weights are transposed. The input is quantized as a whole, and the hidden state anew at each step."""
    if sequence_lens is not None and (sequence_lens != len(x)).any():
        raise Unsupported  # The range of a step would hang on what is left in the rows that have ended.

    def project(index: int, inputs: Array) -> Array:
        return dynamic_quantize_matmul(xp, inputs, w[index], w_scale[index], w_zero_point[index])

    def recur(index: int, hidden: Array) -> Array:
        return dynamic_quantize_matmul(xp, hidden, r[index], r_scale[index], r_zero_point[index])

    sizes = len(r), r.shape[1]
    return lstm_by(xp, project, recur, sizes, x, b, sequence_lens, initial_h, initial_c, p, **attrs)
