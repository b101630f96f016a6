"""How far one tensor is from another. Large ones are measured in slices, so that no float64 copy of them is made."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._graph.storage import DeviceTensor, as_tensor
from .._graph.types import finfo, is_inexact

_SLICE = 1 << 15
_SLICE_ON_GPU = 1 << 24
_MOST_COPIED = 1 << 20  # Elements. A larger tensor that is not row-major is made so a slice at a time.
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
    if next(differing(actual, exact), None) is None:
        return Errors(0.0, 0.0, 0.0, np.inf, 0.0, None)
    is_float = is_inexact(actual.dtype)
    usual = _mean_size(exact) if is_float else 1.0
    error = relative = ulps = noise = signal = 0.0
    bad = worst = 0
    with np.errstate(all="ignore"):
        for start, (ours, theirs) in slices(actual, exact):
            off, size = distance(ours, theirs), magnitude(theirs)
            signal += sum_of_squares(size)
            if not (largest := float(off[place := int(off.argmax())])):
                continue
            if largest > error:
                error, worst = largest, start + place
            noise += sum_of_squares(off)
            if not (is_float and (rtol or floor)):
                bad += int(np.count_nonzero(off > 0))
            elif largest > floor + rtol * usual:
                bad += int(np.count_nonzero(off > floor + rtol * (size + usual)))
            np.maximum(size, max(usual, np.finfo(np.float64).tiny), out=size)
            relative = max(relative, float((off / size).max()))
            ulps = max(ulps, _most_ulps(off, size, usual, actual.dtype) if is_float else largest)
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
        return int(np.count_nonzero(np.isnan(array))), int(np.count_nonzero(np.isinf(array)))


def slices(*arrays: np.ndarray) -> Iterator[tuple[int, list[np.ndarray]]]:
    """Matching runs of elements in row-major order, each with its offset."""
    size, is_on_gpu = arrays[0].size, any(isinstance(each, DeviceTensor) for each in arrays)
    flat = [each.reshape(-1) if is_on_gpu or size <= _MOST_COPIED or not any(each.strides) else each for each in arrays]
    length = _SLICE_ON_GPU if is_on_gpu else _SLICE
    for start in range(0, size, length):
        yield start, [_run(each, start, min(start + length, size)) for each in flat]


def differing(actual: np.ndarray, expected: np.ndarray, *others: np.ndarray) -> Iterator[tuple[int, list[np.ndarray]]]:
    """The `slices`, without those in which the first two are plainly equal."""
    is_alike = actual.dtype == expected.dtype or {actual.dtype.char, expected.dtype.char} == {"f", "d"}
    for start, parts in slices(actual, expected, *others):
        if not is_alike or (parts[0] != parts[1]).any():
            yield start, parts


def by_slices(function: Callable[..., Any], first: Any, *others: Any) -> np.ndarray:
    """An elementwise function of tensors that broadcast to the first. Only its result takes as much memory as they."""
    if np.size(first) <= _SLICE or isinstance(first, DeviceTensor):
        return as_tensor(function(first, *others))
    result = None
    tensors = [np.broadcast_to(each, first.shape) for each in others if np.ndim(each)]
    for start, (part, *rest) in slices(first, *tensors):
        values = function(part, *(rest.pop(0) if np.ndim(each) else each for each in others))
        result = np.empty(first.size, values.dtype) if result is None else result
        result[start : start + part.size] = values
    return np.reshape(result, first.shape)  # type: ignore[arg-type]


def is_within(actual: np.ndarray, expected: np.ndarray, limit: float) -> bool:
    """Whether two tensors are surely nowhere further apart than `limit`, by a look in their own dtype."""
    is_cheap = actual.dtype == expected.dtype and actual.dtype.kind == "f" and actual.itemsize >= 4
    with np.errstate(all="ignore"):
        gaps = (ours - theirs for _, (ours, theirs) in slices(actual, expected))
        return is_cheap and all(float(np.abs(gap, out=gap).max()) <= 0.999 * limit for gap in gaps)


def largest_magnitude(array: Any) -> float:
    """The largest absolute value that is finite."""
    return max((float(magnitude(part).max()) for _, (part,) in slices(as_tensor(array))), default=0.0)


def distance(a: Any, b: Any) -> np.ndarray:
    """The absolute differences: zero where both are the same NaN or infinity, and infinite where only one is."""
    a, b = as_tensor(a), as_tensor(b)
    if a.dtype.hasobject or b.dtype.hasobject:
        return as_tensor(a != b, np.float64)
    off = _absolute(_wide(a) - _wide(b))
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":  # Neighbours past 2**53 are one float.
        return as_tensor(np.maximum(off, a != b))
    if np.isnan(off.max(initial=0)):
        a, b = _wide(a), _wide(b)
        off = np.where(np.isnan(off), np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.inf), off)
    return off


def magnitude(array: Any) -> np.ndarray:
    """Absolute values in float64, with zero for NaN and infinity."""
    if (array := as_tensor(array)).dtype.hasobject:
        return np.ones(array.shape)
    wide = _wide(array)
    size = as_tensor(np.abs(wide)) if wide is array else _absolute(wide)
    if not size.max(initial=0) < np.inf:
        size[~np.isfinite(size)] = 0
    return size


def typical(*arrays: np.ndarray, of: Callable[..., np.ndarray] = as_tensor) -> float:
    """The root mean square of what is not zero, unless huge entries such as a mask's would make it hide every error.

    It is that of one tensor, or `of` an elementwise function of several.
    """
    with np.errstate(all="ignore"):
        sizes = magnitude(_sample(*arrays, of=of))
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


def _sample(*arrays: np.ndarray, of: Callable[..., np.ndarray] = as_tensor) -> np.ndarray:
    if arrays[0].size <= _SAMPLE:
        return of(*(array.reshape(-1) for array in arrays))
    sample = of(*(array[_drawn(array.shape)] for array in arrays))
    if np.count_nonzero(sample) > 16:
        return sample
    return np.concatenate([(values := of(*parts))[values != 0] for _, parts in slices(*arrays)])


@lru_cache(maxsize=32)
def _drawn(shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    return np.unravel_index(_DRAWS % math.prod(shape), shape)


def _run(array: np.ndarray, start: int, stop: int) -> np.ndarray:
    """`array.reshape(-1)[start:stop]`, which copies little more than that."""
    if array.ndim == 1 or array.flags.c_contiguous:
        return array.reshape(-1)[start:stop]
    row = array.size // len(array)
    first, end = start // row, (stop - 1) // row + 1
    if 4 * row <= _SLICE:
        return array[first:end].reshape(-1)[start - first * row : stop - first * row]
    parts = [_run(array[at], max(start - at * row, 0), min(stop - at * row, row)) for at in range(first, end)]
    return np.concatenate(parts)


def _most_ulps(off: np.ndarray, size: np.ndarray, least: float, dtype: np.dtype) -> float:
    """The largest error in steps of `dtype` at each `size`, which is at least `least`, and which it overwrites."""
    bits, tiny = size.view(np.uint64), float(limits(dtype).tiny)
    power = np.bitwise_and(bits, _EXPONENT, out=bits).view(np.float64)
    if least < tiny:
        np.maximum(power, tiny, out=power)
    return float(np.divide(off, power, out=power).max()) / float(limits(dtype).eps)


def sum_of_squares(values: np.ndarray) -> float:
    return float(np.einsum("i,i", values, values))  # Not `dot`, for which BLAS would wake its threads.


def _absolute(own: Any) -> np.ndarray:
    """The absolute values of a result that may be overwritten."""
    own = as_tensor(own)
    return as_tensor(np.abs(own) if own.dtype.kind == "c" else np.abs(own, out=own))


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)
