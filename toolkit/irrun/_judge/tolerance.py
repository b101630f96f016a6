"""Tolerances, the user's own and the plain ones, and whether two tensors agree within one.

`assess` is the finer judgement, for which ops must be known.
"""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Literal

import numpy as np

from .._graph.model import Node, original_name
from .._graph.program import Program
from .._graph.storage import Tensor, as_tensor
from .._graph.types import abbreviate, dtype_named, is_inexact
from .._support.errors import IrrunError
from .metrics import differing, distance, index_of, magnitude, slices, typical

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
    `narrow` is for one that computes in those floats, whatever the program's dtypes. It is float16 where it
    `is_tf32`, which has as many bits.
    """

    rtol: float | None = None
    atol: float | None = None
    scale: float = 1.0
    rounds_numbers: bool = False
    narrow: np.dtype | None = None
    is_tf32: bool = False

    @property
    def is_own(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def at_precision(self, name: str) -> Tolerance:
        """For a route that computes in the floats of that name, or in "tfloat32"."""
        is_tf32 = name == "tfloat32"
        return replace(self, narrow=dtype_named("float16" if is_tf32 else name), is_tf32=is_tf32)

    def given(self, operands: Iterable[Any]) -> Tolerance:
        """The tolerance for a computation on these operands. Where they are all tiny, so is its rounding."""
        largest = 0.0
        for operand in operands:
            for _, (part,) in slices(operand) if isinstance(operand, Tensor) and is_inexact(operand.dtype) else ():
                size = float(np.abs(part).max(initial=0))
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
    actual: Any,
    expected: Any,
    precise: Any = None,
    tolerance: Tolerance = Tolerance(),
    *,
    any_width: bool = False,
    brief: bool = False,
) -> Difference | None:
    """How `actual` differs from `expected`, if by more than a plain tolerance.

    `precise` is the same computation in float64. An element is then also right if it is about as close to that as
    `expected` is, unless the tolerance is the user's own. `any_width` is for backends that narrow 64-bit types by
    design. With `brief` it stops at the first slice that is wrong, and describes only that.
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
            return _judge_floats(actual, expected, precise, tolerance, brief)
        others = () if precise is None else (as_tensor(precise),)
        count, worst, _ = _tally(_unequal, differing(actual, expected, *others), brief)
        return Difference("values", expected, actual, count, index_of(worst, expected.shape)) if count else None


def largest_error(actual: Any, expected: Any) -> float:
    """The largest absolute difference; infinite where shapes, NaNs or infinities disagree."""
    actual, expected = as_tensor(actual), as_tensor(expected)
    if actual.shape != expected.shape:
        return np.inf
    with np.errstate(all="ignore"):
        return max((float(distance(*parts).max()) for _, parts in differing(actual, expected)), default=0.0)


def plain_tolerance(dtype: np.dtype) -> tuple[float, float]:
    return _TOLERANCES.get(dtype.name, _NARROWEST)


def _judge_floats(
    actual: np.ndarray, expected: np.ndarray, precise: Any, tolerance: Tolerance, brief: bool
) -> Difference | None:
    if next(differing(actual, expected), None) is None:
        return None
    dtypes = (each for each in (actual.dtype, expected.dtype, tolerance.narrow) if each is not None)
    rtol, floor = max(map(plain_tolerance, dtypes))
    rtol = rtol if tolerance.rtol is None else tolerance.rtol
    usual = typical(expected, of=magnitude)
    atol = floor * tolerance.scale + rtol * usual if tolerance.atol is None else tolerance.atol
    others = () if precise is None else (as_tensor(precise),)
    usual_noise = cache(lambda: typical(expected, *others, of=_noise))
    has_special = False

    def excesses(ours: np.ndarray, theirs: np.ndarray, exact: np.ndarray | None = None) -> tuple[Any, Any]:
        nonlocal has_special
        error, allowed = distance(ours, theirs), atol + rtol * magnitude(theirs)
        bad = error > allowed
        if exact is not None and bad.any():
            bad &= distance(ours, exact) > allowed + 2 * _noise(theirs, exact) + _NOISE_FACTOR * usual_noise()
        has_special |= bool((bad & np.isinf(error)).any())
        return bad, error / allowed

    bad, worst, excess = _tally(excesses, differing(actual, expected, *others), brief)
    if not bad:
        return None
    kind: Literal["nan", "values"] = "nan" if has_special else "values"
    return Difference(kind, expected, actual, bad, index_of(worst, expected.shape), excess, rtol, atol)


