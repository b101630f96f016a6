"""Edges at which torch's releases disagree. Kernels follow the installed one, since that is the reference."""

from functools import cache

import torch


@cache
def float8_saturates() -> bool:
    """Otherwise what is too large for float8_e4m3fn, which has no infinity, becomes NaN."""
    return bool(_float32(1e9).to(torch.float8_e4m3fn).float().isfinite())


@cache
def negative_zero_has_an_angle() -> bool:
    return bool(_float32(-0.0).angle())


def _float32(number: float) -> torch.Tensor:
    return torch.tensor(number, dtype=torch.float32, device="cpu")
