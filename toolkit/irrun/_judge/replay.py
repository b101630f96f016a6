"""Walk a program on the reference, and after each op put the subject's results in place of the reference's.

So the reference computes every op from the very inputs that the subject had, and an op answers only for what it adds.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._engine.devices.placement import fallbacks_of, is_resident, to_device, to_host
from .._engine.evaluator import Evaluator, InPlace, Step
from .._engine.executors import reference_for
from .._engine.observer import Observer
from .._graph import roles, storage
from .._graph.analysis import Dependencies
from .._graph.model import ABSENT, Node, Value
from .._graph.program import Program, arguments_of, derive, format_of
from .._graph.storage import Tensor, as_tensor
from .._graph.types import UnrankedType, is_inexact, is_narrow, type_of
from .._support.errors import RunError
from .choices import adopted, is_random, may_choose
from .opinions import Opinions, is_short, tensors_in
from .subjects import Delegated, Subject, slots

# By position: a node, and what it read from outside the span.
Span = Mapping[int, tuple[Node, Mapping[Value, Any]]]

_MOST_REOPENED = 6


class Spans:
    """Tracks the ops that each verdict covers.

    Mostly a span is one op. An op whose results are not shown stays in the spans of the ops that read them.
    """

    def __init__(self, program: Program, narrow: np.dtype | None = None) -> None:
        self._program, self._narrow = program, narrow
        self.dependencies = dependencies = Dependencies(program.entry)
        random = (position for position, node in enumerate(program.nodes) if node.unstable)
        self._varying = dependencies.tainted_from((value.name for value in program.entry.inputs), random)
        self._literals = {v.name for node in program.nodes if node.role == "constant" for v in node.outputs}
        self._last = {value.name: position for position, node in enumerate(program.nodes) for value in node.reads}
        self._open: dict[str, Span] = {}
        self._written: dict[str, Span] = {}
        self.reopened: set[Node] = set()

    def ending_in(self, step: Step) -> Span:
        node, outside = step.node, {}
        span: dict[int, Any] = {}
        for value, content in zip(node.reads, step.inputs, strict=True):
            span.update(self._open.get(value.name, {}))
            span.update(self._written.get(self.dependencies.base(value.name), {}))
            if value.name not in self._open and value is not ABSENT:
                outside[value] = content
        return {**span, step.path[0]: (node, outside)}

    def close(self, step: Step, span: Span, unseen: Mapping[str, Any]) -> None:
        """Finish with a step. `unseen` has the contents of its slots that the subject did not show."""
        node, position = step.node, step.path[0]
        # A constant or a size is the same for everyone.
        is_sure = node.role == "constant" or roles.asks_size(node)
        is_sure |= len(span) == 1 and not any(isinstance(each, Tensor) for each in tensors_in([*unseen.values()]))
        for value in node.outputs:
            if value.name in unseen and value.name in self._last and not is_sure:
                self._open[value.name] = span
        for index in node.writes:
            base = self.dependencies.base(node.inputs[index].name)
            if unseen:
                self._written[base] = span
            else:
                self._written.pop(base, None)
        for value in node.reads:
            if self._last[value.name] == position:
                self._open.pop(value.name, None)

    def reopen(self, step: Step, span: Span) -> None:
        """The step's results left the range of their dtype. A fused op after it may have had the true values."""
        if len(span) <= _MOST_REOPENED and not step.node.writes:
            self.reopened.add(step.node)
            self._open.update((value.name, span) for value in step.node.outputs if value.name in self._last)

    def opinions(self, span: Span, fuses: bool) -> Opinions:
        """Second opinions on what the last op of a span leaves behind."""
        nodes = tuple(span[position][0] for position in sorted(span))
        made = {value.name for node in nodes for value in node.outputs}
        inputs: dict[str, tuple[Value, Any]] = {}
        constants = {}
        for position in sorted(span):
            for value, content in span[position][1].items():
                if value.name in made or value.name in inputs or value.name in constants:
                    continue
                if self._is_constant(value, content):
                    constants[value.name] = content
                else:
                    is_untyped = isinstance(value.type, UnrankedType) and isinstance(content, Tensor)
                    inputs[value.name] = Value(value.name, type_of(content)) if is_untyped else value, content
        program, producers = self._program, self._program.entry.producers
        given = tuple(value for value, _ in inputs.values())
        entry = replace(program.entry, inputs=given, nodes=nodes, outputs=tuple(slots(nodes[-1]).values()))
        args = tuple(content for _, content in inputs.values())
        loose = [name for name, (_, content) in inputs.items() if fuses and name in producers and _is_rounded(content)]
        part = derive(program, entry=entry, constants=constants, args=args)
        return Opinions(part, loose if self._narrow is None else (), self._narrow)

    def _is_constant(self, value: Value, content: Any) -> bool:
        """Whether a span takes the value as a constant. A computed float never is, so that it can be nudged."""
        if value.name in self._program.constants or value.name in self._literals:
            return True
        if not isinstance(content, Tensor | tuple | list):
            return True
        is_whole = isinstance(content, Tensor) and not is_inexact(content.dtype)
        return is_whole and self.dependencies.base(value.name) not in self._varying


def _is_rounded(content: Any) -> bool:
    """Whether the value may have been rounded. Several wide floats do not all end in zeros by chance."""
    is_telling = isinstance(content, Tensor) and is_inexact(content.dtype) and content.size >= 4
    return not (is_telling and not is_narrow(content.dtype) and is_short(content))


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
        executor = Observer(program)
        evaluator, failed = Evaluator(program, executor, record=False), executor.failed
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
                sides = getattr(self.subject, "fallbacks", {}), fallbacks_of(executor.reference)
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
            node.unstable == "uninitialised" for node in program.entry.walk()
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
