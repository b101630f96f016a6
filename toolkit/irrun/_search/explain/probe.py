"""Put a culprit's neighbours to the backend."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..._formats.load import read
from ..._graph.program import Program
from ..._runner.outcome import Outcome
from ..._runner.process import Poll
from ..._runner.session import Session
from ..._support.errors import IrrunError
from ..._support.files import NoRoom
from .neighbours import Neighbour, neighbours

_DTYPE = re.compile(
    r"(?<![A-Za-z])(?:[su]?i|b?f|[su]|b?float|u?int)(?:16|32|64)\b|(?i:\b(?:ml)?float\d*\b|\bdouble\b|\bhalf\b)"
)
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

    def __init__(self, like: Session, program: Program, outcome: Outcome, poll: Poll) -> None:
        self._like, self._outcome, self._poll = like, outcome, poll
        self._session = self._session_for(program, {})
        self._reference = self._session.reference(program)
        self._program = self._reference.program
        self.attempts = 0

    def repeat(self) -> Outcome | None:
        """What the culprit itself gives now, if that is no longer its failure. Then anything would seem a cure."""
        outcome = self._check(self._session, self._program)
        return None if self._is_same(outcome) else outcome

    def findings(self) -> Iterator[Finding]:
        for neighbour in neighbours(self._program, self._like.backend, self._outcome, self._like.watched):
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
            except IrrunError:  # It is no valid program, or this release has no such switch.
                continue
            is_same = self._is_same(outcome)
            if is_same or not _ILL_TYPED.search(outcome._headline()):
                yield Finding(neighbour, outcome, is_same, outcome._clears(self._outcome))

    def _session_for(self, program: Program, options: dict[str, object]) -> Session:
        backend = replace(self._like.backend, options={**self._like.backend.options, **options})
        session = Session(backend, program, self._poll, runs=self._like._runs)
        session.watched = self._like.watched
        return session

    def _check(self, session: Session, program: Program) -> Outcome:
        with session:
            outcome = session.check(program)
        self.attempts += 1
        return outcome

    def _is_fair(self, program: Program) -> bool:
        """Whether it is another program than the culprit, no less valid, and no less open to comparison."""
        ours = self._program
        if program.format != "aten":
            content = program._format.for_compiler(program)
            if content == ours._format.for_compiler(ours):
                return False
            entry = None if program.format in ("onnx", "hlo") else program.entry.name
            if len(read(content, entry=entry).problems) > len(ours.problems):
                return False
        return len(self._session.reference(program).failed) <= len(self._reference.failed)

    def _is_same(self, outcome: Outcome) -> bool:
        """A message may quote the dtype, and a wrong number is the same bug whether it is finite or not."""
        ours = self._outcome
        if "mismatch" in (outcome.stage, ours.stage):
            return outcome.stage == ours.stage
        return _DTYPE.sub("", outcome.fingerprint) == _DTYPE.sub("", ours.fingerprint)
