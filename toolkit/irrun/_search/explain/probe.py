"""Put a culprit's neighbours to the backend."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..._compilers.backend import takes_option, with_options
from ..._compilers.session import Session
from ..._graph.program import Program, format_of
from ..._judge.outcome import Outcome, clears, failure_of, first_line
from ..._support.cancel import Token
from ..._support.errors import IrrunError
from ..._support.files import NoRoom
from ..._support.markdown import inline
from .neighbours import Neighbour, neighbours

# A verifier knows type constraints that irrun's readers do not check.
_ILL_TYPED = re.compile(r"' op (?:operand|result) #\d+ must be|INVALID_GRAPH")


@dataclass(frozen=True)
class Finding:
    neighbour: Neighbour
    outcome: Outcome
    is_same: bool  # Whether it fails as the culprit does.
    is_cured: bool


class Probe:
    """`attempts` counts the backend's calls. `like` is the search's session, whose budget does not apply here."""

    def __init__(self, like: Session, program: Program, outcome: Outcome) -> None:
        self._like, self._outcome = like, outcome
        self._session = self._session_for(program, {})
        self._reference = self._session.reference(program)
        self.program = self._reference.program
        self.attempts = 0
        self.untried: list[str] = []  # A sentence for each switch that could not be tried.

    def repeat(self) -> Outcome | None:
        """What the culprit itself gives now, if that is no longer its failure. Then anything would seem a cure."""
        outcome = self._check(self._session, self.program)
        return None if self._is_same(outcome) else outcome

    def findings(self) -> Iterator[Finding]:
        for neighbour in neighbours(self.program, self._like.backend, self._outcome, self._like.watched):
            try:
                program = neighbour.make()
                if neighbour.options:
                    outcome = self._check(self._session_for(program, dict(neighbour.options)), program)
                elif self._is_fair(program):
                    outcome = self._check(self._session, program)
                else:
                    continue
            except NoRoom:
                raise
            except IrrunError as error:  # It is no valid program, or the backend has no such switch.
                if neighbour.options:
                    why = str(error).partition("\n")[0]
                    self.untried.append(f"Not tried: {neighbour.change}. {why}")
                continue
            is_same = self._is_same(outcome)
            if is_same or not _ILL_TYPED.search(first_line(outcome)):
                yield Finding(neighbour, outcome, is_same, clears(outcome, self._outcome))

    def _session_for(self, program: Program, options: dict[str, object]) -> Session:
        backend = self._like.backend
        if unknown := [name for name in options if not takes_option(backend, name)]:
            raise IrrunError(f"The steps of {backend.name} take no option {inline(unknown[0])}.")
        session = self._like.variant(with_options(backend, **options), program, Token())
        session.watched = self._like.watched
        return session

    def _check(self, session: Session, program: Program) -> Outcome:
        with session:
            outcome = session.check(program)
        self.attempts += 1
        return outcome

    def _is_fair(self, program: Program) -> bool:
        """Whether it is another program than the culprit, no less valid, and no less open to comparison."""
        ours, format = self.program, format_of(program)
        if not format.is_module:
            if format.for_compiler(program) == format_of(ours).for_compiler(ours):
                return False
            if len(format.read_back(program).problems) > len(ours.problems):
                return False
        return len(self._session.reference(program).failed) <= len(self._reference.failed)

    def _is_same(self, outcome: Outcome) -> bool:
        ours = failure_of(self._outcome)
        return ours is not None and ours.same_as(failure_of(outcome), any_dtype=True)
