"""`triage` and its result: hand the cases to an executor, a few at a time, journal each row, and group the failures."""

from __future__ import annotations

import contextlib
import html
import os
import time
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ..._compilers.plan import Plan
from ..._judge.outcome import UNKNOWN
from ..._runner.diagnostics import headline
from ..._search.progress import Printer, Progress
from ..._support import quota as _quota
from ..._support.cancel import checkpoint
from ..._support.errors import IrrunError, Unusable, summarize
from ..._support.files import NoRoom
from ..._support.text import count, rows_left_out
from . import cases, job
from .rows import NO_FAILURE, SKIPPED, Journal, Row

_MOST_THREADS = 4  # Compilers start threads of their own.
_FACTS = ["stage", "fingerprint", "op", "message", "ops", "seconds", "reference", "inputs_generated", "entry"]
_GROUPS = ["count", "share", "share_of_all", "stage", "op", "message", "example", "fingerprint", "by_op", "path"]
_SHOWN = 20


def triage(
    paths: Any,
    *,
    backend: Any,
    executor: Any = None,
    workers: int | None = None,
    journal: str | os.PathLike[str] | None = None,
    resume: bool = True,
    progress: bool | Callable[[Progress], None] = True,
) -> Triage:
    """Check every case in `paths` on a backend, and group the failures.

    `paths` is a folder, a glob or a list of those. `executor` is any `concurrent.futures` executor or a Dask `Client`;
    `workers` is how many cases run at a time. Results go to `journal`, a file in irrun's cache unless named, and the
    same call goes on from there unless `resume=False`. An interrupt returns what is done, marked `partial`.
    """
    if workers is not None and not (isinstance(workers, int) and workers > 0):
        raise IrrunError(f"workers is a positive number, or None; not {workers!r}.")
    if not (executor is None or hasattr(executor, "submit")):
        raise IrrunError(f"executor is a concurrent.futures executor or a Dask Client; not {repr(executor)[:80]}.")
    if not isinstance(journal, str | os.PathLike | None):
        raise IrrunError(f"journal is the path of a file; not {journal!r}.")
    plan, found = Plan.of(backend), cases.find(paths)
    tell = progress if callable(progress) else Printer() if progress else lambda _: None
    run = _Run(plan, found, Journal(None if journal is None else Path(journal), plan.digest), resume, tell)
    stopped = ""
    try:
        with _executor(executor, workers) as (chosen, width):
            run.through(chosen, width)
    except KeyboardInterrupt:
        stopped = "interrupted"
    except (BrokenExecutor, CancelledError, NoRoom) as error:
        is_full = isinstance(error, NoRoom)
        if is_full and not run.rows:
            raise
        stopped = f"the disk is full ({error})" if is_full else f"the executor gave up ({summarize(error)})"
        warnings.warn(f"triage stopped early: {stopped}. Call it again to go on.", stacklevel=2)
    except Unusable as error:
        raise IrrunError(str(error)) from None
    label = plan.name or "each format's default backend"
    result = Triage(found, run.rows, run.reused, label, run.journal.path, stopped, backend)
    run.report(result.summary, final=True)
    return result


@contextlib.contextmanager
def _executor(given: Any, workers: int | None) -> Iterator[tuple[Executor, int]]:
    """The executor, and how many cases it may hold at once: with one waiting for each that runs, it never idles."""
    cores = _quota.workers()
    if given is None:
        with ThreadPoolExecutor(count := workers or min(cores, _MOST_THREADS), "irrun-triage") as pool:
            yield pool, count
        return
    executor = given.get_executor(pure=False) if hasattr(given, "get_executor") else given
    if workers is None and (nthreads := getattr(getattr(executor, "_client", None), "nthreads", None)):
        with _refusals():
            cores = max(cores, sum(nthreads().values()))
    yield executor, workers or 2 * getattr(executor, "_max_workers", cores)


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    """Raise `BrokenExecutor` for whatever a kind of executor raises once it has been shut down."""
    try:
        yield
    except Exception as error:
        raise BrokenExecutor(str(error)) from error


