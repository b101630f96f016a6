"""The search: find a graph that shows a failure, minimize that, take its culprit out, and look again."""

from __future__ import annotations

import contextlib
import contextvars
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._compilers.backend import Backend
from .._compilers.own.first import FirstRun, first_run
from .._compilers.own.workload import Workload
from .._compilers.session import Session
from .._engine.executors import reference_name
from .._engine.loops import Loops
from .._graph.checks import observable
from .._graph.memory import zeros
from .._graph.model import Value
from .._graph.program import Program, derive, format_of, with_fixed_arguments
from .._judge.failure import Failure
from .._judge.outcome import UNKNOWN, Outcome, failure_of, first_line, right_in
from .._runner.diagnostics import is_malformed
from .._support import quota
from .._support.cancel import Cancelled, Token
from .._support.errors import IrrunError, Unusable
from .._support.files import NoRoom
from .._support.guarded import KILLED
from .._support.text import count
from .._support.threads import Repeater, in_parallel
from .captures import Capture, as_shown, captures
from .culprit import Culprit
from .guesses import is_named
from .narrowing import locate
from .passes import minimize
from .places import first_layers, holds_place, leaves_out, look_alikes, nodes_of, overlapping, without_places
from .presumed import Presumed
from .problem import Flaky, Problem
from .progress import Attempt, Printer, Progress
from .proof import MOST_FLAKY, WHEN_IN_DOUBT, prove
from .reduction import Reduction, invalidity, relation, undecided
from .scope import Candidate, Scope
from .trials import Checkpoint, Trials

if TYPE_CHECKING:
    from .in_source import Blame, SourceCulprit

# Without the first outcome there is no best result so far. So whatever the budget, the first run gets some seconds; but
# only a few more once the reference has come to a loop, which may take it any time.
_FIRST_RUN_SECONDS, _FIRST_LOOP_SECONDS = 30.0, 3.0
_MOST_REPEATERS = 4
# The search that a call is part of. A culprit's `places` are no part of it, though they may be asked for meanwhile.
_SEARCH: contextvars.ContextVar[Culprits | None] = contextvars.ContextVar("search", default=None)


