"""The error function and the normal distribution of large float32 arrays on the host, within 2 ULP.

SciPy computes these an element at a time, which is most of what a transformer costs besides its matrix products. Here
`math` fills a fine grid once, and two terms of a Taylor series lead from the nearest grid point to each element.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

_BLOCK = 1 << 14  # Elements. The temporaries of a block stay in the processor's cache.
_DENSITY = 2048  # Grid points to a unit. A power of two, so that the distance to one is exact.


@dataclass(frozen=True)
class _Table:
    """A function whose derivative is a multiple of `exp(-decay * x**2)`, and which is constant beyond `reach`."""

    reach: int
    decay: float
    values: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, function: Callable[[float], float], reach: int, decay: float, peak: float) -> _Table:
        grid = np.arange(-reach * _DENSITY, reach * _DENSITY + 1) / _DENSITY
        slopes = peak * np.exp(-decay * grid**2) / _DENSITY
        return cls(reach, decay, np.fromiter(map(function, grid.tolist()), np.float32), slopes.astype(np.float32))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        result = np.empty(x.shape, np.float32)
        given, wanted = x.reshape(-1), result.reshape(-1)
        for start in range(0, x.size, _BLOCK):
            distance = given[start : start + _BLOCK].clip(-self.reach, self.reach)
            distance *= _DENSITY
            nearest = np.rint(distance)
            distance -= nearest
            # A NaN gets an arbitrary index, which is clipped. Its distance is NaN, and so its result.
            index = (nearest + self.reach * _DENSITY).astype(np.int32).astype(np.intp)
            change = nearest * (-self.decay / _DENSITY**2)
            change *= distance
            change += 1
            change *= distance
            change *= self.slopes.take(index, mode="clip")
            np.add(self.values.take(index, mode="clip"), change, out=wanted[start : start + _BLOCK])
        return result


def covers(x: object) -> bool:
    """For few elements SciPy is the faster."""
    return type(x) is np.ndarray and x.dtype == np.float32 and x.size >= 1024


@cache
def _table(name: str) -> _Table:
    if name == "erf":
        return _Table.of(math.erf, reach=4, decay=1, peak=2 / math.sqrt(math.pi))
    return _Table.of(lambda x: math.erfc(-x / math.sqrt(2)) / 2, reach=15, decay=0.5, peak=1 / math.sqrt(2 * math.pi))


def erf(x: np.ndarray) -> np.ndarray:
    result = _table("erf")(x)
    return np.copysign(result, x, out=result)  # The sum loses the sign of a zero.


def normal_cdf(x: np.ndarray) -> np.ndarray:
    return _table("ndtr")(x)