class _Run:
    """Keeps the executor busy with the cases that the journal has no answer for."""

    def __init__(
        self, plan: Plan, found: Mapping[str, Path], journal: Journal, resume: bool, tell: Callable[[Progress], None]
    ) -> None:
        self.journal = journal
        self.rows: dict[str, Row] = {}
        self.reused: set[str] = set()
        self._plan, self._cases, self._resume, self._tell = plan, found, resume, tell
        self._pending: dict[Future[Row], tuple[str, str]] = {}
        self._installations: dict[str, str] = {}
        self._started = time.monotonic()

    def through(self, executor: Executor, width: int) -> None:
        try:
            for name, path in self._cases.items():
                while len(self._pending) >= width:
                    self._collect()
                self._start(executor, name, path)
            while self._pending:
                self._collect()
        finally:
            job.ENDED.add(self._plan.run)
            for future in list(self._pending):
                if not future.cancel() and future.done() and future.exception() is None:
                    self._record(future, future.result())

    def report(self, text: str, final: bool = False) -> None:
        self._tell(Progress(text, len(self.rows) - len(self.reused), time.monotonic() - self._started, final))

    def _start(self, executor: Executor, name: str, path: Path) -> None:
        try:
            parcel = cases.pack(path)
        except IrrunError as error:
            self.rows[name] = job.skipped(error)
            return
        if self._resume and (row := self.journal.answer(parcel.digest, partial(self._installation, executor))):
            self.rows[name] = row
            self.reused.add(name)
            return
        with _refusals():
            self._pending[executor.submit(job.examine, self._plan, parcel)] = name, parcel.digest

    def _installation(self, executor: Executor, format: str) -> str:
        """The digest of the compiler that the executor's machines have for a format."""
        if format not in self._installations:
            with _refusals():
                future = executor.submit(job.installation, self._plan, format)
            try:
                self._installations[format] = future.result()
            except Unusable:
                raise
            except IrrunError:  # The row is another backend's, and this one does not take the format.
                self._installations[format] = "none"
        return self._installations[format]

    def _collect(self) -> None:
        # With a time limit, since `wait` does not wake for a future that an executor cancels as it shuts down.
        wait(self._pending, 1, FIRST_COMPLETED)
        checkpoint()
        for future in [future for future in self._pending if future.done()]:
            try:
                row = future.result()
            except (Unusable, NoRoom, BrokenExecutor, CancelledError):
                raise
            except Exception as error:  # Dask gives up on a case under which several of its workers died.
                row = job.skipped(error)
            self._record(future, row)
        failed = sum(row.stage not in NO_FAILURE for row in self.rows.values())
        self.report(f"{len(self.rows)} of {len(self._cases)} cases, {failed} failed")

    def _record(self, future: Future[Row], row: Row) -> None:
        name, digest = self._pending[future]
        self.rows[name] = row
        if row.stage != SKIPPED:  # What stopped irrun may be gone next time.
            self.journal.add(digest, row)
        del self._pending[future]


