"""Walk a program on the reference, and after each op put the subject's results in place of the reference's.

So the reference computes every op from the very inputs that the subject had, and an op answers only for what it adds.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._engine.devices.placement import fallbacks_of, is_resident, to_device, to_host
from .._engine.evaluator import Evaluator, InPlace, Step
from .._engine.executors import reference_for
from .._engine.witness import Lenient
from .._graph import storage
from .._graph.program import Program, arguments_of, format_of
from .._graph.storage import Tensor, as_tensor
from .._support.errors import RunError
from .choices import adopted, is_random, may_choose
from .opinions import tensors_in
from .spans import Span, Spans
from .subjects import Delegated, Subject, slots


@dataclass
class Replayed:
    """One op. `expected` and `actual` go by its slots, and `actual` has None where the subject shows nothing.

    `obstacle` says why its values cannot be compared, and `failure` why the subject could not compute them.
    """

    step: Step
    span: Span
    expected: list[Any]
    actual: list[Any]
    obstacle: str = ""
    failure: str = ""
    delegated: bool = False
    chose: bool = False  # Whether the op has several right results, and `expected` follows the subject's choice.
    has_types: bool = True  # Whether at least the reference's shapes and dtypes are real.
    on_host: str | None = None  # On a GPU: why the engine or the reference had to leave it for this op, if either did.


@dataclass
class Replay:
    """Runs the reference op by op, each on the subject's own earlier values.

    Unless `exacting`, an intermediate of another dtype, or with other axes of length 1, is taken as it is meant.
    `narrow` is for a subject that is the program converted to those floats.
    """

    program: Program
    subject: Subject
    exacting: bool = True
    narrow: np.dtype | None = None
    spans: Spans = field(init=False)

    def __post_init__(self) -> None:
        self.spans = Spans(self.program, self.narrow)

    def __iter__(self) -> Iterator[Replayed]:
        program, args = self.program, arguments_of(self.program)
        executor = reference_for(program)
        evaluator = Evaluator(program, executor, record=False)
        failed = executor.failed if isinstance(executor, Lenient) else {}
        unwritten = _Unwritten(program, args)
        for step in evaluator.steps(args):
            node, span = step.node, self.spans.ending_in(step)
            places = slots(node)
            expected = [evaluator.frame.values[value.name] for value in places.values()]
            op = Replayed(step, span, expected, [None] * len(expected), has_types=node not in failed)
            try:
                op.actual = list(self.subject.results(step))
            except Delegated:
                op.delegated = True
            except RunError as error:
                op.failure = str(error).splitlines()[-1]
            if not self.exacting and op.has_types:
                op.actual = list(map(_as_meant, op.actual, expected))
            if op.has_types and (node.unstable == "random" or may_choose(node)):
                self._follow_choice(op)
            for each, _ in span.values():
                if each in failed:
                    op.obstacle, op.has_types = f"the reference cannot run {each.name}: {failed[each]}", False
                elif (is_random(each) or (each.unstable and each is node)) and not (op.chose and each is node):
                    op.obstacle = f"{each.unstable or 'random'} values; shape and dtype agree"
            if is_resident(program):
                op.actual = to_device(program, op.actual)
                sides = getattr(self.subject, "fallbacks", {}), fallbacks_of(executor)
                op.on_host = next((side[step.path[0]] for side in sides if step.path[0] in side), "")
            op.actual = unwritten.ignored(op)
            shown = op.delegated or bool(op.failure)
            unseen = {
                key: ours for key, ours, theirs in zip(places, expected, op.actual, strict=True) if theirs is None
            }
            self.spans.close(step, span, {} if shown else unseen)
            yield op
            for value, ours, theirs in zip(places.values(), expected, op.actual, strict=True):
                if theirs is not None and (edit := self._substitute(op, value.name, ours, theirs)) is not None:
                    evaluator.frame.edit(value.name, edit)

    def _follow_choice(self, op: Replayed) -> None:
        step, program = op.step, self.program
        step = replace(step, inputs=to_host(step.inputs), outputs=to_host(step.outputs))

        def rerun(operands: Sequence[Any]) -> Sequence[Any]:
            inputs = to_device(program, (*operands, *step.inputs[len(operands) :]))
            return to_host(
                Evaluator(program, reference_for(program), record=False).rerun(replace(step, inputs=inputs)).outputs
            )

        if (results := adopted(step, to_host(op.actual), rerun)) is not None:
            op.expected, op.chose = to_device(program, results), True

    def _substitute(self, op: Replayed, name: str, ours: Any, theirs: Any) -> Any:
        """What to go on with, laid out as the reference's result is; or None to keep that."""
        node = op.step.node
        if not op.has_types:
            return theirs
        if isinstance(ours, tuple | list):
            is_alike = isinstance(theirs, tuple | list) and len(ours) == len(theirs)
            items = [self._substitute(op, name, *pair) for pair in zip(ours, theirs, strict=False)] if is_alike else []
            return (
                type(ours)(old if new is None else new for old, new in zip(ours, items, strict=True)) if items else None
            )
        if not isinstance(ours, Tensor) or np.shape(theirs) != ours.shape or node.unstable == "uninitialised":
            return None
        with np.errstate(all="ignore"):
            theirs = as_tensor(theirs).astype(ours.dtype, copy=False)
        if not format_of(self.program).has_strides and not node.writes:
            return theirs
        if np.array_equal(ours, theirs):
            return None
        dependencies = self.spans.dependencies
        written = {dependencies.base(node.inputs[index].name) for index in node.writes}
        if dependencies.base(name) in written:
            return InPlace(theirs)
        is_view = any(storage.root(ours) is storage.root(x) for x in op.step.inputs if isinstance(x, Tensor))
        if is_view and max(dependencies.writers.get(dependencies.base(name), [0])) > op.step.path[0]:
            return None  # It has to see the writes to come.
        if ours.flags.c_contiguous and storage.is_plain(theirs):
            return theirs
        laid_out = np.empty_like(ours)
        laid_out[...] = theirs
        return laid_out


