"""Put candidates to the backend: each once, in parallel where allowed, counted, and within the budget."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from .._backends.outcome import Outcome
from .._backends.replies import Unprepared
from .._backends.session import Session
from .._errors import RunError
from .._graph.edit import Cut
from .._graph.program import Program
from .._graph.types import TensorType
from .scope import Scope


class Stopped(Exception):
    """The budget has run out, or the user asked the search to stop."""


@dataclass(frozen=True)
class Candidate:
    scope: Scope
    cut: Cut


@dataclass
class Trials:
    """An outcome of None means that the candidate is no valid program, or could not be handed over."""

    session: Session
    workers: int = 1
    on_news: Callable[[], None] = lambda: None
    count: int = 0
    known: dict[Candidate, Outcome | None] = field(default_factory=dict)
    abandoned: bool = False  # Tells the calls still under way in other threads to give up.

    def program(self, candidate: Candidate) -> Program:
        return candidate.scope.apply(candidate.cut, self.session.watched)

    def shows_anything(self, candidate: Candidate) -> bool:
        """Not so for a cut of nothing but sizes and assertions, which a compiler would throw away."""
        nodes = [candidate.scope.nodes[position] for position in candidate.cut.keep]
        tensors = (isinstance(value.type, TensorType) for node in nodes for value in node.outputs)
        return bool(candidate.cut.passed) or any(tensors) or any(node.writes for node in nodes)

    def outcome(self, candidate: Candidate) -> Outcome | None:
        self.prefetch([candidate])
        return self.known[candidate]

    def repeat(self, candidate: Candidate, *, fresh: bool = False) -> Outcome | None:
        """Ask again, past the cache."""
        is_original = candidate.scope.parent is None and candidate.cut == candidate.scope.whole
        if not (is_original or self.shows_anything(candidate)):
            return None
        return self.run(self.program(candidate), must=is_original, fresh=fresh)

    def run(self, program: Program, *, must: bool = False, **options: bool) -> Outcome | None:
        """With `must`, a program that cannot be tried is an error. `options` are those of `Session.check`."""
        self.session.poll()
        try:
            outcome = self.session.check(program, **options)
        except (RunError, Unprepared):
            if must:
                raise
            return None
        self.count += 1
        self.on_news()
        return outcome

    def prefetch(self, candidates: Sequence[Candidate]) -> None:
        new = [candidate for candidate in dict.fromkeys(candidates) if candidate not in self.known]
        if len(new) <= 1:
            self.known.update((candidate, self.repeat(candidate)) for candidate in new)
            return
        try:
            with ThreadPoolExecutor(len(new)) as threads:
                try:
                    self.known.update(zip(new, threads.map(self.repeat, new), strict=True))
                except BaseException:
                    self.abandoned = True
                    raise
        finally:
            self.abandoned = False
