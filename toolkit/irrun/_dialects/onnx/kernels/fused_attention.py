"""ONNX Runtime's attention ops, in terms of the standard ones."""

from __future__ import annotations

from typing import Any

from ...maths.contraction import matmul
from ...maths.windows import pad
from ...registry import Array, Namespace, Unsupported, kernel
from .attention import attention, merge_heads, rotary_embedding, split_heads


@kernel("com.microsoft.RotaryEmbedding")
def rotary(
    xp: Namespace,
    x: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    if is_packed_batching or scale != 1:
        raise Unsupported
    if position_ids.ndim < 2:  # Only the first position is given.
        position_ids = position_ids.item() + xp.arange(x.shape[-2])[None]
    rotated = rotary_embedding_dim or 2 * cos_cache.shape[1]
    cos, sin, heads = cos_cache[:, : rotated // 2], sin_cache[:, : rotated // 2], num_heads or x.shape[-1] // rotated
    return rotary_embedding(
        xp, x, cos, sin, position_ids, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotated
    )


@kernel("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    xp: Namespace,
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    key_padding_mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_sequence_length: Array | None = None,
    cache_indirection: Array | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
    n_outputs: int = 1,
) -> tuple[Array, ...]:
    if key is None or value is None or past_sequence_length is not None or cache_indirection is not None:
        raise Unsupported
    if n_outputs > 3 or (unidirectional and key.shape[-2] != query.shape[1]):
        raise Unsupported
    if bias is not None:
        query_bias, key_bias, value_bias = xp.split(bias, (query.shape[2], 2 * query.shape[2]))
        query = query + query_bias
        if key.ndim == 3:  # One that is split into heads is a cache, and has its bias in it.
            key, value = key + key_bias, value + value_bias
    if key_padding_mask is not None:
        keys = key.shape[-2] + (0 if past_key is None else past_key.shape[2])
        padding = xp.where(_attended(xp, key_padding_mask, len(query), keys), 0, mask_filter_value).astype(query.dtype)
        attention_bias = padding if attention_bias is None else attention_bias + padding
    return attention(
        xp,
        query,
        key,
        value,
        attention_bias,
        past_key,
        past_value,
        is_causal=unidirectional,
        kv_num_heads=num_heads,
        q_num_heads=num_heads,
        scale=scale or None,
    )[:3]


def _attended(xp: Namespace, mask: Array, batch: int, keys: int) -> Array:
    """From flags, or from each sequence's end and perhaps then its start."""
    if mask.ndim in (2, 3):
        return mask.reshape(batch, 1, -1, mask.shape[-1]) > 0
    if mask.shape not in ((batch,), (2 * batch,)):
        raise Unsupported
    ends, *starts = mask.reshape(-1, batch, 1, 1, 1)
    return (xp.arange(keys) < ends) & (xp.arange(keys) >= (starts[0] if starts else 0))


@kernel("com.microsoft.Attention")
def projected_attention(
    xp: Namespace,
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask_index: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    *,
    n_outputs: int = 1,
    **attrs: Any,
) -> tuple[Array, ...]:
    projected = matmul(xp, x, weights)
    return packed_attention(xp, projected, bias, mask_index, past, attention_bias, n_outputs=n_outputs, **attrs)


def packed_attention(
    xp: Namespace,
    projected: Array,
    bias: Array | None,
    mask_index: Array | None,
    past: Array | None,
    attention_bias: Array | None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: tuple[int, ...] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    n_outputs: int = 1,
    **others: Any,
) -> tuple[Array, ...]:
    """Attention on the queries, keys and values that lie side by side in `projected`."""
    if do_rotary or past_present_share_buffer or others:
        raise Unsupported
    size = qkv_hidden_sizes[0] if qkv_hidden_sizes else projected.shape[2] // 3
    query, key, value = xp.split(projected, (size, 2 * size), 2)
    past_key, past_value = (None, None) if past is None else past
    y, *present = multi_head_attention(
        xp,
        query,
        key,
        value,
        bias,
        mask_index,
        attention_bias,
        past_key,
        past_value,
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return (y, xp.stack(present)) if n_outputs > 1 else (y,)


@kernel("com.microsoft.GroupQueryAttention")
def group_query_attention(
    xp: Namespace,
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    seqlens_k: Array,
    total_sequence_length: Array,
    cos_cache: Array | None = None,
    sin_cache: Array | None = None,
    *others: Array | None,
    kv_num_heads: int,
    num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> tuple[Array, ...]:
    """The cache is a buffer: the new keys and values go after each sequence's own past."""
    length, total, ends = query.shape[1], total_sequence_length.item(), seqlens_k.reshape(-1) + 1
    is_padded_prompt = length == total and (ends != total).any()
    if smooth_softmax == 1 or is_padded_prompt or any(other is not None for other in others):
        raise Unsupported
    if key is None or value is None:
        packed = split_heads(query, num_heads + 2 * kv_num_heads)
        q, k, v = xp.split(packed, (num_heads, num_heads + kv_num_heads), 1)
    else:
        q, k, v = split_heads(query, num_heads), split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    if ((ends < length) | (ends > total)).any():
        raise ValueError(f"seqlens_k must lie between {length - 1} and {total - 1}")
    positions = (ends - length)[:, None] + xp.arange(length)
    if do_rotary:
        q, k = (rotary(xp, each, positions, cos_cache, sin_cache, interleaved=rotary_interleaved) for each in (q, k))
    present = []
    for past, new in ((past_key, k), (past_value, v)):
        past = new[:, :, :0] if past is None else past
        cache = pad(xp, past, (0, 0), (max(total - past.shape[2], 0), 0))
        cache = xp.where(xp.arange(cache.shape[2])[:, None] < ends.reshape(-1, 1, 1, 1), cache, 0)
        cache[xp.arange(len(new))[:, None], :, positions] = new.swapaxes(1, 2)
        present.append(cache)
    window = local_window_size - 1 if local_window_size > 0 else -1
    y, *_ = attention(
        xp,
        q,
        present[0],
        present[1],
        nonpad_kv_seqlen=ends,
        is_causal=1,
        left_window_size=window,
        scale=scale or None,
        softcap=softcap,
    )
    return merge_heads(y), *present
