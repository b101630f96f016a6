"""The fused ops that ONNX Runtime's optimizers leave in a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...maths.contraction import matmul
from ...maths.special import gelu, library
from ...registry import Array, Namespace, Unsupported, kernel
from .convolution import conv
from .normalization import layer_normalization, simplified_layer_normalization
from .recurrent import named_activations


def total_of(first: Array, *others: Array | None) -> Array:
    """The sum of the operands that are given."""
    return sum((other for other in others if other is not None), first)


@kernel("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def bias_gelu(xp: Namespace, x: Array, bias: Array | None = None) -> Array:
    return gelu(xp, total_of(x, bias), tanh=False)


@kernel("com.microsoft.FastGelu")
def fast_gelu(xp: Namespace, x: Array, bias: Array | None = None) -> Array:
    return gelu(xp, total_of(x, bias), tanh=True)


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
    return _activate(xp, total_of(conv(xp, x, w, b, **attrs), z), activation, activation_params)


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
    y = total_of(fused_matmul(xp, a, b, alpha=alpha, transA=transA, transB=transB), c if c is None else beta * c)
    if activation_alpha is None and activation_beta is not None:
        raise Unsupported
    return _activate(xp, y, activation, [each for each in (activation_alpha, activation_beta) if each is not None])


def _wide_total(xp: Namespace, first: Array, *others: Array | None) -> Array:
    return total_of(first.astype(xp.float64 if first.dtype == xp.float64 else xp.float32, copy=False), *others)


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
    total = total_of(word_embedding[input_ids], positions, segments)
    lengths = xp.zeros(len(input_ids), xp.int32) if mask is None else (mask == 1).sum(1, dtype=xp.int32)
    return layer_normalization(xp, total, gamma, beta, epsilon=epsilon)[0], lengths, total
