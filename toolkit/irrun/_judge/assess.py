"""Whether a result is wrong, or as right as rounding lets it be. docs/comparing.md states the rule.

Each excuse costs more than the last, so it is only sought for results that need it: the op's budget, then the
reference's own error against float64, then what added rounding errors do.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from .._engine.devices.placement import to_host
from .._graph.storage import DeviceTensor, as_tensor
from .._graph.types import is_inexact
from .budgets import Budget, Maker, absolute_floor, budget_for, coarseness, unit
from .metrics import by_slices, differing, distance, index_of, is_within, largest_magnitude, magnitude, typical
from .opinions import Opinions
from .tolerance import Difference, Tolerance, judge, plain_tolerance

# Stored answers are trusted only under the rule that gave them. Raise this with any change to what counts as right.
RULE = 5

_MOST_PAIRS = 12
_FEW = 32
_PEAK = Budget.peak
_LINE = 8  # Fewer elements than this tell nothing of their neighbours.


class Assessment:
    """One result, judged by the rule. Every verb makes these, and then has `settle` get second opinions on them.

    `difference` is None for a right result, and `excuse` then says what it took, if more than the budget. That is the
    budget of the `maker`, in the floats of `width` if those are narrower. `any_width` lets the dtypes differ in width.
    Where nothing can be known of the rounding in either value, only a `plain` tolerance applies.
    In a gradient, each tie that fell the other way moves a few elements far, and no other run can tell which: there,
    a single error may be as large as the largest that rounding has made anywhere in the tensor.
    """

    def __init__(
        self,
        actual: Any,
        expected: Any,
        tolerance: Tolerance,
        maker: Maker | None = None,
        *,
        any_width: bool = False,
        width: np.dtype | None = None,
        plain: bool = False,
        is_gradient: bool = False,
    ) -> None:
        self.actual, self.expected = actual, expected = as_tensor(actual), as_tensor(expected)
        budget = None if plain else budget_for(actual, expected, maker, tolerance.narrow if width is None else width)
        self.excuse: Literal["", "nearer", "noise", "saturation", "sensitivity", "tie"] = ""
        if budget and is_inexact(actual.dtype) and (factor := coarseness(actual.dtype, tolerance)) > 1:
            budget = replace(budget, relative=budget.relative * factor, floor=budget.floor * factor)
        self._budget, self.tolerance, self._any_width = budget, tolerance, any_width
        self.overflowed: np.ndarray | None = None  # Where the true value has taken the place of the reference's.
        self._floor: Any = 0.0
        self._exact: np.ndarray | None = None
        self._spread: np.ndarray | None = None
        self._is_wild: Any = False  # Where some probe differs from the reference by a NaN or an infinity.
        self._noise: Any = 0.0
        self._is_gradient, self._largest_jump = is_gradient, 0.0
        self._fruitless = 0
        is_alike = actual.dtype == expected.dtype or (any_width and is_inexact(actual.dtype))
        self._is_budgeted = bool(budget) and not tolerance.is_own and is_alike and actual.shape == expected.shape
        self._usual = typical(expected) if self._is_budgeted else 0.0
        self.difference = self._judged()
        if self.difference and any(isinstance(each, DeviceTensor) for each in (actual, expected)):
            self.actual, self.expected = to_host((actual, expected))  # Second opinions, and the user, need them there.
            self.difference = self._judged()

    @property
    def is_open(self) -> bool:
        """Whether a second opinion could still clear it."""
        found = self.difference
        if found is None or found.kind in ("shape", "dtype") or self.expected.dtype.hasobject:
            return False
        return self._fruitless < (3 if found.bad <= _FEW else 1)

    def consider_exact(self, exact: Any) -> None:
        if np.shape(exact) != self.expected.shape:
            return
        self._exact = np.asarray(to_host(exact))
        if self._is_budgeted:
            self._undo_overflow(self._exact)
        self.difference, self.excuse = self._judged(), "nearer"
        if self._is_budgeted and self.difference:
            # A correctly rounded reference has no error worth speaking of.
            own = self._field(self._exact, unit(self.expected.dtype))
            self._allow_jumps(2 * (largest := float(own.max(initial=0))))
            if self._is_gradient and largest_magnitude(self._exact) < 1e-3 * largest:
                # It is truly zero, as for a key's bias. Only its size means anything, and not where the noise falls.
                self._allow_jumps(float(np.linalg.norm(own)))
            self._noise = by_slices(lambda x, *near: np.maximum(x, 1.5 * _largest(near)), own, *_neighbours(own))
            self.difference, self.excuse = self._judged(), "noise"
        if not self.difference:
            self._noise = 0.0  # It is as large as the result, and a model's gradients are judged together.

    @property
    def may_saturate(self) -> bool:
        """Whether its worst error is small enough to be the absolute floor of some op before it."""
        found = self.difference
        if found is None or found.kind != "values" or not self._is_budgeted or self._exact is None:
            return False
        return bool(distance(self.actual[found.index], self._exact[found.index]) <= _PEAK * self._most_floor)

    def consider_saturated(self, runs: Sequence[Any]) -> None:
        """Allow what is left here of an earlier op's absolute floor, but not what later ops magnify it to."""
        assert self._exact is not None
        for run in runs:
            if np.shape(run) == self.expected.shape:
                left = by_slices(lambda *pair: _finite(distance(*pair)), as_tensor(run), self._exact)
                self._floor = by_slices(self._raised_floor, left, self._floor, *_neighbours(left))
                self.difference, self.excuse = self._judged(), "saturation"

    def consider_probes(self, probes: Sequence[Any], wide: Sequence[Any] = ()) -> None:
        """Allow what the probes change. In `wide` ones nothing overflows: they serve where the reference did."""
        before = self.difference
        assert before is not None
        for probe, is_wide in (*((each, False) for each in probes), *((each, True) for each in wide)):
            if np.shape(probe) == self.expected.shape and (self.overflowed is not None or not is_wide):
                moved = self._field(self._rounded(probe) if is_wide else np.asarray(probe), specials=True)
                moved = moved if self.overflowed is None else np.where(self.overflowed == is_wide, moved, 0)
                if moved.max(initial=0) == np.inf:
                    self._is_wild, moved = self._is_wild | np.isinf(moved), _finite(moved)
                self._spread = moved if self._spread is None else np.maximum(self._spread, moved, out=moved)
        if self._spread is not None:
            self._allow_jumps(float(self._spread.max(initial=0)))
        self.difference = after = self._judged()
        self._fruitless += bool(after and after.bad > 0.75 * before.bad)
        is_jump = before.kind == "nan" or not is_inexact(self.expected.dtype) or not self._is_budgeted
        self.excuse = "tie" if is_jump or self.excuse == "tie" else "sensitivity"

    @property
    def _most_floor(self) -> float:
        return absolute_floor(max(self.actual.dtype, self.expected.dtype, key=unit))

    def _raised_floor(self, left: np.ndarray, floor: Any, *near: Any) -> np.ndarray:
        return np.maximum(floor, np.minimum(_largest((left, *near)), self._most_floor))

    def _allow_jumps(self, size: float) -> None:
        if self._is_gradient:
            self._largest_jump = max(self._largest_jump, size)

    def _undo_overflow(self, exact: np.ndarray) -> None:
        """Expect the true value where the reference overflowed on the way, and the backend, being wider, did not."""
        with np.errstate(all="ignore"):
            if not np.isfinite(self.expected).all():
                places = by_slices(_has_overflowed, self.expected, self.actual, exact)
                if places.any():
                    self.overflowed, self.expected = places, np.where(places, self._rounded(exact), self.expected)
                    self._usual = typical(self.expected)

    def _rounded(self, wide: Any) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(wide).astype(self.expected.dtype)

    def _field(self, other: np.ndarray, forgiven: float = 0.0, specials: bool = False) -> np.ndarray:
        """How far `other` is from the reference at each element, past `forgiven` times its size."""
        field = np.zeros(self.expected.size, np.float64 if self.expected.itemsize > 4 else np.float32)
        with np.errstate(all="ignore"):
            for start, (theirs, ours) in differing(other, self.expected):
                off = distance(theirs, ours)
                off = np.maximum(off - forgiven * magnitude(ours), 0) if forgiven else off
                field[start : start + off.size] = off if specials else _finite(off)
        return field.reshape(self.expected.shape)

    def _judged(self) -> Difference | None:
        with np.errstate(all="ignore"):
            return self._by_budget() if self._is_budgeted else self._by_tolerance()

    def _by_tolerance(self) -> Difference | None:
        """Judge by a plain tolerance, as for integers or the user's own. Of the added errors only jumps count."""
        actual, expected = self.actual, self.expected
        if self._spread is not None:
            actual = by_slices(_without_jumps, actual, expected, self._spread, self._is_wild, typical(expected))
        found = judge(actual, expected, self._exact, self.tolerance, any_width=self._any_width)
        return found and replace(found, actual=self.actual)

    def _by_budget(self) -> Difference | None:
        budget, shape = self._budget, self.expected.shape
        assert budget is not None
        if self._exact is None and is_within(self.actual, self.expected, budget.relative * self._usual + budget.floor):
            return None  # No element is allowed less than that.
        spread = 0.0 if self._spread is None else self._spread
        around = [0.0] if self._spread is None else _neighbours(self._spread)
        exact = self.expected if self._exact is None else self._exact
        has_excuses = self._spread is not None or isinstance(self._noise, np.ndarray | np.generic)
        excusing = self._noise, spread, self._is_wild, self._floor, *around
        fields = [np.broadcast_to(each, shape) for each in excusing if has_excuses]
        squares = peak = 0.0
        over = far = special = worst = 0
        for start, (actual, expected, right, *excuses) in differing(self.actual, self.expected, exact, *fields):
            off = distance(actual, expected)
            if not off.any():
                continue
            size = magnitude(expected)
            if self._exact is not None:
                off = np.minimum(off, distance(actual, right))
                if np.isinf(off).any():  # The true value may itself be out of range.
                    off = np.where(actual == right.astype(actual.dtype), 0, off)
                size = np.where(size == 0, magnitude(right), size)  # The reference may have overflowed on the way.
            size = np.maximum(size, self._usual)
            allowed = budget.relative * size + budget.floor
            ratio = _excused(off, size, allowed, budget.peak, *excuses) if excuses else off / allowed
            if self._largest_jump:
                np.minimum(ratio, budget.peak, out=ratio, where=off <= self._largest_jump)
            if (largest := float(ratio[place := int(ratio.argmax())])) > peak:
                peak, worst = largest, start + place
            squares += float(np.square(np.minimum(ratio, budget.peak)).sum())
            if largest > 1:
                over, far = over + int((ratio > 1).sum()), far + int((ratio > budget.peak).sum())
                special += int((np.isinf(off) & (ratio > 1)).sum())
        count = max(self.expected.size, 1)
        bulk = (squares / count) ** 0.5 / (1 + (budget.peak - 1) / count**0.5)
        if not far and bulk <= 1:
            return None
        kind: Literal["nan", "values"] = "nan" if special else "values"
        found = Difference(kind, self.expected, self.actual, over if bulk > 1 else far, index_of(worst, shape))
        return self._with_tolerances(replace(found, excess=max(peak / budget.peak, bulk)))

    def _with_tolerances(self, found: Difference) -> Difference:
        """Add the plain tolerance for a reproducer: the dtype's, or half the worst error if that would pass."""
        rtol, floor = max(plain_tolerance(array.dtype) for array in (self.actual, self.expected))
        atol = floor * self.tolerance.scale + rtol * self._usual
        actual, expected = self.actual[found.index], self.expected[found.index]
        allowed = atol + rtol * float(magnitude(expected))
        factor = min(1.0, float(distance(actual, expected)) / allowed / 2) if allowed else 1.0
        return replace(found, rtol=rtol * factor, atol=atol * factor)


