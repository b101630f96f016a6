"""Find each culprit, cure it, and check the whole model; then again, as long as that gets further."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

from ..._compilers.backend import Backend, with_options
from ..._compilers.compiler import Switch
from ..._compilers.own.workload import Workload
from ..._graph.program import format_of
from ..._judge.outcome import Outcome, failure_of
from ..._search.culprit import Culprit, reduction_of
from ..._search.culprits import Culprits, first_outcome, so_far
from ..._search.progress import Printer, Progress
from ..._support.cancel import Cancelled, Token
from ..._support.errors import IrrunError
from ..._support.files import NoRoom
from ..culprits import blame_in_file, check_budget
from .cures import Change
from .result import WorkAround
from .subjects import FileSubject, Subject
from .trial import Finding, Trial

_MOST_ROUNDS = 8


def work_around(
    source: Any,
    args: Any = None,
    *,
    backend: Any = None,
    settings: bool = True,
    inputs: Sequence[Any] | None = None,
    backward: bool | None = None,
    budget: float | None = None,
    progress: bool | Callable[[Any], None] = True,
    **options: Any,
) -> WorkAround:
    """Change `source` until `backend` gets it right, and verify that against the original. `source` is left as it is.

    With `settings`, a switch of the compiler is tried before any change to the model. `source` may also be a search of
    `find_culprits`, whose culprits are then not looked for again. The other arguments are as for `find_culprits`.
    """
    check_budget(budget)
    if not isinstance(settings, bool):
        raise IrrunError(f"settings is True or False, not {settings!r}. Options go to irrun.backend.")
    known: list[Culprit] = []
    if isinstance(source, Culprits):
        if not (args is None and backend is None and inputs is None and backward is None) or options:
            raise IrrunError("A search has its own arguments and backend, so give it alone.")
        workload, backend, known = so_far(source)
    elif isinstance(source, Workload):
        workload = source
    else:
        workload = Workload(source, args, inputs, backward, options, backends=[backend])
    subject = _subject(workload)
    job = _Job(
        subject, workload.backend(backend), settings, budget, Printer() if progress is True else progress or None
    )
    return job.run(known if subject.workload is workload else [])


def _subject(workload: Workload) -> Subject:
    if not format_of(workload.program).is_module:
        return FileSubject(workload, workload)
    from .modules import ModuleSubject

    return ModuleSubject.of(workload)


class _Job:
    def __init__(
        self,
        subject: Subject,
        backend: Backend,
        settings: bool,
        budget: float | None,
        listener: Callable[[Progress], None] | None,
    ) -> None:
        self._subject, self._backend, self._settings = subject, backend, settings
        self._budget, self._listener = budget, listener
        self._token, self._start = Token(self._check_in), time.monotonic()
        self._attempts, self._text = 0, ""
        self._switches: list[Switch] = []
        self._tried: list[str] = []
        self._left: list[Culprit] = []  # Those with no cure.
        self._outcome: Outcome | None = None  # Of the whole model as it now is.
        self._before_first_step: tuple[Subject, Outcome | None, list[Culprit]] | None = None

    def run(self, known: Sequence[Culprit]) -> WorkAround:
        ending = ""
        try:
            with self._token.active():
                for _ in range(_MOST_ROUNDS):
                    if not self._round(known):
                        break
                    known = []
        except (Cancelled, KeyboardInterrupt) as reason:
            if isinstance(reason, Cancelled) and reason.token is not self._token:
                raise
            ending = str(reason) or "Interrupted"
        if self._before_first_step and not self._outcome:
            self._subject, self._outcome, self._left = self._before_first_step
        found = WorkAround(self._subject, self._backend, self._switches, self._outcome, self._left, self._tried, ending)
        self._tell(found.summary, final=True)
        return found

    def _round(self, known: Sequence[Culprit]) -> bool:
        """Cure the culprits of the model as it now is. Whether another round may get further."""
        findings: list[tuple[Culprit, Finding]] = []
        with contextlib.closing(self._culprits(known)) as culprits:
            for culprit in culprits:
                trial = Trial(reduction_of(culprit), self._subject, self._backend, self._trying)
                findings.append((culprit, finding := trial.run(settings=self._settings)))
                self._tried += finding.tried
                if finding.switch is not None:  # The rest may be cured by it too.
                    self._backend = with_options(self._backend, **finding.switch.options)
                    self._switches.append(finding.switch)
                    break
        self._left = [culprit for culprit, finding in findings if not finding.is_cured]
        if first_steps := [culprit for culprit, finding in findings if finding.is_first_step]:
            self._before_first_step = self._before_first_step or (
                self._subject,
                self._outcome,
                self._left + first_steps,
            )
        if not (useful := [finding for _, finding in findings if finding.is_cured or finding.changes]):
            return False
        return self._apply(useful) and failure_of(self._outcome) is not None and not self._left

    def _culprits(self, known: Sequence[Culprit]) -> Generator[Culprit]:
        if known:
            self._outcome = known[0].outcome
            yield from known
            return
        before = self._attempts

        def relay(progress: Progress) -> None:
            self._attempts = before + progress.attempts
            self._tell(progress.text)

        search = Culprits(self._subject.workload, self._backend, listener=relay, blame=blame_in_file)
        for culprit in search:
            self._note(search)
            if not reduction_of(culprit).is_finished:
                raise KeyboardInterrupt
            spent = self._attempts
            yield culprit
            before += self._attempts - spent
        self._note(search)

    def _note(self, search: Culprits) -> None:
        """A search of a changed model judges that by itself, so only its first outcome is the original's."""
        if self._outcome is None:
            self._outcome = first_outcome(search)

    def _apply(self, findings: Sequence[Finding]) -> bool:
        """Make the changes, and check the whole model. Whether they could be made."""
        changes = _without_overlap(change for finding in findings for change in finding.changes)
        is_switched = all(finding.switch for finding in findings)
        try:
            for subject in [self._subject] if is_switched else self._subject.with_changes(findings[0].program, changes):
                self._trying(f"Checking the whole model on {self._backend.name}")
                before, outcome = self._outcome, subject.check(self._backend)
                self._subject, self._outcome = subject, outcome
                if self._left or not (failure := failure_of(outcome)) or not failure.same_as(failure_of(before)):
                    break
        except NoRoom:
            raise
        except IrrunError as error:
            self._tried.append(str(error).partition("\n")[0])
            return False
        return True

    def _trying(self, text: str) -> None:
        self._attempts += 1
        self._tell(text)

    def _tell(self, text: str, *, final: bool = False) -> None:
        self._text = text
        if self._listener is not None:
            self._listener(self._progress(final))

    def _progress(self, final: bool = False) -> Progress:
        return Progress(self._text, self._attempts, time.monotonic() - self._start, final)

    def _check_in(self) -> None:
        progress = self._progress()
        if self._budget is not None and progress.seconds > self._budget:
            self._token.cancel(f"The budget of {self._budget:g} s ran out")
        if isinstance(self._listener, Printer):
            self._listener.tick(progress)


def _without_overlap(changes: Iterable[Change]) -> list[Change]:
    """An op can be replaced once. A culprit that shares it with an earlier one is found again if it is still there."""
    taken: set[str] = set()
    kept = []
    for change in changes:
        if taken.isdisjoint(change.replacements):
            taken.update(change.replacements)
            kept.append(change)
    return kept
