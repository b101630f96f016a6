"""A backend op by op, from two compiles: the program untouched, and the program with every value exposed.

The second says which op is wrong. The first says whether the user's program is, since watching changes fusion.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from ..._compilers.backend import Backend, compiler_of
from ..._compilers.own.first import FirstRun, first_run
from ..._compilers.own.workload import Workload
from ..._compilers.session import Session, Watched
from ..._dialects.registered.table import credit
from ..._engine.devices.placement import resident
from ..._engine.executors import reference_name
from ..._graph import roles
from ..._graph.analysis import Dependencies
from ..._graph.counterparts import Counterparts
from ..._graph.model import Node, original_name
from ..._graph.program import Program, arguments_of, derive, trained_in
from ..._judge.exposure import flattened
from ..._judge.failure import OWN_CHECK, Failure
from ..._judge.outcome import UNKNOWN, Outcome, call_of, failed, failure_of, first_line, right_in, with_right, wrong_in
from ..._judge.reference import Reference, Wrong
from ..._judge.replay import Replay
from ..._judge.rows import Row, faults, judged
from ..._judge.subjects import Observed, slots
from ..._judge.tolerance import Tolerances, judge, largest_error
from ..._runner.payload import compilable
from ..._search.culprit import Culprit, reduction_of
from ..._search.culprits import Culprits
from ..._support import quota as _quota
from ..._support.cancel import checkpoint
from ..._support.errors import IrrunError
from ..._support.files import NoRoom
from ..._support.threads import on_threads
from ..culprits import blame_in_file
from .findings import Findings, Sides, unobserved

# Waits for the culprit of the whole program, where the caller is searching for it anyway.
Sought = Callable[[], Culprit | None] | None
_OF_VALUES = ("values", "nan", "shape", "dtype")  # The kinds of difference that an exposed run can show.
_WORTH_A_WORKER = 100  # Ops. A smaller program compiles twice before a second worker has started.


def on_backend(
    programs: Sequence[Program],
    backend: Backend,
    tolerances: Tolerances,
    memory: Any,
    sought: Sought = None,
    lazily: bool = False,
    workload: Workload | None = None,
) -> list[Findings]:
    """The findings on each of `programs`, which are the successive calls of `workload`, or else one program.

    `lazily` is for a caller that wants the values: where the outputs are right, the ops are left `unjudged`.
    """
    compiler, workload = compiler_of(backend), workload or Workload(programs[0])
    groups = [list(alike) for _, alike in groupby(programs, key=lambda program: program.entry)]
    visible = [compilable(group[0], compiler.numbers) for group in groups]
    flats = list(map(flattened, visible))
    with Session(backend, programs[0]) as session:

        def watch() -> list[Watched]:
            pairs = zip(flats, groups, strict=True)
            return [session.watch(flat, list(map(arguments_of, group)), memory) for (flat, _), group in pairs]

        _ = session.runner.python
        at_once = not compiler.exclusive and len(flats[0][0].nodes) > _WORTH_A_WORKER and _quota.workers() > 1
        with on_threads(1) as start:
            pending = start(watch) if at_once else None
            runs = _untouched(workload, programs, session)
            if any(run.outcome.stage == "mismatch" or not failure_of(run.outcome) for run in runs):
                watches = pending.result() if pending else watch()
            else:
                watches = [Watched([]) for _ in groups]
        is_watched = any(each.runs for each in watches)
        if is_watched:
            tolerances.overall = replace(tolerances.overall, narrow=session.tolerance.narrow)
        found: list[Findings] = []
        for group, shown, (flat, owners), watched in zip(groups, visible, flats, watches, strict=True):
            for index, program in enumerate(group):
                first, sides = runs[len(found)], Sides(backend.name, reference_name(program))
                outcome = first.outcome
                findings = Findings(program, sides, [], [shown.nodes[owner].name for owner in owners], outcome=outcome)
                findings.unknown = first_line(outcome) if outcome.stage == UNKNOWN else ""
                findings.remarks += filter(
                    None, [credit(program), session.precision_note(program) if is_watched else ""]
                )
                is_first = not any(each.culprit or each.failure for each in found)
                called = watched.programs[index] if watched.runs else derive(flat, args=arguments_of(program))
                run = Conclusion(findings, session, called, tolerances, is_first, sought, workload, first)
                if lazily and not failure_of(outcome) and watched.runs:
                    run.put_off(watched.runs[index])
                else:
                    run.conclude(watched.runs[index] if watched.runs else None, watched.obstacle)
                found.append(findings)
        return found


def _untouched(workload: Workload, programs: Sequence[Program], session: Session) -> list[FirstRun]:
    """For each call, how the user's own run went. Those after one that fails are tried alone."""
    first, last = first_run(workload, session), len(programs) - 1
    if not failure_of(first.outcome):
        return [first] * len(programs)
    passed = FirstRun(Outcome("ok", covered=first.outcome.covered, versions=first.outcome.versions), session.backend)
    later = [FirstRun(session.check(each), session.backend, program=each) for each in programs[first.number + 1 :]]
    return [*[passed] * min(first.number, last), first, *later]


