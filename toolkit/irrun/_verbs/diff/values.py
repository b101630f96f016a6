"""Judge one program's values by the other's, by the rule of `check` and `compare`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._engine.evaluator import Evaluator
from ..._engine.executors import engine_for
from ..._graph.dataflow import Graph, Op, Slot, downstream
from ..._graph.program import derive
from ..._graph.types import TensorType, is_inexact
from ..._judge.assess import Assessment, settle
from ..._judge.budgets import NUMBERS
from ..._judge.choices import is_random
from ..._judge.opinions import Opinions
from ..._judge.tolerance import Difference, Tolerance, judge
from .narrowing import Narrowing
from .runs import Run

Pick = Callable[[Mapping[Slot, Any]], Any]


class Values:
    """The values of both runs, and how any two of them differ.

    `everything` has the slots that were computed, and `values` those of them that are not in `random`. The random ops
    in `shared` gave the same numbers on both sides.
    """

    def __init__(
        self,
        before: Run,
        after: Run,
        tolerance: Tolerance,
        args: Sequence[Any] = (),
        narrowing: Narrowing | None = None,
        shared: Collection[Op] = (),
    ) -> None:
        self._before, self._args, self.tolerance, self.narrowing = before, args, tolerance, narrowing
        self.random = _random(before.graph, shared) | _random(after.graph, shared)
        self.everything = before.values | after.values
        self.values = {slot: value for slot, value in self.everything.items() if slot not in self.random}
        program, observe = derive(before.program, args=args), partial(_observe, before.graph)
        self._opinions = Opinions(program, executor_for=engine_for, observe=observe, kept={})
        self._narrowed_opinions = replace(self._opinions, narrow=narrowing.dtype if narrowing else None, kept={})
        if tolerance.is_own:
            given = (value for slot, value in before.values.items() if slot.op is None or slot.is_literal)
            self.tolerance = tolerance.given(given)
        self._judged: dict[tuple[Slot, Slot], Difference | None] = {}

    def comparable(self, old: Slot, new: Slot) -> bool:
        return old in self.values and new in self.values

    def agree(self, old: Slot, new: Slot) -> bool:
        return self.comparable(old, new) and not self.difference(old, new)

    def difference(self, old: Slot, new: Slot) -> Difference | None:
        """How two values differ, if they are known to. Random values can differ only in type."""
        if (old, new) not in self._judged and old in self.everything and new in self.everything:
            found = self.judged(old, new, self.everything[old])
            is_known = found and (self.comparable(old, new) or found.kind in ("shape", "dtype"))
            self._judged[old, new] = found if is_known else None
        return self._judged.get((old, new))

    def judged(self, old: Slot, new: Slot, expected: Any, reshaped: bool = False) -> Difference | None:
        """How the value of `new` differs from `expected`, which `old` has held in some run."""
        actual = real(new, self.everything[new])
        actual = np.reshape(actual, np.shape(expected)) if reshaped else actual
        return self._judge(old, new, actual, real(old, expected), lambda values: real(old, values.get(old)))

    def is_narrowed(self, *slots: Slot) -> bool:
        """Whether a conversion to narrower floats has had a part in one of them."""
        return self.narrowing is not None and not self.narrowing.slots.isdisjoint(slots)

    def narrowed_to(self, old: Slot, new: Slot) -> np.dtype | None:
        """The narrower floats that a conversion has had one of them computed in, if any."""
        return self.narrowing.dtype if self.narrowing and self.is_narrowed(old, new) else None

    def rerun(self, forced: Mapping[Slot, Any]) -> dict[Slot, Any]:
        """The values of `before`, had some of its slots held others."""
        forced = {slot: _as_type_of(self.everything.get(slot), value) for slot, value in forced.items()}
        return Run(self._before.program, self._before.graph, forced).execute(self._args).values

    def _judge(self, old: Slot, new: Slot, actual: Any, expected: Any, pick: Pick) -> Difference | None:
        if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
            if len(actual) != len(expected):
                return Difference("shape", np.empty(len(expected)), np.empty(len(actual)))
            items = enumerate(zip(actual, expected, strict=True))
            return next(filter(None, (self._judge(old, new, *pair, _item(pick, index)) for index, pair in items)), None)
        if any(isinstance(each, list | tuple | dict | str) for each in (actual, expected)):
            return judge(np.array(repr(actual), object), np.array(repr(expected), object))
        is_number = not (isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray))  # It has no width.
        actual, expected = np.asarray(actual), np.asarray(expected)
        if actual.dtype == expected.dtype and np.array_equal(actual, expected):
            return None
        are_floats = is_inexact(actual.dtype) and is_inexact(expected.dtype)
        narrowing = self.narrowing if self.is_narrowed(old, new) else None
        is_converted = narrowing is not None and narrowing.side == 1
        if narrowing and is_converted and are_floats and actual.shape == expected.shape:
            expected = narrowing.in_range(actual, expected)
        # The user's tolerance is meant for what is computed.
        tolerance = replace(self.tolerance, rtol=None, atol=None) if old.is_literal else self.tolerance
        op = None if old.is_literal else old.op
        maker = (op.node, [self.everything.get(each) for each in op.inputs]) if op and not is_number else None
        width = narrowing.dtype if narrowing else NUMBERS if is_number else None
        any_width = is_number or (are_floats and narrowing is not None)
        assessment = Assessment(actual, expected, tolerance, maker, any_width=any_width, width=width)
        if op and old not in self.random and not tolerance.is_own:  # `diff` promises to keep to those, also at a tie.
            opinions = self._narrowed_opinions if is_converted else self._opinions
            settle([assessment], opinions, lambda run: _moved(pick(run), pick(self._before.values), expected))
        return assessment.difference


def _observe(graph: Graph, evaluator: Evaluator, args: Sequence[Any]) -> Mapping[Slot, Any]:
    return Run(evaluator.program, graph).execute(args, evaluator.executor).values


def _moved(opinion: Any, own: Any, expected: np.ndarray) -> list[Any]:
    """An opinion on the value `own`, as one on `expected`, which may be from a rerun. Empty if it is of no use."""
    if opinion is None or np.shape(opinion) != expected.shape:
        return []
    opinion = np.asarray(opinion)
    if own is expected or np.array_equal(own, expected):
        return [opinion]
    if np.shape(own) != expected.shape or not is_inexact(expected.dtype):
        return []
    with np.errstate(all="ignore"):
        return [np.where(opinion == own, expected, expected + (opinion - own))]


def real(slot: Slot, value: Any) -> Any:
    """The numbers that a quantized tensor stands for."""
    if not isinstance(slot.type, TensorType) or not (how := slot.type.quantization) or value is None:
        return value
    shape = [-1 if axis == how.axis else 1 for axis in range(value.ndim)]
    scales, zeros = (np.reshape(each, shape) for each in (how.scales, how.zero_points))
    return np.asarray((value.astype(np.float64) - zeros) * scales, np.float32)


def _item(pick: Pick, index: int) -> Pick:
    return lambda values: (
        items[index] if isinstance(items := pick(values), list | tuple) and index < len(items) else None
    )


def _as_type_of(model: Any, value: Any) -> Any:
    are_floats = all(isinstance(each, np.ndarray) and is_inexact(each.dtype) for each in (model, value))
    with np.errstate(all="ignore"):
        return value.astype(model.dtype, copy=False) if are_floats else value


def _random(graph: Graph, shared: Collection[Op]) -> set[Slot]:
    """The slots that hang on random numbers, or are uninitialised. What follows from the latter is still compared."""
    drawn = (slot for op in graph.ops if is_random(op.node) and op not in shared for slot in op.outputs)
    unwritten = {slot for op in graph.ops if op.node.unstable == "uninitialised" for slot in op.outputs}
    return downstream(graph, drawn) | unwritten
