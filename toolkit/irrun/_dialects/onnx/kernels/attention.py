"""Attention, and the rotation of its queries and keys."""

from __future__ import annotations

import math

from ...._formats.onnx.types import dtype_of
from ...maths.contraction import matmul
from ...maths.normalization import safe_softmax
from ...maths.windows import pad
from ...registry import Array, Namespace, kernel


def split_heads(x: Array, heads: int | None) -> Array:
    """[batch, sequence, heads * size] as [batch, heads, sequence, size], unless it is that already."""
    if x.ndim == 4:
        return x
    if not heads:
        raise ValueError("a 3-D input needs its number of heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    batch, heads, length, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * size)


@kernel("onnx.Attention")
def attention(
    xp: Namespace,
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    nonpad_kv_seqlen: Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> tuple[Array, Array, Array, Array]:
    query, key, value = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    length, offset = query.shape[2], 0  # How many keys precede the first query.
    if past_key is not None or past_value is not None:
        if past_key is None or past_value is None:
            raise ValueError("past_key and past_value must be given together")
        key, value = xp.concatenate((past_key, key), 2), xp.concatenate((past_value, value), 2)
        offset = past_key.shape[2]
    keys = xp.arange(key.shape[2])
    conditions = []
    if nonpad_kv_seqlen is not None:
        conditions.append(keys < nonpad_kv_seqlen.reshape(-1, 1, 1, 1))
        offset = nonpad_kv_seqlen.reshape(-1, 1, 1, 1) - length
    ahead = keys - (xp.arange(length)[:, None] + offset)
    if is_causal or right_window_size >= 0:
        conditions.append(ahead <= (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        conditions.append(ahead >= -left_window_size)
    bias = _bias(xp, attn_mask, conditions, len(keys), query.dtype)

    factor = 1 / math.sqrt(query.shape[3]) if scale is None else scale
    scores = _grouped_matmul(xp, query * factor, key.swapaxes(2, 3))
    capped = softcap * xp.tanh(scores / softcap) if softcap > 0 else scores
    biased = capped if bias is None else capped + bias
    in_double = softmax_precision and dtype_of(softmax_precision) == xp.float64
    weights = safe_softmax(xp, biased.astype(xp.float64) if in_double else biased, -1)
    if bias is not None and (unattended := (bias == -math.inf).all(-1, keepdims=True)).any():
        weights = xp.where(unattended, 0, weights)  # Even where a score is NaN or infinite.
    weights = weights.astype(query.dtype, copy=False)
    y = _grouped_matmul(xp, weights, value).astype(query.dtype, copy=False)
    return merge_heads(y) if q.ndim == 3 else y, key, value, (scores, capped, biased, weights)[qk_matmul_output_mode]


def _bias(xp: Namespace, mask: Array | None, conditions: list[Array], keys: int, dtype: object) -> Array | None:
    """What to add to the scores: the mask, and -inf wherever a condition fails."""
    bias = None
    if mask is not None:
        bias = (xp.where(mask, 0, -math.inf) if mask.dtype == bool else mask).astype(dtype, copy=False)
        bias = pad(xp, xp.atleast_1d(bias), (0,), (max(keys - bias.shape[-1], 0) if bias.ndim else 0,), -math.inf)
    for allowed in conditions:
        bias = xp.where(allowed, xp.zeros((), dtype) if bias is None else bias, -math.inf)
    return bias


def _grouped_matmul(xp: Namespace, lhs: Array, rhs: Array) -> Array:
    """Adjacent heads of `lhs` share a head of `rhs`."""
    batch, heads, length, size = lhs.shape
    if heads % rhs.shape[1]:
        raise ValueError(f"{heads} query heads cannot share {rhs.shape[1]} key and value heads")
    rows = lhs.reshape(batch, rhs.shape[1], heads // rhs.shape[1] * length, size)
    return matmul(xp, rows, rhs).reshape(batch, heads, length, rhs.shape[3])


@kernel("onnx.RotaryEmbedding")
def rotary_embedding(
    xp: Namespace,
    x: Array,
    cos_cache: Array,
    sin_cache: Array,
    position_ids: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = split_heads(x, num_heads)
    end = rotary_embedding_dim or heads.shape[3]
    if cos_cache.shape[-1] != end // 2:
        raise ValueError(f"rotating {end} elements takes {end // 2} angles, not {cos_cache.shape[-1]}")
    cos, sin = ((cache if position_ids is None else cache[position_ids])[:, None] for cache in (cos_cache, sin_cache))
    real, imaginary = (slice(0, end, 2), slice(1, end, 2)) if interleaved else (slice(end // 2), slice(end // 2, end))
    result = heads.copy()
    result[..., real] = cos * heads[..., real] - sin * heads[..., imaginary]
    result[..., imaginary] = sin * heads[..., real] + cos * heads[..., imaginary]
    return merge_heads(result) if x.ndim == 3 else result


@kernel("onnx.LinearAttention", widen=False)
def linear_attention(
    xp: Namespace,
    query: Array,
    key: Array,
    value: Array,
    past_state: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,  # Only a hint.
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
    n_outputs: int = 2,
) -> tuple[Array, ...]:
    gated, delta = update_rule.startswith("gated"), update_rule.endswith("delta")
    if (gated, delta) != (decay is not None, beta is not None):
        raise ValueError(f"the decay and beta that are given do not suit the update_rule {update_rule!r}")
    heads = v_num_heads or kv_num_heads
    operands = (query, q_num_heads), (key, kv_num_heads), (value, heads)
    q, k, v = (split_heads(each.astype(xp.float32), count) for each, count in operands)
    q, k = (xp.repeat(each, heads // kv_num_heads, 1) for each in (q, k))
    q *= scale or 1 / math.sqrt(q.shape[3])
    state = xp.zeros((len(q), heads, k.shape[3], v.shape[3]), query.dtype) if past_state is None else past_state
    state_type, state, length = state.dtype, state.astype(xp.float32), q.shape[2]
    gates = None if decay is None else xp.exp(split_heads(decay.astype(xp.float32), heads))
    output = xp.empty((*q.shape[:3], v.shape[3]), query.dtype)
    states = xp.empty((len(q), length if n_outputs > 2 else 0, *state.shape[1:]), state_type)
    for t in range(length):
        if gates is not None:
            state *= gates[:, :, t, :, None]
        update = v[:, :, t, None]
        if beta is not None:
            update = beta[:, t, :, None, None].astype(xp.float32) * (update - k[:, :, t, None] @ state)
        state += k[:, :, t, :, None] * update
        output[:, :, t] = _grouped_matmul(xp, q[:, :, t, None], state)[:, :, 0]
        if n_outputs > 2:
            states[:, t] = state
    return merge_heads(output), state.astype(state_type), states