class Triage:
    """What became of each case of a suite.

    `table` has a row per case. `groups` has one per fingerprint, largest first, with its `share` of the failures.

    A case that irrun could not load or hand over has the stage "skipped", and one that it could not judge "unknown".
    Neither is in a group. A `partial` result was stopped early, and `remaining` names the cases that it lacks.
    """

    def __init__(
        self,
        cases: Mapping[str, Path],
        rows: Mapping[str, Row],
        reused: Collection[str],
        backend: str,
        journal: Path,
        stopped: str,
        choice: Any = None,
    ) -> None:
        done = [
            (name, *(getattr(rows[name], fact) for fact in _FACTS), name in reused, str(path))
            for name, path in cases.items()
            if name in rows
        ]
        self.table = pd.DataFrame(done, columns=["case", *_FACTS, "reused", "path"])
        self._failures = self.table[~self.table["stage"].isin(NO_FAILURE)]
        groups = [self._group(members) for _, members in self._failures.groupby("fingerprint")]
        self.groups = pd.DataFrame(sorted(groups, key=lambda group: -group["count"]), columns=_GROUPS)
        self.remaining = [name for name in cases if name not in rows]
        self.journal = journal
        self._backend, self._stopped = backend, stopped
        self._choice = choice

    @property
    def partial(self) -> bool:
        return bool(self.remaining)

    @property
    def ok(self) -> bool:
        """Whether every case was checked, and passed."""
        return not self.partial and bool((self.table["stage"] == "ok").all())

    def __bool__(self) -> bool:
        return self.ok

    def assert_ok(self) -> None:
        """Raise `AssertionError`, listing the groups of failures, unless `ok`."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(repr(self))

    @property
    def summary(self) -> str:
        stages = Counter(self.table["stage"])
        parts = [f"{stages['ok']} passed", f"{len(self._failures)} failed"]
        if len(self.groups):
            parts[1] += f" in {count(len(self.groups), 'group')}"
        if stages[UNKNOWN]:
            parts.append(f"{stages[UNKNOWN]} unknown, since some result could not be compared")
        if stages[SKIPPED]:
            parts.append(f"{stages[SKIPPED]} skipped, since irrun could not load or hand them over")
        text = f"{count(len(self.table), 'case')} on {self._backend}: {', '.join(parts)}."
        if self.partial:
            text += f" Partial: {self._stopped} with {len(self.remaining)} to go; the same call goes on from here."
        return text

    def __repr__(self) -> str:
        lines = [f"Triage of {self.summary}"]
        for group in self.groups[:_SHOWN].to_dict("records"):
            facts = filter(None, (group["stage"], group["op"], f"such as {group['example']}"))
            lines.append(
                f"{group['count']:5} {group['share']:4.0%}  {', '.join(facts)}\n{'':12}{group['message'][:200]}"
            )
        if len(self.groups) > _SHOWN:
            lines.append(f"and {count(len(self.groups) - _SHOWN, 'more group')} in .groups")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        text = f"<p>{html.escape(self.summary)}</p>"
        if len(self.groups):
            text += _html(self.groups[_GROUPS[:7]], ".groups")
        for stage in (UNKNOWN, SKIPPED):
            if len(cases := self.table[self.table["stage"] == stage][["case", "message"]]):
                text += f"<details><summary>{stage.capitalize()}</summary>{_html(cases, '.table')}</details>"
        return text

    def _group(self, members: pd.DataFrame) -> dict[str, Any]:
        smallest = min(members.to_dict("records"), key=lambda row: (row["ops"], len(row["case"]), row["case"]))
        ops = dict(Counter(filter(None, members["op"])).most_common())
        return {
            "count": len(members),
            "share": len(members) / len(self._failures),
            "share_of_all": len(members) / len(self.table),
            "stage": smallest["stage"],
            "op": next(iter(ops)) if len(ops) == 1 else "",
            "message": headline(smallest["message"]),
            "example": smallest["case"],
            "fingerprint": smallest["fingerprint"],
            "by_op": ops,
            "path": smallest["path"],
        }


def backend_given(triage: Triage) -> Any:
    """`backend=` as the user gave it, for opening one of the cases."""
    return triage._choice


def _html(table: pd.DataFrame, whole: str) -> str:
    formats: dict[Any, Any] = {"share": "{:.1%}", "share_of_all": "{:.1%}"}
    shown = table[:_SHOWN].assign(message=table["message"][:_SHOWN].str.slice(0, 300))
    style = shown.style.format(formats, escape="html").hide(axis="index")
    style = style.set_table_styles([{"selector": "th, td", "props": [("text-align", "left")]}])
    return style.to_html() + rows_left_out(len(shown), len(table), whole)
