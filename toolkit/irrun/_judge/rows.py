"""A verdict for each op of a replay, with its isolated and its accumulated error."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._engine.columns import identify
from .._engine.evaluator import Path
from .._engine.witness import to_float64
from .._graph.model import ABSENT, Node
from .._graph.program import Program
from .._graph.storage import as_tensor
from .._graph.types import is_narrow
from .._support.errors import RunError
from .assess import Assessment, settle
from .budgets import budget_for, family_of
from .metrics import Errors, lean, left_range, measure, specials
from .opinions import Opinions, in_float64, tensors_in
from .replay import Replay, Replayed, pairs
from .subjects import slots
from .tolerance import Tolerance, plain_tolerance

FAULTS = ("at fault", "wrong shape", "wrong dtype")
_MOST_ASKED = 4
_EXCUSES = {
    "nearer": "it is nearer to float64 than the reference is",
    "saturation": "an op that saturates is good only to an absolute error",
    "noise": "the reference is about as far from float64",
    "sensitivity": "the op amplifies the last bits of its operands",
    "tie": "a tie fell the other way after rounding",
}
_RANDOM = "not comparable", "random values, which fit the op's operands and distribution"
_CHOSEN = "agrees", "the op leaves its result open, and this is one of the right ones"


@dataclass(eq=False)
class Row:
    """The verdict on one op. It also covers those in `span`: the ops before it whose values were not shown."""

    node: Node
    verdict: str
    note: str = ""
    cells: dict[str, Any] = field(default_factory=dict)
    span: tuple[Node, ...] = ()
    difference: str = ""  # For a fault with a span: the note without that.
    cause: object = None  # For a fault that has no errors to measure: something equal for the same fault.
    leans: int = 0  # For a fault: the sign of the sum of its errors.
    alone: Program | None = None  # For the first fault: the op on the inputs that it had.
    lacks_reference: bool = False  # The subject shows a value, but the reference cannot run the op.
    unchecked: bool = False  # It shows a value that may be wrong for all that is known.
    chose: bool = False  # It has several right results, and the subject's is another than the reference's.

    @property
    def is_fault(self) -> bool:
        return self.verdict in FAULTS


def judged(replay: Replay, tolerance_for: Callable[[Node], Tolerance] = lambda _: Tolerance()) -> Iterator[Row]:
    """Each op's verdict, with its isolated and its accumulated errors."""
    judge, exact_run = _Judge(replay, tolerance_for), _ExactRun(replay.program)
    base = replay.spans.dependencies.base
    spoiled: set[str] = set()
    misshapen: set[str] = set()
    for op in replay:
        node = op.step.node
        row = judge.isolated(op, keeps_program=not spoiled)
        drift = _accumulated(op, exact_run.next(op))
        read = {base(value.name) for each, _ in op.span.values() for value in each.reads}
        touched = {base(value.name) for value in slots(node).values()}
        if row.is_fault and not read.isdisjoint(misshapen):  # The reference did not get the inputs that this op got.
            row.verdict = "inherited"
            misshapen |= touched
        elif row.verdict in FAULTS[1:] or (row.verdict == "not observed" and not read.isdisjoint(misshapen)):
            misshapen |= touched
        elif drift is not None and row.verdict in ("agrees", "rounding"):
            errors, is_past_budget = drift
            if is_past_budget and not read.isdisjoint(spoiled):
                row.verdict, row.note = "inherited", ""
            elif errors.bad:
                row.verdict = "rounding"
        if row.is_fault or not read.isdisjoint(spoiled):
            spoiled |= touched
        if drift is not None:
            row.cells.update({_accumulated_column(name): cell for name, cell in drift[0]._asdict().items()})
        yield row


def isolated(replay: Replay, tolerance: Tolerance) -> Iterator[Row]:
    """Each op's verdict by itself, without the cost of accumulated errors."""
    judge = _Judge(replay, lambda _: tolerance)
    return (judge.isolated(op, keeps_program=False) for op in replay)


