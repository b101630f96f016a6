"""Whether two tensors agree within a plain tolerance. `assess` is the finer judgement, for which ops must be known."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from .._graph.storage import Tensor, as_tensor
from .._graph.types import abbreviate, is_inexact
from .._support.errors import IrrunError
from .metrics import distance, index_of, magnitude, typical

# For each dtype: the relative tolerance, and the absolute difference that is never a fault.
_TOLERANCES = {
    "float64": (1e-7, 1e-12),
    "complex128": (1e-7, 1e-12),
    "float32": (1e-4, 1e-6),
    "complex64": (1e-4, 1e-6),
    "float16": (4e-3, 1e-4),
    "bfloat16": (3e-2, 1e-3),
}
_NARROWEST = (0.25, 1e-2)
_NOISE_FACTOR = 8


@dataclass(frozen=True)
class Tolerance:
    """The user's own tolerances; None leaves one to the dtype. `scale` shrinks the difference that is never a fault.

    `rounds_numbers` is for a route that writes a program's plain numbers in float32, also where it computes in float64.
    """

    rtol: float | None = None
    atol: float | None = None
    scale: float = 1.0
    rounds_numbers: bool = False

    @property
    def is_own(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def given(self, operands: Iterable[Any]) -> Tolerance:
        """The tolerance for a computation on these operands. Where they are all tiny, so is its rounding."""
        largest = 0.0
        for operand in operands:
            if isinstance(operand, Tensor) and is_inexact(operand.dtype):
                size = float(np.abs(operand).max(initial=0))
                if not size < 1:
                    return self
                largest = max(largest, size)
        return replace(self, scale=min(self.scale, largest)) if 0 < largest < 0.01 else self


def checked(rtol: Any, atol: Any) -> Tolerance:
    """The tolerances that a user gave. Raises if they are no numbers."""
    for name, number in (("rtol", rtol), ("atol", atol)):
        if number is not None and (isinstance(number, str | bool) or not hasattr(number, "real") or not number >= 0):
            raise IrrunError(f"{name} is a number of at least 0, not {number!r}.")
    return Tolerance(rtol, atol)


@dataclass(frozen=True, eq=False)
class Difference:
    """How a tensor is wrong. `excess` is the worst error as a multiple of what `rtol` and `atol` allow.

    The last three kinds are not about a result's values: an input that was overwritten, a result that shares memory
    that it should not, and strides. `detail` words those.
    """

    kind: Literal["values", "nan", "shape", "dtype", "overwritten", "alias", "strides"]
    expected: np.ndarray
    actual: np.ndarray
    bad: int = 0
    index: tuple[int, ...] = ()
    excess: float = np.inf
    rtol: float = 0.0
    atol: float = 0.0
    detail: str = ""

    def __str__(self) -> str:
        if self.detail:
            return self.detail
        if self.kind == "shape":
            return f"expected shape {list(self.expected.shape)}, actual {list(self.actual.shape)}"
        if self.kind == "dtype":
            return f"expected {abbreviate(self.expected.dtype.name)}, actual {abbreviate(self.actual.dtype.name)}"
        values = f"expected {self.expected[self.index]!s}, actual {self.actual[self.index]!s}"
        if not self.index:
            return values
        return f"{self.bad} of {self.expected.size} values differ; the worst, at {list(self.index)}: {values}"


def judge(
    actual: Any, expected: Any, precise: Any = None, tolerance: Tolerance = Tolerance(), *, any_width: bool = False
) -> Difference | None:
    """How `actual` differs from `expected`, if by more than a plain tolerance.

    `precise` is the same computation in float64. An element is then also right if it is about as close to that as
    `expected` is, unless the tolerance is the user's own. `any_width` is for backends that narrow 64-bit types by
    design.
    """
    actual, expected = as_tensor(actual), as_tensor(expected)
    if actual.shape != expected.shape:
        return Difference("shape", expected, actual)
    if actual.dtype != expected.dtype and not (any_width and is_inexact(actual.dtype) == is_inexact(expected.dtype)):
        return Difference("dtype", expected, actual)
    if expected.dtype.hasobject:  # Strings.
        bad = as_tensor(actual != expected)
        return Difference("values", expected, actual, int(bad.sum()), _worst(bad)) if bad.any() else None
    if tolerance.is_own or np.shape(precise) != expected.shape:
        precise = None
    with np.errstate(all="ignore"):
        if is_inexact(expected.dtype):
            return _judge_floats(actual, expected, precise, tolerance)
        bad = actual != expected
        if precise is not None:
            bad &= actual != precise
        if not bad.any():
            return None
        return Difference("values", expected, actual, int(bad.sum()), _worst(bad * (1 + distance(actual, expected))))


def largest_error(actual: Any, expected: Any) -> float:
    """The largest absolute difference; infinite where shapes, NaNs or infinities disagree."""
    actual, expected = as_tensor(actual), as_tensor(expected)
    if actual.shape != expected.shape:
        return np.inf
    with np.errstate(all="ignore"):
        return float(distance(actual, expected).max(initial=0))


def plain_tolerance(dtype: np.dtype) -> tuple[float, float]:
    return _TOLERANCES.get(dtype.name, _NARROWEST)


def _judge_floats(actual: np.ndarray, expected: np.ndarray, precise: Any, tolerance: Tolerance) -> Difference | None:
    error = distance(actual, expected)
    if not error.any():
        return None
    rtol, floor = max(plain_tolerance(array.dtype) for array in (actual, expected))
    rtol = rtol if tolerance.rtol is None else tolerance.rtol
    size = magnitude(expected)
    atol = floor * tolerance.scale + rtol * typical(size) if tolerance.atol is None else tolerance.atol
    bad = error > atol + rtol * size
    if precise is not None and bad.any():
        noise = np.nan_to_num(distance(expected, precise), posinf=0)
        allowed = atol + rtol * size + 2 * noise + _NOISE_FACTOR * typical(noise)
        bad &= distance(actual, precise) > allowed
    if not bad.any():
        return None
    excess = np.where(bad, error / (atol + rtol * size), 0)
    kind: Literal["nan", "values"] = "nan" if np.isinf(error[bad]).any() else "values"
    return Difference(kind, expected, actual, int(bad.sum()), _worst(excess), float(excess.max()), rtol, atol)


def _worst(scores: Any) -> tuple[int, ...]:
    return index_of(np.argmax(scores), np.shape(scores))
