"""The types of values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from .storage import Tensor

_ABBREVIATIONS = (("bfloat", "bf"), ("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c"))


@dataclass(frozen=True, slots=True)
class Dim:
    """A size known only at run time. `hint` is a size that it is known to take.

    Equal symbols mean equal sizes, except for `?`, which is a size with no name. Where a symbol is not
    `binding`, nothing enforces that: ONNX's exporters give one name to sizes that differ.
    """

    symbol: str = "?"
    lower: int = 0
    upper: int | None = None
    hint: int | None = None
    binding: bool = field(default=True, compare=False, repr=False)

    def __str__(self) -> str:
        return f"<={self.upper}" if self.symbol == "?" and self.upper is not None else self.symbol


@dataclass(frozen=True, slots=True)
class Quantization:
    """Stored integers stand for `(stored - zero_point) * scale`, of dtype `expressed`.

    There is one scale for the tensor, or one for each index along `axis`. `bounds` narrows the storage type's range.
    """

    expressed: str
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None
    bounds: tuple[int, int] | None = None


@dataclass(frozen=True, slots=True)
class TensorType:
    """A tensor of known rank.

    `dtype` is a NumPy or ml_dtypes name: "object" for strings, and the storage type where it is quantized. `layout`
    lists the axes from major to minor, if the format fixes that. A type that is not `binding` was only inferred, so a
    run may depart from it.
    """

    dtype: str
    shape: tuple[int | Dim, ...]
    layout: tuple[int, ...] | None = None
    quantization: Quantization | None = None
    binding: bool = field(default=True, compare=False, repr=False)

    @property
    def is_dynamic(self) -> bool:
        return any(isinstance(size, Dim) for size in self.shape)

    def admits(self, shape: tuple[int, ...]) -> bool:
        """Whether the rank and every static size agree."""
        return shape == self.shape or (
            len(shape) == len(self.shape)
            and all(isinstance(ours, Dim) or ours == size for ours, size in zip(self.shape, shape, strict=True))
        )

    def __str__(self) -> str:
        return f"{'q' * bool(self.quantization)}{abbreviate(self.dtype)}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, slots=True)
class UnrankedType:
    """A tensor of which the program declares only the dtype, or not even that."""

    dtype: str | None = None

    def __str__(self) -> str:
        return f"{abbreviate(self.dtype) if self.dtype else 'tensor'}[*]"


@dataclass(frozen=True, slots=True)
class ScalarType:
    """A Python `int`, `float` or `bool` outside any tensor, such as a size."""

    kind: str

    def __str__(self) -> str:
        return self.kind


@dataclass(frozen=True, slots=True)
class TupleType:
    items: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.items))})"


@dataclass(frozen=True, slots=True)
class OpaqueType:
    """A type that irrun does not interpret, kept as the format spells it."""

    text: str

    def __str__(self) -> str:
        return self.text


Type = TensorType | UnrankedType | ScalarType | TupleType | OpaqueType


def leaves(items: Iterable[Any]) -> Iterator[Any]:
    """Types or values, with tuples taken apart as compilers do."""
    for item in items:
        if isinstance(item, tuple | TupleType):
            yield from leaves(item.items if isinstance(item, TupleType) else item)
        else:
            yield item


def flattened(items: Iterable[Any]) -> Iterator[Any]:
    """Values, with sequences taken apart as well as tuples."""
    for item in items:
        yield from flattened(item) if isinstance(item, tuple | list) else (item,)


def map_tensors(value: Any, change: Callable[[np.ndarray], Any]) -> Any:
    """Apply `change` to each array in order, inside tuples and sequences too."""
    if isinstance(value, tuple | list):
        return type(value)(map_tensors(item, change) for item in value)
    return change(value) if isinstance(value, np.ndarray) else value


def abbreviate(dtype: str) -> str:
    if dtype == "object":
        return "string"
    for long, short in _ABBREVIATIONS:
        if dtype.startswith(long):
            return short + dtype.removeprefix(long)
    return dtype


@cache
def dtype_named(name: str) -> np.dtype:
    return np.dtype(name if name in np.sctypeDict else getattr(_ml_dtypes(), name, name))


def finfo(dtype: np.dtype) -> Any:
    """The limits of a float or complex dtype, NumPy's own or not."""
    return (np if dtype.type.__module__ == "numpy" else _ml_dtypes()).finfo(dtype)


def iinfo(dtype: np.dtype) -> Any:
    """The limits of an integer dtype, NumPy's own or not."""
    return (np if dtype.type.__module__ == "numpy" else _ml_dtypes()).iinfo(dtype)


def _ml_dtypes() -> Any:
    """Imported on first use: that takes longer than NumPy and irrun do, and most programs have none of its types."""
    import ml_dtypes

    return ml_dtypes


@cache
def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or dtype.name.startswith(("bfloat", "float"))


def is_inexact(dtype: np.dtype) -> bool:
    return dtype.kind == "c" or is_float(dtype)


def holds_floats(type: Type) -> bool:
    """Whether it is a tensor of real or complex floats, as one with a gradient must be."""
    return isinstance(type, TensorType) and is_inexact(dtype_named(type.dtype))


def is_integer(dtype: np.dtype) -> bool:
    """Whether it is an integer of any sign and width. NumPy does not count the 2- and 4-bit ones."""
    return dtype.kind in "iu" or dtype.name.startswith(("int", "uint"))


@cache
def is_narrow(dtype: np.dtype) -> bool:
    """A float of fewer than 32 bits."""
    return dtype.itemsize < 4 and is_float(dtype)


def ordinary(array: np.ndarray) -> np.ndarray:
    """The same numbers in a dtype that NumPy can print, compare and reduce."""
    if is_narrow(array.dtype) and array.dtype != np.float16:
        with np.errstate(invalid="ignore"):  # A signalling NaN.
            return array.astype(np.float32)
    return array.astype(np.int8) if is_integer(array.dtype) and array.dtype.kind not in "iu" else array


def type_of(value: Any) -> Type:
    """The static type of a run-time value."""
    if isinstance(value, Tensor):
        return TensorType(value.dtype.name, value.shape)
    if isinstance(value, bool | int | float):
        return ScalarType(type(value).__name__)
    if isinstance(value, tuple):
        return TupleType(tuple(map(type_of, value)))
    return OpaqueType("None" if value is None else type(value).__name__)
