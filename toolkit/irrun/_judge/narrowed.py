"""A program run as it would be after a conversion to narrower floats, to see how much that alone may change."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._engine.evaluator import Context, Evaluator, Executor, How
from .._engine.executors import reference_for
from .._formats.inputs import arguments_of
from .._graph.model import Node
from .._graph.program import Program
from .._graph.types import is_float
from .budgets import family_of, unit
from .jitter import Jittered, Shaker
from .metrics import limits
from .opinions import Opinions, _results
from .tolerance import Tolerance


@dataclass
class Narrowed:
    """Rounds the operands of each op to `dtype`, as far as they are in its range. Overflow is no rounding.

    With a `shaker` it moves them at random instead, as do the steps of an op that a converter has taken apart.
    """

    inner: Executor
    dtype: np.dtype
    shaker: Shaker | None = None
    name: str = "The reference, in narrower floats"

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if family_of(node) != "moves":
            shaker = self.shaker and self.shaker.within(*context.path)
            operands = [
                each if index in node.writes else self._rounded(each, shaker and shaker.within(index))
                for index, each in enumerate(operands)
            ]
        return self.inner(node, operands, context)

    def _rounded(self, value: Any, shaker: Shaker | None) -> Any:
        if not isinstance(value, np.ndarray) or not is_float(value.dtype) or unit(value.dtype) >= unit(self.dtype):
            return value
        with np.errstate(all="ignore"):
            fits = np.abs(value) <= float(limits(self.dtype).max)
            if shaker is None:
                return np.where(fits, value.astype(self.dtype).astype(value.dtype), value)
            if not np.any(value * 16 != np.rint(value * 16), where=fits):  # An exponent or a mask is exact.
                return value
            return np.where(fits, shaker.shaken(value, 1.5 * unit(self.dtype)), value)


def within_range(exact: Any, dtype: np.dtype) -> Any:
    """An infinity is right where the exact value rounds to one, but not if a conversion put it out of range."""
    if not isinstance(exact, np.ndarray) or exact.dtype.kind != "f":
        return exact
    largest = min(float(limits(dtype).max), float(limits(exact.dtype).max))
    return np.where(np.isfinite(exact), np.clip(exact, -largest, largest), exact)


def jittered_as(dtype: np.dtype, inner: Executor, shaker: Shaker) -> Executor:
    """With the rounding errors of `dtype` added."""
    return Jittered(Narrowed(inner, dtype, shaker.within(0)), shaker.within(1), like=dtype)


class NarrowedOpinions(Opinions):
    """For a subject that computes the program in `dtype`."""

    def __init__(self, program: Program, dtype: np.dtype) -> None:
        super().__init__(program)
        self._dtype = dtype

    @cached_property
    def exact(self) -> list[Any] | None:
        found = Opinions(self.program).exact
        return found and [within_range(each, self._dtype) for each in found]

    def probes(self, tolerance: Tolerance, like: np.dtype | None = None) -> Iterator[list[list[Any]]]:
        if tolerance.is_own or like is not None:
            yield from super().probes(tolerance, like)
        program = self.on_host
        for seed in itertools.count():
            executors = (jittered_as(self._dtype, reference_for(program), Shaker((seed,), sign)) for sign in (1, -1))
            runs = (_results(Evaluator(program, each, record=False), arguments_of(program)) for each in executors)
            yield [results for results in runs if results is not None]
