"""Put candidates to the backend: each once, in parallel where allowed, counted, and within the budget."""

from __future__ import annotations

import hashlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .._formats.inputs import arguments_of
from .._graph.edit import Cut
from .._graph.program import Program
from .._graph.roles import essential_nodes
from .._judge.opinions import tensors_in
from .._runner.outcome import Outcome
from .._runner.replies import Unprepared
from .._runner.session import Session
from .._support.cancel import SIGNAL
from .._support.errors import IrrunError, RunError
from .checkpoint import Checkpoint
from .progress import Attempt
from .scope import Scope


class Stopped(Exception):
    """The budget has run out, or the user asked the search to stop."""


@dataclass(frozen=True)
class Candidate:
    scope: Scope
    cut: Cut

    @property
    def located(self) -> Candidate:
        """The cut of the user's program, or of one of its regions, that this was rewritten from."""
        scope = self.scope
        while scope.source is None and scope.parent is not None:
            scope = scope.parent[0]
        return self if scope.source is None else scope.source.located


@dataclass
class Trials:
    """An outcome of None means that the candidate is no valid program, or could not be handed over."""

    session: Session
    workers: int = 1
    on_news: Callable[[], None] = lambda: None
    clock: Callable[[], float] = lambda: 0.0
    checkpoint: Checkpoint | None = None
    history: list[Attempt] = field(default_factory=list)
    known: dict[Candidate, Outcome | None] = field(default_factory=dict)
    whole: Candidate | None = None  # The user's own program, which it is an error not to be able to try.
    abandoned: bool = False  # Tells the calls still under way in other threads to give up.
    _by_content: dict[tuple[object, ...], Outcome] = field(default_factory=dict)
    _numbers: WeakKeyDictionary[Outcome, int] = field(default_factory=WeakKeyDictionary)  # Places in `history`.
    _latest: tuple[Candidate, Program] | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def count(self) -> int:
        return len(self.history)

    @property
    def repeated(self) -> int:
        """How many of the calls were about a program that had been tried before, if with other values."""
        return sum(each.kind in ("repeat", "stand-in", "reproducer") for each in self.history)

    def call(self, program: Program, kind: Any, ask: Callable[[], Outcome], *, must: bool = False) -> Outcome | None:
        """Every call of the backend goes through here. With `must`, a program that cannot be tried is an error."""
        self.session.poll()
        started = time.monotonic()
        try:
            outcome, is_resumed = self.checkpoint.answer(program, kind, ask) if self.checkpoint else (ask(), False)
        except (RunError, Unprepared):
            if must:
                raise
            return None
        ops, seconds = len(essential_nodes(program)), time.monotonic() - started
        attempt = Attempt(ops, outcome.stage, outcome._headline(), seconds, kind, False, self.clock(), is_resumed)
        with self._lock:
            self._numbers.setdefault(outcome, len(self.history))
            self.history.append(attempt)
        self.on_news()
        return outcome

    def accept(self, candidate: Candidate, outcome: Outcome) -> None:
        """An answer that the caller had got already. It counts as an attempt all the same."""
        self.known[candidate] = self.call(candidate.scope.program, "candidate", lambda: outcome)

    def mark_kept(self, candidate: Candidate) -> None:
        if (outcome := self.known.get(candidate)) is not None:
            number = self._numbers[outcome]
            self.history[number] = replace(self.history[number], kept=True)

    def program(self, candidate: Candidate) -> Program:
        latest = self._latest  # Passes ask for the best one again and again.
        if latest is None or latest[0] != candidate:
            latest = self._latest = candidate, candidate.scope.apply(candidate.cut, self.session.watched)
        return latest[1]

    def shows_anything(self, candidate: Candidate) -> bool:
        """Not so for a cut of nothing but sizes and assertions, which a compiler would throw away."""
        scope, keep = candidate.scope, candidate.cut.keep
        is_watched = any(value.name in self.session.watched for p in keep for value in scope.nodes[p].outputs)
        return bool(candidate.cut.passed) or is_watched or any(map(scope.shows, keep))

    def outcome(self, candidate: Candidate) -> Outcome | None:
        self.prefetch([candidate])
        return self.known[candidate]

    def repeat(self, candidate: Candidate, *, fresh: bool = False) -> Outcome | None:
        """Ask again, past the cache."""
        self._by_content.clear()  # The failure may turn out to be flaky.
        return self._try(candidate, partial(self.run, kind="repeat", fresh=fresh))

    def repeats(self, candidate: Candidate, times: int) -> Iterator[Outcome | None]:
        """Lazily, as many at once as there are workers."""
        for done in range(0, times, self.workers):
            yield from self._each(self.repeat, [candidate] * min(self.workers, times - done))

    def _ask(self, candidate: Candidate) -> Outcome | None:
        scope = candidate.scope
        may_recur = scope.program.format != "aten" and (scope.parent or scope.source)
        return self._try(candidate, self._run_once if may_recur else self.run)

    def _run_once(self, program: Program, **options: Any) -> Outcome | None:
        """A function is met at each of its calls, and the same edit in several rounds."""
        text = hashlib.sha256(program._format.for_compiler(program)).digest()
        tensors = map(np.asarray, tensors_in(arguments_of(program)))
        key = text, *((each.shape, hashlib.sha256(each.tobytes()).digest()) for each in tensors)
        outcome = self._by_content.get((text,), self._by_content.get(key))
        outcome = self.run(program, **options) if outcome is None else outcome
        if outcome is not None:
            self._by_content[(text,) if outcome.stage in ("convert", "compile", "load") else key] = outcome
        return outcome

    def _try(self, candidate: Candidate, run: Callable[..., Outcome | None]) -> Outcome | None:
        scope, cut = candidate.scope, candidate.cut
        if candidate == self.whole:
            return run(scope.program, must=True, is_valid=True)
        if not self.shows_anything(candidate):
            return None
        program = self.program(candidate)
        if program.format != "aten" and not self._is_sound(candidate, program):
            return None
        # Each op then gets what it got in the recorded run.
        is_valid = not (cut.bypassed or cut.compact or cut.static or scope.dependencies.writers)
        outcome = run(program, is_valid=is_valid)
        return None if outcome is not None and hangs_on_values(outcome) and scope.is_made_up(cut) else outcome

    def run(self, program: Program, *, must: bool = False, kind: str = "candidate", **options: bool) -> Outcome | None:
        """`options` are those of `Session.check`."""
        return self.call(program, kind, partial(self.session.check, program, **options), must=must)

    def _is_sound(self, candidate: Candidate, program: Program) -> bool:
        """Whether it can be written, and the engine takes it no worse than the program that it was cut from."""
        try:
            if program.format != "onnx":
                program.to_text()
            # Without a bypass each op gets the values that it got before.
            failed = self.session.reference(program).failed if candidate.cut.bypassed else {}
        except IrrunError:
            return False
        return {node.name for node in failed} <= {node.name for node in candidate.scope.failed}

    def prefetch(self, candidates: Sequence[Candidate]) -> None:
        new = [candidate for candidate in dict.fromkeys(candidates) if candidate not in self.known]
        self.known.update(zip(new, self._each(self._ask, new), strict=True))

    def _each(self, ask: Callable[[Candidate], Outcome | None], batch: Sequence[Candidate]) -> list[Outcome | None]:
        if len(batch) <= 1:
            return list(map(ask, batch))
        try:
            with ThreadPoolExecutor(len(batch), initializer=SIGNAL.set, initargs=(SIGNAL.get(),)) as threads:
                try:
                    return list(threads.map(ask, batch))
                except BaseException:
                    self.abandoned = True
                    raise
        finally:
            self.abandoned = False


def hangs_on_values(outcome: Outcome) -> bool:
    """A crash or a timeout has in its fingerprint the stage that it happened in."""
    return outcome.stage in ("run", "mismatch") or "run" in outcome.fingerprint.split(" | ")[:3]