class Culprits(Iterator[Culprit]):
    """The search, as an iterator. `summary` says how it stands, and `flaky` holds the failures that did not repeat."""

    def __init__(
        self,
        workload: Workload,
        backend: Backend,
        workers: int | None = None,
        budget: float | None = None,
        listener: Callable[[Progress], None] | None = None,
        max_granularity: int | None = None,
        runs: bool = True,
        executor: Any = None,
        checkpoint: Path | None = None,
        first: FirstRun | None = None,
        blame: Blame | None = None,
    ) -> None:
        self._workload, self._blame = workload, blame
        self.program = program = observable(workload.program)
        self.summary = "The search has not begun."
        self.flaky: list[Outcome] = []
        self._backend, self._name = backend, backend.name
        self._budget, self._listener, self._max_granularity = budget, listener, max_granularity
        self._workers, self._is_width_given = workers or 1, workers is not None
        self._telling = threading.RLock()
        self._token = Token(self._check_in)
        self._session = Session(backend, program, self._token, runs=runs, executor=executor)
        self._session.runner.start()
        self._loops = Loops()
        self._first_run_seconds = _FIRST_RUN_SECONDS
        self._is_ending = False
        self._trials = Trials(self._session, self._tell, lambda: self._elapsed)
        self._checkpoint = checkpoint
        self._run = first  # The user's own, which the caller may have made already.
        self._first: Outcome | None = None  # Its outcome.
        self._in_source: SourceCulprit | None = None  # Until a graph is seen to show the failure.
        self._whole: Problem | None = None  # The whole program's, whose answers all others share.
        self._current: Problem | None = None  # The one that is being minimized.
        self._is_proved = False  # Whether that has been done, and only its reproducer is left to try.
        self._found: list[Reduction] = []
        self._has_source_culprit = False
        self._weight_failures: set[Failure] = set()  # Those that a constant causes with no op at all.
        self._weight_readers: list[Reduction] = []  # Further ops that fail so, which are no culprits of their own.
        self._doubts: list[str] = []
        self._rest_passes = True
        self._is_told_to_stop = False
        self._spent = 0.0
        self._resumed: float | None = None  # None while the caller has control: that time is not the search's.
        self._culprits = self._all()
        self._ahead: list[Culprit] = []  # Found to tell the search's truth value, and not yet yielded.
        self._yielded: list[Culprit] = []

    @property
    def other_failures(self) -> list[Outcome]:
        """Failures that some cut of the program met on the way, and that belong to no culprit yielded so far."""
        ours = {*map(failure_of, self.flaky), *(each.failure for each in self._found)}
        met = self._whole.failures if self._whole else {}
        return [outcome for failure, outcome in met.items() if failure not in ours]

    @property
    def history(self) -> list[Attempt]:
        """Each call of the backend so far. It may be read from any thread."""
        return list(self._trials.history)

    @property
    def best(self) -> Program | None:
        """The smallest program so far of the failure that is being minimized, if one is. From any thread."""
        problem = self._current
        return None if problem is None else problem.program

    def stop(self) -> None:
        """From any thread: have the search yield its best result so far, and end."""
        self._is_told_to_stop = True

    def close(self) -> None:
        """End the search, and the workers that it kept warm."""
        self._culprits.close()
        self._loops.runs.clear()
        self._session.kill()

    def __bool__(self) -> bool:
        """Whether it has a culprit. That searches up to the first, which the iterator then still yields."""
        if not self._yielded:
            self._ahead += islice(self, 1)
        return bool(self._yielded)

    def __next__(self) -> Culprit:
        if self._ahead:
            return self._ahead.pop()
        self._resumed, outer = time.monotonic(), _SEARCH.set(self)
        try:
            with self._session, self._token.active(), self._loops.active():
                culprit = Culprit(next(self._culprits))
            self._yielded.append(culprit)
            return culprit
        finally:
            _SEARCH.reset(outer)
            self._spent, self._resumed = self._elapsed, None

    def __repr__(self) -> str:
        return f"<Culprits: {self.summary}>"

    @property
    def _elapsed(self) -> float:
        return self._spent + (0 if self._resumed is None else time.monotonic() - self._resumed)

    def _check_in(self) -> None:
        """End the search if it is told to or its budget is spent, and keep its clock going."""
        if _SEARCH.get() is not self or self._is_ending:
            return
        if self._is_told_to_stop:
            raise Cancelled("Stopped", self._token)
        elapsed = self._elapsed
        if self._budget is not None:
            if self._loops.are_met:
                self._first_run_seconds = min(self._first_run_seconds, elapsed + _FIRST_LOOP_SECONDS)
            if elapsed > (self._budget if self._trials.count else max(self._budget, self._first_run_seconds)):
                raise Cancelled(f"The budget of {self._budget:g} s ran out", self._token)
        if isinstance(self._listener, Printer) and self._listener.is_due(elapsed):
            with self._telling:
                self._listener.tick(self._progress())

    def _tell(self, text: str | None = None, *, final: bool = False) -> None:
        if text is not None:
            self.summary = text
        elif (problem := self._current) is not None and _SEARCH.get() is self:
            if (outcome := problem.answer(problem.best)) is not None:
                self._trials.mark_kept(outcome)
            ops = count(len(problem.kept), "op")
            self.summary = f"{self._name} fails at stage {problem.outcome.stage}; down to {ops}"
        if self._listener is not None and _SEARCH.get() is self:
            with self._telling:
                self._listener(self._progress(final))

    def _progress(self, final: bool = False) -> Progress:
        return Progress(self.summary, self._trials.count, self._elapsed, final, self._trials.repeated)

    def _all(self) -> Generator[Reduction | SourceCulprit, None, None]:
        """Each distinct culprit; and if the search is cut short, the best so far."""
        try:
            yield from self._distinct()
        except (Cancelled, KeyboardInterrupt) as reason:
            if isinstance(reason, Cancelled) and reason.token is not self._token:
                raise  # The job that this search is a part of has been cancelled.
            self._session.kill()
            why, self._is_ending = str(reason) or "Interrupted", True
            self._current = self._current or self._uncut()
            if self._current is None and self._in_source is not None:
                self._in_source.note = f"{why} before the search ended."
                self._count_calls(self._in_source)
                self._tell(f"{why}; the best so far is {self._in_source.title}.", final=True)
                yield self._in_source
                return
            if self._current is None:
                when = "before the rest was searched" if self._found else "before any failure was seen"
                self._tell(f"{why} {when}.", final=True)
                if isinstance(reason, KeyboardInterrupt) and not self._found:
                    raise
                return
            best = self._unfinished(self._current, f"{why} before the search ended.")
            self._tell(f"{why}; the best so far is {best.title}.", final=True)
            yield best
        except IrrunError as error:
            if self._current is not None:  # Whatever went wrong, the work so far is not lost.
                yield self._unfinished(self._current, f"The search could not go on: {error}")
            raise
        else:
            self._tell(self._conclusion(), final=True)

    def _uncut(self) -> Problem | None:
        """The problem of the whole program, if the search ends between its failure and the recording of its values."""
        run = self._run
        if self._whole is not None or run is None or run.program is None or not self._is_wanted(run.outcome):
            return None
        return Problem(Scope(observable(run.program), is_recorded=False), lambda _: run.outcome)

    def _distinct(self) -> Iterator[Reduction | SourceCulprit]:
        budget, self._budget = self._budget, None  # Building an environment can take minutes, and is no searching.
        _ = self._session.runner.python
        if self._checkpoint is not None:
            self._trials.checkpoint = Checkpoint(self._checkpoint, self._session, with_fixed_arguments(self.program))
        self._budget, self._resumed = budget, time.monotonic()
        self._tell(f"Trying the whole program, {count(len(self.program.nodes), 'op')}, on {self._name}")
        if (run := self._run) is None:
            run = self._run = first_run(self._workload, self._session, self._ask)
        else:  # It counts as an attempt all the same.
            self._ask(None, lambda: run.outcome)
        self._trials.share(run.outcome)
        self._first = run.outcome
        if not self._is_wanted(run.outcome):
            return
        if run.own is not None:
            from .in_source import SourceCulprit

            self._in_source = SourceCulprit(self._workload, run, self._session.variant(run.backend))
        for capture in captures(self._workload, run):
            if (whole := self._showing(capture, run.outcome)) is not None:
                self._in_source = None
                yield from self._in_graph(whole)
                return
        if self._in_source is not None:
            yield from self._narrowed(self._in_source)
        elif (
            again := first_run(self._workload, self._session.variant(), self._ask)
        ).outcome.stage != run.outcome.stage:
            self._report_flaky(run.outcome)
        else:
            self._doubts.append(
                f"It fails only after your earlier calls, and so cannot be cut. {first_line(again.outcome)}"
            )

    def _ask(self, program: Program | None, make: Callable[[], Outcome]) -> Outcome:
        """One route of the first run. A checkpoint cannot tell whether the user's Python is still the same."""
        self._session.runner.start(confirms=True)  # Only now is this process about to leave a core idle.
        return self._trials.call(observable(program or self.program), "candidate", make, is_stored=program is not None)

    def _showing(self, capture: Capture, first: Outcome) -> Problem | None:
        """The problem of a graph, if it shows the failure of the first run.

        A cut that the failure points to may show that too, at far less cost than the whole.
        """
        program, failure = observable(capture.program), failure_of(first)
        assert failure is not None
        self._session.release()
        self._session = self._trials.session = self._session.variant(capture.backend, program)
        presumed: Presumed | None = None
        if not capture.is_tried:
            self._tell(f"{self._name} fails at stage {first.stage}; trying {capture.title}")

        def check(candidate: Program) -> Outcome:
            if candidate is not program:
                return self._trials.check(candidate)
            if capture.is_tried:
                return first
            return presumed.outcome if presumed else self._check_capture(program, failure)

        try:
            if capture.is_likely and (presumed := Presumed.of(first, program, self._session)):
                self._trials.share(presumed.outcome)
            whole = Problem(
                program,
                check,
                repeat=partial(self._trials.check, kind="repeat"),
                workers=self._workers,
                repeater=self._repeater(failure),
                max_granularity=self._max_granularity,
                watched=self._session.watched,
                on_kept=self._tell,
            )
            if presumed:
                locate(guess := whole.restarted(whole.start), self._trials.first_wrong)
                if guess.best == whole.start or not presumed.is_borne_out_by(guess.outcome):
                    whole.reconsider(whole.start, partial(self._check_capture, failure=failure))
        except (NoRoom, Unusable):
            raise
        except IrrunError:
            if capture.is_tried:
                raise
            return None
        return whole if as_shown(whole.answer(whole.start), failure) is not None else None

    def _repeater(self, failure: Failure) -> Repeater:
        """Unless told how many workers to use, it takes the spare cores. A failure may be for want of memory."""
        is_free = not (self._is_width_given or self._session.compiler.exclusive or failure.status in KILLED)
        return Repeater(self._workers, min(quota.workers(), _MOST_REPEATERS) if is_free else 1)

    def _check_capture(self, program: Program, failure: Failure) -> Outcome:
        outcome = self._trials.check(program, is_valid=False)
        if (led := as_shown(outcome, failure)) is None or failure_of(led) == failure_of(outcome):
            return outcome
        self._trials.share(led)
        return led

    def _in_graph(self, whole: Problem) -> Iterator[Reduction]:
        self._whole, program = whole, whole.scope.program
        if not whole.failure.hangs_on_values and (entry := format_of(program).entry_alone(program)):
            yield from self._in_each_function(whole, entry)
        else:
            yield from self._within(whole, whole.start)

    def _narrowed(self, found: SourceCulprit) -> Iterator[SourceCulprit]:
        """Settle a failure that no graph shows."""
        self._tell(f"No graph shows the failure, so it is in how {self._name} captures the model; narrowing that")
        self._session.release()
        self._session = self._trials.session = found.session
        try:
            found.settle(partial(self._trials.call, is_stored=False), self._blame, self._repeater(found.failure))
        except Flaky:
            self._in_source = None
            self._report_flaky(found.outcome)
            return
        self._in_source, self._has_source_culprit = None, True
        self._count_calls(found)
        self._tell(f"Found {found.title}.", final=True)
        yield found

    def _in_each_function(self, whole: Problem, entry: Program) -> Iterator[Reduction]:
        """Search the functions that fail alone as the whole file does. Its entry need not call the one at fault."""
        for function in _each_alone(whole.program, entry):
            outcome = whole.answer(function)
            if whole.failure.same_as(failure_of(outcome)):
                yield from self._within(whole, function)
            else:
                self._rest_passes &= outcome is not None and outcome.ok
        if self._found or self.flaky:
            return
        if not whole.failure.same_as(failure_of(whole.repeat(whole.start))):
            self._report_flaky(whole.outcome)
            return
        self._doubts.append(
            f"The whole file fails at stage {whole.outcome.stage}, but its entry does not fail so alone, nor does any "
            f"other function that could be tried. {first_line(whole.outcome)}"
        )

    def _within(self, whole: Problem, start: Candidate) -> Iterator[Reduction]:
        """Find a culprit in a pool of ops, take it out, and go on with what remains."""
        pools = [start]
        while pools and len(self.flaky) < MOST_FLAKY:
            pool = pools.pop(0)
            known = (each.places.likely() for each in (*self._found, *self._weight_readers))
            if places := next((each for each in known if holds_place(pool, each)), None):
                pools[:0] = without_places(pool, places)
                continue
            outcome = whole.answer(pool)
            if outcome is None or outcome.stage == UNKNOWN or self._is_of_our_making(outcome):
                self._rest_passes &= not whole.shows_anything(pool)
                continue
            if not self._is_wanted(outcome):
                continue
            problem = whole.restarted(pool)
            self._current, self._is_proved = problem, False
            self._tell()
            try:
                found, is_new = self._settle(problem)
            except Flaky:
                self._current = None
                self._report_flaky(outcome)
                whole.reconsider(pool)  # It may have hidden a failure that does repeat.
                pools.insert(0, pool)
                continue
            self._current = None
            if is_new:
                self._tell(f"Found {found.title}. {invalidity(problem, self._name)}".strip(), final=True)
                yield found
            if not problem.kept:  # The backend fails without any op, so no more can be learnt from it.
                self._rest_passes = False
                return
            self._tell("Looking for other failures in the rest of the program")
            places = found.places.likely()
            rest = without_places(pool, places)
            self._rest_passes &= not leaves_out(pool, rest, places)
            sharing = overlapping(pool, places) if is_new else []
            pools[:0] = first_layers(rest, places) + rest + sharing

    def _is_of_our_making(self, outcome: Outcome) -> bool:
        """Whether the compiler could not read a cut, as may happen where irrun has to guess an op's syntax."""
        return is_malformed(outcome.message) and failure_of(outcome) != failure_of(self._first)

    def _is_wanted(self, outcome: Outcome) -> bool:
        failure = failure_of(outcome)
        if failure is None or failure.is_own_check or failure in map(failure_of, self.flaky):
            return False
        return self._session.runs or failure.stage not in ("load", "run", "mismatch")

    def _settle(self, problem: Problem) -> tuple[Reduction, bool]:
        """Minimize, prove and confirm. Gives the culprit, and whether it is new: it may be a known one after all."""
        alike = [each for each in self._found if each.failure == problem.failure]
        twins = (twin.cut for each in alike for twin in look_alikes(each.places.found, problem.scope))
        hunches = [cut for cut in twins if cut.keep <= problem.cut.keep][:2]
        minimize(problem, hunches, self._trials.first_wrong, self._session.compiler.shares_inputs)
        if problem.turn_to_cause():
            return self._settle(problem)
        if self._found and not problem.kept and not problem.scope.format.is_module:
            return self._found[-1], False  # The cut's own signature fails: that is no part of the user's file.
        ops = Counter(node.op for node in nodes_of(problem.best))
        for known in alike:
            if known.original is problem.scope.root.program and Counter(node.op for node in known.nodes) == ops:
                known.places.add(problem.best)
                return known, False
        is_expected = problem.failure in self._weight_failures
        weight = _weight_that_fails_alone(problem, is_expected=is_expected)
        found = Reduction(problem, self._session, is_finished=True)
        if weight and is_expected:
            self._weight_readers.append(found)
            return found, False
        self._prove_and_confirm(problem, found)
        if weight:
            self._weight_failures.add(problem.failure)
        if doubt := invalidity(problem, self._name):
            self._doubts.append(doubt)
        related = relation(problem, self._name, weight, alike[0].ops if alike else None)
        found.note = " ".join(filter(None, (doubt, related, undecided(problem), found.note)))
        self._count_calls(found)
        self._found.append(found)
        return found, True

    def _prove_and_confirm(self, problem: Problem, found: Reduction) -> None:
        """Repeat it, and run its reproducer in a process of its own. Raises `Flaky` if the failure does not repeat."""

        def proof() -> None:
            prove(problem)
            self._is_proved = True

        beside = [proof] if problem.repeater.most > 1 else []
        if not beside:
            proof()
        reproducer = found.make_reproducer(self._session, self._trials.call)
        in_parallel([*beside, lambda: reproducer.confirm(self._trials.call)], 2)
        found.confirmed, found.note = reproducer.confirmed, reproducer.note
        if found.confirmed:
            return
        if not reproducer.script.obstacle:
            problem.insist(WHEN_IN_DOUBT)
        in_fresh_process = partial(self._trials.check, kind="repeat", fresh=True)
        if problem.matching(problem.repeat(problem.best, in_fresh_process)) is None:
            raise Flaky

    def _unfinished(self, problem: Problem, note: str) -> Reduction:
        best = Reduction(problem, self._session, is_finished=self._is_proved, note=note)
        self._count_calls(best)
        return best

    def _count_calls(self, reduction: Reduction | SourceCulprit) -> None:
        """Give it the calls that earlier culprits do not account for."""
        reduction.attempts = self._trials.count - sum(each.attempts for each in self._found)
        reduction.repeats = self._trials.repeated - sum(each.repeats for each in self._found)

    def _report_flaky(self, outcome: Outcome) -> None:
        self.flaky.append(outcome)
        text = f"The failure is flaky, so no op is blamed: it did not repeat on {self._name}. It was {outcome!r}"
        self._tell(text, final=True)
        warnings.warn(text, stacklevel=5)

    def _conclusion(self) -> str:
        culprits = count(len(self._found), "culprit")
        if self.flaky:
            return f"Done: {culprits}, and {count(len(self.flaky), 'flaky failure')}."
        if self._has_source_culprit:
            return "Done: 1 culprit, in the model's own source. Other failures may show once it is mended."
        if self._found:
            others = len(self.other_failures)
            apart = f" Some cuts failed in {count(others, 'other way')}; see other_failures." if others else ""
            rest = "passes" if self._rest_passes else "could not all be tried or judged"
            apart += "".join(f" {doubt}" for doubt in self._doubts[:1])
            return f"Done: {culprits}; the rest of the program {rest}.{apart}"
        if self._doubts:
            return f"No op is blamed. {self._doubts[0]}"
        first, runs = self._first, self._session.runs
        assert first is not None
        if (failure := failure_of(first)) and failure.is_own_check:
            return f"A check of the program's own fails, and no op can be blamed for that. {first.message}"
        if not runs:
            return (
                f"Nothing fails to convert or compile on {self._name}; with runtime_errors=False, no more is checked."
            )
        if first.stage == UNKNOWN:
            return f"It is not known whether anything is wrong, so there is no culprit. {first.message}"
        inputs = " on generated inputs" if self.program.inputs_generated else ""
        if self._session.compiler.may_only_compile and not right_in(first):
            return f"Nothing fails{inputs}, so there is no culprit. {first.message}"
        return (
            f"Nothing fails: {self._name} agrees with {reference_name(self.program)}{inputs}, so there is no culprit."
        )