def _subject_of(session: Session, values: Mapping[str, Any]) -> Observed:
    def fails_alone(program: Program) -> bool:
        try:
            return session.check(program).stage == "mismatch"
        except NoRoom:
            raise
        except IrrunError:
            return False

    return Observed(values, narrows=session.compiler.narrows, fails_alone=fails_alone)


@dataclass
class Conclusion:
    """Fills in `findings` from a backend's values and its outcome. Where no op accounts for a failure, it searches."""

    findings: Findings
    session: Session
    flat: Program
    tolerances: Tolerances
    may_search: bool
    sought: Sought
    workload: Workload
    first: FirstRun

    def put_off(self, values: Mapping[str, Any]) -> None:
        def judge_now() -> None:
            self.findings.unjudged = None
            with self.session:
                self.conclude(values, "")

        self.findings.replay = Replay(self.flat, Observed(values, narrows=self.session.compiler.narrows))
        self.findings.unjudged = judge_now

    def conclude(self, values: Mapping[str, Any] | None, obstacle: str) -> None:
        findings, (outcome, has_other) = self.findings, self._in_own_terms()
        if values is None:
            self._by_outputs(outcome, obstacle)
        else:
            has_wrong_type = any(each.difference.kind in ("shape", "dtype") for each in wrong_in(outcome))
            replay = Replay(resident(self.flat), _subject_of(self.session, values), exacting=has_wrong_type)
            findings.rows += judged(replay, self.tolerances)
            findings.replay = replace(replay, subject=Observed(values, narrows=replay.subject.narrows))
        is_needed = wrong_in(outcome) or findings.first_fault
        shown = self._reference.results_among(values, self.flat) if values is not None and is_needed else {}
        # An exposed write shows the right value also where it never reaches the caller's tensor.
        shown = {position: each for position, each in shown.items() if position < self._reference.output_count}
        wrong = next((each for each in wrong_in(outcome) if not self._is_explained(each, shown)), None)
        if outcome.ok and findings.first_fault and self._is_wrong(shown):
            self._dismiss_faults()
        elif wrong or has_other or (failure_of(outcome) and not wrong_in(outcome)):
            findings.failure = f"stage {outcome.stage}: {first_line(self.first.outcome)}"
            if wrong and values is not None and _is_as_wrong(wrong, shown) and self._blame_magnified(wrong, values):
                return
            if failure_of(outcome) != OWN_CHECK:  # The engine gives the same, so no op can be blamed.
                self._search(findings.program, is_hidden=wrong is not None and _is_cured(wrong, shown))
        elif (first := findings.first_fault) and first.alone and _holds_code(first.node):
            self._search(first.alone, is_hidden=False)

    def _in_own_terms(self) -> tuple[Outcome, bool]:
        """The outcome with the results named as this program has them; and whether any that it lacks is wrong."""
        first, outcome = self.first, self.first.outcome
        if first.program is not None and first.program.entry is self.findings.program.entry:
            is_added = call_of(outcome) and first.number >= len(self.workload.programs())
            if not (is_added or trained_in(first.program)):
                return outcome, False
        if outcome.ok:
            return with_right(outcome, self.session.compilable(self.findings.program).entry.outputs), False
        if not wrong_in(outcome):
            return outcome, False
        found = [ours for each in wrong_in(outcome) if (ours := self._reference.same_result(each))]
        renamed = failed(Failure.of_wrong(*found)) if found else failed(Failure("mismatch"), outcome.message)
        return renamed, len(found) < len(wrong_in(outcome))

    @cached_property
    def _reference(self) -> Reference:
        return self.session.reference(self.flat)

    @cached_property
    def _dependencies(self) -> Dependencies:
        return Dependencies(self.flat.entry)

    def _by_outputs(self, outcome: Outcome, obstacle: str) -> None:
        wrong = {each.value.name: each for each in wrong_in(outcome)}
        pairs = zip(self.session.compilable(self.findings.program).entry.outputs, self.flat.entry.outputs, strict=True)
        right = {inlined.name for value, inlined in pairs if value.name in right_in(outcome)}
        for node in self.flat.nodes:
            names = [value.name for value in node.outputs]
            row = unobserved(node, "not observed" if right.isdisjoint(names) else "agrees")
            if found := next((wrong[name] for name in names if name in wrong), None):
                row.verdict, row.note = "inherited", str(found.difference)
            self.findings.rows.append(row)
        was_judged = bool(right_in(outcome) or wrong_in(outcome))
        if obstacle and was_judged:
            self.findings.remarks.append(f"Only the outputs were compared; asked for intermediates, {obstacle}.")
        elif outcome.ok and not was_judged:
            self.findings.remarks.append(outcome.message)

    def _is_wrong(self, shown: Mapping[int, Any]) -> bool:
        """Whether the exposed run's outputs are clearly wrong."""
        actual = [shown.get(position, right) for position, right in enumerate(self._reference.expected)]
        wrong = self._reference.wrong(actual, self.session.tolerance, self.session.compiler.narrows)
        return any(each.difference.excess > 2 for each in wrong)

    def _dismiss_faults(self) -> None:
        first = self.findings.first_fault
        assert first is not None
        self.findings.watching_broke = True
        self.findings.remarks.append(
            f"With every value exposed, {first.node.describe()} goes wrong, but the untouched program is right."
        )
        for row in self.findings.rows:
            if row.is_fault or row.verdict == "inherited":
                row.verdict, row.note = "not comparable", "wrong only when watched" + f": {row.note}" * bool(row.note)

    def _is_explained(self, wrong: Wrong, shown: Mapping[int, Any]) -> bool:
        """Whether the exposed run goes as wrong there, after an op that is at fault or that the user tolerates."""
        if wrong.difference.kind not in _OF_VALUES:
            return False
        before = self._rows_before(wrong) if wrong.position in shown else self.findings.rows
        if any(row.is_fault for row in before or self.findings.rows):
            return wrong.position not in shown or _is_as_wrong(wrong, shown)
        is_tolerated = wrong.position in shown and any(self.tolerances.own(row.node) for row in before)
        return is_tolerated and judge(shown[wrong.position], wrong.difference.actual) is None

    def _rows_before(self, wrong: Wrong) -> list[Row]:
        """The rows of the ops that a result is computed from, in order."""
        name = self._reference.values[wrong.position].name
        return [self.findings.rows[position] for position in sorted(self._dependencies.ancestors([name]))]

    def _blame_magnified(self, wrong: Wrong, values: Mapping[str, Any]) -> bool:
        """Blame a small error that a later op magnifies, where every op agrees and yet the exposed run ends as wrong.

        That error is the last one that the reference has to be handed in order to end where the backend does.
        """
        rows, session = self._rows_before(wrong), self.session
        name = self._reference.values[wrong.position].name

        def suffices(count: int) -> bool:
            keys = {name, *(key for row in rows[:count] for key in slots(row.node))}
            subject = Observed({key: values.get(key) for key in keys}, narrows=session.compiler.narrows)
            return not any(faults(Replay(self.flat, subject, exacting=False), session.tolerance))

        if not (count := bisect.bisect_left(range(len(rows) - 1), True, key=suffices)):
            return False
        source = rows[count - 1]
        spoiled = self._dependencies.tainted_from(positions=[self.findings.rows.index(source)])
        after = [row for row in rows[count:] if any(self._dependencies.base(v.name) in spoiled for v in row.node.reads)]
        if not after or not 0 < source.cells.get("error", 0) < np.inf:
            return False
        last = next((row for row in after if row.cells.get("accumulated_bad")), after[-1])
        source.verdict = "at fault"
        source.note = (
            f"its error of {source.cells['error']:.2g} is small by itself, but {original_name(last.node.name)} "
            f"({last.node.op}) magnifies it: {wrong}"
        )
        for row in after[after.index(last) :]:
            row.verdict, row.note = (
                ("inherited", "") if row.verdict in ("agrees", "rounding") else (row.verdict, row.note)
            )
        return True

    def _search(self, program: Program, *, is_hidden: bool) -> None:
        findings = self.findings
        if not self.may_search:
            return
        self.session.release()
        is_whole = program is findings.program
        culprit = self.sought() if self.sought and is_whole else None
        if culprit is None:
            workload, first = (self.workload, self.first) if is_whole else (Workload(program), None)
            search = Culprits(
                workload, self.session.backend, listener=lambda _: checkpoint(), first=first, blame=blame_in_file
            )
            culprit = next(search, None)
            if search.flaky and findings.failure:
                findings.failure += " (flaky: it did not repeat)"
        if culprit is None or not reduction_of(culprit).is_finished:
            return
        if (reduction := reduction_of(culprit)).source:
            findings.culprit, findings.failure = culprit, f"{findings.failure.removesuffix('.')}. {culprit.note}"
        nodes = list(filter(None, map(Counterparts(findings.program.entry.walk()).of, culprit.nodes)))
        if not (nodes and reduction.is_located):
            return
        findings.culprit, note = culprit, f"stage {culprit.outcome.stage}: {first_line(culprit.outcome)}"
        names = {node.name for node in nodes}
        rows = [row for row in findings.rows if not names.isdisjoint(_names_in(row.node))]
        if is_hidden and not any(row.is_fault for row in rows):
            group = ", ".join(f"{node.name} ({node.op})" for node in nodes[:8]) + ", ..." * (len(nodes) > 8)
            fusion = f"the fault is in a fusion of {group}" if len(nodes) > 1 else "the fault hides when watched"
            note = f"{fusion}: each op agrees when its value is exposed. {first_line(culprit.outcome)}"
        differences = (each.difference for each in wrong_in(culprit.outcome))
        errors = [largest_error(each.actual, each.expected) for each in differences]
        for row in rows:
            row.verdict, row.note = row.verdict if row.is_fault else "at fault", note
            row.cause = failure_of(culprit.outcome), errors
        inner = [node for node in nodes if not _holds_code(node)]
        findings.blamed = (inner or nodes)[0]


def _is_cured(wrong: Wrong, shown: Mapping[int, Any]) -> bool:
    return wrong.position in shown and wrong.difference.kind in _OF_VALUES and not _is_as_wrong(wrong, shown)


def _is_as_wrong(wrong: Wrong, shown: Mapping[int, Any]) -> bool:
    """Whether exposing every value has left a result about as wrong as it was."""
    difference, exposed = wrong.difference, shown.get(wrong.position)
    if exposed is None or difference.kind not in _OF_VALUES:
        return False
    if difference.kind in ("shape", "dtype"):
        return judge(exposed, difference.expected) is not None
    return largest_error(exposed, difference.expected) >= largest_error(difference.actual, difference.expected) / 4


def _holds_code(node: Node) -> bool:
    return bool(node.regions) and roles.holds_code(node)


def _names_in(node: Node) -> set[str]:
    return {original_name(each.name) for each in roles.with_inner(node)}
