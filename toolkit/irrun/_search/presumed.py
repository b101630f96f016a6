"""Take an export to fail as the user's own run did, without compiling all of it, once a cut of it shows why.

For an error that is a cut with the same error. For wrong numbers it is a cut whose wrong values, carried through the
rest of the graph by the reference, end in the very outputs that the user's run gave.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._compilers.session import Session
from .._engine.evaluator import Evaluator, Path
from .._engine.executors import reference_for
from .._graph.program import Program, arguments_of, trained_in
from .._judge.failure import Failure
from .._judge.opinions import tensors_in
from .._judge.outcome import Outcome, failed, failure_of, wrong_in
from .._judge.tolerance import largest_error
from .._support.errors import RunError

_OF_NUMBERS = ("values", "nan")
_WORTH_SPARING = 24  # Ops. A smaller graph compiles in about the time of a cut.
_NEARER = 20  # How many times nearer to the user's wrong output than the right one is, a cut has to lead.


@dataclass(frozen=True)
class Presumed:
    """The `outcome` that `program` is taken to have."""

    program: Program
    outcome: Outcome

    @classmethod
    def of(cls, first: Outcome, program: Program, session: Session) -> Presumed | None:
        """The first run's outcome in the graph's terms. None where no cut could bear it out."""
        if (failure := failure_of(first)) is not None and not failure.hangs_on_values:
            return cls(program, first)
        if not wrong_in(first) or any(each.difference.kind not in _OF_NUMBERS for each in wrong_in(first)):
            return None
        if len(program.nodes) <= _WORTH_SPARING or trained_in(program):
            return None
        reference = session.reference(program)
        found = map(reference.same_result, wrong_in(first))
        ours = [each for each in found if each is not None and each.position < reference.output_count]
        if len(ours) < len(wrong_in(first)):
            return None
        outcome = failed(Failure.of_wrong(*ours))
        return cls(reference.program, replace(outcome, log=first.log, versions=first.versions))

    def is_borne_out_by(self, cut: Outcome) -> bool:
        """`cut` is the outcome of a cut of the program that fails in the same way."""
        if not wrong_in(self.outcome):
            return True
        given = {
            each.value.name: each.difference.actual for each in wrong_in(cut) if each.difference.kind in _OF_NUMBERS
        }
        overrides: dict[Path, dict[str, np.ndarray]] = {
            (position,): {value.name: given[value.name] for value in node.outputs if value.name in given}
            for position, node in enumerate(self.program.nodes)
        }
        evaluator = Evaluator(self.program, reference_for(self.program), record=False, overrides=overrides)
        try:
            outputs = list(tensors_in(evaluator.run(arguments_of(self.program))))
        except RunError:
            return False
        seen = ((outputs[each.position], each.difference) for each in wrong_in(self.outcome))
        return all(
            largest_error(ours, theirs.actual) < largest_error(theirs.expected, theirs.actual) / _NEARER
            for ours, theirs in seen
        )
