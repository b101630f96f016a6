"""The contents of `dense<...>` and `dense_resource<...>`, to arrays and back. Bad contents raise `ValueError`."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from ..._graph.types import finfo, iinfo, is_float
from .scanner import STRING, quote, unquote

_PUNCTUATION = str.maketrans("[](),", "     ")
_NOT_STRUCTURE = re.compile(r"[^\[\](),]++")
_CHUNK = 1 << 20  # Characters split into Python strings at a time.
_MOST_IN_DECIMAL = 256


def from_literal(text: str, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    """The array for a `dense<...>` literal: one element, a nested list, or a string of hexadecimal bytes."""
    text = text.strip()
    if dtype.hasobject:
        return _shaped(np.array([unquote(each) for each in re.findall(STRING, text)], object), shape)
    if text.startswith('"0x'):
        return from_bytes(bytes.fromhex(text[3:-1]), dtype, shape)
    text = re.sub(r"//.*", "", text) if "//" in text else text
    pairs = dtype.kind == "c"
    part = np.dtype(dtype.char.lower()) if pairs else dtype
    spaced = text.translate(_PUNCTUATION)
    chunks, start = [np.empty(0, part)], 0
    while start < len(spaced):
        stop = spaced.find(" ", start + _CHUNK) % (len(spaced) + 1)
        chunks.append(_numbers(spaced[start:stop], part))
        start = stop
    flat = np.concatenate(chunks)
    if pairs and flat.size % 2:
        raise ValueError("a complex element is written (real, imaginary)")
    flat = flat.view(dtype)
    if text.startswith("[") and flat.size:
        if flat.size != math.prod(shape):
            raise ValueError(f"it lists {flat.size} element(s) for a shape of {math.prod(shape)}")
        structure = "(,)" * pairs
        for size in reversed(shape):
            structure = f"[{','.join([structure] * size)}]"
        if _NOT_STRUCTURE.sub("", text) != structure:
            raise ValueError("its lists are not nested as its shape says")
    return _shaped(flat, shape)


def from_bytes(data: bytes | memoryview, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    """The array for a constant's raw bytes.

    Elements of less than a byte take a byte each, or are packed, by the release that wrote them.
    """
    raw, count, bits = np.frombuffer(data, np.uint8), math.prod(shape), bit_width(dtype)
    if bits < 8:
        is_splat = raw.size == 1 and (bits > 1 or count > 8)
        if raw.size != count and not is_splat and raw.size == -(-count * bits // 8) and not 8 % bits:
            raw = (raw[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)).ravel()[:count]
        raw = raw & np.uint8((1 << bits) - 1)
    if raw.size % dtype.itemsize:
        raise ValueError(f"its {raw.size} bytes are no whole number of elements")
    return _shaped(raw.view(dtype), shape)


def number(text: str, dtype: np.dtype) -> np.ndarray:
    return _numbers(text, dtype).reshape(())


def to_literal(array: np.ndarray) -> str:
    """The content of a `dense<...>` that reads back to the same bits. It is readable where it is small."""
    if not array.size:
        return ""
    if array.dtype.hasobject:
        return _nested(array)
    flat = np.ascontiguousarray(array).reshape(-1)
    rows = flat.view(np.uint8).reshape(flat.size, -1)
    if (rows == rows[0]).all():
        return _element(flat[:1].reshape(()))
    if array.size <= _MOST_IN_DECIMAL or bit_width(array.dtype) < 8:  # Releases differ on how those are packed.
        return _nested(array)
    return f'"0x{rows.tobytes().hex().upper()}"'


def _nested(array: np.ndarray) -> str:
    if not array.ndim:
        return _element(array)
    return f"[{', '.join(_nested(array[index, ...]) for index in range(len(array)))}]"


def _element(scalar: np.ndarray) -> str:
    if scalar.dtype.hasobject:
        return quote(str(scalar))
    if scalar.dtype.kind == "c":
        return f"({_element(np.asarray(scalar.real))}, {_element(np.asarray(scalar.imag))})"
    if scalar.dtype.kind == "b":
        return "true" if scalar else "false"
    if not is_float(scalar.dtype):
        return str(int(scalar))
    if not np.isfinite(scalar):
        return f"0x{int(scalar.view(f'u{scalar.itemsize}')):0{2 * scalar.itemsize}X}"
    wide = np.float64(scalar) if scalar.itemsize == 8 else np.float32(scalar)
    mantissa, letter, exponent = str(wide).partition("e")
    return f"{mantissa}{'.0' * ('.' not in mantissa)}{letter}{exponent}"  # Without a point MLIR sees an integer.


def _numbers(text: str, dtype: np.dtype) -> np.ndarray:
    tokens = text.split()
    if is_float(dtype):
        patterns = {index: int(token, 16) for index, token in enumerate(tokens) if "x" in token} if "x" in text else {}
        if any(not 0 <= pattern < 1 << bit_width(dtype) for pattern in patterns.values()):
            raise ValueError(f"a bit pattern is too wide for {dtype.name}")
        for index in patterns:
            tokens[index] = "0"
        with np.errstate(all="ignore"):
            values = np.array(tokens, np.float64).astype(dtype)
        values.view(f"u{dtype.itemsize}")[list(patterns)] = np.array(list(patterns.values()), np.uint64)
        return values
    words = {"true": 1, "false": 0}
    whole = [words[token] if token in words else int(token, 16 if "x" in token else 10) for token in tokens]
    limit = 1 << bit_width(dtype)
    if whole and not (
        -limit // 2 <= min(whole) and max(whole) < limit
    ):  # A signless integer may be written either way.
        raise ValueError(f"a value is out of range for {dtype.name}")
    return np.array([each % limit for each in whole], f"u{dtype.itemsize}").view(dtype)


def _shaped(flat: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    if flat.size == math.prod(shape):
        return flat.reshape(shape)
    if flat.size != 1:
        raise ValueError(f"it holds {flat.size} element(s) for a shape of {math.prod(shape)}")
    return np.broadcast_to(flat.reshape(()), shape)


def bit_width(dtype: np.dtype) -> int:
    """The width of an element in MLIR."""
    if dtype.kind == "b":
        return 1
    if dtype.itemsize > 1:
        return 8 * dtype.itemsize
    return int((finfo if is_float(dtype) else iinfo)(dtype).bits)
