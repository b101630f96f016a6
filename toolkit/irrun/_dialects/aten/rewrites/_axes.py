"""Slicing, padding and counting along one axis, for the rewrites of windows and of data-moving ops."""

from __future__ import annotations

import torch
import torch.nn.functional as F


def padded(x: torch.Tensor, axis: int, before: int, after: int, value: float = 0) -> torch.Tensor:
    """`x` with `value` added at the ends of an axis. A negative count cuts."""
    if isinstance(before, int) and isinstance(after, int) and before == after == 0:
        return x
    return F.pad(x, [0, 0] * (x.ndim - 1 - axis % x.ndim) + [before, after], value=value)


def spread(x: torch.Tensor, axis: int, step: int) -> torch.Tensor:
    """`x` with `step - 1` zeros after each element of an axis."""
    if step == 1:
        return x
    axis %= x.ndim
    return padded(x.unsqueeze(axis + 1), axis + 1, 0, step - 1).flatten(axis, axis + 1)


def widened(x: torch.Tensor) -> torch.Tensor:
    """Narrow floats as float32, in which ops accumulate them."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def cast(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return x if x.dtype == dtype else x.to(dtype)