def faults(replay: Replay, tolerance: Tolerance) -> Iterator[Node]:
    """The ops that are wrong by themselves."""
    return (row.node for row in isolated(replay, tolerance) if row.is_fault)


class _Judge:
    """Gives each op of a replay its verdict, on the inputs that it had."""

    def __init__(self, replay: Replay, tolerance_for: Callable[[Node], Tolerance]) -> None:
        self._replay, self._subject, self._tolerance_for = replay, replay.subject, tolerance_for
        self._asked: dict[str, bool] = {}

    def isolated(self, op: Replayed, keeps_program: bool) -> Row:
        node = op.step.node
        tensors = pairs(op)
        shown = [as_tensor(actual) for actual, _ in tensors if actual is not None]
        seen = self._replay.spans.reopened
        span = tuple(
            each for each, _ in op.span.values() if each is not node and each.role == "op" and each not in seen
        )
        row = Row(node, "agrees", cells=identify(node, shown or op.expected), span=span)
        if op.on_host is not None:
            row.cells["host"] = op.on_host
        if shown:
            row.cells["nans"], row.cells["infs"] = map(sum, zip(*map(specials, shown), strict=True))
        if op.failure:
            row.verdict, row.note, row.cause = "at fault", op.failure, op.failure
        elif op.delegated and not op.has_types:
            row.verdict, row.note = "not comparable", op.obstacle
            row.lacks_reference = row.unchecked = True
        elif op.delegated:
            row.verdict, row.note = "delegated", "the reference computed this op, so nothing checks it"
        elif not shown and (tensors or self._subject.fuses):
            row.verdict = "not observed"
        elif not op.has_types:
            row.verdict, row.note = "not comparable", op.obstacle
            row.lacks_reference = row.unchecked = True
        else:
            opinions = self._replay.spans.opinions(op.span, self._subject.fuses)
            self._assess(row, op, tensors, opinions)
            row.alone = opinions.on_host if row.is_fault and keeps_program else None
        return row

    def _assess(self, row: Row, op: Replayed, tensors: Sequence[tuple[Any, Any]], opinions: Opinions) -> None:
        node = op.step.node
        tolerance = max((self._tolerance_for(each) for each in (node, *row.span)), key=lambda each: each.is_own)
        tolerance = tolerance.given(op.step.inputs) if tolerance.is_own else tolerance
        assessments = [
            None if x is None else Assessment(x, y, tolerance, (node, op.step.inputs), any_width=self._subject.narrows)
            for x, y in tensors
        ]
        present = [each for each in assessments if each is not None]
        if misfit := next((d for each in present if (d := each.difference) and d.kind in ("shape", "dtype")), None):
            row.verdict, row.note = f"wrong {misfit.kind}", str(misfit)
            row.cause = misfit.kind, misfit.actual.shape if misfit.kind == "shape" else misfit.actual.dtype.name
            return
        if op.obstacle:
            row.verdict, row.note, row.unchecked = "not comparable", op.obstacle, node.unstable != "uninitialised"
            return
        if not op.chose:  # Second opinions would choose otherwise.
            settle(assessments, opinions)
        is_exact = all(family_of(each) == "exact" and not each.regions for each, _ in op.span.values())
        exact: Any = None if is_exact or op.chose else opinions.exact
        is_usable = exact is not None and len(exact) == len(assessments)
        exact = list(map(opinions.in_range, exact)) if is_usable else [y for _, y in tensors]
        measured = [
            (measure(each.actual, _alike(right, each)), each)
            for each, right in zip(assessments, exact, strict=True)
            if each
        ]
        if not measured:
            return
        errors, worst = max(measured, key=lambda pair: (pair[1].difference is not None, pair[0].relative))
        row.cells.update(errors._asdict(), bad=0.0)
        if difference := worst.difference:
            row.verdict, row.note = "at fault", str(difference)
            row.cells.update(bad=difference.bad / difference.expected.size, worst=difference.index)
            row.leans = lean(difference.actual, difference.expected)
        elif op.chose:
            row.verdict, row.note, row.chose = *(_RANDOM if node.unstable else _CHOSEN), True
        elif excuse := max((each.excuse for each in present), key=["", *_EXCUSES].index):
            is_tie = excuse == "tie" or (excuse == "sensitivity" and family_of(node) in ("steps", "divides"))
            row.verdict, row.note = "rounding", _EXCUSES["tie" if is_tie else excuse]
            if is_tie and not row.span and self._fails_alone(opinions.on_host):
                row.verdict, row.note = "at fault", "it decides ties differently, also alone on exact inputs"
        if self._subject.fuses and not row.is_fault and any(map(_left_range, assessments, exact)):
            self._replay.spans.reopen(op.step, op.span)
        if errors.error == np.inf and row.verdict == "agrees":
            row.verdict, row.note = "rounding", "it leaves the range of its dtype, as the reference does"
        if row.span and row.is_fault:
            names = ", ".join(each.name for each in row.span[-5:]) + ", ..." * (len(row.span) > 5)
            row.difference, row.note = (
                row.note,
                f"{row.note}; or the fault is in an op before it whose value is not shown: {names}",
            )

    def _fails_alone(self, program: Program) -> bool:
        """Whether the subject gets the op wrong by itself. That costs a compile, so it is asked once a kind of op."""
        op = program.nodes[-1].op
        if op not in self._asked and len(self._asked) < _MOST_ASKED:
            self._asked[op] = self._subject.fails_alone(program)
        return self._asked.get(op, False)


