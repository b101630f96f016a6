"""The elements of any dtype: as numbers to draw, as differences, and as exact text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..._graph.types import is_float, is_inexact, is_integer
from ..._support.errors import IrrunError

LARGEST = float(np.finfo(np.float64).max)
_LONGEST_TEXT = 200


def as_array(value: Any) -> np.ndarray:
    """A NumPy, torch, JAX or CuPy tensor, a number or nested lists as an array, without a needless copy."""
    if hasattr(value, "detach"):
        from ..._graph.torch_tensors import to_numpy

        (value,) = to_numpy([value])
    elif hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):
        value = value.get()
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if is_text(array):
        known = not array.dtype.hasobject or all(isinstance(item, str | bytes) for item in array.flat)
    else:
        known = is_whole(array) or is_inexact(array.dtype)
    if not known:
        raise IrrunError(f"This {type(value).__name__} is not a tensor of numbers or strings, so it cannot be shown.")
    return array


def tensors_within(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The tensors in a tuple, sequence or map, each with the keys that lead to it. A token holds none."""
    if isinstance(value, Mapping | tuple | list) and not _is_literal(value):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_within(item, (*path, key))
    elif hasattr(value, "shape") or _is_literal(value):
        yield path, value


def _is_literal(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(map(_is_literal, value))
    return isinstance(value, int | float | complex | str | bytes | np.generic)


def is_text(array: np.ndarray) -> bool:
    return array.dtype.kind in "OSUT"


def is_whole(array: np.ndarray) -> bool:
    return array.dtype.kind == "b" or is_integer(array.dtype)


def numbers(block: np.ndarray) -> np.ndarray:
    """The elements in float64. A complex number counts as its magnitude, and a string as its length."""
    if is_text(block):
        return np.array([len(item) for item in block.flat], np.float64).reshape(block.shape)
    with np.errstate(all="ignore"):
        if block.dtype.kind == "c":
            return _magnitude(numbers(block.real), numbers(block.imag))
        return block.astype(np.float64, copy=False)


def differences(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """`actual - expected` in float64, zero only where they are equal or both NaN, and infinite only if one is."""
    if is_text(actual):
        return np.asarray(actual.astype(object) != expected.astype(object), np.float64)
    if "c" in (actual.dtype.kind, expected.dtype.kind):
        with np.errstate(invalid="ignore"):  # A signalling NaN.
            a, b = actual.astype(np.complex128), expected.astype(np.complex128)
        gap = _magnitude(differences(a.real, b.real), differences(a.imag, b.imag))
        return np.where(np.isnan(a) & np.isnan(b), 0.0, gap)
    if is_whole(actual) and is_whole(expected) and 8 in (actual.itemsize, expected.itemsize):
        (a_high, a_low), (b_high, b_low) = _halves(actual), _halves(expected)
        return np.asarray((a_high - b_high) * 2.0**32 + (a_low - b_low))
    a, b = numbers(actual), numbers(expected)
    with np.errstate(all="ignore"):
        gap = np.asarray(a - b)
    if np.isfinite(gap).all():
        return gap
    gap = np.where(np.isfinite(a) & np.isfinite(b), np.clip(gap, -LARGEST, LARGEST), gap)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, gap)


def _halves(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """float64 holds neither a 64-bit integer nor, so, a difference of one between two of them."""
    wide = block if block.itemsize == 8 else block.astype(np.int64)
    return numbers(np.asarray(wide >> 32)), numbers(np.asarray(wide & 0xFFFFFFFF))


def _magnitude(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        size = np.where(np.isinf(real) | np.isinf(imaginary), np.inf, np.minimum(np.hypot(real, imaginary), LARGEST))
    return np.where(np.isnan(real) | np.isnan(imaginary), np.nan, size)


def exact(element: np.ndarray) -> str:
    """A tensor of one element, as text that reads back as that element."""
    if is_text(element):
        text = repr(element.item())
        return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
    if element.dtype.kind == "b":
        return str(element.item()).lower()
    if element.dtype.kind == "c":
        imaginary = exact(element.imag)
        return f"{exact(element.real)}{'+' * (not imaginary.startswith('-'))}{imaginary}j"
    if not is_float(element.dtype):
        return str(_integer(element))
    with np.errstate(invalid="ignore"):  # ml_dtypes prints six digits, whatever the value needs.
        number = element.astype(np.float32 if element.itemsize < 4 else element.dtype).reshape(())[()]
    return str(number).replace("nan", "NaN")


def exact_difference(actual: np.ndarray, expected: np.ndarray) -> str:
    if is_whole(actual) and is_whole(expected):
        return str(_integer(actual) - _integer(expected))
    gap = differences(actual, expected).item()
    return ("differs" if gap else "same") if is_text(actual) else brief(gap, 6)


def _integer(element: np.ndarray) -> int:
    return int((element if element.dtype.kind in "iu" else element.astype(np.int64)).item())


def brief(number: float, digits: int = 3) -> str:
    if abs(number) < 1e6 and number == int(number):
        return str(int(number))
    return f"{number:.{digits}g}".replace("nan", "NaN").replace("e+", "e").replace("e-0", "e-").replace("e0", "e")
