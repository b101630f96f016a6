"""Elementwise ops."""

from __future__ import annotations

from typing import Any

from ..registry import Array, Namespace, kernel
from .promotion import cast, promote


@kernel("aten.add.Tensor", "aten.add.Scalar")
def add(xp: Namespace, x: Array, other: Any, alpha: Any = 1) -> Array:
    x, other = promote(xp, x, other)
    return x + (other if alpha == 1 else other * cast(xp, alpha, x.dtype))
