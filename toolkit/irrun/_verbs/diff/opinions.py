"""Second opinions on every value of `before`. Each run is made once, when a value first needs it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._engine.evaluator import Executor
from ..._engine.executors import engine_for
from ..._graph.types import is_inexact
from ..._judge.alignment.graph import Slot
from ..._judge.budgets import saturates
from ..._judge.jitter import Jittered, Saturated, Shaker
from ..._judge.narrowed import Narrowed, jittered_as, within_range
from ..._judge.opinions import in_float64
from ..._judge.tolerance import Tolerance
from .runs import Run

_MOST_PAIRS = 4  # Each run holds every intermediate.


class OtherRuns:
    def __init__(self, before: Run, args: Sequence[Any]) -> None:
        self.before, self._args = before, args
        self._made: dict[Hashable, Mapping[Slot, Any]] = {}

    def declared(self, key: Hashable, wrap: Callable[[Executor], Executor]) -> Mapping[Slot, Any]:
        if key not in self._made:
            program = self.before.program
            self._made[key] = Run(program, self.before.graph).execute(self._args, wrap(engine_for(program))).values
        return self._made[key]

    def wide(self, key: Hashable, wrap: Callable[[Executor], Executor]) -> Mapping[Slot, Any]:
        if key not in self._made:
            evaluator, args = in_float64(replace(self.before.program, _args=tuple(self._args)))
            self._made[key] = Run(evaluator.program, self.before.graph).execute(args, wrap(evaluator.executor)).values
        return self._made[key]


@dataclass
class SlotOpinions:
    """Those on one tensor, in the form that `settle` takes. `narrow` is the dtype that `after` has narrowed it to.

    `pick` finds the tensor among a run's values. Where `expected` is not what `before` holds, each opinion is moved
    by as much.
    """

    runs: OtherRuns
    pick: Callable[[Mapping[Slot, Any]], Any]
    expected: np.ndarray
    narrow: np.dtype | None

    @property
    def exact(self) -> list[Any] | None:
        if (narrow := self.narrow) is None:
            return next(iter(self._of([self.runs.wide("exact", lambda inner: inner)])), None)
        found = self._of([self.runs.declared("narrowed", lambda inner: Narrowed(inner, narrow))])
        return [within_range(found[0][0], narrow)] if found else None

    def probes(self, tolerance: Tolerance, like: np.dtype | None = None) -> Iterator[list[list[Any]]]:
        def probe(shaker: Shaker) -> Mapping[Slot, Any]:
            if like is not None:
                return self.runs.wide((shaker, like.name), lambda inner: Jittered(inner, shaker, tolerance, like))
            if (narrow := self.narrow) is not None:
                return self.runs.declared((shaker, "narrowed"), lambda inner: jittered_as(narrow, inner, shaker))
            return self.runs.declared(shaker, lambda inner: Jittered(inner, shaker, tolerance))

        for seed in range(_MOST_PAIRS):
            yield self._of([probe(Shaker((seed,), sign)) for sign in (1, -1)])
        yield from itertools.repeat([])

    def saturated(self, dtype: np.dtype) -> list[list[Any]]:
        if not any(map(saturates, self.runs.before.program.entry.walk())):
            return []
        return self._of([self.runs.wide(("saturated", dtype.name), lambda inner: Saturated(inner, None, dtype))])

    def _of(self, runs: Sequence[Mapping[Slot, Any]]) -> list[list[Any]]:
        own, expected = self.pick(self.runs.before.values), self.expected
        found = [np.asarray(each) for each in map(self.pick, runs) if each is not None]
        found = [each for each in found if each.shape == expected.shape]
        if own is expected or np.array_equal(own, expected):
            return [[each] for each in found]
        if np.shape(own) != expected.shape or not is_inexact(expected.dtype):
            return []
        with np.errstate(all="ignore"):
            return [[np.where(each == own, expected, expected + (each - own))] for each in found]
