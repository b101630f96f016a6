"""Tensors that are part of a program. They are decoded when first needed, and may be missing from the source."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .memory import require_room
from .types import Dim, TensorType, dtype_named, is_float


class Constant:
    """A tensor that is decoded when first needed.

    Without `decode` the values are missing, and stand-ins seeded by `seed` take their place.
    """

    __slots__ = ("_array", "_decode", "seed", "type")

    def __init__(self, type: TensorType, decode: Callable[[], np.ndarray] | None, seed: str = "") -> None:
        self.type = type
        self._decode, self.seed = decode, seed
        self._array: np.ndarray | None = None

    @classmethod
    def of(cls, array: np.ndarray) -> Constant:
        return cls(TensorType(array.dtype.name, array.shape), lambda: array)

    @property
    def missing(self) -> bool:
        return self._decode is None

    @property
    def array(self) -> np.ndarray:
        """The values, read-only since every run shares them. Raises `IrrunError` where the source's data are bad."""
        if self._array is None:
            array = (self._decode() if self._decode else self._stand_in()).view()
            array.flags.writeable = False
            self._array = array
        return self._array

    def _stand_in(self) -> np.ndarray:
        """Floats are small and positive, so that they pass for weights and variances. Integers pass for indices."""
        require_room(self.type)
        rng = np.random.default_rng(zlib.crc32(self.seed.encode(errors="replace")))
        shape = tuple(1 if isinstance(size, Dim) else size for size in self.type.shape)
        dtype = dtype_named(self.type.dtype)
        if is_float(dtype) or dtype.kind == "c":
            return np.asarray((rng.random(shape, np.float32) + 0.1) / max(shape, default=1) ** 0.5).astype(dtype)
        return np.asarray(rng.integers(0, 2, shape, np.int8)).astype(dtype)

    def __repr__(self) -> str:
        return f"<{'missing' if self.missing else 'constant'} {self.type}>"


class Constants(Mapping[str, Any]):
    """A program's named constants, as arrays. `entries` has them undecoded."""

    def __init__(self, entries: Mapping[str, Constant]) -> None:
        self.entries = entries

    @property
    def missing(self) -> list[str]:
        return [name for name, constant in self.entries.items() if constant.missing]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.entries[name].array

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


def is_missing(attribute: Any) -> bool:
    if isinstance(attribute, tuple):
        return any(map(is_missing, attribute))
    return isinstance(attribute, Constant) and attribute.missing
