"""One failure and the smallest candidate that shows it. Passes only propose; this decides."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from .._formats.load import read
from .._graph.analysis import Dependencies
from .._graph.edit import Cut
from .._graph.model import Function, Node, original_name
from .._graph.program import Program
from .._graph.roles import with_inner
from .._runner.diagnostics import is_malformed
from .._runner.outcome import Outcome
from .._support.errors import IrrunError
from .scope import IrScope, Scope
from .trials import Candidate, Trials


class Flaky(Exception):
    """A program that failed has been run again, and did not fail that way."""


class Search:
    def __init__(self, trials: Trials, start: Candidate, outcome: Outcome, max_granularity: int | None = None) -> None:
        self.trials = trials
        self.start, self.best, self.outcome = start, start, outcome
        self.fingerprint = outcome.fingerprint
        self.max_granularity = max_granularity
        self.is_proved = False
        self.undecided: set[str] = set()  # The ops whose deletion showed nothing: see `is_conclusive`.
        self.asked = [start]  # In order, and without those that spare workers tried ahead.
        self._floor = 0.0
        self._suspects: set[str] | None = None
        if outcome._wrong:
            wrong = outcome._wrong[0]
            # A fault may be amplified on its way to the output, but a result barely out of tolerance is another matter.
            self._floor = min(wrong.difference.excess / 100, 4)
            self._suspects = _upstream(trials.program(start).entry, wrong.value.name)

    @property
    def scope(self) -> Scope:
        return self.best.scope

    @property
    def cut(self) -> Cut:
        return self.best.cut

    @property
    def kept(self) -> list[int]:
        return sorted(self.cut.keep)

    @property
    def program(self) -> Program:
        return self.trials.program(self.best)

    @property
    def positions(self) -> list[int]:
        """Where in the scope each node of `program` is from: those kept, and their constants and plumbing."""
        return self.scope.positions(self.cut)

    def matching(self, outcome: Outcome | None) -> Outcome | None:
        """The outcome if it is the same failure, and for a mismatch led by the wrong result that continues ours.

        Such a result must be about as far out, and lie upstream of the output that was wrong.
        """
        if outcome is None:
            return None
        if self._suspects is None:
            return outcome if outcome.fingerprint == self.fingerprint else None
        for wrong in outcome._wrong:
            is_related = original_name(wrong.value.name) in self._suspects and wrong.difference.excess >= self._floor
            if is_related and wrong.fingerprint == self.fingerprint:
                return outcome._led_by(wrong)
        return None

    def is_conclusive(self, candidate: Candidate) -> bool:
        """Whether the answer to a deletion shows if the failure needs what was deleted.

        Not so if it could not be tried or judged. Nor if it was refused, and is or may be no valid program.
        """
        outcome, scope = self.trials.outcome(candidate), candidate.scope
        if outcome is None:
            return not self.trials.shows_anything(candidate)
        if not outcome._failed:
            return outcome._clears(self.outcome)
        is_vetted = not any(scope.nodes[position] in scope.failed for position in candidate.cut.keep)
        return self.matching(outcome) is not None or (is_vetted and not is_malformed(outcome.message))

    def is_suspect(self, node: Node) -> bool:
        return self._suspects is None or any(original_name(value.name) in self._suspects for value in node.outputs)

    def attempt(self, cut: Cut, scope: Scope | None = None) -> bool:
        """Keep the cut if it is simpler than the best and fails the same way."""
        return self.first([cut], scope)

    def first(self, cuts: Iterable[Cut], scope: Scope | None = None) -> bool:
        """`attempt` each in turn until one is kept. More workers try several at once, but choose the same one."""
        cuts_left = self.simpler(cuts, scope or self.scope)
        while batch := list(islice(cuts_left, self.trials.workers)):
            self.trials.prefetch(batch)
            for candidate in batch:
                if (outcome := self.ask(candidate)) is not None:
                    self.best, self.outcome = candidate, outcome
                    self.trials.on_news()
                    return True
        return False

    def keep(self, subsets: Iterable[Iterable[int]]) -> bool:
        """`first`, for cuts that differ from the best only in their nodes."""
        return self.first(each for each in map(self.cut.only, subsets) if each.keep)

    def look_ahead(self, subsets: Iterable[Iterable[int]]) -> None:
        """If the first has yet to be tried, have spare workers try the next ones meanwhile."""
        if self.trials.workers > 1:
            batch = list(self.simpler(islice(map(self.cut.only, subsets), self.trials.workers), self.scope))
            if batch and batch[0] not in self.trials.known:
                self.trials.prefetch(batch)

    @property
    def patience(self) -> int:
        """How often an edit of the best may enter a region before it is taken to loop for ever."""
        return 2 * self.scope.entries + 100

    def rewrite(
        self, program: Program | None, *, is_real: bool = True, only_if: Callable[[Outcome], bool] = lambda _: True
    ) -> bool:
        """Keep an edit of the best IR program if it is valid and fails the same way. The caller knows it is simpler.

        Unless `is_real`, it holds made-up values. `only_if` may ask more of the failure.
        """
        if program is None or not self.is_well_formed(program):
            return False
        is_real = is_real and not self.scope.is_made_up(self.cut)
        scope = IrScope(program, source=self.best, is_reached=is_real, patience=self.patience)
        failing = {original_name(node.name) for holder in self.scope.failed for node in with_inner(holder)}
        if any(original_name(node.name) not in failing for node in scope.failed) or scope.entries > self.patience:
            return False
        outcome = self.ask(Candidate(scope, scope.whole))
        return outcome is not None and only_if(outcome) and self.attempt(scope.whole, scope)

    def is_well_formed(self, program: Program) -> bool:
        """Whether it can be written, and reads back with no more problems than the best has."""
        try:
            text = program._format.for_compiler(program)
            return program.format == "onnx" or len(read(text.decode()).problems) <= len(self.program.problems)
        except IrrunError:
            return False

    def insist(self, times: int) -> None:
        """Raise `Flaky` unless the best fails again, that many times."""
        if any(self.matching(each) is None for each in self.trials.repeats(self.best, times)):
            raise Flaky

    def simpler(self, cuts: Iterable[Cut], scope: Scope) -> Iterator[Candidate]:
        closed = (Candidate(scope, scope.closed(cut)) for cut in cuts)
        return (each for each in closed if scope is not self.scope or each.cut.size < self.cut.size)

    def ask(self, candidate: Candidate) -> Outcome | None:
        """Its outcome, if it fails the same way. It is not kept."""
        outcome = self.trials.outcome(candidate)
        if outcome is not None and candidate not in self.asked:
            self.asked.append(candidate)
        return self.matching(outcome)


def _upstream(function: Function, name: str) -> set[str]:
    """The values that `name` may depend on, in regions too."""
    nodes = [function.nodes[position] for position in Dependencies(function).ancestors([name])]
    nodes = [each for node in nodes for each in with_inner(node)]
    return {name} | {value.name for node in nodes for value in (*node.reads, *node.outputs)}
