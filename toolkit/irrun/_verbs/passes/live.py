"""A program on a live compiler, and the means to try it with other options."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from ..._compilers.compiler import Steps
from ..._formats.source import Document
from ..._graph.program import Program
from ..._runner.outcome import Outcome
from ..._runner.payload import compilable
from ..._runner.session import Session
from .found import FoundPass
from .verdicts import Judge, Snapshot


@dataclass(frozen=True, eq=False)
class Live:
    """`scratch` is a folder for what the compiler dumps. It goes when the search ends."""

    session: Session
    program: Program
    scratch: Path

    @cached_property
    def outcome(self) -> Outcome:
        return self.session.check(self.program)

    def option(self, name: str) -> list[str]:
        """An option of the backend that is a list."""
        return list(self.session.backend.options.get(name) or ())

    def session_with(self, **options: Any) -> Session:
        """It takes over the warm worker, if that suits it."""
        backend = self.session.backend
        self.session.release()
        session = Session(replace(backend, options={**backend.options, **options}), self.program, self.session.poll)
        session.python = self.session.python
        return session

    def is_cured(self, **options: Any) -> bool:
        return self.check(**options)._clears(self.outcome)

    def check(self, **options: Any) -> Outcome:
        with self.session_with(**options) as session:
            return session.check(self.program)

    def steps_until(self, stages: Sequence[str], **options: Any) -> Steps:
        steps = self.session_with(**options).steps(self.program)
        return list(takewhile(lambda step: step[0] not in stages, steps))

    def is_same(self, outcome: Outcome) -> bool:
        return outcome.fingerprint == self.outcome.fingerprint

    def is_explained_by(self, found: FoundPass) -> bool:
        """Whether what the engine saw in the dumps can be the compiler's failure, and is not another fault."""
        if self.outcome.stage != "mismatch":
            return found.outcome.stage == "compile"
        ours, theirs = ({each.position for each in outcome._wrong} for outcome in (found.outcome, self.outcome))
        return bool(ours & theirs)

    @cached_property
    def judge(self) -> Judge:
        return Judge(compilable(self.program), None, self.session.backend._tolerance, filled=True)

    @property
    def source(self) -> Snapshot:
        """The program as the compiler gets it."""
        return Snapshot("", lambda: Document.of(compilable(self.program)), is_source=True)

    def unnamed(self, reason: str, suspects: Sequence[str] = ()) -> FoundPass:
        return FoundPass(None, reason, self.outcome, suspects=tuple(suspects))
