"""How far a result at low precision is from the one at full precision."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ..._graph.types import is_inexact
from .masks import Masks


class Error(NamedTuple):
    """`size` is relative to the whole tensor, and infinite if any element is newly not finite."""

    size: float = 0.0
    overflows: int = 0
    nans: int = 0
    underflows: int = 0


def measure(
    low: Sequence[np.ndarray],
    full: Sequence[np.ndarray],
    dtype: np.dtype,
    masks: Masks,
    excused: Sequence[np.ndarray] | None = None,
) -> Error:
    """The worst of the float results. An op that has none is judged by the share of its elements that change."""
    if [each.shape for each in low] != [each.shape for each in full]:
        return Error(math.inf)
    pairs = [(ours, theirs) for ours, theirs in zip(low, full, strict=True) if is_inexact(theirs.dtype)]
    if not pairs:
        return Error(max((float(np.mean(a != b)) for a, b in zip(low, full, strict=True) if a.size), default=0.0))
    errors = [_of_floats(*pair, dtype, masks, excused[i] if excused else None) for i, pair in enumerate(pairs)]
    sizes, *counts = zip(*errors, strict=True)
    return Error(max(sizes), *map(sum, counts))


def _of_floats(low: np.ndarray, full: np.ndarray, dtype: np.dtype, masks: Masks, excused: np.ndarray | None) -> Error:
    masked = masks.of(full)
    counted = np.isfinite(full) & ~masked
    if excused is not None:
        counted = counted & ~excused
    nans = int(np.count_nonzero(np.isnan(low) & (counted | masked)))
    wide = np.complex128 if full.dtype.kind == "c" else np.float64
    ours, theirs = (each[counted].astype(wide) for each in (low, full))
    overflows = int(np.count_nonzero(np.isinf(ours)))
    lost = np.abs(theirs[ours == 0])
    underflows = int(np.count_nonzero((lost > 0) & (lost < float(ml_dtypes.finfo(dtype).smallest_subnormal))))
    if nans or overflows:
        return Error(math.inf, overflows, nans, underflows)
    distance = float(np.linalg.norm(ours - theirs))
    return Error(distance and distance / float(np.linalg.norm(theirs) or distance), 0, 0, underflows)
