"""A search's calls of its backend: counted, timed, and kept in its checkpoint."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

from .._compilers.session import Session
from .._graph.model import Node
from .._graph.program import Program, arguments_of
from .._graph.roles import essential_nodes
from .._judge.exposure import exposed
from .._judge.outcome import Outcome, failure_of, first_line
from .._judge.replay import Replay
from .._judge.rows import faults
from .._judge.subjects import Observed
from .._support.cancel import checkpoint
from .._support.errors import RunError, Unprepared
from .checkpoint import Checkpoint, Watched
from .progress import Attempt


@dataclass
class Trials:
    """`on_call` is told of each call that ends, and `clock` gives the search's own time."""

    session: Session
    on_call: Callable[[], None]
    clock: Callable[[], float]
    checkpoint: Checkpoint | None = None
    history: list[Attempt] = field(default_factory=list)
    _numbers: WeakKeyDictionary[Outcome, int] = field(default_factory=WeakKeyDictionary)  # Places in `history`.
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def count(self) -> int:
        return len(self.history)

    @property
    def repeated(self) -> int:
        """How many of the calls were about a program that had been tried before, if with other values."""
        return sum(each.kind in ("repeat", "stand-in", "reproducer") for each in self.history)

    def call(self, program: Program, kind: Any, ask: Callable[[], Outcome]) -> Outcome:
        """Every call of the backend goes through here."""
        self.session.token.check()
        checkpoint()
        started = time.monotonic()
        outcome, is_resumed = self.checkpoint.answer(program, kind, ask) if self.checkpoint else (ask(), False)
        ops, seconds = len(essential_nodes(program)), time.monotonic() - started
        attempt = Attempt(ops, outcome.stage, first_line(outcome), seconds, kind, False, self.clock(), is_resumed)
        with self._lock:
            self._numbers.setdefault(outcome, len(self.history))
            self.history.append(attempt)
        self.on_call()
        return outcome

    def check(self, program: Program, kind: str = "candidate", *, is_valid: bool = True, **options: Any) -> Outcome:
        """`Session.check`, as a call of that kind."""
        return self.call(program, kind, partial(self.session.check, program, is_valid=is_valid, **options))

    def first_wrong(self, program: Program, among: Callable[[Node], bool]) -> tuple[str, ...]:
        """The names of the first nodes, `among` some, to give wrong values in a run that returns every value."""
        session, exposure = self.session, exposed(program)

        def watch() -> Outcome:
            outcome, runs = session.outputs(exposure.program, [arguments_of(program)])
            if failure_of(outcome) or not runs or (values := exposure.values(runs[0])) is None:
                return outcome
            replay = Replay(program, Observed(values, narrows=session.compiler.narrows))
            # No value is too small here: an error in tiny ones may be what a later op amplifies.
            wrong = filter(among, faults(replay, replace(session.tolerance, scale=0)))
            names = tuple(node.name for node in islice(wrong, 2))
            return Watched(outcome.stage, log=outcome.log, versions=outcome.versions, first_wrong=names)

        try:
            outcome = self.call(exposure.program, "watch", watch)
        except (RunError, Unprepared):
            return ()
        return outcome.first_wrong if isinstance(outcome, Watched) else ()

    def mark_kept(self, outcome: Outcome) -> None:
        """Note in `history` that the call which gave `outcome` led to a new best."""
        number = self._numbers[outcome]
        self.history[number] = replace(self.history[number], kept=True)
