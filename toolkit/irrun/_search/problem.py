"""What is being minimized: a program, and a predicate that fails on it. Passes only propose; this decides."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import islice

from .._compilers.references import WrongGradient
from .._engine.observer import Observer, hides_loop
from .._graph.analysis import Dependencies
from .._graph.cutting import Cut
from .._graph.model import Function, Node, original_name
from .._graph.program import Program, format_of
from .._graph.roles import with_inner
from .._judge.failure import COMPILING, Failure
from .._judge.outcome import Outcome, clears, failed, failure_of, showing, wrong_in
from .._judge.reference import Wrong
from .._runner.diagnostics import is_malformed
from .._runner.payload import Packer
from .._support.errors import IrrunError, RunError, Unprepared
from .._support.files import NoRoom
from .._support.threads import Repeater, in_parallel
from .scope import Candidate, Scope

# Gives a valid program's failure, or None if it passes. An `Outcome` can say more: a message, or that it is not known.
# It raises `RunError` or `Unprepared` for a program that it cannot try.
Predicate = Callable[[Program], Failure | Outcome | None]


class Flaky(Exception):
    """A program that failed has been run again, and did not fail that way."""


class Problem:
    """Owns the predicate, the cache of its answers, the order of candidates, and the `best` one so far.

    It asks about `program` at once. `repeat` takes the predicate's place where an answer is wanted anew, `workers`
    calls may be under way together, or as many repeats as `repeater` makes, and `on_kept` is told of each new best.
    `watched` is as for `Cutter.apply`. An answer of None means that the candidate is no valid program, or could not
    be tried.
    """

    def __init__(
        self,
        program: Program | Scope,
        predicate: Predicate,
        *,
        repeat: Predicate | None = None,
        workers: int = 1,
        repeater: Repeater | None = None,
        max_granularity: int | None = None,
        watched: Collection[str] = (),
        on_kept: Callable[[], object] = lambda: None,
    ) -> None:
        self.workers, self.max_granularity = workers, max_granularity
        self.repeater = repeater or Repeater(workers)
        self._predicate, self._repeat, self._watched, self._on_kept = predicate, repeat or predicate, watched, on_kept
        self._answers: dict[Candidate, Outcome | None] = {}
        self._by_content: dict[str, Outcome] = {}
        self._packer = Packer()
        self._latest: tuple[Candidate, Program] | None = None
        self.whole = (program if isinstance(program, Scope) else Scope(program)).everything
        self._start_from(self.whole)

    def restarted(self, start: Candidate) -> Problem:
        """The problem of the failure that `start` shows. It shares this one's answers."""
        other = copy(self)
        other._start_from(start)
        return other

    def turn_to_cause(self) -> bool:
        """Where wrong numbers need an op that gives a wrong dtype or shape by itself, seek that failure instead.

        The ops after it only carry the fault to a result. Whether there was such an op.
        """
        if self.failure.stage != "mismatch" or self.failure.kind not in ("values", "nan"):
            return False
        deletions = (self.cut.only(self.cut.keep - {position}) for position in self.kept)
        for candidate in filter(self.is_answered, self._simpler(deletions, self.scope)):
            failure = failure_of(self.answer(candidate))
            if failure and failure.stage == "mismatch" and failure.kind in ("dtype", "shape"):
                self._start_from(candidate)
                return True
        return False

    def _start_from(self, start: Candidate) -> None:
        outcome = self.answer(start)
        assert outcome is not None
        self.start, self._best, self._outcome = start, start, outcome
        self._asked = [start]
        self._undecided: set[str] = set()
        self._floor = 0.0
        self._suspects: set[str] | None = None
        self._is_gradient = any(isinstance(wrong, WrongGradient) for wrong in wrong_in(outcome)[:1])
        for wrong in wrong_in(outcome)[:1]:
            # A fault may be amplified on its way to the output, but a result barely out of tolerance is another matter.
            self._floor = min(wrong.difference.excess / 100, 4)
            self._suspects = _upstream(self.program.entry, origins_of(self.program.entry, wrong))

    # The best so far.

    @property
    def best(self) -> Candidate:
        return self._best

    @property
    def outcome(self) -> Outcome:
        return self._outcome

    @property
    def failure(self) -> Failure:
        failure = failure_of(self._outcome)
        assert failure is not None, "There is nothing to minimize."
        return failure

    @property
    def scope(self) -> Scope:
        return self._best.scope

    @property
    def cut(self) -> Cut:
        return self._best.cut

    @property
    def kept(self) -> list[int]:
        return sorted(self.cut.keep)

    @property
    def program(self) -> Program:
        return self.program_of(self._best)

    @property
    def positions(self) -> list[int]:
        """Where in the scope each node of `program` is from: those kept, and their constants and plumbing."""
        return self.scope.positions(self.cut)

    @property
    def patience(self) -> int:
        """How often an edit of the best may enter a region before it is taken to loop for ever."""
        return 2 * self.scope.run.entries + 100

    @property
    def asked(self) -> Sequence[Candidate]:
        """The candidates that got an answer, in order, and without those that spare workers tried ahead."""
        return self._asked

    @property
    def undecided(self) -> Collection[str]:
        """The names of the ops whose deletion showed nothing, so that they may not be needed."""
        return self._undecided

    def is_suspect(self, node: Node) -> bool:
        """Whether it can have a part in the failure: a wrong result must lie downstream of it."""
        return self._suspects is None or any(original_name(value.name) in self._suspects for value in node.outputs)

    # Proposals.

    def attempt(self, cut: Cut, scope: Scope | None = None) -> bool:
        """Keep the cut if it is simpler than the best and fails the same way."""
        return self.first([cut], scope)

    def first(self, cuts: Iterable[Cut], scope: Scope | None = None) -> bool:
        """`attempt` each in turn until one is kept. More workers try several at once, but choose the same one."""
        cuts_left = self._simpler(cuts, scope or self.scope)
        while batch := list(islice(cuts_left, self.workers)):
            self.prefetch(batch)
            for candidate in batch:
                if (outcome := self.ask(candidate)) is not None:
                    self._best, self._outcome = candidate, outcome
                    self._on_kept()
                    return True
        return False

    def keep(self, subsets: Iterable[Iterable[int]]) -> bool:
        """`first`, for cuts that differ from the best only in their nodes."""
        return self.first(each for each in map(self.cut.only, subsets) if each.keep)

    def look_ahead(self, subsets: Iterable[Iterable[int]]) -> None:
        """If the first has yet to be tried, have spare workers try the next ones meanwhile."""
        if self.workers > 1:
            batch = list(self._simpler(islice(map(self.cut.only, subsets), self.workers), self.scope))
            if batch and not self.is_answered(batch[0]):
                self.prefetch(batch)

    def rewrite(
        self, program: Program | None, *, is_real: bool = True, only_if: Callable[[Outcome], bool] = lambda _: True
    ) -> bool:
        """Keep an edit of the best program if it is valid and fails the same way. The caller knows that it is simpler.

        Unless `is_real`, it holds made-up values. `only_if` may ask more of the failure.
        """
        if program is None or hides_loop(program) or not self.is_well_formed(program):
            return False
        is_real = is_real and not self.scope.is_made_up(self.cut)
        try:
            scope = Scope(program, source=self._best, is_reached=is_real, patience=self.patience)
        except RunError:
            return False
        failing = {original_name(node.name) for holder in self.scope.failed for node in with_inner(holder)}
        if any(original_name(node.name) not in failing for node in scope.failed) or scope.run.entries > self.patience:
            return False
        outcome = self.ask(scope.everything)
        return outcome is not None and only_if(outcome) and self.attempt(scope.whole, scope)

    def delete_inner(self, node: Node, edits: Iterable[Program | None], *, is_real: bool) -> bool:
        """`rewrite` with each of some ways to take one node out of a region, until one is kept."""
        count = len(self._answers)
        if any(self.rewrite(each, is_real=is_real) for each in edits):
            return True
        tried = list(self._answers)[count:]  # Also those that turned out not to be fit to try.
        if hides_loop(self.program) or (tried and not any(map(self._is_conclusive, tried))):
            self._undecided.add(node.name)
        return False

    def review_deletions(self) -> None:
        """Work out `undecided` for the best, whose ops have each been proposed for deletion."""
        self._undecided = {self.scope.nodes[each].name for each in self.kept if not self._is_needed(each)}

    def is_well_formed(self, program: Program) -> bool:
        """Whether an edit can be written, and reads back with no more problems than the best has."""
        format = format_of(program)
        try:
            if not format.declares_types:  # Then reading it back would only check the types that it infers itself.
                return bool(format.for_compiler(program))
            return len(format.read_back(program).problems) <= len(self.program.problems)
        except IrrunError:
            return False

    def _simpler(self, cuts: Iterable[Cut], scope: Scope) -> Iterator[Candidate]:
        """The cuts, closed, that come before the best. Any in another scope does: that is a body or an edit of it."""
        closed = (Candidate(scope, scope.closed(cut)) for cut in cuts)
        return (each for each in closed if scope is not self.scope or each.cut.size < self.cut.size)

    def _is_needed(self, position: int) -> bool:
        """Whether the op has been shown to have to stay, be it only to compute what cannot be an input."""
        if len(self.kept) == 1:
            return True
        deletion = next(self._simpler([self.cut.only(self.cut.keep - {position})], self.scope), None)
        if deletion is None:  # Unless the reference ran it, irrun may only be lacking the type of its result.
            return self.scope.nodes[position] not in self.scope.failed
        return self._is_conclusive(deletion)

    def _is_conclusive(self, deletion: Candidate) -> bool:
        """Whether the answer to a deletion shows if the failure needs what was deleted.

        Not so if it could not be tried or judged. Nor if it was refused, and is or may be no valid program.
        """
        outcome, scope = self.answer(deletion), deletion.scope
        if outcome is None:
            return not self.shows_anything(deletion)
        if failure_of(outcome) is None:
            return clears(outcome, self._outcome)
        is_vetted = not any(scope.nodes[position] in scope.failed for position in deletion.cut.keep)
        return self.matching(outcome) is not None or (is_vetted and not is_malformed(outcome.message))

    # Questions, which leave the best as it is.

    def ask(self, candidate: Candidate) -> Outcome | None:
        """Its outcome, if it fails the same way."""
        outcome = self.answer(candidate)
        if outcome is not None and candidate not in self._asked:
            self._asked.append(candidate)
        return self.matching(outcome)

    def matching(self, outcome: Outcome | None) -> Outcome | None:
        """The outcome, if it shows this failure. A wrong result must be upstream of ours, and about as far out.

        A wrong gradient may come of a wrong value in the forward pass, but not the other way round.
        """

        def is_related(wrong: Wrong) -> bool:
            if isinstance(wrong, WrongGradient) and not self._is_gradient:
                return False
            name = wrong.of if isinstance(wrong, WrongGradient) else wrong.value.name
            is_upstream = original_name(name) in (self._suspects or ())
            return is_upstream and wrong.difference.excess >= self._floor

        return showing(outcome, self.failure, is_related)

    def answer(self, candidate: Candidate) -> Outcome | None:
        """What the predicate makes of it. It is asked only once."""
        self.prefetch([candidate])
        return self._answers[candidate]

    def is_answered(self, candidate: Candidate) -> bool:
        return candidate in self._answers

    def prefetch(self, candidates: Sequence[Candidate]) -> None:
        """Get the answers that are still lacking, side by side."""
        new = [candidate for candidate in dict.fromkeys(candidates) if candidate not in self._answers]
        answers = in_parallel([partial(self._first_answer, each) for each in new], len(new))
        self._answers.update(zip(new, answers, strict=True))

    @property
    def failures(self) -> dict[Failure, Outcome]:
        """Each failure that any candidate has met, with an outcome that shows it."""
        outcomes = list(self._answers.values())
        return {failure: each for each in outcomes if each is not None and (failure := failure_of(each))}

    def repeat(self, candidate: Candidate, predicate: Predicate | None = None) -> Outcome | None:
        """Ask again, past the cache."""
        self._by_content.clear()  # The failure may turn out to be flaky.
        return self._try(candidate, predicate or self._repeat)

    def reconsider(self, candidate: Candidate, predicate: Predicate | None = None) -> None:
        """Replace an answer that has turned out to be flaky."""
        self._answers[candidate] = self.repeat(candidate, predicate)

    def insist(self, times: int) -> None:
        """Raise `Flaky` unless the best fails again, that many times."""

        def once() -> None:
            if self.matching(self.repeat(self._best)) is None:
                raise Flaky

        self.repeater.repeat(once, times)

    def program_of(self, candidate: Candidate) -> Program:
        latest = self._latest  # Passes ask for the best one again and again.
        if latest is None or latest[0] != candidate:
            latest = self._latest = candidate, candidate.scope.apply(candidate.cut, self._watched)
        return latest[1]

    def shows_anything(self, candidate: Candidate) -> bool:
        """Not so for a cut of nothing but sizes and assertions, which a compiler would throw away."""
        scope, cut = candidate.scope, candidate.cut
        return bool(cut.passed) or any(scope.shows(position, self._watched) for position in cut.keep)

    def _first_answer(self, candidate: Candidate) -> Outcome | None:
        may_recur = candidate.scope.parent or candidate.scope.source
        return self._try(candidate, self._by_its_content if may_recur else self._predicate)

    def _by_its_content(self, program: Program) -> Outcome:
        """The predicate, asked once for equal programs: a function is met at each call, and an edit in each round."""
        whole = self._packer.digest(program)
        # A file is compiled before its inputs are seen, where a module is traced on them.
        file = whole if format_of(program).is_module else self._packer.digest(program, inputs=False)
        outcome = self._by_content.get(file, self._by_content.get(whole))
        if outcome is None:
            outcome = _as_outcome(self._predicate(program))
            self._by_content[file if outcome.stage in COMPILING else whole] = outcome
        return outcome

    def _try(self, candidate: Candidate, predicate: Predicate) -> Outcome | None:
        scope, cut = candidate.scope, candidate.cut
        if candidate == self.whole:  # It is an error not to be able to try the user's own program.
            return _as_outcome(predicate(scope.program))
        if not self.shows_anything(candidate):
            return None
        program = self.program_of(candidate)
        # Otherwise each op gets what it got in the recorded run, unless the cut has lost a write.
        is_altered = bool(cut.bypassed) or cut.compact or cut.static
        if not _can_be_written(program) or (is_altered and not _runs_as_well(program, scope)):
            return None
        try:
            outcome = _as_outcome(predicate(program))
        except (RunError, Unprepared):
            return None
        if (failure := failure_of(outcome)) is None:
            return outcome
        may_be_invalid = scope.dependencies.writers and not (is_altered or failure.wrong)
        if may_be_invalid and not _runs_as_well(program, scope):
            return None
        return None if failure.hangs_on_values and scope.is_made_up(cut) else outcome