def _noise(expected: np.ndarray, precise: np.ndarray) -> np.ndarray:
    return np.nan_to_num(distance(expected, precise), posinf=0)


def _unequal(actual: np.ndarray, expected: np.ndarray, precise: np.ndarray | None = None) -> tuple[Any, Any]:
    bad = actual != expected
    if precise is not None:
        bad &= actual != precise
    return bad, 1 + distance(actual, expected)


def _tally(
    test: Callable[..., tuple[Any, Any]], parts: Iterable[tuple[int, Any]], brief: bool
) -> tuple[int, int, float]:
    """How many elements are bad, and the offset and score of the worst. `test` gives both for a slice."""
    count, worst, highest = 0, 0, 0.0
    for start, tensors in parts:
        bad, scores = test(*tensors)
        if found := int(np.count_nonzero(bad)):
            count, scores = count + found, np.where(bad, scores, 0)
            if (score := float(scores[place := int(scores.argmax())])) > highest:
                worst, highest = start + place, score
            if brief:
                break
    return count, worst, highest


def _worst(scores: Any) -> tuple[int, ...]:
    return index_of(np.argmax(scores), np.shape(scores))


class Tolerances:
    """Gives the tolerance for each op.

    Of the patterns that fit an op, its own name counts first, and otherwise the last one given.
    """

    def __init__(self, program: Program, overall: Tolerance, given: Mapping[str, Any] | None = None) -> None:
        if not isinstance(given, Mapping | None):
            raise IrrunError('tolerances= is a dict such as {"aten.gelu.default": {"rtol": 1e-3}}.')
        self.overall = overall
        self._own = {pattern: self._parsed(pattern, value) for pattern, value in (given or {}).items()}
        nodes = list(program.entry.walk()) if self._own else []
        for pattern in self._own:
            if not any(_fits(pattern, node) for node in nodes):
                known = {name for node in nodes for name in (node.name, node.op, node.origin.module)}
                close = "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(pattern, known, 1))
                raise IrrunError(f"tolerances= names {pattern!r}, which is no op, node or module here.{close}")

    def __call__(self, node: Node) -> Tolerance:
        return self.own(node) or self.overall

    def own(self, node: Node) -> Tolerance | None:
        fitting = (tolerance for pattern, tolerance in reversed(self._own.items()) if _fits(pattern, node))
        return self._own.get(node.name) or next(fitting, None)

    def _parsed(self, pattern: Any, value: Any) -> Tolerance:
        if isinstance(value, tuple | list) and len(value) == 2:
            value = {"rtol": value[0], "atol": value[1]}
        value = value if isinstance(value, Mapping) else {"rtol": value}
        if not isinstance(pattern, str) or not value or not value.keys() <= {"rtol", "atol"}:
            raise IrrunError(f"tolerances= maps names to rtol and atol; {pattern!r}: {dict(value)!r} does not.")
        return checked(value.get("rtol", self.overall.rtol), value.get("atol", self.overall.atol))


def _fits(pattern: str, node: Node) -> bool:
    """Whether a pattern names the node. `aten.gelu` covers its overloads, and a module those in it."""
    if pattern == original_name(node.name):
        return True
    dotted = [name for name in (node.op, node.origin.module) if name]
    if any(f"{name}.".startswith(f"{pattern}.") for name in dotted):
        return True
    return "*" in pattern and any(fnmatchcase(name, pattern) for name in (node.name, *dotted))
