"""Minimize a failure, take its culprit out of the program, and look again."""

from __future__ import annotations

import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from .._compilers import gradients
from .._compilers.backend import Backend
from .._engine.executors import reference_name
from .._formats.inputs import arguments_of
from .._graph.checks import observable
from .._graph.program import Program
from .._runner.diagnostics import is_malformed
from .._runner.outcome import FAILED_CHECK, UNKNOWN, Outcome
from .._runner.remote import RemoteSession
from .._runner.session import Session
from .._support.errors import IrrunError
from .._support.text import count
from . import remainders
from .caveats import caveat, relation, undecided
from .checkpoint import Checkpoint
from .confirm import confirm
from .culprit import Culprit
from .functions import each_alone, entry_alone
from .passes import minimize
from .places import look_alikes, nodes_of
from .progress import Attempt, Printer, Progress
from .proof import MOST_FLAKY, prove
from .scope import Scope, scope_of
from .search import Flaky, Search
from .trials import Candidate, Stopped, Trials, hangs_on_values
from .weights import failing_alone

# Without the first outcome there is no best result so far, so a shorter budget does not cut that run short.
_FIRST_RUN_SECONDS = 30


class Culprits(Iterator[Culprit]):
    """The search, as an iterator. `summary` says how it stands, and `flaky` holds the failures that did not repeat."""

    def __init__(
        self,
        program: Program,
        backend: Backend,
        workers: int = 1,
        budget: float | None = None,
        listener: Callable[[Progress], None] | None = None,
        max_granularity: int | None = None,
        runs: bool = True,
        executor: Any = None,
        checkpoint: Path | None = None,
        first: Outcome | None = None,
    ) -> None:
        self._given = program  # With its own checks, if it has any.
        self.program = program = observable(program)
        self.summary = "The search has not begun."
        self.flaky: list[Outcome] = []
        self._name = backend.name
        self._budget, self._listener, self._max_granularity, self._runs = budget, listener, max_granularity, runs
        self._session = (
            Session(backend, program, self._poll, runs=runs)
            if executor is None
            else RemoteSession(backend, program, self._poll, executor, runs=runs)
        )
        self._trials = Trials(self._session, workers, self._tell, lambda: self._elapsed)
        self._checkpoint = checkpoint
        self._found: list[Culprit] = []
        self._echoes: list[Culprit] = []  # Other ops that fail for a constant, as one of those found does.
        self._weights: set[str] = set()  # The fingerprints of such failures.
        self._doubts: list[str] = []
        self._search: Search | None = None
        self._stop = threading.Event()
        self._first = first  # That of the whole program, which the caller may have compiled already.
        self._rest_passes = True
        self._spent = 0.0
        self._resumed: float | None = None  # None while the caller has control: that time is not the search's.
        self._culprits = self._all()
        self._ahead: list[Culprit] = []  # Found to tell the search's truth value, and not yet yielded.
        self._has_culprit = False

    @property
    def other_failures(self) -> list[Outcome]:
        """Failures that some cut of the program met on the way, and that belong to no culprit yielded so far."""
        ours = {outcome.fingerprint for outcome in (*self.flaky, *(each.outcome for each in self._found))}
        met = {outcome.fingerprint: outcome for outcome in self._trials.known.values() if outcome is not None}
        return [outcome for fingerprint, outcome in met.items() if outcome._failed and fingerprint not in ours]

    @property
    def history(self) -> list[Attempt]:
        """Each call of the backend so far. It may be read from any thread."""
        return list(self._trials.history)

    @property
    def best(self) -> Program | None:
        """The smallest program so far of the failure that is being minimized, if one is. From any thread."""
        search = self._search
        return None if search is None else search.program

    def stop(self) -> None:
        """From any thread: have the search yield its best result so far, and end."""
        self._stop.set()

    def close(self) -> None:
        """End the search, and the workers that it kept warm."""
        self._culprits.close()
        self._session.kill()

    def __bool__(self) -> bool:
        """Whether it has a culprit. That searches up to the first, which the iterator then still yields."""
        if not self._has_culprit:
            self._ahead += islice(self, 1)
        return self._has_culprit

    def __next__(self) -> Culprit:
        if self._ahead:
            return self._ahead.pop()
        self._resumed = time.monotonic()
        try:
            with self._session:
                culprit = next(self._culprits)
            self._has_culprit = True
            return culprit
        finally:
            self._spent, self._resumed = self._elapsed, None

    def __repr__(self) -> str:
        return f"<Culprits: {self.summary}>"

    @cached_property
    def _root(self) -> Scope:
        return scope_of(replace(self.program, _args=arguments_of(self.program)))

    @property
    def _unknown(self) -> Outcome | None:
        """The outcome of the whole program, if nothing failed there but not everything could be judged."""
        return self._first if self._runs and self._first is not None and self._first.stage == UNKNOWN else None

    @property
    def _elapsed(self) -> float:
        return self._spent + (0 if self._resumed is None else time.monotonic() - self._resumed)

    def _poll(self) -> None:
        if self._trials.abandoned:
            raise Stopped("abandoned")
        if self._resumed is None:  # A culprit is being asked for its places.
            return
        if self._stop.is_set():
            raise Stopped("Stopped")
        if self._budget is not None and self._elapsed > max(
            self._budget, _FIRST_RUN_SECONDS * (not self._trials.count)
        ):
            raise Stopped(f"The budget of {self._budget:g} s ran out")
        if isinstance(self._listener, Printer):
            self._listener.tick(self._progress())

    def _tell(self, text: str | None = None, *, final: bool = False) -> None:
        if text is not None:
            self.summary = text
        elif self._search is not None:
            self._trials.mark_kept(self._search.best)
            outcome, ops = self._search.outcome, count(len(self._search.kept), "op")
            self.summary = f"{self._name} fails at stage {outcome.stage}; down to {ops}"
        if self._listener is not None and self._resumed is not None:
            self._listener(self._progress(final))

    def _progress(self, final: bool = False) -> Progress:
        return Progress(self.summary, self._trials.count, self._elapsed, final, self._trials.repeated)

    def _all(self) -> Generator[Culprit, None, None]:
        try:
            yield from self._distinct()
        except (Stopped, KeyboardInterrupt) as reason:
            self._session.kill()
            why, search = str(reason) or "Interrupted", self._search
            if search is None:
                self._tell(
                    f"{why} " + ("before the rest was searched." if self._found else "before any failure was seen."),
                    final=True,
                )
                if isinstance(reason, KeyboardInterrupt) and not self._found:
                    raise
                return
            culprit = self._culprit(search, f"{why} before the search ended.")
            self._tell(f"{why}; the best so far is {culprit._title()}.", final=True)
            yield culprit
        except IrrunError as error:
            if self._search is not None:  # Whatever went wrong, the work so far is not lost.
                yield self._culprit(self._search, f"The search could not go on: {error}")
            raise
        else:
            self._tell(self._conclusion(), final=True)

    def _distinct(self) -> Iterator[Culprit]:
        budget, self._budget = self._budget, None  # Building an environment can take minutes, and is no searching.
        _ = self._session.python
        if self._checkpoint is not None:
            self._trials.checkpoint = Checkpoint(self._checkpoint, self._session, self._root.program, self._runs)
        self._budget, self._resumed = budget, time.monotonic()
        self._tell(f"Trying the whole program, {count(len(self.program.nodes), 'op')}, on {self._name}")
        whole = self._trials.whole = Candidate(self._root, self._root.whole)
        if self._first is not None:
            self._trials.accept(whole, self._first)
        elif self._given is not self.program:
            self._trials.known[whole] = self._trials.run(
                replace(self._given, _args=self._root.program._args), must=True
            )
        first = self._first = self._trials.outcome(whole)
        assert first is not None
        may_be_elsewhere = self._is_wanted(first) and not hangs_on_values(first)
        if may_be_elsewhere and (entry := entry_alone(self._root.program)):
            yield from self._in_each_function(whole, entry, first)
        else:
            yield from self._within(whole)

    def _in_each_function(self, whole: Candidate, entry: Program, first: Outcome) -> Iterator[Culprit]:
        """Search those that fail alone as the whole file does."""
        for function in each_alone(whole.scope.program, entry):
            outcome = self._trials.outcome(function)
            if outcome is not None and outcome.fingerprint == first.fingerprint:
                yield from self._within(function)
            else:
                self._rest_passes &= outcome is not None and outcome.ok
        if self._found or self.flaky:
            return
        if (again := self._trials.repeat(whole)) is None or again.fingerprint != first.fingerprint:
            self._report_flaky(first)
            return
        self._doubts.append(
            f"The whole file fails at stage {first.stage}, but its entry does not fail so alone, nor does any other "
            f"function that could be tried. {first._headline()}"
        )

    def _within(self, start: Candidate) -> Iterator[Culprit]:
        pools = [start]
        while pools and len(self.flaky) < MOST_FLAKY:
            pool = pools.pop(0)
            known = (each._likely_places() for each in (*self._found, *self._echoes))
            if places := next((each for each in known if remainders.holds(pool, each)), None):
                pools[:0] = remainders.without(pool, places)
                continue
            outcome = self._trials.outcome(pool)
            if outcome is None or outcome.stage == UNKNOWN or self._is_of_our_making(outcome):
                self._rest_passes &= not self._trials.shows_anything(pool)
                continue
            if not self._is_wanted(outcome):
                continue
            search = self._search = Search(self._trials, pool, outcome, self._max_granularity)
            self._tell()
            try:
                culprit, is_new = self._settle(search)
            except Flaky:
                self._search = None
                self._report_flaky(outcome)
                self._trials.known[pool] = self._trials.repeat(pool)  # It may have hidden a failure that does repeat.
                pools.insert(0, pool)
                continue
            self._search = None
            if is_new:
                self._tell(f"Found {culprit._title()}. {caveat(search)}".strip(), final=True)
                yield culprit
            if not search.kept:  # The backend fails without any op, so no more can be learnt from it.
                self._rest_passes = False
                return
            self._tell("Looking for other failures in the rest of the program")
            places = culprit._likely_places()
            rest = remainders.without(pool, places)
            self._rest_passes &= not remainders.leaves_out(pool, rest, places)
            pools[:0] = remainders.first_layers(rest, places) + rest + remainders.overlapping(pool, places) * is_new

    def _is_of_our_making(self, outcome: Outcome) -> bool:
        """A cut of ops whose syntax irrun has to guess may be text that no compiler could read."""
        assert self._first is not None
        return is_malformed(outcome.message) and outcome.fingerprint != self._first.fingerprint

    def _is_wanted(self, outcome: Outcome) -> bool:
        if not outcome._failed or outcome.fingerprint in (FAILED_CHECK, *(each.fingerprint for each in self.flaky)):
            return False
        return self._runs or outcome.stage not in ("load", "run", "mismatch")

    def _settle(self, search: Search) -> tuple[Culprit, bool]:
        """Minimize and confirm. The culprit may turn out to be a known one, in a place that looked different."""
        alike = [each for each in self._found if each.outcome.fingerprint == search.fingerprint]
        hunches = [twin.cut for each in alike for twin in look_alikes(each._candidate, search.scope)]
        minimize(search, [cut for cut in hunches if cut.keep <= search.cut.keep][:2])
        if self._found and not search.kept and self.program.format != "aten":
            return self._found[-1], False  # The cut's own signature fails: that is no part of the user's program.
        for known in (each for each in alike if each._root is search.scope.root):
            if Counter(node.op for node in known.nodes) == Counter(node.op for node in nodes_of(search.best)):
                known._add_place(search.best)
                return known, False
        is_echo = search.fingerprint in self._weights
        weight = failing_alone(search, is_expected=is_echo)
        culprit = self._culprit(search)
        if weight and is_echo:
            self._echoes.append(culprit)
            return culprit, False
        prove(search)
        search.is_proved = True
        confirm(search, culprit)
        if weight:
            self._weights.add(search.fingerprint)
        culprit.note = " ".join(filter(None, (relation(search, weight, alike), undecided(search), culprit.note)))
        if doubt := caveat(search):
            self._doubts.append(doubt)
            culprit.note = f"{doubt} {culprit.note}".strip()
        self._charge(culprit)
        self._found.append(culprit)
        return culprit, True

    def _culprit(self, search: Search, unfinished: str = "") -> Culprit:
        root, is_finished = search.scope.root, search.is_proved or not unfinished
        culprit = Culprit(self._trials, root, search.best, search.outcome, minimal=is_finished, note=unfinished)
        culprit.minimal &= not undecided(search)
        self._charge(culprit)
        return culprit

    def _charge(self, culprit: Culprit) -> None:
        """Give it the calls that earlier culprits do not account for."""
        culprit.attempts = self._trials.count - sum(each.attempts for each in self._found)
        culprit.repeats = self._trials.repeated - sum(each.repeats for each in self._found)

    def _report_flaky(self, outcome: Outcome) -> None:
        self.flaky.append(outcome)
        text = f"The failure is flaky, so no op is blamed: it did not repeat on {self._name}. It was {outcome!r}"
        self._tell(text, final=True)
        warnings.warn(text, stacklevel=5)

    def _conclusion(self) -> str:
        culprits = count(len(self._found), "culprit")
        if self.flaky:
            return f"Done: {culprits}, and {count(len(self.flaky), 'flaky failure')}."
        if self._found:
            others = len(self.other_failures)
            apart = f" Some cuts failed in {count(others, 'other way')}; see other_failures." if others else ""
            rest = "passes" if self._rest_passes else "could not all be tried or judged"
            apart += "".join(f" {doubt}" for doubt in self._doubts[:1])
            return f"Done: {culprits}; the rest of the program {rest}.{apart}"
        if self._doubts:
            return f"No op is blamed. {self._doubts[0]}"
        if self._first is not None and self._first.fingerprint == FAILED_CHECK:
            return f"A check of the program's own fails, and no op can be blamed for that. {self._first.message}"
        if (unknown := self._unknown) is not None:
            return f"It is not known whether anything is wrong, so there is no culprit. {unknown.message}"
        inputs = " on generated inputs" if self.program.inputs_generated else ""
        if not self._runs:
            return (
                f"Nothing fails to convert or compile on {self._name}; with runtime_errors=False, no more is checked."
            )
        if self._first is not None and self._session.backend._recipe.may_only_compile and not self._first._right:
            return f"Nothing fails{inputs}, so there is no culprit. {self._first.message}"
        reference, backend = reference_name(self.program), self._session.backend
        untried = gradients.untried(self.program, backend._recipe, backend.options)
        return f"Nothing fails: {self._name} agrees with {reference}{inputs}, so there is no culprit.{untried}"
