"""The tensors in attributes. The parser only finds their values, which are decoded when they are needed."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.memory import require_room
from ..._graph.types import TensorType, dtype_named
from ..source import Source
from . import elements
from .scanner import unquote


def tensor_at(source: Source, kind: str, start: int, body: slice, type: TensorType) -> Constant | Resource:
    """The value of the attribute `kind<body> : type`, which begins at `start`."""
    if kind == "dense_resource":
        return Resource(type, unquote(source.text[body].strip()), source, start)
    if kind == "opaque" or (type.dtype != "object" and _is_elided(source.text, body)):
        return Constant(type, None, str(source.unpatched(start)))
    return Constant(
        type, _Decoder(_from_sparse if kind == "sparse" else elements.from_literal, type, source, start, body)
    )


@dataclass(slots=True, eq=False)
class Resource:
    """A `dense_resource`, until the end of the text has shown whether its bytes are there."""

    type: TensorType
    key: str
    source: Source
    start: int

    def constant(self, resources: dict[str, slice]) -> Constant:
        if self.key not in resources:
            seed = str(self.source.unpatched(self.start)) if self.key == "__elided__" else self.key
            return Constant(self.type, None, seed)
        digits = slice(resources[self.key].start + 8, resources[self.key].stop)  # After the alignment.
        return Constant(self.type, _Decoder(_from_blob, self.type, self.source, self.start, digits))


@dataclass(slots=True, eq=False)
class _Decoder:
    decode: Callable[[str, np.dtype, Any], np.ndarray]
    type: TensorType
    source: Source
    start: int
    body: slice

    def __call__(self) -> np.ndarray:
        require_room(self.type)
        try:
            return self.decode(self.source.text[self.body], dtype_named(self.type.dtype), self.type.shape)
        except (ValueError, IndexError, OverflowError) as error:
            raise self.source.error(
                self.start, f"this is no constant of type {self.type}: {str(error)[:200]}"
            ) from None


def _is_elided(text: str, body: slice) -> bool:
    literal = text[body]
    return "..." in literal or "…" in literal or "elided" in literal


def _from_blob(digits: str, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    return elements.from_bytes(bytes.fromhex(digits), dtype, shape)


def _from_sparse(text: str, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    """`[[row, column], ...], [value, ...]`"""
    array = np.zeros(shape, dtype)
    if text.strip():
        found = re.match(r"\s*+(\[\s*+\[.*?\]\s*+\]|\[[^\[\]]*+\]|\d++)\s*+,", text, re.DOTALL)
        if found is None:
            raise ValueError("expected indices and values")
        indices = np.array(re.findall(r"\d+", found[1]), np.int64)
        indices = np.repeat(indices, len(shape)) if indices.size == 1 else indices
        indices = indices.reshape(-1, len(shape))
        array[tuple(indices.T)] = elements.from_literal(text[found.end() :], dtype, indices.shape[:1])
    return array