def first_outcome(search: Culprits) -> Outcome | None:
    """That of the whole program, once the search has got so far."""
    return search._first


def so_far(search: Culprits) -> tuple[Workload, Backend, list[Culprit]]:
    """What the search is of, and the culprits that it has found."""
    return search._workload, search._backend, list(search._yielded)


def _each_alone(program: Program, entry: Program) -> Iterator[Candidate]:
    """The entry, then each function that nothing calls. Those are only compiled, so zeros serve as their inputs."""
    yield Scope(entry).everything
    for other in format_of(program).uncalled(program):
        with contextlib.suppress(IrrunError):  # Such as a type too large to make up values for.
            args = [zeros(value.type) for value in other.entry.inputs]
            yield Scope(replace(derive(other, args=args), inputs_generated=True), is_reached=False).everything


def _weight_that_fails_alone(problem: Problem, *, is_expected: bool) -> Value | None:
    """A constant of the one op left, on which the backend fails in the same way with no op at all.

    That costs a call, so it is asked only where the message names the constant, or where it `is_expected`.
    """
    if len(problem.kept) != 1 or problem.failure.stage == "mismatch":
        return None
    (position,), program = problem.kept, problem.program
    named = is_named(problem.outcome, program)
    for operand, value in enumerate(problem.scope.nodes[position].reads):
        if named(value) or (is_expected and value.name in program.constants):
            alone = replace(problem.cut, keep=frozenset(), passed=((position, operand),))
            if problem.ask(Candidate(problem.scope, alone)) is not None:
                return value
    return None
