"""From a backend's values and its outcome to verdicts. Where no op accounts for a failure, a search decides."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._backends.outcome import Outcome
from .._backends.session import Session
from .._engine.devices.placement import resident
from .._errors import IrrunError
from .._files import NoRoom
from .._graph import roles
from .._graph.analysis import Dependencies
from .._graph.model import Node, original_name
from .._graph.program import Program
from .._judge.opinions import tensors_in
from .._judge.reference import Wrong
from .._judge.replay import Replay
from .._judge.rows import judged
from .._judge.subjects import Observed
from .._judge.tolerance import judge, largest_error
from .._reduce.culprit import Culprit
from .._reduce.culprits import Culprits
from .findings import Findings, unobserved
from .overrides import Tolerances

# Waits for the culprit of the whole program, where the caller is searching for it anyway.
Sought = Callable[[], Culprit | None] | None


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
        shown = [] if values is None else [values.get(value.name) for value in self.flat.entry.outputs]
        if outcome.ok and findings.first_fault and self._is_wrong(shown):
            self._dismiss_faults()
        elif outcome._failed and not (outcome._wrong and all(self._is_explained(w, shown) for w in outcome._wrong)):
            findings.failure = f"stage {outcome.stage}: {outcome._headline()}"
            self._search(findings.program, is_hidden=values is not None and outcome.stage == "mismatch")
        elif (first := findings.first_fault) and first.alone and _holds_code(first.node, self.flat):
            self._search(first.alone, is_hidden=False)

    @cached_property
    def _dependencies(self) -> Dependencies:
        return Dependencies(self.flat.entry)

    def _by_outputs(self, outcome: Outcome, obstacle: str) -> None:
        wrong = {each.value.name: each for each in outcome._wrong}
        was_judged = outcome.stage == "mismatch" or outcome._agrees
        outputs = {value.name for value in self.flat.entry.outputs if was_judged}
        for node in self.flat.nodes:
            names = [value.name for value in node.outputs]
            row = unobserved(node, "agrees" if outputs.intersection(names) else "not observed")
            if found := next((wrong[name] for name in names if name in wrong), None):
                row.verdict, row.note = "inherited", str(found.difference)
            self.findings.rows.append(row)
        if obstacle and was_judged:
            self.findings.remarks.append(f"Only the outputs were compared; asked for intermediates, {obstacle}.")
        elif outcome.ok and not was_judged:
            self.findings.remarks.append(outcome.message)

    def _is_wrong(self, shown: Sequence[Any]) -> bool:
        """Whether the exposed run's outputs are clearly wrong."""
        reference = self.session.reference(self.flat)
        actual = list(tensors_in(shown))
        if len(actual) != len(reference.expected) - len(reference.written):
            return False
        backend = self.session.backend
        wrong = reference.wrong(actual + reference.expected[len(actual) :], backend._tolerance, backend._recipe.narrows)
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

    def _is_explained(self, wrong: Wrong, shown: Sequence[Any]) -> bool:
        """Whether the exposed run goes as wrong there, after an op that is at fault or that the user tolerates."""
        outputs, tensors = self.flat.entry.outputs, list(tensors_in(shown))
        is_output = len(tensors) == len(outputs) > wrong.position
        name = outputs[wrong.position].name if is_output else wrong.value.name
        before = [self.findings.rows[position] for position in self._dependencies.ancestors([name])]
        has_fault = any(row.is_fault for row in (before if before else self.findings.rows))
        if not is_output:
            return has_fault
        difference, exposed_one = wrong.difference, np.asarray(tensors[wrong.position])
        if not has_fault:
            is_tolerated = any(self.tolerances.own(row.node) for row in before)
            return is_tolerated and judge(exposed_one, difference.actual) is None
        if difference.kind in ("shape", "dtype"):
            return judge(exposed_one, difference.expected) is not None
        ours, theirs = (largest_error(each, difference.expected) for each in (exposed_one, difference.actual))
        return ours >= theirs / 4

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
        if culprit is None or not culprit.minimal or not culprit.nodes:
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


def _holds_code(node: Node, program: Program) -> bool:
    return bool(node.regions) and (program.format == "aten" or roles.holds_code(node))


def _names_in(node: Node) -> set[str]:
    return {original_name(each.name) for each in roles.with_inner(node)}
