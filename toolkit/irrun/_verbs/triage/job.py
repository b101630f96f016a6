"""Checking one case. This runs wherever the executor puts it, and needs nothing but its arguments."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ..._compilers.compiler import Steps
from ..._formats import entries, folders, parts
from ..._formats.inputs import with_args
from ..._formats.load import load
from ..._graph.program import Program
from ..._judge.reference import Expected, Reference
from ..._runner.payload import compilable
from ..._runner.plan import Plan, Unusable
from ..._runner.replies import Unprepared, failure
from ..._runner.session import Session
from ..._runner.worker import Reply
from ..._support.errors import IrrunError, summarize
from ..._support.files import NoRoom
from ..._support.scratch import scratch_folder
from .cases import Parcel
from .rows import NO_FAILURE, SKIPPED, Row, row_of

# The runs of this process that have ended, so that their threads stop waiting for a compiler.
ENDED: set[str] = set()
_TORCH = threading.Lock()  # Reading an archive and running it change torch's global state for a while.


def setup(plan: Plan, format: str) -> str:
    return plan.setup(format, partial(_poll, plan))


def examine(plan: Plan, parcel: Parcel) -> Row:
    """Of a file with several programs, the row is that of the first to fail, or else the first not to pass."""
    started = time.monotonic()
    with scratch_folder() as folder, plan.kernels.in_force():
        rows = []
        for row in _rows(plan, parcel.unpack(folder)):
            rows.append(row)
            if row.stage not in NO_FAILURE:
                break
    row = max(rows, key=lambda row: (row.stage != "ok", row.stage not in NO_FAILURE))
    message = row.message.replace(f"{folder}/", "").replace(str(folder), "the case")
    return replace(row, message=message, seconds=time.monotonic() - started)


def skipped(error: BaseException) -> Row:
    return Row(SKIPPED, message=str(error) if isinstance(error, IrrunError) else f"irrun failed: {summarize(error)}")


def _rows(plan: Plan, source: Path) -> Iterator[Row]:
    try:
        with _TORCH if parts.is_archive(source) else contextlib.nullcontext():
            program = load(source)
        expected = None
        if source.is_dir() and program.format != "aten" and not program.inputs_generated:
            expected = folders.read_case(source, program).expected
        others = _sections(source, program) if expected is None and not folders.data_files(source) else []
    except Exception as error:
        yield skipped(error)
        return
    for entry, build in others or [("", lambda: program)]:
        try:
            yield replace(_checked(plan, build(), expected), entry=entry)
        except (Unusable, NoRoom, CancelledError):
            raise
        except Exception as error:
            yield replace(skipped(error), entry=entry)


def _sections(source: Path, program: Program) -> list[tuple[str, Callable[[], Program]]]:
    """The programs of a file that has several, by where they are. Pass dumps are stages of one program."""
    if not any(entries.OTHERS in note for note in program.notes):
        return []
    every = parts.of_file(folders.model_in(source) if source.is_dir() else source)
    if any(part.section and part.section.dump for part in every):
        return []

    def build(part: parts.Part, name: str) -> Program:
        return with_args(part.read().build(name), None, None)

    found: list[tuple[str, Callable[[], Program]]] = []
    for part in every:
        place = f"section at line {part.section.source.first_line}: " if part.section and len(every) > 1 else ""
        try:
            names = part.read().entries
        except IrrunError:
            names = ["main"]  # Building it raises the error again, which then has a row.
        found += [(place + name, partial(build, part, name)) for name in (["main"] if "main" in names else names)]
    return found


def _checked(plan: Plan, program: Program, expected: Sequence[Any] | None) -> Row:
    session = _CaseSession(plan, program, expected)
    with session:
        outcome = session.check(program)
    reference = session.judge
    if isinstance(reference, Expected) and reference.engine_dissents and outcome._failed:
        outcome = outcome._noting("irrun's engine agrees with the backend, so the expected outputs may be at fault.")
    return replace(row_of(program, outcome, reference.name), setup=session.setup)


def _poll(plan: Plan) -> None:
    if plan.run in ENDED:
        raise CancelledError


class _CaseSession(Session):
    """Tells a backend that cannot start, which ends the run, from a case that cannot be handed over."""

    def __init__(self, plan: Plan, program: Program, expected: Sequence[Any] | None) -> None:
        super().__init__(plan.backend(program.format), program, partial(_poll, plan))
        self._function = plan.function()
        self.setup = setup(plan, program.format)
        with _TORCH if program.format == "aten" else contextlib.nullcontext():
            self.judge = super().reference(program) if expected is None else Expected(compilable(program), expected)

    def reference(self, program: Program) -> Reference:
        return self.judge

    def steps(self, program: Program) -> Steps:
        try:
            return super().steps(program)
        except Unprepared:
            raise
        except IrrunError as error:  # An option is wrong.
            raise Unusable(str(error)) from error

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        """A worker that is warm from before an upgrade still holds the old compiler."""
        return *super()._key, self.setup

    def _send(self, *args: Any, **options: Any) -> Reply:
        reply = super()._send(*args, **options)
        if reply.stage in ("start", "import", "unpickle"):
            try:
                failure(reply, self.backend, self.python)
            except IrrunError as error:
                raise Unusable(str(error)) from error
        return reply