def settle(
    assessments: Sequence[Assessment | None], opinions: Opinions, results_of: Callable[[Any], Sequence[Any]] = list
) -> None:
    """Get second opinions for those that need them.

    `results_of` takes the results out of a run. There is one assessment, or None, for each of those.
    """

    def pending() -> list[tuple[int, Assessment]]:
        return [(index, each) for index, each in enumerate(assessments) if each is not None and each.is_open]

    def of(runs: Sequence[Any], index: int) -> list[Any]:
        return [results[index] for results in map(results_of, runs) if len(results) == len(assessments)]

    if not pending():
        return
    tolerance = pending()[0][1].tolerance
    if not tolerance.is_own and opinions.ideal is not None:
        for index, assessment in pending():
            for exact in of([opinions.ideal], index):
                assessment.consider_exact(opinions.in_range(exact))
    if small := [(index, each) for index, each in pending() if each.may_saturate]:
        runs = opinions.saturated(small[0][1].actual.dtype)
        for index, assessment in small:
            assessment.consider_saturated(of(runs, index))
    dtypes = [each.expected.dtype for _, each in pending() if each.overflowed is not None]
    probes = opinions.probes(tolerance)
    wide_probes: Iterator[list[Any]]
    wide_probes = opinions.probes(tolerance, max(dtypes, key=unit)) if dtypes else itertools.repeat([])
    for _ in range(_MOST_PAIRS):
        if not pending():
            return
        runs, wide = next(probes), next(wide_probes)
        for index, assessment in pending():
            assessment.consider_probes(of(runs, index), of(wide, index))


