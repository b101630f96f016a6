"""Put candidates to the backend: each once, in parallel where allowed, counted, and within the budget."""

from __future__ import annotations

import hashlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .._backends.outcome import Outcome
from .._backends.replies import Unprepared
from .._backends.session import Session
from .._compare.reference import tensors_in
from .._errors import IrrunError, RunError
from .._formats.inputs import arguments_of
from .._graph.edit import Cut
from .._graph.program import Program
from .._graph.roles import essential_nodes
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
    history: list[Attempt] = field(default_factory=list)
    known: dict[Candidate, Outcome | None] = field(default_factory=dict)
    abandoned: bool = False  # Tells the calls still under way in other threads to give up.
    _by_content: dict[tuple[object, ...], Outcome] = field(default_factory=dict)
    _numbers: WeakKeyDictionary[Outcome, int] = field(default_factory=WeakKeyDictionary)  # Places in `history`.
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def count(self) -> int:
        return len(self.history)

    def record(self, program: Program, outcome: Outcome, started: float, kind: Any = "candidate") -> None:
        seconds = time.monotonic() - started
        attempt = Attempt(len(essential_nodes(program)), outcome.stage, outcome._headline(), seconds, kind)
        with self._lock:
            self._numbers.setdefault(outcome, len(self.history))
            self.history.append(attempt)

    def mark_kept(self, candidate: Candidate) -> None:
        if (outcome := self.known.get(candidate)) is not None:
            number = self._numbers[outcome]
            self.history[number] = replace(self.history[number], kept=True)

    def program(self, candidate: Candidate) -> Program:
        return candidate.scope.apply(candidate.cut, self.session.watched)

    def shows_anything(self, candidate: Candidate) -> bool:
        """Not so for a cut of nothing but sizes and assertions, which a compiler would throw away."""
        return bool(candidate.cut.passed) or any(map(candidate.scope.shows, candidate.cut.keep))

    def outcome(self, candidate: Candidate) -> Outcome | None:
        self.prefetch([candidate])
        return self.known[candidate]

    def repeat(self, candidate: Candidate, *, fresh: bool = False) -> Outcome | None:
        """Ask again, past the cache."""
        self._by_content.clear()  # The failure may turn out to be flaky.
        return self._try(candidate, partial(self.run, kind="repeat", fresh=fresh))

    def _ask(self, candidate: Candidate) -> Outcome | None:
        scope = candidate.scope
        may_recur = scope.program.format != "aten" and (scope.parent or scope.source)
        return self._try(candidate, self._run_once if may_recur else self.run)

    def _run_once(self, program: Program) -> Outcome | None:
        """A function is met at each of its calls, and the same edit in several rounds."""
        text = hashlib.sha256(program._format.for_compiler(program)).digest()
        tensors = map(np.asarray, tensors_in(arguments_of(program)))
        key = text, *((each.shape, hashlib.sha256(each.tobytes()).digest()) for each in tensors)
        outcome = self._by_content.get((text,)) or self._by_content.get(key) or self.run(program)
        if outcome is not None:
            self._by_content[(text,) if outcome.stage in ("convert", "compile", "load") else key] = outcome
        return outcome

    def _try(self, candidate: Candidate, run: Callable[..., Outcome | None]) -> Outcome | None:
        scope, cut = candidate.scope, candidate.cut
        if scope.parent is None and scope.source is None and cut == scope.whole:
            return run(scope.program, must=True)
        if not self.shows_anything(candidate):
            return None
        program = self.program(candidate)
        if program.format != "aten" and not self._is_sound(candidate, program):
            return None
        outcome = run(program)
        return None if outcome and _hangs_on_values(outcome) and scope.is_made_up(cut) else outcome

    def run(self, program: Program, *, must: bool = False, kind: str = "candidate", **options: bool) -> Outcome | None:
        """With `must`, a program that cannot be tried is an error. `options` are those of `Session.check`."""
        self.session.poll()
        started = time.monotonic()
        try:
            outcome = self.session.check(program, **options)
        except (RunError, Unprepared):
            if must:
                raise
            return None
        self.record(program, outcome, started, kind)
        self.on_news()
        return outcome

    def results(self, program: Program) -> Sequence[Any] | None:
        """What the backend computes, not judged; None if it does not get that far."""
        self.session.poll()
        started = time.monotonic()
        try:
            outcome, runs = self.session.outputs(program, [arguments_of(program)])
        except (RunError, Unprepared):
            return None
        self.record(program, outcome, started, "watch")
        self.on_news()
        return runs[0] if runs else None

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
        if len(new) <= 1:
            self.known.update((candidate, self._ask(candidate)) for candidate in new)
            return
        try:
            with ThreadPoolExecutor(len(new)) as threads:
                try:
                    self.known.update(zip(new, threads.map(self._ask, new), strict=True))
                except BaseException:
                    self.abandoned = True
                    raise
        finally:
            self.abandoned = False


def _hangs_on_values(outcome: Outcome) -> bool:
    """A crash or a timeout has in its fingerprint the stage that it happened in."""
    return outcome.stage in ("run", "mismatch") or "run" in outcome.fingerprint.split(" | ")[:3]
