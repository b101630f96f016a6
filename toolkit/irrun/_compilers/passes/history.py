"""Bisect the snapshots of a pipeline for the first that no longer means what the program meant."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..._engine.evaluator import Check, Evaluator
from ..._engine.executors import engine_for
from ..._engine.witness import Lenient
from ..._formats.dumps.model import Snapshot, Unknown, elided_uses
from ..._formats.inputs import checked_args
from ..._formats.source import listed
from ..._graph.checks import checks_itself
from ..._graph.program import Program, arguments_of, derive, format_of
from ..._graph.types import leaves
from ..._judge import outcome as outcomes
from ..._judge.failure import Failure
from ..._judge.opinions import tensors_in
from ..._judge.outcome import Outcome, failed, unknown
from ..._judge.reference import Reference
from ..._judge.tolerance import Tolerance
from ..._support.errors import IrrunError
from .found import FoundPass

RIGHT = Outcome("ok")
OUT_OF_BOUNDS = Failure("run", "out of bounds")


class OtherConstants(Unknown):
    """Its results differ, but so may the constants that were left out of it."""


class _Outside(Unknown):
    """It reads or writes outside a tensor, where the original does not."""


class Judge:
    """Holds the later states of a function to the results, the `check` ops and the validity of `original`.

    `filled` says that the compiler was given the stand-ins for the original's missing constants.
    """

    def __init__(self, original: Program, entry: str | None, tolerance: Tolerance, *, filled: bool = False) -> None:
        self._filled = filled
        self.original, self.entry, self._tolerance = original, entry, tolerance
        self._args = arguments_of(original)
        self._reference: Reference | None = None
        self.failed_checks: list[Check] = []
        self.blind = ""  # Why no numbers are compared, if none are.
        self.gap = ""  # A sentence on the results that are not compared, if only some are.
        try:
            self._reference = reference = Reference(derive(original, args=self._args), ())
            if reference.failed and len(reference.unknown) == len(reference.expected):
                node, cause = next(iter(reference.failed.items()))
                raise Unknown(f"The engine cannot run {node.op}: {cause}")
            if left_out := sorted(reference.unknown | reference.random):
                cause = "an op that the engine cannot run" if reference.unknown else "random numbers"
                self.gap = f" Not compared, as it hangs on {cause}: {listed(list(map(reference.label, left_out)))}."
            if checks_itself(original):
                self.failed_checks = self._run(original)[1]
        except IrrunError as error:
            self._reference, self.blind = None, str(error).partition("\n")[0]

    def verdict(self, snapshot: Snapshot) -> Outcome:
        """Raises an `IrrunError` where it cannot tell."""
        program = snapshot.program(self.entry)
        if (problems := program.problems) and not self.original.problems:
            return failed(Failure("compile", "verification"), "\n".join(problems[:20]))
        if self._reference is None:
            return RIGHT
        try:
            results, failed_checks = self._run(program)
        except _Outside as error:
            if program.missing:  # A stand-in may have been the index.
                raise
            return replace(failed(OUT_OF_BOUNDS, str(error)), inputs_generated=self.original.inputs_generated)
        if len(results) != len(self._reference.expected):
            raise Unknown("Its results are not those of the original.")
        results = (
            list(map(_with_sign_of, self._reference.expected, results)) if format_of(program).is_signless else results
        )
        found = self._reference.judge(results, self._tolerance)
        wrong = tuple(found.wrong)
        if not wrong and any(each.position not in self._reference.random for each in found.open):
            raise Unknown("Its results differ after an op that leaves its result open.")
        if any(each.difference.kind == "dtype" for each in wrong):  # Passes drop signs and narrow types on purpose.
            raise Unknown("Its results have other types than the original's.")
        if not wrong and len(failed_checks) <= len(self.failed_checks):
            return RIGHT
        if program.missing if self._filled else elided_uses(program) != elided_uses(self.original):
            raise OtherConstants
        outcome = failed(Failure.of_wrong(*wrong)) if wrong else outcomes.failed_checks(failed_checks)
        return replace(outcome, inputs_generated=self.original.inputs_generated)

    def restarted(self, snapshot: Snapshot) -> Judge:
        """One that holds later states to this one."""
        return Judge(holding(snapshot.program(self.entry), self.original), self.entry, self._tolerance)

    def shown(self, snapshot: Snapshot) -> Program | None:
        """The snapshot's program, holding the inputs if they fit it."""
        try:
            program = snapshot.program(self.entry)
        except IrrunError:
            return None
        return holding(program, self.original)

    def _run(self, program: Program) -> tuple[list[Any], list[Check]]:
        assert self._reference is not None
        engine = Lenient(engine_for(program))
        evaluator = Evaluator(program, engine, record=False)
        outputs = evaluator.run(_fitted(program, self._args))
        excused = {node.op for node in self._reference.failed}  # The results that hang on these are not compared.
        for node, cause in engine.failed.items():
            if node in engine.outside and not self._reference.failed:  # It is the first to fail, so on true values.
                raise _Outside(f"It goes outside a tensor in {node.describe()}\n{cause}")
            if node.op not in excused or evaluator.checks or Reference(program, ()).unknown - self._reference.unknown:
                raise Unknown(f"The engine cannot run {node.op}: {cause}")
        return list(tensors_in(outputs)), [check for check in evaluator.checks if not check.passed]