class _ExactRun:
    """The whole program in float64, a step at a time. It gets the subject's values where it cannot have its own."""

    def __init__(self, program: Program) -> None:
        self._evaluator, self._args = in_float64(program)
        self._last_reader = {value.name: node for node in program.nodes for value in node.reads if value is not ABSENT}
        self._handed: dict[Path, dict[str, Any]] = {}
        self._evaluator.overrides = self._handed
        self._steps = self._evaluator.steps(self._args)

    def next(self, op: Replayed) -> list[Any] | None:
        node = op.step.node
        self._handed.clear()
        if (op.obstacle or op.chose) and node.unstable != "uninitialised":
            given = zip(node.outputs, op.actual, op.expected, strict=False)
            self._handed[op.step.path] = {v.name: to_float64(y if x is None else x) for v, x, y in given}
        try:
            if next(self._steps, None) is None or op.obstacle or op.chose:
                return None
        except RunError:  # Such as where a tie has changed a size.
            return None
        frame = self._evaluator.frame
        results = list(tensors_in([frame.values[value.name] for value in slots(node).values()]))
        # Nothing asks for the run's results, and in float64 what is no longer needed is worth dropping at once.
        self._args.clear()
        for value in node.reads:
            if self._last_reader.get(value.name) is node:
                frame.release(value.name)
        return results


def _accumulated(op: Replayed, exact: Sequence[Any] | None) -> tuple[Errors, bool] | None:
    """The worst result's errors, and whether they are more than the op could have made alone."""
    tensors = pairs(op)
    if exact is None or len(exact) != len(tensors):
        return None
    found = []
    for (actual, expected), right in zip(tensors, exact, strict=True):
        if actual is not None:
            actual = as_tensor(actual)
            budget = budget_for(actual, as_tensor(expected), (op.step.node, op.step.inputs))
            errors = measure(actual, as_tensor(right), *(plain_tolerance(actual.dtype) if budget else ()))
            found.append((errors, errors.relative > (budget.relative * budget.peak if budget else 0)))
    return max(found, key=lambda pair: pair[0].relative, default=None)


def _left_range(assessment: Assessment | None, exact: Any) -> bool:
    if assessment is None or not is_narrow(assessment.actual.dtype):
        return False
    return left_range(assessment.actual, _alike(exact, assessment))


def _alike(exact: Any, assessment: Assessment) -> np.ndarray:
    return as_tensor(exact) if np.shape(exact) == assessment.expected.shape else assessment.expected


def _accumulated_column(name: str) -> str:
    return "accumulated" if name == "error" else f"accumulated_{name}"