def _excused(off: Any, size: Any, allowed: Any, peak: float, *excuses: Any) -> np.ndarray:
    """Errors as multiples of what is allowed. The smaller the reference's error, the more a backend's may exceed it."""
    noise, spread, is_wild, floor, *around = excuses
    by_noise = np.maximum(4 * noise, np.minimum(16 * noise, 1e-4 * size))
    by_spread = np.maximum(spread, _largest(around)) / 2
    # These are estimates, so they have the usual headroom also where the op's own budget, like a cast's, has none.
    ratio = off / np.maximum(allowed + floor, np.maximum(by_noise, by_spread) * (_PEAK / peak))
    # Where a tie makes the value jump, the whole jump is allowed. For a cast, one step is such a jump.
    is_jump = ((off <= spread) & (spread > 3 * (peak - 1) * allowed)) | (np.isinf(off) & is_wild)
    return np.where(is_jump, np.fmin(ratio, 0.5), np.where(np.isinf(off), np.inf, ratio))


def _has_overflowed(expected: np.ndarray, actual: np.ndarray, exact: np.ndarray) -> np.ndarray:
    return ~np.isfinite(expected) & (distance(actual, expected) > 0) & np.isfinite(exact)


def _without_jumps(actual: np.ndarray, expected: np.ndarray, spread: Any, is_wild: Any, usual: float) -> np.ndarray:
    """`actual`, with the expected value wherever added errors make that jump about as far."""
    spread = np.where(is_wild, np.inf, spread)
    rtol = plain_tolerance(expected.dtype)[0] if is_inexact(expected.dtype) else 0
    jumps = spread > rtol * (magnitude(expected) + usual)
    return np.where(jumps & (distance(actual, expected) <= 2 * spread), expected.astype(actual.dtype), actual)


def _finite(errors: np.ndarray) -> np.ndarray:
    return errors if np.max(errors, initial=0) < np.inf else np.nan_to_num(errors, posinf=0)


def _largest(fields: Sequence[Any]) -> Any:
    return functools.reduce(np.maximum, fields)


def _neighbours(field: np.ndarray) -> list[Any]:
    """The median of all, and those along each axis, which broadcast: one error alone may be small by luck."""

    def median(sample: np.ndarray, axis: int) -> Any:
        count = sample.shape[axis]  # Sorting short lines is several times faster than `np.median`.
        middle = np.sort(_finite(sample), axis).take(range((count - 1) // 2, count // 2 + 1), axis)
        return middle.mean(axis, keepdims=True)

    found = [median(field.reshape(-1)[:: field.size // 10_000 + 1], 0)[0] if field.size >= _LINE else 0.0]
    for axis, length in enumerate(field.shape):
        if _LINE <= length < field.size:
            sample = field[(slice(None),) * axis + (slice(None, None, length // 32 + 1),)]
            found.append(median(sample, axis))
    return found
