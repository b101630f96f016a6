"""Attention as two products and a softmax that gives zeros to a query that sees no key."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast, positions, widened
from ._numbers import constant, is_empty, is_fixed
from .activations import safe_softmax_of


def repeated_heads(x: Tensor, heads: int) -> Tensor:
    """Each head of keys or values once for every head of queries in its group."""
    if x.shape[-3] == heads:
        return x
    return torch.cat([x.unsqueeze(-3)] * (heads // x.shape[-3]), -3).flatten(-4, -3)


@rewrite("written as two products and a softmax", "aten.scaled_dot_product_attention.default")
def attention_by_products(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p or is_empty(key) or (scale is None and not is_fixed(query.shape[-1])):
        return NotImplemented
    dtype, query, key, value = query.dtype, widened(query), widened(key), widened(value)
    if enable_gqa:
        key, value = repeated_heads(key, query.shape[-3]), repeated_heads(value, query.shape[-3])
    scores = query @ key.transpose(-2, -1) * constant(query.shape[-1] ** -0.5 if scale is None else scale, query)
    if is_causal:
        is_seen = positions(key.shape[-2], key) <= positions(query.shape[-2], query).unsqueeze(1)
        scores = torch.where(is_seen, scores, -math.inf)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = torch.where(attn_mask, scores, -math.inf)
    elif attn_mask is not None:
        scores = scores + cast(attn_mask, scores.dtype)
    return cast(safe_softmax_of(scores, -1) @ value, dtype)
