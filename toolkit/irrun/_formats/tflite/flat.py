"""LiteRT's schema, and the care that it takes to read a damaged flatbuffer through it: its accessors verify nothing."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from ..._support.errors import IrrunError, summarize


@cache
def schema() -> Any:
    try:
        return importlib.import_module("ai_edge_litert.schema_py_generated")
    except ImportError as error:
        advice = "Install it with `pip install ai-edge-litert`."
        raise IrrunError(f"Reading a TFLite model needs LiteRT's schema ({summarize(error)}). {advice}") from error


@cache
def members(enumeration: str) -> dict[int, str]:
    return {code: name for name, code in vars(getattr(schema(), enumeration)).items() if isinstance(code, int)}


class Flat:
    """Reads a flatbuffer's tables.

    Meters what is read. Offsets may lead to one table many times, so a small file can describe an endless model.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._allowance = 8 * len(data) + (1 << 16)

    def charge(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise ValueError("it describes far more than a file of its size can hold")

    def tables(self, count: int, table_at: Callable[[int], Any]) -> Iterator[Any]:
        if 4 * count > len(self.data):
            raise ValueError(f"a list of {count:,} entries does not fit in it")
        self.charge(32 * count)
        return map(table_at, range(count))

    def numbers(self, vector: Any) -> tuple[Any, ...]:
        """The numbers in a vector. An accessor gives 0 for one that is absent."""
        if not isinstance(vector, np.ndarray):
            return ()
        self.charge(vector.nbytes)
        return tuple(vector.tolist())

    def text(self, raw: bytes | None) -> str:
        if not raw:
            return ""
        self.charge(len(raw))
        if self.data.endswith(raw) and raw[-1]:  # A whole string has a NUL after it.
            raise ValueError("it ends within a name")
        return raw.decode(errors="replace")

    def span(self, inline: Any, offset: int, size: int) -> np.ndarray:
        """Bytes in a vector, or past the flatbuffer, where a model of over 2 GB keeps them. Never a copy."""
        if offset <= 1:  # The converter's placeholder is 1.
            return inline if isinstance(inline, np.ndarray) else np.empty(0, np.uint8)
        if offset + size > len(self.data):
            raise ValueError(f"it has {len(self.data):,} bytes, but a buffer ends at {offset + size:,}")
        return np.frombuffer(self.data, np.uint8, size, offset)
