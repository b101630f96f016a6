"""Checking one case. This runs wherever the executor puts it, and needs nothing but its arguments."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..._compilers.plan import Plan
from ..._engine.load import load
from ..._formats import folders, parts
from ..._formats.inputs import with_args
from ..._formats.source import has_others
from ..._graph.program import Program, format_of, with_fixed_arguments
from ..._judge.outcome import failure_of, noted
from ..._judge.reference import Expected
from ..._runner.payload import compilable
from ..._support.cancel import Token
from ..._support.errors import IrrunError, Unusable, summarize
from ..._support.files import NoRoom
from ..._support.scratch import scratch_folder
from .cases import Parcel
from .rows import NO_FAILURE, SKIPPED, Row, row_of

# The runs of this process that have ended, so that their threads stop waiting for a compiler.
ENDED: set[str] = set()
_TORCH = threading.Lock()  # Reading an archive and running it change torch's global state for a while.


def installation(plan: Plan, format: str) -> str:
    """The digest of the backend as it is installed here."""
    with _token(plan).active():
        return plan.setup(format)


def examine(plan: Plan, parcel: Parcel) -> Row:
    """Check one case. Of several programs in a file, the row is that of the first to fail, or else not to pass."""
    started = time.monotonic()
    with _token(plan).active(), scratch_folder() as folder, plan.kernels.in_force():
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


def program_of(path: Path, entry: str) -> Program:
    """The program that a row is about."""
    program = load(path)
    if not entry:
        return program
    if build := dict(_sections(path, program)).get(entry):
        return build()
    raise IrrunError(f"{path} has changed since the triage: it no longer holds {entry}.")


def _rows(plan: Plan, source: Path) -> Iterator[Row]:
    try:
        with _TORCH if parts.is_archive(source) else contextlib.nullcontext():
            program = load(source)
        expected = None
        if source.is_dir() and not format_of(program).framework and not program.inputs_generated:
            expected = folders.read_case(source, program).expected
        others = _sections(source, program) if expected is None and not folders.data_files(source) else []
    except Exception as error:
        yield skipped(error)
        return
    for entry, build in others or [("", lambda: program)]:
        try:
            yield replace(_checked(plan, build(), expected), entry=entry)
        except (Unusable, NoRoom):
            raise
        except Exception as error:
            yield replace(skipped(error), entry=entry)


def _sections(source: Path, program: Program) -> list[tuple[str, Callable[[], Program]]]:
    """The programs of a file that has several, by where they are. Pass dumps are stages of one program."""
    if not has_others(program):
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
    program = with_fixed_arguments(program)  # Generating them may take several runs.
    with plan.session(program) as session:
        with _TORCH if format_of(program).framework else contextlib.nullcontext():
            reference = session.reference(program) if expected is None else Expected(compilable(program), expected)
        outcome = session.check(program, reference=reference)
    if isinstance(reference, Expected) and reference.engine_dissents and failure_of(outcome):
        outcome = noted(outcome, "irrun's engine agrees with the backend, so the expected outputs may be at fault.")
    return row_of(program, outcome, reference.name, plan.setup(program.format))


def _token(plan: Plan) -> Token:
    """One that is cancelled once the run has ended."""
    token: Token = Token(lambda: token.cancel() if plan.run in ENDED else None)
    return token
