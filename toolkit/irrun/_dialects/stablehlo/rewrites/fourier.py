"""Rewrites of the Fourier transforms."""

from __future__ import annotations

import math

import numpy as np

from .basic import iota, matmul, moved, take
from .equivalence import equivalence
from .tensor import Ints, Tensor, constant, make_complex, only_if

_LONGEST = 4096
_LARGEST_WRITTEN = 1 << 12  # The elements of a matrix that is written out, and not looked up from one row.


@equivalence(
    "written as products with matrices of sines and cosines",
    "fft",
    caveat="may give NaN where the transform gives an infinity",
)
def fourier(x: Tensor, *, fft_type: str, fft_length: Ints) -> Tensor:
    only_if(x.size and max(fft_length) <= _LONGEST)
    is_inverse = fft_type in ("IFFT", "IRFFT")
    axes = list(zip(range(-len(fft_length), 0), fft_length, strict=True))
    for axis, length in axes if is_inverse else reversed(axes):  # The reals meet the last axis.
        is_halved = axis == -1 and fft_type in ("RFFT", "IRFFT")
        x = moved(_transformed(moved(x, axis, -1), length, is_inverse=is_inverse, is_halved=is_halved), -1, axis)
    return x


def _transformed(x: Tensor, length: int, *, is_inverse: bool, is_halved: bool) -> Tensor:
    """Along the last axis."""
    rows, columns = x.shape[-1], length // 2 + 1 if is_halved and not is_inverse else length
    turns = np.arange(length) / length
    cosine, sine = np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)
    cosine[4 * turns % 2 == 1] = sine[2 * turns % 1 == 0] = 0
    tables = (cosine / length, sine / length) if is_inverse else (cosine, -sine)
    cosines, sines = (_matrix(table, rows, columns, x.real.dtype) for table in tables)

    def times(part: Tensor, matrix: Tensor) -> Tensor:
        return matmul(part.reshape(math.prod(x.shape[:-1]), rows), matrix).reshape(*x.shape[:-1], columns)

    if x.kind != "c":
        return make_complex(times(x, cosines), times(x, sines))
    if is_halved:  # Each frequency but the lowest and the highest also stands for its mirror image.
        counts = constant(np.where(2 * np.arange(rows) % length == 0, 1, 2), x.real.dtype)
        return times(x.real * counts, cosines) - times(x.imag * counts, sines)
    return make_complex(times(x.real, cosines) - times(x.imag, sines), times(x.real, sines) + times(x.imag, cosines))


def _matrix(table: np.ndarray, rows: int, columns: int, dtype: str) -> Tensor:
    if rows * columns <= _LARGEST_WRITTEN:
        return constant(table[np.outer(range(rows), range(columns)) % len(table)], dtype)
    return take(constant(table, dtype), iota([rows, 1], 0) * iota([1, columns], 1) % len(table))