def _with_sign_of(expected: Any, result: Any) -> Any:
    """Integers lose their sign on the way down, and keep their bits."""
    dtypes = [getattr(each, "dtype", None) for each in (expected, result)]
    is_same_bits = (
        all(each is not None and each.kind in "iu" for each in dtypes) and result.itemsize == expected.itemsize
    )
    return result.view(expected.dtype) if is_same_bits else result


def holding(program: Program, original: Program) -> Program:
    """`program` with the inputs of `original`, if they fit."""
    try:
        args = _fitted(program, arguments_of(original))
    except IrrunError:
        return replace(program, inputs_generated=bool(program.entry.inputs))
    return replace(derive(program, args=args), inputs_generated=original.inputs_generated)


def _fitted(program: Program, args: Sequence[Any]) -> tuple[Any, ...]:
    for given in (args, list(leaves(args))):  # Compilers take tuples apart.
        if len(given) == len(program.entry.inputs):
            return checked_args(program, given)
    raise Unknown("Its inputs are not those of the original.")


@dataclass(frozen=True)
class Narrowed:
    """`right` is the position of the last snapshot known to be right. `open` has the passes that were not cleared."""

    found: FoundPass
    right: int
    open: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Border:
    """The last right snapshot and the first that differs. `outcome` is None if its left-out constants may be why."""

    right: int
    wrong: int
    outcome: Outcome | None
    unknown: Mapping[int, str]


def first_wrong(snapshots: Sequence[Snapshot], judge: Judge, start: int = 0) -> Narrowed:
    """`snapshots[start]` is the judge's original."""
    skipped: list[str] = []
    while (border := _border(snapshots, judge, start)).outcome is None:
        skipped += [each.by for each in snapshots[border.right + 1 : border.wrong + 1]]
        judge, start = judge.restarted(snapshots[border.wrong]), border.wrong
    narrowed = _described(snapshots, judge, border, border.outcome)
    reason, outcome = narrowed.found.reason, narrowed.found.outcome
    if judge.original.missing:
        reason += " Stand-ins took the place of the constants that were left out."
    if unjudged := names(skipped):
        gap = f"Not judged, since they change constants that were left out: {listed(unjudged)}."
        reason += f" {gap}"
        outcome = replace(unknown(gap), inputs_generated=outcome.inputs_generated) if outcome.ok else outcome
    return Narrowed(
        replace(narrowed.found, reason=reason, outcome=outcome), narrowed.right, names([*unjudged, *narrowed.open])
    )


def _border(snapshots: Sequence[Snapshot], judge: Judge, right: int) -> _Border:
    """Snapshots that cannot be judged are stepped over, as in `git bisect`."""
    wrong = len(snapshots)
    outcome: Outcome | None = RIGHT
    unjudged: dict[int, str] = {}
    left = list(range(right + 1, wrong))
    while left:
        middle = left.pop(len(left) // 2)
        try:
            verdict = judge.verdict(snapshots[middle])
        except OtherConstants:
            wrong, outcome = middle, None
        except IrrunError as error:
            unjudged[middle] = str(error).partition("\n")[0]
            continue
        else:
            right, wrong, outcome = (middle, wrong, outcome) if verdict.ok else (right, middle, verdict)
        left = [index for index in left if right < index < wrong]
    return _Border(right, wrong, outcome, unjudged)


_WORDS = {"mismatch": ("right", "wrong"), OUT_OF_BOUNDS.stage: ("right", "out of bounds")}


def _described(snapshots: Sequence[Snapshot], judge: Judge, border: _Border, outcome: Outcome) -> Narrowed:
    right, wrong, unjudged = border.right, border.wrong, border.unknown
    between = snapshots[right + 1 : wrong + 1]
    suspects = names(each.by for each in between)
    since = f"after {snapshots[right].by}" if snapshots[right].by else "at the start"
    gap = f" The IR that follows cannot be judged. {unjudged[right + 1]}" if right + 1 in unjudged else ""
    if outcome.ok:
        reason = f"The program is {'valid' if judge.blind else 'right'} {since if gap else 'after every pass'}."
        blind = f" No numbers were compared. {judge.blind}" if judge.blind else judge.gap
        outcome = unknown((gap + blind).strip()) if gap or blind else outcome
        outcome = replace(outcome, inputs_generated=judge.original.inputs_generated)
        return Narrowed(FoundPass(None, reason + gap + blind, outcome), right, suspects)

    before, after = judge.shown(snapshots[right]), judge.shown(snapshots[wrong])
    place = snapshots[wrong].place
    good, bad = _WORDS.get(outcome.stage, ("valid", "invalid"))
    if len(suspects) == 1 and all(each.alone and each.by for each in between):
        reason = f"The program is {good} before this pass and {bad} after it, as irrun's engine reads both."
        return Narrowed(FoundPass(suspects[0], reason, outcome, before, after, _place=place), right, suspects)
    until = f"after {between[-1].by}" if between[-1].by else "in the next dump"
    reason = f"The program is {good} {since} and {bad} {until}.{gap or ' What ran in between was not dumped.'}"
    among = f" Suspects: {listed(suspects)}." if suspects else ""
    return Narrowed(FoundPass(None, reason + among, outcome, before, after, suspects, _place=place), right, suspects)


def names(passes: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, passes)))
