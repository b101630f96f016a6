"""The right answer for a whole program, and the judgement of a backend's answer against it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._engine.evaluator import Evaluator
from .._engine.executors import reference_for, reference_name
from .._engine.witness import Lenient, to_float64
from .._errors import RunError
from .._formats.inputs import arguments_of
from .._graph.analysis import Dependencies
from .._graph.model import Node, Value
from .._graph.program import Program
from .judge import Difference, Tolerance, judge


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
        random = self._dependencies.tainted_from(positions=(i for i, n in enumerate(nodes) if _is_random(n)))
        found = {i for i, value in enumerate(self.values) if self._dependencies.base(value.name) in random}
        if any(node.unstable == "uninitialised" for node in nodes):
            pairs = enumerate(zip(self.expected, self._run(self.program, seed=0x7F), strict=True))
            found |= {i for i, (first, second) in pairs if np.asarray(first).tobytes() != np.asarray(second).tobytes()}
        return found

    @cached_property
    def unknown(self) -> set[int]:
        """The results that hang on an op that the engine could not run. Nothing of them can be compared."""
        failed = (position for position, node in enumerate(self.program.nodes) if node in self.failed)
        tainted = self._dependencies.tainted_from(positions=failed)
        return {position for position, value in enumerate(self.values) if value.name in tainted}

    def wrong(self, actual: Sequence[Any], tolerance: Tolerance, any_width: bool = False) -> list[Wrong]:
        found = []
        tolerance = tolerance.given((*arguments_of(self.program), *self.program.constants.values()))
        for position, (ours, theirs) in enumerate(zip(self.expected, actual, strict=True)):
            if position in self.unknown:
                continue
            difference = judge(theirs, ours, None, tolerance, any_width=any_width)
            if difference and difference.kind in ("values", "nan"):
                if position in self.unstable:
                    continue
                difference = judge(theirs, ours, self._precise[position], tolerance, any_width=any_width)
            if difference:
                found.append(Wrong(position, self.values[position], self.label(position), difference))
        return found

    @cached_property
    def _precise(self) -> list[Any]:
        constants = {name: to_float64(value) for name, value in self.program.constants.items()}
        args = tuple(map(to_float64, arguments_of(self.program)))
        try:
            return self._run(replace(self.program, constants=constants, _args=args), precise=True)
        except RunError:  # Some ops exist only in narrower types.
            return [None] * len(self.values)

    def _run(self, program: Program, **options: Any) -> list[Any]:
        return list(tensors_in(self._results(program, **options)))

    def _results(self, program: Program, **options: Any) -> list[Any]:
        executor = reference_for(program, **options)
        evaluator = Evaluator(program, executor, record=False)
        outputs = evaluator.run(arguments_of(program))
        self.failed.update(executor.failed if isinstance(executor, Lenient) else {})
        return [*outputs, *(evaluator.final_inputs[index] for index in self.written)]


def _is_random(node: Node) -> bool:
    inner = (each for region in node.regions for each in region.walk())
    return any(each.unstable == "random" for each in (node, *inner))


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)
    elif value is not None:
        yield value
