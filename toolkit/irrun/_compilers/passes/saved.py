"""`find_pass` on dumps that a compiler has already written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..._dialects.dispatch import has_kernels
from ..._formats.dumps.mlir import Entry, shows_every_pass, snapshots_of, unfinished
from ..._formats.dumps.model import Snapshot
from ..._formats.dumps.xla import Module
from ..._formats.inputs import with_args
from ..._formats.source import listed
from ..._graph.program import Program, format_of
from ..._judge.failure import Failure
from ..._judge.outcome import failed, failed_checks, failure_of, unknown
from ..._judge.tolerance import Tolerance
from ..._runner import diagnostics
from ..._support.errors import IrrunError
from .found import FoundPass
from .history import OUT_OF_BOUNDS, Judge, Narrowed, first_wrong, names


@dataclass(frozen=True)
class Request:
    """What the caller said about the dumps."""

    args: Any = None
    kwargs: Mapping[str, Any] | None = None
    entry: str | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)


class Misfit(IrrunError):
    """The arguments are not this program's."""


def in_log(entries: Sequence[Entry], request: Request) -> FoundPass:
    """The first bad pass in a log of MLIR's dumps."""
    return replace(_in_log(entries, request), _dumps=entries)


def _in_log(entries: Sequence[Entry], request: Request) -> FoundPass:
    end = next((index for index, each in enumerate(entries) if each.failed), len(entries))
    complete = shows_every_pass(entries)
    snapshots = snapshots_of(entries[:end], complete=complete, runs=has_kernels)
    stopped = _failed(entries, end, request) if end < len(entries) else _ended(entries, complete, request)
    try:
        found = _earliest(snapshots, request)
    except Misfit:
        if stopped is None:
            raise
        return stopped
    # The compiler's own verifier passed whatever came before a failure, so only wrong numbers take its place.
    if stopped is None or found.outcome.stage in ("mismatch", OUT_OF_BOUNDS.stage):
        later = f" Later, {stopped.name} fails." if stopped else ""
        return replace(found, reason=found.reason + later) if found or not stopped else stopped
    return stopped


def in_folder(modules: Sequence[Module], request: Request) -> FoundPass:
    """The first bad pass in an XLA dump folder, of the module with the worst fault."""
    chosen = [each for each in modules if request.entry in (None, each.name, each.label, each.label.split(".")[0])]
    if not chosen:
        raise IrrunError(f"No module is named {request.entry!r}. Modules: {listed([each.label for each in modules])}.")
    request = replace(request, entry=None)
    results: dict[str, FoundPass] = {}
    misfits: dict[str, Misfit] = {}
    for module in chosen:
        try:
            results[module.label] = _in_module(module, request)
        except Misfit as error:
            misfits[module.label] = error
    if not results:
        raise IrrunError("\n".join(f"{label}: {error}" for label, error in list(misfits.items())[-5:]))
    for module in chosen:
        if module.label in misfits and not any(results.values()):
            results[module.label] = _in_module(module, Request(tolerance=request.tolerance))
    label, found = min(results.items(), key=lambda item: (not item[1], *_severity(item[1]), not item[1].suspects))
    is_clean = not failure_of(found.outcome) and len(results) > 1
    others = f" Nor was a fault seen in the other {len(results) - 1}." if is_clean else ""
    return replace(found, reason=f"In {label}: {found.reason}{others}", _dumps=modules)


def _in_module(module: Module, request: Request) -> FoundPass:
    found = _earliest(module.snapshots(), request)
    if not module.steps:
        return replace(found, reason=f"{found.reason} Add --xla_dump_hlo_pass_re=.* to have each pass dumped.")
    if not failure_of(found.outcome) and module.next_pass and module.first:
        reason = (
            f"{found.reason} The dumps end before the compile does, with {module.next_pass} due next. They do not show "
            "whether that pass stopped it or a later one; find_pass on the program itself can tell."
        )
        outcome = failed(Failure("compile", "unfinished"), "The folder has no dump of the optimized module.")
        return FoundPass(None, reason, outcome, suspects=(module.next_pass,))
    return found


