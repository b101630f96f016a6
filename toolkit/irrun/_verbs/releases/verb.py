"""`find_release`: the release of a package in which a failure came or went."""

from __future__ import annotations

import html
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import Any

import pandas as pd
from packaging.version import Version

from ..._compilers.backend import Backend, function_of
from ..._compilers.own.first import first_run
from ..._compilers.own.workload import Workload
from ..._compilers.session import Session
from ..._judge.failure import Failure
from ..._judge.outcome import UNKNOWN, Outcome, failure_of, first_line, is_only_compiled
from ..._runner import environments, process
from ..._runner.diagnostics import headline
from ..._search.progress import Printer, Progress
from ..._support.errors import IrrunError
from ..._support.files import NoRoom
from . import versions as releases
from .versions import name_at

PASSES, NOT_RUN = "ok", "not run"
_MOST_BLIND = 6  # Tries among releases whose nearest known neighbours were all skipped.
_MOST_WITNESSES = 2  # Tries to see a failure a second time.


@dataclass
class Gallop:
    """`seen` has, in the order tried, `PASSES`, `UNKNOWN`, `NOT_RUN`, a failure, or None for an unusable release.

    With `ends_first`, the range is the user's own, so its ends are likely to differ.
    """

    count: int
    start: int
    ends_first: bool = False
    wanted: Failure | None = None
    seen: dict[int, Failure | str | None] = field(default_factory=dict)

    @property
    def failure(self) -> Failure | None:
        """The failure to follow: the one asked for, else the one at the start, else the one met most often."""
        for chosen in (self.wanted, self._first):
            if isinstance(chosen, Failure):
                return chosen
        failures = Counter(each for each in self.seen.values() if isinstance(each, Failure))
        return failures.most_common(1)[0][0] if failures else None

    @property
    def verdicts(self) -> dict[int, bool]:
        """Whether each release is good, in order, without those that are skipped."""
        # Results that could not be judged show any failure to be gone but a wrong result.
        good = {PASSES} if self.failure and self.failure.stage == "mismatch" else {PASSES, UNKNOWN}
        if not (self.failure and self.failure.hangs_on_values):
            good.add(NOT_RUN)
        telling = {*good, self.failure} - {None}
        return {position: each in good for position, each in sorted(self.seen.items()) if each in telling}

    @property
    def change(self) -> tuple[int, int] | None:
        """The neighbours with different verdicts that are nearest to the start."""
        verdicts = self.verdicts
        pairs = [(older, newer) for older, newer in pairwise(verdicts) if verdicts[older] != verdicts[newer]]
        return min(pairs, key=lambda pair: min(abs(each - self.start) for each in pair), default=None)

    def __iter__(self) -> Iterator[int]:
        """The caller enters each position in `seen` before it asks for the next."""
        yield self.start
        blind = witnesses = 0
        while True:
            change = self.change
            if change is None and (position := self._outwards()) is not None:
                yield position
                continue
            gaps = self._gaps(change)
            if near := [gap for gap in gaps if {gap[0] - 1, gap[-1] + 1} & self.verdicts.keys()]:
                yield _middle(near)
            elif gaps and blind < _MOST_BLIND:
                blind += 1
                yield _middle(gaps)
            elif change and witnesses < _MOST_WITNESSES and (position := self._witness(change)) is not None:
                witnesses += 1
                yield position
            else:
                return

    @property
    def _first(self) -> Failure | str | None:
        return self.seen.get(self.start)

    def _outwards(self) -> int | None:
        """1, 3, 7, ... releases away. From a failure, a fix is the better news, so newer ones come first."""
        sides = (-1, 1) if self._first == PASSES else (1, -1)
        steps = [self.count] * self.ends_first + [2**power - 1 for power in range(1, self.count.bit_length() + 2)]
        positions = (min(max(self.start + side * step, 0), self.count - 1) for step in steps for side in sides)
        return next((position for position in positions if position not in self.seen), None)

    def _gaps(self, change: tuple[int, int] | None) -> list[list[int]]:
        """The runs of untried releases within the change; or, if there is none, beyond all that have a verdict."""
        verdicts = self.verdicts
        if change:
            region = list(range(*change))
        else:
            first, last = min(verdicts, default=self.count), max(verdicts, default=self.count)
            region = [each for each in range(self.count) if not first < each < last]
        return [list(run) for is_tried, run in groupby(region, self.seen.__contains__) if not is_tried]

    def _witness(self, change: tuple[int, int]) -> int | None:
        """A failure met once may be that release's own accident, with the one that matters right behind it."""
        if self.wanted or self._first not in (None, PASSES) or list(self.seen.values()).count(self.failure) > 1:
            return None
        older, newer = change
        behind = range(newer + 1, self.count) if self.verdicts[older] else range(older - 1, -1, -1)
        position = next((each for each in behind if each not in self.seen or self.seen[each] == PASSES), None)
        return None if position in self.seen else position


