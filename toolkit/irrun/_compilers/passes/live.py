"""A program on a live compiler, and the means to try it with other options."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..._formats.dumps.model import Snapshot
from ..._formats.source import Document
from ..._graph.program import Program
from ..._judge.outcome import Outcome, clears, failure_of, first_line, wrong_in
from ..._runner.payload import compilable
from ..._support.scratch import require_room
from ..backend import steps_of, with_options
from ..compiler import Step
from ..session import Session, until
from .found import FoundPass
from .history import Judge, Narrowed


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

    def session_with(self, /, **options: Any) -> Session:
        """It takes over the warm worker, if that suits it."""
        self.session.release()
        return self.session.variant(with_options(self.session.backend, **options))

    def is_cured(self, /, **options: Any) -> bool:
        return clears(self.check(**options), self.outcome)

    def check(self, /, **options: Any) -> Outcome:
        with self.session_with(**options) as session:
            return session.check(self.program)

    def steps_until(self, stage: str, /, **options: Any) -> list[Step]:
        backend = with_options(self.session.backend, **options)
        return until(steps_of(backend, self.session.compilable(self.program)), stage)

    def compile(self, undo: Callable[[], object], /, **options: Any) -> Outcome:
        """Compile with other options, for the files that this leaves. `undo` removes those of a killed worker."""
        with self.session_with(**options) as session:
            session.runner.on_retry = undo
            _, outcome = session.evaluate(self.program, self.steps_until("run", **options), "None")
        require_room()  # Dumps that a full disk cut short would get a pass blamed.
        return outcome

    def is_same(self, outcome: Outcome) -> bool:
        """Whether it is the failure that is sought."""
        failure = failure_of(self.outcome)
        return failure is not None and failure.same_as(failure_of(outcome))

    def is_explained_by(self, found: FoundPass) -> bool:
        """Whether what the engine saw in the dumps can be the compiler's failure, and is not another fault."""
        if self.outcome.stage != "mismatch":
            return found.outcome.stage == "compile"
        ours, theirs = ({each.position for each in wrong_in(outcome)} for outcome in (found.outcome, self.outcome))
        return bool(ours & theirs)

    def concluded(self, narrowed: Narrowed) -> FoundPass | None:
        """The answer where the engine saw a fault in the dumps. A pass is named only if that can be the failure."""
        found = narrowed.found
        if found and not self.is_explained_by(found):
            other = f"not the one that {self.session.backend.name} shows: {first_line(found.outcome)}"
            reason = f"The engine finds a fault in {found.name}, but {other}"
            return FoundPass(None, reason, self.outcome, found.before, found.after, narrowed.open)
        return replace(found, outcome=self.outcome) if failure_of(found.outcome) else None

    @cached_property
    def judge(self) -> Judge:
        return Judge(compilable(self.program), None, self.session.tolerance, filled=True)

    @property
    def source(self) -> Snapshot:
        """The program as the compiler gets it."""
        return Snapshot("", lambda: Document.of(compilable(self.program)), is_source=True)

    def unnamed(self, reason: str, suspects: Sequence[str] = ()) -> FoundPass:
        return FoundPass(None, reason, self.outcome, suspects=tuple(suspects))
