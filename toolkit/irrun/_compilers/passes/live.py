"""A program on a live compiler: trying it with other options, and searching a compiler that declares its `Passes`."""

from __future__ import annotations

import bisect
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from ..._formats import parts
from ..._formats.dumps.model import Snapshot
from ..._formats.source import Document
from ..._graph.program import Program, format_of
from ..._judge.outcome import Outcome, clears, failure_of, first_line, wrong_in
from ..._runner.payload import compilable
from ..._support.errors import IrrunError
from ..._support.files import remove
from ..._support.scratch import require_room
from ..backend import steps_of, takes_option, with_options
from ..compiler import Passes, Step
from ..session import Session, until
from .found import FoundPass
from .history import OUT_OF_BOUNDS, Judge, Narrowed, first_wrong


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
        """The outcome with other options. They may change how a module is called, but not what IR means."""
        reference = None if format_of(self.program).is_module else self.session.reference(self.program)
        with self.session_with(**options) as session:
            return session.check(self.program, reference=reference)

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
        if found.outcome.stage == OUT_OF_BOUNDS.stage:  # Anything may come of that.
            return self.outcome.stage in ("mismatch", "run", "crash")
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


_DUMP = re.compile(r"(\d+)[-_.](.+)\.\w+")


def search_declared(live: Live, passes: Passes) -> FoundPass:
    """The dumps come first, as they cost one compile and show the pass that does the damage."""
    backend = live.session.backend
    for option in filter(None, (passes.disable, passes.dump)):
        if not takes_option(backend, option):
            raise IrrunError(f"The passes of {backend.name} name the option {option!r}, which its steps do not take.")
    snapshots = _dumped(live, passes.dump) if passes.dump else []
    seen = _in_dumps(live, snapshots) if passes.dump else None
    if seen is not None and (seen or not passes.disable):
        return seen
    found = _by_disabling(live, passes)
    if not found:
        return found if seen is None else replace(seen, reason=f"{seen.reason} {found.reason}")
    made = [index for index, each in enumerate(snapshots) if each.by == found.name]
    if not made:
        return found
    before, after = (live.judge.shown(each) for each in snapshots[made[-1] - 1 : made[-1] + 1])
    return replace(found, before=before, after=after)


def _dumped(live: Live, option: str) -> list[Snapshot]:
    """The program, and what each pass made of it. They end early if the compiler does."""
    folder = Path(tempfile.mkdtemp(dir=live.scratch))

    def empty() -> None:
        remove(folder)
        folder.mkdir()

    live.compile(empty, **{option: str(folder)})
    files = [(int(match[1]), match[2], path) for path in folder.iterdir() if (match := _DUMP.fullmatch(path.name))]
    return [live.source, *(Snapshot(name, partial(_read, path)) for _, name, path in sorted(files))]


def _read(path: Path) -> Document:
    return parts.of_file(path)[0].read()


def _in_dumps(live: Live, snapshots: Sequence[Snapshot]) -> FoundPass:
    if len(snapshots) == 1:
        return live.unnamed("No pass was dumped.")
    narrowed = first_wrong(snapshots, live.judge)
    if (found := live.concluded(narrowed)) is not None:
        return found
    return live.unnamed(f"{narrowed.found.reason} The last dump is that of {snapshots[-1].by}.", narrowed.open)


def _by_disabling(live: Live, passes: Passes) -> FoundPass:
    """Bisect for the shortest start of the pipeline that fails. Where that shows nothing, disable one at a time."""
    disabled = live.option(passes.disable)
    names = [name for name in dict.fromkeys(passes.names) if name not in disabled]

    @cache
    def without(*more: str) -> Outcome:
        return live.check(**{passes.disable: [*disabled, *more]}) if more else live.outcome

    def cure(name: str) -> str:
        return f"{passes.disable}={[*disabled, name]} cures it."

    if live.is_same(without(*names)):
        return live.unnamed("It fails with every pass disabled too.")
    if clears(without(*names), live.outcome):
        last = bisect.bisect_left(range(len(names) - 1), True, key=lambda at: live.is_same(without(*names[at + 1 :])))
        if clears(without(*names[last:]), live.outcome):
            reason = "The passes before this one do no harm, and with it the program fails."
            is_cure = clears(without(names[last]), live.outcome)
            return FoundPass(names[last], f"{reason} {cure(names[last])}" if is_cure else reason, live.outcome)
    # The compiler cannot do without some of its passes.
    for name in reversed(names):
        if clears(without(name), live.outcome):
            return FoundPass(name, cure(name), live.outcome)
    return live.unnamed("Disabling no single pass cures it.")
