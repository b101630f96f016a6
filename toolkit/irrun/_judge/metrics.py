"""How far one tensor is from another. Large ones are measured in slices, so that no float64 copy of them is made."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .._graph.storage import DeviceTensor, as_tensor
from .._graph.types import finfo, is_inexact

_SLICE = 1 << 15
_SLICE_ON_GPU = 1 << 24
_SAMPLE = 1 << 12
_DRAWS = np.random.default_rng(0).integers(1 << 62, size=_SAMPLE)
_MASKED = -9000
_EXPONENT = np.uint64(0x7FF << 52)


class Errors(NamedTuple):
    """The largest absolute error, at `worst`. `relative` and `ulps` measure a small value by the mean one."""

    error: float
    relative: float
    ulps: float
    snr: float
    bad: float
    worst: tuple[int, ...] | None


def measure(actual: np.ndarray, exact: np.ndarray, rtol: float = 0.0, floor: float = 0.0) -> Errors:
    """The errors of `actual`. `bad` is the share of elements further off than `rtol` and `floor` allow."""
    if actual.shape != exact.shape:
        return Errors(np.inf, np.inf, np.inf, -np.inf, 1.0, None)
    is_float = is_inexact(actual.dtype)
    usual = _mean_size(exact) if is_float else 1.0
    error = relative = ulps = noise = signal = 0.0
    bad = worst = 0
    with np.errstate(all="ignore"):
        for start, (ours, theirs) in slices(actual, exact):
            off, size = distance(ours, theirs), magnitude(theirs)
            signal += float(np.square(size).sum())
            if not (largest := float(off[place := int(off.argmax())])):
                continue
            if largest > error:
                error, worst = largest, start + place
            noise += float(np.square(off).sum())
            bad += int(np.count_nonzero(off > floor + rtol * (size + usual) if is_float else off))
            np.maximum(size, max(usual, np.finfo(np.float64).tiny), out=size)
            relative = max(relative, float((off / size).max()))
            ulps = max(ulps, float((off / _spacing(size, actual.dtype)).max()) if is_float else largest)
        snr = float(10 * np.log10(np.float64(signal) / noise)) if 0 < noise < np.inf else -np.inf if noise else np.inf
    index = index_of(worst, actual.shape) if error else None
    return Errors(error, relative, ulps, snr, bad / max(actual.size, 1), index)


def lean(actual: np.ndarray, expected: np.ndarray) -> int:
    """1 if on the whole the values are too large in magnitude, and -1 if they are too small."""
    with np.errstate(all="ignore"):
        return int(np.sign(sum((magnitude(a) - magnitude(b)).sum() for _, (a, b) in slices(actual, expected))))


def left_range(actual: np.ndarray, exact: np.ndarray) -> bool:
    """Whether some element has overflowed, or underflowed to zero."""
    return any(((magnitude(a) == 0) & (magnitude(b) > 0)).any() for _, (a, b) in slices(actual, exact))


def specials(array: np.ndarray) -> tuple[int, int]:
    """The numbers of NaNs and of infinities."""
    if not is_inexact(array.dtype):
        return 0, 0
    with np.errstate(all="ignore"):
        if np.isfinite(array).all():
            return 0, 0
        return int(np.isnan(array).sum()), int(np.isinf(array).sum())


def slices(*arrays: np.ndarray) -> Iterator[tuple[int, list[np.ndarray]]]:
    """Matching runs of elements in row-major order, each with its offset."""
    flat = [array.reshape(-1) for array in arrays]
    length = _SLICE_ON_GPU if any(isinstance(each, DeviceTensor) for each in flat) else _SLICE
    for start in range(0, flat[0].size, length):
        yield start, [each[start : start + length] for each in flat]


def distance(a: Any, b: Any) -> np.ndarray:
    """The absolute differences: zero where both are the same NaN or infinity, and infinite where only one is."""
    a, b = as_tensor(a), as_tensor(b)
    if a.dtype.hasobject or b.dtype.hasobject:
        return as_tensor(a != b, np.float64)
    off = as_tensor(np.abs(_wide(a) - _wide(b)))
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":  # Neighbours past 2**53 are one float.
        return as_tensor(np.maximum(off, a != b))
    if (unclear := np.isnan(off)).any():
        a, b = _wide(a), _wide(b)
        off = np.where(unclear, np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.inf), off)
    return off


def magnitude(array: Any) -> np.ndarray:
    """Absolute values in float64, with zero for NaN and infinity."""
    if (array := as_tensor(array)).dtype.hasobject:
        return np.ones(array.shape)
    size = as_tensor(np.abs(_wide(array)))
    size[~np.isfinite(size)] = 0
    return size


def typical(array: np.ndarray) -> float:
    """The root mean square of what is not zero, unless huge entries such as a mask's would make it hide every error."""
    with np.errstate(all="ignore"):
        sizes = magnitude(_sample(array))
        if not (sizes := sizes[sizes > 0]).size:
            return 0.0
        quartile = np.partition(sizes, (sizes.size - 1) // 4)[(sizes.size - 1) // 4]
        return float(min(np.sqrt(np.mean(np.square(sizes))), 4 * quartile))


def index_of(offset: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(int(offset), shape)))


@cache
def limits(dtype: np.dtype) -> Any:
    return finfo(dtype)


def _mean_size(array: np.ndarray) -> float:
    """The mean size of the elements that are neither zero nor a mask's."""
    with np.errstate(all="ignore"):
        sample = _wide(_sample(array))
        sizes = magnitude(sample)
        is_plain = (sizes > 0) & (sample.real > _MASKED)
        return float(sizes[is_plain].mean()) if is_plain.any() else typical(sample)


def _sample(array: np.ndarray) -> np.ndarray:
    if array.size <= _SAMPLE:
        return array.reshape(-1)
    sample = array[np.unravel_index(_DRAWS % array.size, array.shape)]
    return sample if np.count_nonzero(sample) > 16 else array[array != 0]


def _spacing(size: np.ndarray, dtype: np.dtype) -> np.ndarray:
    power = (size.view(np.uint64) & _EXPONENT).view(np.float64)
    return np.maximum(power, float(limits(dtype).tiny)) * float(limits(dtype).eps)


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)
