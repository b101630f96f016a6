"""Whether a value is off by no more than quantization makes it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ..._graph.types import is_inexact
from ..metrics import distance, magnitude, typical
from ..tolerance import plain_tolerance

_PEAK = 4
_BULK = 1.25  # A probe moves numbers about two and a half times as far as rounding does.
_PROBES = (1, 4, 16)  # After so many, the errors are looked at again.
_HOPELESS = 3
_FEW = 256


def unexplained(actual: np.ndarray, expected: np.ndarray, step: float, floats: np.dtype) -> np.ndarray:
    """Each element's error past `step`, and past the rounding of the program's narrowest `floats`."""
    error = distance(actual, expected) - step
    if is_inexact(expected.dtype):
        rtol, floor = max(plain_tolerance(floats), plain_tolerance(expected.dtype))
        usual = typical(expected)
        error -= rtol * (magnitude(expected) + usual) + floor * min(usual or 1, 1)
    return np.maximum(error, 0)


def noise_covering(errors: np.ndarray, probes: Iterator[np.ndarray]) -> float | None:
    """The largest of the noise that `probes` show, if that accounts for the `errors`."""
    if not errors.any():
        return 0.0
    if np.isinf(errors).any():
        return None
    first = np.square(np.nan_to_num(next(probes), posinf=0))
    total = first
    for done, count in itertools.pairwise((1, *_PROBES)):
        for probe in itertools.islice(probes, count - done):
            total = total + np.square(np.nan_to_num(probe, posinf=0))
        squares = np.maximum(first, total / count) if first.mean() > total.mean() / count else total / count
        noise = _smoothed(squares)
        ratios = np.divide(errors, noise, out=np.where(errors > 0, np.inf, 0), where=noise > 0)
        excess = max(float(ratios.max()) / _PEAK, _rms(errors) / (_BULK * float(np.sqrt(squares.mean())) or 1e-300))
        if excess <= 1:
            return float(noise.max())
        if excess > _HOPELESS and errors.size > _FEW and count > 1:
            break
    return None


def _smoothed(squares: np.ndarray) -> np.ndarray:
    """The noise at each element. One probe may be small there by luck, so its rows and channels count too."""
    if not (overall := float(squares.mean())):
        return squares
    likely = np.asarray(overall)
    for axis in range(squares.ndim):
        others = tuple(each for each in range(squares.ndim) if each != axis)
        likely = likely * np.maximum(squares.mean(others, keepdims=True) / overall, 1)
    return np.sqrt(np.maximum(squares, likely))


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
