"""The right answer for a whole program, and the judgement of a backend's answer against it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._engine.evaluator import Evaluator, Step
from .._engine.executors import reference_for, reference_name
from .._engine.witness import Lenient
from .._formats.inputs import arguments_of
from .._graph.analysis import Dependencies
from .._graph.model import Node, Value
from .._graph.program import Program
from .._graph.types import is_inexact
from .assess import Assessment, settle
from .budgets import Budget, absolute_floor, approximates_near_zero, budget_of, plain_budget, underflow, unit
from .opinions import Opinions, tensors_in
from .tolerance import Difference, Tolerance


@dataclass(frozen=True)
class Wrong:
    """A wrong result. `position` counts the program's outputs, then the inputs that it writes."""

    position: int
    value: Value
    label: str
    difference: Difference

    @property
    def fingerprint(self) -> str:
        return f"mismatch | {self.difference.kind}"

    def __str__(self) -> str:
        return f"{self.label}: {self.difference}"


class Reference:
    """What can be seen of a run: the outputs, and those of the `watched` inputs that the program writes.

    A tuple or a sequence counts as its tensors. `failed` has the nodes that the engine could not run, with the cause.
    """

    def __init__(self, program: Program, watched: Collection[str]) -> None:
        self.program = program
        self._dependencies = dependencies = Dependencies(program.entry)
        inputs = [(index, value.name) for index, value in enumerate(program.entry.inputs) if value.name in watched]
        self.written = [index for index, name in inputs if dependencies.base(name) in dependencies.writers]
        self.name = reference_name(program)
        self.failed: dict[Node, str] = {}
        self.ties: list[int] = []  # The results that `wrong` last passed only as a tie had fallen the other way.
        self.opinions = Opinions(program, self.written)
        self._producers: dict[str, Step] = {}
        results = self._results(program)
        shown = [*program.entry.outputs, *(program.entry.inputs[index] for index in self.written)]
        self.values = [value for value, result in zip(shown, results, strict=True) for _ in tensors_in(result)]
        self.expected = list(tensors_in(results))

    def label(self, position: int) -> str:
        name = self.values[position].name
        return (
            f"output {position} ({name})"
            if position < len(self.values) - len(self.written)
            else f"input {name}, as written"
        )

    @cached_property
    def unstable(self) -> set[int]:
        """The results that hang on random numbers or uninitialised memory. Only their types can be compared."""
        nodes = self.program.nodes
        random = self._dependencies.tainted_from(positions=(i for i, n in enumerate(nodes) if is_random(n)))
        found = {i for i, value in enumerate(self.values) if self._dependencies.base(value.name) in random}
        if any(node.unstable == "uninitialised" for node in nodes):
            again = tensors_in(self._results(self.program, seed=0x7F))
            pairs = enumerate(zip(self.expected, again, strict=True))
            found |= {i for i, (first, second) in pairs if np.asarray(first).tobytes() != np.asarray(second).tobytes()}
        return found

    @cached_property
    def unknown(self) -> set[int]:
        """The results that hang on an op that the engine could not run. Nothing of them can be compared."""
        failed = (position for position, node in enumerate(self.program.nodes) if node in self.failed)
        tainted = self._dependencies.tainted_from(positions=failed)
        return {position for position, value in enumerate(self.values) if value.name in tainted}

    def wrong(self, actual: Sequence[Any], tolerance: Tolerance, any_width: bool = False) -> list[Wrong]:
        tolerance = tolerance.given((*arguments_of(self.program), *self.program.constants.values()))
        assessments: list[Assessment | None] = []
        for position, (ours, theirs) in enumerate(zip(self.expected, actual, strict=True)):
            if position in self.unknown:
                assessments.append(None)
                continue
            found = Assessment(theirs, ours, self._budget(position, theirs, tolerance), tolerance, any_width)
            assessments.append(None if found.is_open and position in self.unstable else found)
        settle(assessments, self.opinions)
        self.ties = [position for position, each in enumerate(assessments) if each and each.is_tie]
        return [
            Wrong(position, self.values[position], self.label(position), each.difference)
            for position, each in enumerate(assessments)
            if each and each.difference
        ]

    def _budget(self, position: int, actual: Any, tolerance: Tolerance) -> Budget | None:
        """That of the op which gives the result. What the ops before it may add is found by trial."""
        expected, actual = np.asarray(self.expected[position]), np.asarray(actual)
        if not (is_inexact(expected.dtype) and is_inexact(actual.dtype)):
            return None
        dtype = max(expected.dtype, actual.dtype, key=unit)
        step = self._producers.get(self.values[position].name)
        budget = budget_of(step.node, step.inputs, expected, dtype) if step else plain_budget(dtype)
        approximates = any(map(approximates_near_zero, self.program.entry.walk()))
        return replace(budget, floor=max(underflow(dtype), approximates * absolute_floor(dtype, tolerance.scale)))

    def _results(self, program: Program, **options: Any) -> list[Any]:
        executor = reference_for(program, **options)
        evaluator = Evaluator(program, executor, record=False)
        outputs = {value.name for value in program.entry.outputs}
        for step in evaluator.steps(arguments_of(program)):
            self._producers.update((value.name, step) for value in step.node.outputs if value.name in outputs)
        self.failed.update(executor.failed if isinstance(executor, Lenient) else {})
        return [*evaluator.outputs, *(evaluator.final_inputs[index] for index in self.written)]


def is_random(node: Node) -> bool:
    inner = (each for region in node.regions for each in region.walk())
    return any(each.unstable == "random" for each in (node, *inner))
