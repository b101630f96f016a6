"""Tensors on a grid of integers: putting them there and back, and moving them by a step."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._dialects.quantization import Grid
from ..._graph.types import is_integer

Key = tuple[float, float]  # A scale and a zero point.


def key_of(grid: Grid) -> Key:
    """What is equal for two grids of one scale each, if they read the same integers as the same numbers."""
    return float(np.float32(grid.step)), grid.zero_point.item()


def decoded(codes: np.ndarray, grid: Grid) -> np.ndarray:
    return (codes.astype(np.float64) - grid.zero_point.item()) * grid.step


def encoded(values: np.ndarray, grid: Grid, dtype: np.dtype) -> np.ndarray:
    return _stored(_nearest(_in_steps(values, grid), grid), grid, dtype)


def encoded_badly(values: np.ndarray, grid: Grid, dtype: np.dtype, rng: np.random.Generator | None) -> np.ndarray:
    """`encoded`, with each element moved by at least what rounding and clipping took from it.

    Without `rng` all move against their own errors, which shows what those do if they add up. With it, either way.
    """
    exact = _in_steps(values, grid)
    codes = _nearest(exact, grid)
    error = exact - (codes - grid.zero_point.item())
    move = np.copysign(np.ceil(np.abs(error)), error)
    if rng is not None:
        move *= rng.choice(np.array([-1, 1], np.float32), move.shape)
    fits = (grid.least <= codes + move) & (codes + move <= grid.most)
    return _stored(np.where(fits, codes + move, codes - move), grid, dtype)


def dithered(codes: np.ndarray, rng: np.random.Generator, packed_bits: int = 8) -> np.ndarray:
    """The codes, with half of them moved to a neighbour. A byte may hold several of `packed_bits` each."""
    lowest_bits = sum(1 << shift for shift in range(0, 8, packed_bits))
    flips = rng.integers(256, size=codes.shape, dtype=np.uint8) & lowest_bits
    if codes.itemsize > 1:
        return codes ^ flips.astype(codes.dtype)
    moved = (codes.view(np.uint8) ^ flips).view(codes.dtype)
    return moved if is_integer(codes.dtype) else np.where(np.isfinite(moved), moved, codes)


def _in_steps(values: np.ndarray, grid: Grid) -> np.ndarray:
    return np.nan_to_num(values.astype(np.float64) / grid.step)


def _nearest(steps: np.ndarray, grid: Grid) -> np.ndarray:
    return np.clip(np.rint(steps) + grid.zero_point.item(), grid.least, grid.most)


def _stored(codes: Any, grid: Grid, dtype: np.dtype) -> np.ndarray:
    return np.asarray(np.clip(codes, grid.least, grid.most)).astype(np.int32).astype(dtype)