def _earliest(snapshots: Sequence[Snapshot], request: Request) -> FoundPass:
    """Each function that is a program in its own right is followed from the first dump that can be read."""
    cause = "There is none before the failure."
    for start, snapshot in enumerate(snapshots):
        try:
            document = snapshot.document
        except IrrunError as error:
            cause = str(error).partition("\n")[0]
            continue
        if request.entry and request.entry not in document.functions:
            raise IrrunError(f"There is no function {request.entry!r}. Functions: {listed(document.functions)}.")
        programs = _bound(
            {name: snapshot.program(name) for name in names([request.entry or ""]) or document.entries}, request
        )
        results = [_follow(snapshots, start, name, program, request) for name, program in programs.items()]
        return min(results, key=lambda each: (*_severity(each.found), each.right, not each.found)).found
    return FoundPass(None, reason := f"No dump can be judged. {cause}", unknown(reason))


def _severity(found: FoundPass) -> tuple[bool, bool]:
    """Failures sort first, then what is not known."""
    return not failure_of(found.outcome), found.outcome.ok


def _bound(programs: Mapping[str, Program], request: Request) -> dict[str, Program]:
    """Those that the arguments fit."""
    bound, errors = {}, []
    for name, program in programs.items():
        try:
            bound[name] = with_args(program, request.args, request.kwargs)
        except IrrunError as error:
            errors.append(error)
    if not bound:
        raise Misfit(str(errors[0]))
    return bound


def _follow(snapshots: Sequence[Snapshot], start: int, name: str, program: Program, request: Request) -> Narrowed:
    judge = Judge(program, name if format_of(program).names_entry else None, request.tolerance)
    narrowed = first_wrong(snapshots, judge, start)
    if failure_of(narrowed.found.outcome) or not (judge.failed_checks or program.problems):
        return narrowed
    outcome = (
        failed_checks(judge.failed_checks)
        if judge.failed_checks
        else failed(Failure("compile", "verification"), program.problems[0])
    )
    by, place = snapshots[start].by, snapshots[start].place
    reason = "The program is already broken in the first dump" + (
        f", after {by}. Whether it was right before that is not in the log; add --mlir-print-ir-before-all."
        if by
        else "."
    )
    return Narrowed(FoundPass(None, reason, outcome, None, program, names([by]), _place=place), len(snapshots))


def _failed(entries: Sequence[Entry], position: int, request: Request) -> FoundPass:
    """The first dump that is marked as failed is the innermost: the passes around it fail because it did."""
    entry = entries[position]
    errors = entries[position - 1].errors or [e for each in entries for e in each.errors]
    message = errors[0] if errors else f"{entry.name} failed."
    outcome = failed(diagnostics.of_tool("compile", "", message), message)
    after = entry.program(request.entry)
    before = None
    if after and (snapshots := snapshots_of(entries[:position], complete=True, runs=has_kernels)):
        try:
            before = snapshots[-1].program(after.entry.name)
        except IrrunError:
            earlier = next(
                (each for each in entries[position - 1 : 0 : -1] if each.function in ("", entry.function)), None
            )
            before = earlier.program(after.entry.name) if earlier else None
    elif position > 1:
        before = entries[position - 1].program(request.entry)
    reason = "The log marks this pass as failed."
    return FoundPass(entry.name, reason, outcome, _given(before, request), _given(after, request), _place=entry)


def _ended(entries: Sequence[Entry], complete: bool, request: Request) -> FoundPass | None:
    """A crash leaves no dump, and nor does an error unless dumps after passes were asked for."""
    crash = entries[-1].crash
    if not (sign := crash or next(iter(entries[-1].errors), "")):
        return None
    stage = "crash" if crash else "compile"
    outcome = failed(Failure(stage, identity=diagnostics.mask(sign)), sign)
    last = entries[-1]
    before = _given(last.program(request.entry), request)
    has_afters = any(each.header and not each.is_before for each in entries)
    if last.is_before and (complete or has_afters) and unfinished(entries) is last:
        return FoundPass(last.name, "The log ends inside this pass, with the failure.", outcome, before, _place=last)
    reason = (
        f"The compiler failed somewhere after the last dump, which is of {last.name}. "
        "To see where, add --mlir-print-ir-before-all and --mlir-disable-threading."
    )
    return FoundPass(None, reason, outcome, before, _place=last)


def _given(program: Program | None, request: Request) -> Program | None:
    try:
        return program and with_args(program, request.args, request.kwargs)
    except IrrunError:
        return program and with_args(program, None, None)