class _Unwritten:
    """Finds the elements that hang on uninitialised memory, by running the reference on two fillings of it."""

    def __init__(self, program: Program, args: Sequence[Any]) -> None:
        needed = format_of(program).framework is not None and any(
            node.unstable == "uninitialised" for node in program.nodes
        )
        seeds = (0, 0x7F) if needed else ()
        self._runs = [Evaluator(program, reference_for(program, seed=seed), record=False) for seed in seeds]
        self._steps = [run.steps(args) for run in self._runs]

    def ignored(self, op: Replayed) -> list[Any]:
        """The subject's results, with the reference's at those elements."""
        try:
            for steps in self._steps:
                next(steps)
        except RunError:
            self._runs, self._steps = [], []
        if not self._runs or op.obstacle:
            return op.actual
        results = []
        for value, ours, theirs in zip(slots(op.step.node).values(), op.expected, op.actual, strict=True):
            first, second = (run.frame.values[value.name] for run in self._runs)
            if isinstance(theirs, Tensor) and np.shape(first) == np.shape(second) == theirs.shape == np.shape(ours):
                theirs = np.where((first != second) & ((first == first) | (second == second)), ours, theirs)
            results.append(theirs)
        return results


def _as_meant(actual: Any, expected: Any) -> Any:
    if not (isinstance(actual, Tensor) and isinstance(expected, Tensor)):
        return actual
    if actual.shape != expected.shape and actual.squeeze().shape == expected.squeeze().shape:
        actual = actual.reshape(expected.shape)
    with np.errstate(all="ignore"):
        return actual.astype(expected.dtype, copy=False) if actual.dtype.kind not in "cO" else actual


def pairs(op: Replayed) -> list[tuple[Any, Any]]:
    """The subject's and the reference's tensors, with tuples and sequences taken apart."""
    found: list[tuple[Any, Any]] = []
    for theirs, ours in zip(op.actual, op.expected, strict=True):
        expected = list(tensors_in(ours))
        actual = [None] * len(expected) if theirs is None else list(tensors_in(theirs))
        if len(actual) != len(expected):  # A sequence of another length is a wrong shape.
            actual, expected = [np.empty(len(actual))], [np.empty(len(expected))]
        found += zip(actual, expected, strict=True)
    return found
