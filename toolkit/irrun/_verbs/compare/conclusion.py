"""From a backend's values and its outcome to verdicts. Where no op accounts for a failure, a search decides."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._engine.devices.placement import resident
from ..._graph import roles
from ..._graph.analysis import Dependencies
from ..._graph.model import Node, original_name
from ..._graph.program import Program
from ..._judge.reference import Reference, Wrong
from ..._judge.replay import Replay
from ..._judge.rows import Row, faults, judged
from ..._judge.subjects import Observed, slots
from ..._judge.tolerance import judge, largest_error
from ..._runner.outcome import FAILED_CHECK, Outcome
from ..._runner.session import Session
from ..._search.culprit import Culprit
from ..._search.culprits import Culprits
from ..._support.errors import IrrunError
from ..._support.files import NoRoom
from .findings import Findings, unobserved
from .overrides import Tolerances

# Waits for the culprit of the whole program, where the caller is searching for it anyway.
Sought = Callable[[], Culprit | None] | None
_OF_VALUES = ("values", "nan", "shape", "dtype")  # The kinds of difference that an exposed run can show.


def _subject_of(session: Session, values: Mapping[str, Any]) -> Observed:
    def fails_alone(program: Program) -> bool:
        try:
            return session.check(program).stage == "mismatch"
        except NoRoom:
            raise
        except IrrunError:
            return False

    return Observed(values, narrows=session.backend._recipe.narrows, fails_alone=fails_alone)


@dataclass
class Conclusion:
    """Fills in `findings` for one of the inputs."""

    findings: Findings
    session: Session
    flat: Program
    tolerances: Tolerances
    may_search: bool
    sought: Sought

    def put_off(self, values: Mapping[str, Any]) -> None:
        def judge_now() -> None:
            self.findings.unjudged = None
            with self.session:
                self.conclude(values, "")

        self.findings.replay = Replay(self.flat, Observed(values, narrows=self.session.backend._recipe.narrows))
        self.findings.unjudged = judge_now

    def conclude(self, values: Mapping[str, Any] | None, obstacle: str) -> None:
        findings, outcome = self.findings, self.findings.outcome
        assert outcome is not None
        if values is None:
            self._by_outputs(outcome, obstacle)
        else:
            has_wrong_type = any(each.difference.kind in ("shape", "dtype") for each in outcome._wrong)
            replay = Replay(resident(self.flat), _subject_of(self.session, values), exacting=has_wrong_type)
            for row in judged(replay, self.tolerances):
                self.session.poll()
                findings.rows.append(row)
            findings.replay = replace(replay, subject=Observed(values, narrows=replay.subject.narrows))
        is_needed = outcome._wrong or findings.first_fault
        shown = self._reference.results_among(values, self.flat) if values is not None and is_needed else {}
        # An exposed write shows the right value also where it never reaches the caller's tensor.
        shown = {position: each for position, each in shown.items() if position < self._reference.output_count}
        wrong = next((each for each in outcome._wrong if not self._is_explained(each, shown)), None)
        if outcome.ok and findings.first_fault and self._is_wrong(shown):
            self._dismiss_faults()
        elif wrong or (outcome._failed and not outcome._wrong):
            findings.failure = f"stage {outcome.stage}: {outcome._headline()}"
            if wrong and values is not None and _is_as_wrong(wrong, shown) and self._blame_magnified(wrong, values):
                return
            if outcome.fingerprint != FAILED_CHECK:  # The engine gives the same, so no op can be blamed.
                self._search(findings.program, is_hidden=wrong is not None and _is_cured(wrong, shown))
        elif (first := findings.first_fault) and first.alone and _holds_code(first.node, self.flat):
            self._search(first.alone, is_hidden=False)

    @cached_property
    def _reference(self) -> Reference:
        return self.session.reference(self.flat)

    @cached_property
    def _dependencies(self) -> Dependencies:
        return Dependencies(self.flat.entry)

    def _by_outputs(self, outcome: Outcome, obstacle: str) -> None:
        wrong = {each.value.name: each for each in outcome._wrong}
        pairs = zip(self.session.compilable(self.findings.program).entry.outputs, self.flat.entry.outputs, strict=True)
        right = {inlined.name for value, inlined in pairs if value.name in outcome._right}
        for node in self.flat.nodes:
            names = [value.name for value in node.outputs]
            row = unobserved(node, "not observed" if right.isdisjoint(names) else "agrees")
            if found := next((wrong[name] for name in names if name in wrong), None):
                row.verdict, row.note = "inherited", str(found.difference)
            self.findings.rows.append(row)
        was_judged = bool(outcome._right or outcome._wrong)
        if obstacle and was_judged:
            self.findings.remarks.append(f"Only the outputs were compared; asked for intermediates, {obstacle}.")
        elif outcome.ok and not was_judged:
            self.findings.remarks.append(outcome.message)

    def _is_wrong(self, shown: Mapping[int, Any]) -> bool:
        """Whether the exposed run's outputs are clearly wrong."""
        actual = [shown.get(position, right) for position, right in enumerate(self._reference.expected)]
        backend = self.session.backend
        wrong = self._reference.wrong(actual, backend._tolerance, backend._recipe.narrows)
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
        """Those of the ops that a result is computed from, in order."""
        name = self._reference.values[wrong.position].name
        return [self.findings.rows[position] for position in sorted(self._dependencies.ancestors([name]))]

    def _blame_magnified(self, wrong: Wrong, values: Mapping[str, Any]) -> bool:
        """Every op agrees, and yet the exposed run ends as wrong: some op magnifies an error that is small by itself.

        That error is the last one that the reference has to be handed in order to end where the backend does.
        """
        rows, backend = self._rows_before(wrong), self.session.backend
        name = self._reference.values[wrong.position].name

        def suffices(count: int) -> bool:
            keys = {name, *(key for row in rows[:count] for key in slots(row.node))}
            subject = Observed({key: values.get(key) for key in keys}, narrows=backend._recipe.narrows)
            self.session.poll()
            return not any(faults(Replay(self.flat, subject, exacting=False), backend._tolerance))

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
            first = findings.outcome if is_whole else None
            search = Culprits(program, self.session.backend, listener=lambda _: self.session.poll(), first=first)
            culprit = next(search, None)
            if search.flaky and findings.failure:
                findings.failure += " (flaky: it did not repeat)"
        if culprit is None or not culprit._finished or not culprit.nodes:
            return
        findings.culprit, note = culprit, f"stage {culprit.outcome.stage}: {culprit.outcome._headline()}"
        nodes = [findings.original(node) for node in culprit.nodes]
        names = {node.name for node in nodes}
        rows = [row for row in findings.rows if not names.isdisjoint(_names_in(row.node))]
        if is_hidden and not any(row.is_fault for row in rows):
            group = ", ".join(f"{node.name} ({node.op})" for node in nodes[:8]) + ", ..." * (len(nodes) > 8)
            fusion = f"the fault is in a fusion of {group}" if len(nodes) > 1 else "the fault hides when watched"
            note = f"{fusion}: each op agrees when its value is exposed. {culprit.outcome._headline()}"
        for row in rows:
            row.verdict, row.note = row.verdict if row.is_fault else "at fault", note
        inner = [node for node in nodes if not _holds_code(node, program)]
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


def _holds_code(node: Node, program: Program) -> bool:
    return bool(node.regions) and (program.format == "aten" or roles.holds_code(node))


def _names_in(node: Node) -> set[str]:
    return {original_name(each.name) for each in roles.with_inner(node)}
