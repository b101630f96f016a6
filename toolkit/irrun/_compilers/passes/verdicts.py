"""Whether the program, as some pass left it, still means what it meant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._engine.evaluator import Check, Evaluator
from ..._engine.executors import engine_for
from ..._engine.witness import Lenient
from ..._formats.dumps.model import Snapshot, Unknown, elided_uses
from ..._formats.inputs import checked_args
from ..._formats.source import listed
from ..._graph.checks import checks_itself
from ..._graph.program import Program, arguments_of, derive
from ..._graph.types import leaves
from ..._judge import outcome as outcomes
from ..._judge.failure import Failure
from ..._judge.opinions import tensors_in
from ..._judge.outcome import Outcome, failed
from ..._judge.reference import Reference
from ..._judge.tolerance import Tolerance
from ..._support.errors import IrrunError

RIGHT = Outcome("ok")


class OtherConstants(Unknown):
    """Its results differ, but so may the constants that were left out of it."""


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
        results, failed_checks = self._run(program)
        if len(results) != len(self._reference.expected):
            raise Unknown("Its results are not those of the original.")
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
            if node.op not in excused or evaluator.checks or Reference(program, ()).unknown - self._reference.unknown:
                raise Unknown(f"The engine cannot run {node.op}: {cause}")
        return list(tensors_in(outputs)), [check for check in evaluator.checks if not check.passed]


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
