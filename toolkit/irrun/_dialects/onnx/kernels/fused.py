"""The fused and quantized ops that ONNX Runtime's optimizers and quantizers leave in a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...maths.contraction import matmul
from ...maths.normalization import mean
from ...maths.special import gelu, library
from ...registry import Array, Namespace, Unsupported, kernel
from .convolution import conv
from .normalization import layer_normalization, simplified_layer_normalization
from .quantization import centered_product, dequantize_linear, dynamic_quantize_linear, quantize_linear
from .recurrent import named_activations


def _total(first: Array, *others: Array | None) -> Array:
    return sum((other for other in others if other is not None), first)


@kernel("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def bias_gelu(xp: Namespace, x: Array, bias: Array | None = None) -> Array:
    return gelu(xp, _total(x, bias), tanh=False)


@kernel("com.microsoft.FastGelu")
def fast_gelu(xp: Namespace, x: Array, bias: Array | None = None) -> Array:
    return gelu(xp, _total(x, bias), tanh=True)


@kernel("com.microsoft.QuickGelu")
def quick_gelu(xp: Namespace, x: Array, *, alpha: float = 1.702) -> Array:
    return x * library(xp).expit(alpha * x)


@kernel("com.microsoft.FusedMatMul")
def fused_matmul(
    xp: Namespace,
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    def arranged(x: Array, transposed: int, batch_transposed: int) -> Array:
        x = xp.moveaxis(x, 0, -2) if batch_transposed else x
        return x.swapaxes(-1, -2) if transposed and x.ndim > 1 else x

    return alpha * matmul(xp, arranged(a, transA, transBatchA), arranged(b, transB, transBatchB))


def _activate(xp: Namespace, x: Array, name: str, parameters: Sequence[float]) -> Array:
    if name == "Clip":
        return xp.clip(x, *parameters)
    if name == "HardSwish":
        return x * xp.clip(x / 6 + 0.5, 0, 1)
    return named_activations(xp, [name], parameters[:1], parameters[1:])[0](x) if name else x


@kernel("com.microsoft.FusedConv")
def fused_conv(
    xp: Namespace,
    x: Array,
    w: Array,
    b: Array | None = None,
    z: Array | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attrs: Any,
) -> Array:
    return _activate(xp, _total(conv(xp, x, w, b, **attrs), z), activation, activation_params)


@kernel("com.microsoft.FusedGemm")
def fused_gemm(
    xp: Namespace,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    y = _total(fused_matmul(xp, a, b, alpha=alpha, transA=transA, transB=transB), c if c is None else beta * c)
    if activation_alpha is None and activation_beta is not None:
        raise Unsupported
    return _activate(xp, y, activation, [each for each in (activation_alpha, activation_beta) if each is not None])


def _wide_total(xp: Namespace, first: Array, *others: Array | None) -> Array:
    return _total(first.astype(xp.float64 if first.dtype == xp.float64 else xp.float32, copy=False), *others)


@kernel("com.microsoft.SkipLayerNormalization", widen=False)
def skip_layer_normalization(
    xp: Namespace,
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    total = _wide_total(xp, x, skip, bias)
    y, average, inverse = layer_normalization(xp, total, gamma, beta, epsilon=epsilon)
    return y.astype(x.dtype, copy=False), average, inverse, total.astype(x.dtype, copy=False)


@kernel("com.microsoft.SkipSimplifiedLayerNormalization", widen=False)
def skip_simplified_layer_normalization(
    xp: Namespace, x: Array, skip: Array, gamma: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    total = _wide_total(xp, x, skip, bias)
    y, inverse = simplified_layer_normalization(xp, total, gamma, epsilon=epsilon)
    return y, xp.zeros_like(inverse), inverse, total.astype(x.dtype, copy=False)


@kernel("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(
    xp: Namespace,
    input_ids: Array,
    segment_ids: Array | None,
    word_embedding: Array,
    position_embedding: Array,
    segment_embedding: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # Says only whether the second result is wanted.
) -> tuple[Array, Array, Array]:
    positions = position_embedding[xp.arange(input_ids.shape[1]) if position_ids is None else position_ids]
    segments = None if segment_ids is None or segment_embedding is None else segment_embedding[segment_ids]
    total = _total(word_embedding[input_ids], positions, segments)
    lengths = xp.zeros(len(input_ids), xp.int32) if mask is None else (mask == 1).sum(1, dtype=xp.int32)
    return layer_normalization(xp, total, gamma, beta, epsilon=epsilon)[0], lengths, total


def _unpacked(xp: Namespace, packed: Array, rows: int, bits: int) -> Array:
    """Each row's bytes as fields of `bits`, the lowest first."""
    fields = packed.reshape(rows, -1, 1) >> xp.arange(0, 8, bits, dtype=xp.uint8)
    return (fields & (2**bits - 1)).reshape(rows, -1)


@kernel("com.microsoft.MatMulNBits")
def matmul_n_bits(
    xp: Namespace,
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,  # Allows less precision, and never demands it.
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Array:
    if bits not in (2, 4, 8) or weight_prepacked:
        raise Unsupported
    blocks = xp.arange(K) // block_size if g_idx is None else g_idx[:K]
    weight = _unpacked(xp, b, N, bits)[:, :K].astype(a.dtype)
    if zero_points is None:
        weight -= 2 ** (bits - 1)
    else:
        is_packed = zero_points.dtype == xp.uint8
        weight -= xp.take(_unpacked(xp, zero_points, N, bits) if is_packed else zero_points.reshape(N, -1), blocks, 1)
    weight *= xp.take(scales.reshape(N, -1), blocks, 1)
    return _total(matmul(xp, a, weight.T), bias)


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
    return _total(product * a_scale * b_scale, bias).astype(a_scale.dtype)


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
    y = (_total(product, c) * alpha * a_scale * b_scale).astype(a_scale.dtype)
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


@kernel("com.microsoft.QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    xp: Namespace,
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    *,
    channels_last: int = 0,
) -> Array:
    axes = tuple(range(1, x.ndim - 1) if channels_last else range(2, x.ndim))
    return _quantized_like(
        xp, x, mean(xp, dequantize_linear(xp, x, x_scale, x_zero_point), axes), y_scale, y_zero_point
    )
