"""Softmax and scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...maths import normalization
from ...maths.contraction import matmul
from ...registry import Array, Namespace, kernel
from ...results import widen
from .dropout import drop
from .promotion import cast


def _register(function: Callable[..., Array], with_dtype: tuple[str, ...], *native: str) -> None:
    @kernel(*with_dtype)
    def softmax(xp: Namespace, self: Array, dim: int, dtype: Any = None) -> Array:
        operand = self if dtype is None else widen(cast(xp, self, dtype))
        return function(xp, xp.atleast_1d(operand), dim).reshape(self.shape)

    @kernel(*native)
    def native_softmax(xp: Namespace, self: Array, dim: int, half_to_float: bool) -> Array:
        return softmax(xp, self, dim)


_register(normalization.softmax, ("aten.softmax.int", "aten.special_softmax.default"), "aten._softmax.default")
_register(
    normalization.log_softmax, ("aten.log_softmax.int", "aten.special_log_softmax.default"), "aten._log_softmax.default"
)
_register(normalization.safe_softmax, ("aten._safe_softmax.default",))


@kernel("aten._softmax_backward_data.default")
def softmax_backward(xp: Namespace, grad_output: Array, output: Array, dim: int, input_dtype: Any) -> Array:
    return output * (grad_output - (grad_output * output).sum(dim if output.ndim else None, keepdims=True))


@kernel("aten._log_softmax_backward_data.default")
def log_softmax_backward(xp: Namespace, grad_output: Array, output: Array, dim: int, input_dtype: Any) -> Array:
    return grad_output - xp.exp(output) * grad_output.sum(dim if output.ndim else None, keepdims=True)


def _share_heads(xp: Namespace, query: Array, *others: Array) -> list[Array]:
    """Grouped-query attention: consecutive query heads use the same key and value head."""
    heads = query.shape[-3]
    return [each if each.shape[-3] in (1, heads) else xp.repeat(each, heads // each.shape[-3], -3) for each in others]


def _scores(xp: Namespace, query: Array, key: Array, mask: Array | None, is_causal: bool, scale: float | None) -> Array:
    scores = matmul(xp, query, key.swapaxes(-1, -2))
    scores *= max(query.shape[-1], 1) ** -0.5 if scale is None else scale
    if is_causal:  # Aligned with the top left corner, also when there are more keys than queries.
        scores = xp.where(xp.tri(*scores.shape[-2:], dtype=bool), scores, -math.inf)
    if mask is not None:
        additive = xp.where(mask, 0, -math.inf) if mask.dtype.kind == "b" else mask
        scores = scores + additive.astype(scores.dtype, copy=False)
    return scores


@kernel("aten.scaled_dot_product_attention.default", random=True)
def scaled_dot_product_attention(
    xp: Namespace,
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None,
    dropout_p: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
    rng: Any,
) -> Array:
    if enable_gqa:
        key, value = _share_heads(xp, query, key, value)
    weights = normalization.safe_softmax(xp, _scores(xp, query, key, attn_mask, is_causal, scale), -1)
    return matmul(xp, drop(xp, weights, dropout_p, rng)[0] if dropout_p else weights, value)


@kernel("aten._scaled_dot_product_flash_attention_for_cpu.default")
def flash_attention_for_cpu(
    xp: Namespace,
    query: Array,
    key: Array,
    value: Array,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Array | None,
    scale: float | None,
) -> tuple[Array, Array]:
    key, value = _share_heads(xp, query, key, value)
    scores = _scores(xp, query, key, attn_mask, is_causal, scale)
    peak = scores.max(-1)
    logsumexp = xp.where(peak == -math.inf, 0, peak + xp.log(xp.exp(scores - peak[..., None]).sum(-1)))
    return matmul(xp, normalization.safe_softmax(xp, scores, -1), value), logsumexp


@kernel("aten._scaled_dot_product_flash_attention_for_cpu_backward.default")
def flash_attention_for_cpu_backward(
    xp: Namespace,
    grad: Array,
    query: Array,
    key: Array,
    value: Array,
    out: Array,
    logsumexp: Array,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Array | None,
    scale: float | None,
) -> tuple[Array, Array, Array]:
    def by_shared_head(gradient: Array) -> Array:
        return gradient.reshape(*key.shape[:2], -1, *gradient.shape[2:]).sum(2)

    keys, values = _share_heads(xp, query, key, value)
    weights = xp.exp(_scores(xp, query, keys, attn_mask, is_causal, scale) - logsumexp[..., None])
    grad_scores = weights * (matmul(xp, grad, values.swapaxes(-1, -2)) - (grad * out).sum(-1, keepdims=True))
    grad_scores *= max(query.shape[-1], 1) ** -0.5 if scale is None else scale
    grad_key, grad_value = matmul(xp, grad_scores.swapaxes(-1, -2), query), matmul(xp, weights.swapaxes(-1, -2), grad)
    return matmul(xp, grad_scores, keys), by_shared_head(grad_key), by_shared_head(grad_value)