def _as_outcome(answer: Failure | Outcome | None) -> Outcome:
    if isinstance(answer, Failure):
        return failed(answer, answer.identity)
    return Outcome("ok") if answer is None else answer


def _can_be_written(program: Program) -> bool:
    """Only a cut of a text can fail to be: its ops may be in a syntax that irrun has to guess."""
    format = format_of(program)
    try:
        return format.is_module or format.is_binary or bool(program.to_text())
    except IrrunError:
        return False


def _runs_as_well(program: Program, scope: Scope) -> bool:
    """Whether the reference takes a cut no worse than the scope that it was cut from."""
    try:
        run = Observer.after_running(program, sees_all=False)
    except NoRoom:
        raise
    except IrrunError:
        return False
    return {node.name for node in run.failed} <= {node.name for node in scope.failed}


def origins_of(function: Function, wrong: Wrong) -> set[str]:
    """The values from which, with their ancestors, a wrong result is computed.

    For a gradient those are all that its tensor leads to, since the backward pass comes by way of them.
    """
    if not isinstance(wrong, WrongGradient):
        return {wrong.value.name}
    dependencies = Dependencies(function)
    reached = dependencies.tainted_from([wrong.of])
    return {wrong.of, *(name for name in function.producers if dependencies.base(name) in reached)}


def _upstream(function: Function, names: set[str]) -> set[str]:
    """The values that `names` may depend on, in regions too."""
    nodes = [function.nodes[position] for position in Dependencies(function).ancestors(names)]
    nodes = [each for node in nodes for each in with_inner(node)]
    return names | {value.name for node in nodes for value in (*node.reads, *node.outputs)}