def _middle(gaps: list[list[int]]) -> int:
    longest = max(gaps, key=len)
    return longest[len(longest) // 2]


# The module of the package's own name, or else its only one. A stray egg-info lists files that were never installed.
_IMPORT = """\
import importlib, importlib.metadata, sys
del sys.path[0]
files = [file for file in importlib.metadata.files(sys.argv[1]) or [] if file.locate().exists()]
tops = {file.parts[0].removesuffix(".py") for file in files if file.suffix == ".py"} - {".."}
names = [top for top in tops if top.lower() == sys.argv[1].replace("-", "_")] or list(tops)
if len(names) == 1:
    importlib.import_module(names[0])
"""


@dataclass(frozen=True)
class Attempt:
    """One release's `outcome`, or the `reason` why it has none."""

    outcome: Outcome | None
    reason: str
    python: str
    seconds: float


class ReleaseFinding:
    """Where a failure went, as `last_bad` and `first_good`, or came, as `last_good` and `first_bad`.

    Those that do not apply are None. `outcome` is the failure. `table` has a row per release tried, and `skipped` the
    reason for each that was neither good nor bad.
    """

    def __init__(self, package: str, versions: Sequence[str], search: Gallop, attempts: Mapping[int, Attempt]) -> None:
        self.package, self.versions = package, list(versions)
        self.last_bad = self.first_good = self.last_good = self.first_bad = None
        verdicts, change = search.verdicts, search.change
        if change and verdicts[change[0]]:
            self.last_good, self.first_bad = (versions[each] for each in change)
        elif change:
            self.last_bad, self.first_good = (versions[each] for each in change)
        bad = [each for each in (*(change or ()), search.start, *verdicts) if verdicts.get(each) is False]
        self.outcome = attempts[bad[0]].outcome if bad else None
        self.skipped: dict[str, str] = {}
        rows = []
        for position, attempt in sorted(attempts.items()):
            outcome = attempt.outcome
            verdict = "skipped" if position not in verdicts else "good" if verdicts[position] else "bad"
            stage, fingerprint = ("", "") if outcome is None else (outcome.stage, outcome.fingerprint)
            message = attempt.reason if outcome is None else first_line(outcome)
            if verdict == "skipped":
                if failure_of(outcome):
                    message = f"fails differently, at stage {stage}: {message}"
                self.skipped[versions[position]] = message
            rows.append((versions[position], verdict, stage, message, fingerprint, attempt.seconds, attempt.python))
        columns = ["version", "verdict", "stage", "message", "fingerprint", "seconds", "python"]
        self.table = pd.DataFrame(rows, columns=columns)
        others = (each.outcome for at, each in attempts.items() if at not in verdicts)
        self._fails_otherwise = any(map(failure_of, others))
        self._is_unknown = self.outcome is None and bool((self.table["stage"] == UNKNOWN).any())
        self._between = self.versions[change[0] + 1 : change[1]] if change else []

    @property
    def found(self) -> bool:
        return bool(self.first_good or self.first_bad)

    @property
    def summary(self) -> str:
        if self.first_good:
            text = f"The failure is in {self._named(self.last_bad)} and gone in {self.first_good}."
        elif self.first_bad:
            text = f"The program passes in {self._named(self.last_good)} and fails in {self.first_bad}."
        elif judged := [each for each in self.table["version"] if each not in self.skipped]:
            span = (
                judged[0] if len(judged) == 1 else f"{len(judged)} of {len(self.versions)}, {judged[0]} to {judged[-1]}"
            )
            verb = "runs, with results that could not be compared," if self._is_unknown else "passes"
            verb = verb if self.outcome is None else "fails"
            text = f"The program {verb} in every release of {self.package} that was judged ({span})."
        else:
            text = (
                f"No release of {self.package} could be judged: all {len(self.skipped)} that were tried were skipped."
            )
        if self._between:
            between = (each + " (not tried)" * (each not in self.skipped) for each in self._between)
            text += f" The change may be in a release between them that has no verdict: {', '.join(between)}."
        if self._fails_otherwise:
            text += " Some releases fail in another way; fingerprint= follows that failure instead."
        return text

    def _named(self, version: str | None) -> str:
        return f"{name_at(self.package, Version(str(version)))} {version}"

    def __repr__(self) -> str:
        rows = zip(self.table["version"], self.table["verdict"], self.table["message"], strict=True)
        width = max(map(len, self.table["version"]))
        lines = (f"  {version:{width}}  {verdict:7}  {message[:200]}" for version, verdict, message in rows)
        return "\n".join([self.summary, *lines])

    def _repr_html_(self) -> str:
        style = self.table[["version", "verdict", "stage", "message"]].style.format(escape="html").hide(axis="index")
        style = style.set_table_styles([{"selector": "th, td", "props": [("text-align", "left")]}])
        return f"<p>{html.escape(self.summary)}</p>{style.to_html()}"


def is_judged(finding: ReleaseFinding) -> bool:
    """Whether some release was seen to pass or to fail."""
    return len(finding.skipped) < len(finding.table) and not finding._is_unknown


def find_release(
    source: Any,
    args: Any = None,
    *,
    backend: Any,
    package: str,
    versions: Sequence[str] | None = None,
    fingerprint: str | None = None,
    progress: bool | Callable[[Progress], None] = True,
    **options: Any,
) -> ReleaseFinding:
    """Bisect the releases of `package`, each in a cached environment, for where `source` starts or stops failing.

    `versions` are the releases to consider; without it, all that pip lists. Where releases fail in several ways,
    `fingerprint` says which failure to follow. `options` are those of `load`.
    """
    package = releases.name_of(package)
    given = None if versions is None else releases.checked(versions)
    if not isinstance(fingerprint, str | None) or fingerprint in ("ok", UNKNOWN):
        raise IrrunError(f"fingerprint is that of a failure, as in `outcome.fingerprint`; not {fingerprint!r}.")
    workload = Workload(source, args, options.pop("inputs", None), options.pop("backward", None), options)
    program, chosen = workload.program, workload.backend(backend)
    probe = Session(chosen, program)  # What is wrong whatever the release should not cost an install.
    probe.steps(probe.reference(program).program)

    python = chosen.python or sys.executable
    installed = None if chosen.requires else _installed(package, python)
    own = installed or releases.pinned(package, chosen.requires)
    listed = releases.in_order(package, given or [*releases.published(package, python), *filter(None, [own])])
    start = listed.index(own) if own in listed else len(listed) - 1
    search = Gallop(len(listed), start, bool(given), Failure.read(fingerprint) if fingerprint else None)

    tell = progress if callable(progress) else Printer() if progress else lambda _: None
    started = time.monotonic()
    attempts: dict[int, Attempt] = {}
    for position in search:
        version = listed[position]
        name = releases.name_at(package, version)
        tell(Progress(f"trying {name} {version}", len(attempts), time.monotonic() - started))
        requires = () if version == installed else releases.requirements(package, version, chosen.requires)
        attempts[position] = attempt = _attempt(workload, replace(chosen, requires=requires), name)
        search.seen[position] = None if attempt.outcome is None else _seen(attempt.outcome)
    finding = ReleaseFinding(package, list(map(str, listed)), search, attempts)
    tell(Progress(finding.summary, len(attempts), time.monotonic() - started, final=True))
    return finding


def _seen(outcome: Outcome) -> Failure | str:
    return failure_of(outcome) or (NOT_RUN if is_only_compiled(outcome) and not outcome.ok else outcome.stage)


def _installed(package: str, python: str) -> Version | None:
    """A pre-release or a build of one's own counts too, but `2.13.0+cpu` is the release 2.13.0."""
    present = environments.installed(python)
    facts = next(filter(None, map(present.get, releases.names_of(package)[::-1])), None)
    version = releases.parsed(facts[0]) if facts else None
    return version and Version(version.public)


def _attempt(workload: Workload, backend: Backend, package: str) -> Attempt:
    started = time.monotonic()
    outcome, reason, python = None, "", ""
    with Session(backend, None) as session:
        try:
            python = str(session.runner.python)
            outcome = first_run(workload, session).outcome
        except NoRoom:
            raise
        except IrrunError as error:
            reason = f"{'cannot be used' if python else 'does not install'}: {_cause(str(error))}"
        if outcome is not None and _is_other_interface(outcome, backend):
            reason = f"has an interface that irrun does not know: {first_line(outcome)}"
        elif outcome is not None and failure_of(outcome) and (cause := _import_failure(outcome, package, python)):
            reason = f"cannot be imported: {cause}"
        if backend.requires:
            session.kill()  # No release is tried twice, and a warm worker would keep its environment in use.
    return Attempt(None if reason else outcome, reason, python, time.monotonic() - started)


def _is_other_interface(outcome: Outcome, backend: Backend) -> bool:
    """Whether irrun's own lines called something that this release lacks."""
    cause = failure.cause if (failure := failure_of(outcome)) else None
    if cause is None or function_of(backend):
        return False
    return cause.file == "<backend>" and cause.types[0] in ("AttributeError", "TypeError")


def _import_failure(outcome: Outcome, package: str, python: str) -> str:
    """A function or a command imports the package only as it compiles, where that would pass for the bug."""
    failure = failure_of(outcome)
    if failure and failure.cause and "ImportError" in failure.cause.types:
        return first_line(outcome)
    argv = [python, "-c", _IMPORT, package]
    status, log = process.run(argv, environments.variables(python), timeout=300)
    return (log.strip().splitlines() or [f"exit status {status}"])[-1][:400] if status else ""


def _cause(message: str) -> str:
    """pip says why last."""
    errors = [line for line in message.splitlines() if line.lower().startswith("error")]
    return errors[-1][:400] if errors else headline(message)[:400]
