"""`find_pass`: the first pass that breaks a program, on a live compiler or in its saved dumps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._compilers.backend import Backend, tolerance_of
from .._compilers.compiler import Passes
from .._compilers.own.first import first_run
from .._compilers.own.workload import Workload
from .._compilers.passes import saved
from .._compilers.passes.found import FoundPass
from .._compilers.passes.live import Live, search_declared
from .._compilers.session import Session
from .._dialects.stablehlo.edges import with_indices_out_of_range
from .._formats.dumps.read import saved_dumps
from .._formats.inputs import normalize_args, with_args
from .._graph.program import Program
from .._judge.failure import Failure
from .._judge.outcome import failure_of
from .._judge.tolerance import Tolerance
from .._search.captures import as_shown, captures
from .._support.errors import IrrunError, RunError, Unprepared
from .._support.files import explained
from .._support.scratch import ADVICE, scratch_folder


def find_pass(source: Any, args: Any = None, *, backend: Any = None, **options: Any) -> FoundPass:
    """The first pass that fails on `source`, crashes, or leaves it invalid or wrong. `options` are those of `load`.

    `source` is a program, which `backend` then compiles; or a log of MLIR's pass dumps or an XLA dump folder, which
    need no compiler. The result is false if no pass could be shown to be at fault, and its `reason` says why.
    """
    modules, entries = saved_dumps(source)
    if modules:
        return saved.in_folder(modules, _request(args, backend, **options))
    is_one_program = len(entries) == 2 and not any(each.failed for each in entries)
    if len(entries) > 1 and not (is_one_program and backend is not None):
        request = _request(args, backend, **options)
        return _also_at_edges(
            saved.in_log(entries, request),
            lambda: next(filter(None, (each.program(request.entry) for each in entries[:2])), None),
            lambda edges: saved.in_log(entries, replace(request, args=edges)),
        )

    workload = Workload(source, args, options.pop("inputs", None), options.pop("backward", None), options)
    with (
        Session(workload.backend(backend), program := workload.program) as session,
        scratch_folder() as scratch,
        explained(f"Cannot keep the compiler's dumps in {scratch}", ADVICE),
    ):
        if workload.model is None and not workload.has_inputs:
            return _also_at_edges(
                _search(Live(session, program, scratch)),
                lambda: program,
                lambda edges: _search(Live(session, with_args(program, edges, None), scratch)),
            )
        return _in_own_run(workload, session, scratch)


def _also_at_edges(
    found: FoundPass, first: Callable[[], Program | None], search: Callable[[list[Any]], FoundPass]
) -> FoundPass:
    """Where generated inputs show nothing, search again with indices out of range."""
    program = first() if found.outcome.ok and found.outcome.inputs_generated else None
    if program is None or (edges := with_indices_out_of_range(program)) is None:
        return found
    try:
        again = search(edges)
    except (RunError, saved.Misfit):  # Those numbers are sizes too.
        return found
    if not failure_of(again.outcome):
        return found
    reason = f"With indices out of range, which StableHLO defines: {again.reason}"
    return replace(again, reason=reason, outcome=replace(again.outcome, inputs_generated=True))


def _in_own_run(workload: Workload, session: Session, scratch: Path) -> FoundPass:
    """Search the first graph that fails as the user's own run does."""
    first = first_run(workload, session)
    if (failure := failure_of(first.outcome)) is None:
        return FoundPass(None, first.outcome.message, first.outcome)
    for capture in captures(workload, first):
        session.release()
        with session.variant(capture.backend, capture.program) as variant:
            live = Live(variant, capture.program, scratch)
            if capture.is_tried or _shows(live, failure):
                return _search(live)
    reason = "No graph of the model shows the failure, so it comes before any pass. find_culprits names the layer."
    return FoundPass(None, reason, first.outcome)


def _shows(live: Live, failure: Failure) -> bool:
    try:
        return as_shown(live.outcome, failure) is not None
    except (RunError, Unprepared):
        return False


def _search(live: Live) -> FoundPass:
    name, passes = live.session.backend.name, live.session.compiler.passes
    if callable(passes) and (live.session.compiler.rewritten or live.session.compiler.may_only_compile):
        if (found := passes(live)) is not None:  # A pass may be at fault though nothing ran what the last one leaves.
            return found
        passes = None
    failure = failure_of(live.outcome)
    if failure is None or failure.is_own_check:  # The engine sees no fault to follow.
        return FoundPass(None, live.outcome.message, live.outcome)
    if passes is None:
        return live.unnamed(f"irrun cannot look into the passes of {name}. If it can dump them, pass the log.")
    if failure.stage == "convert":
        return live.unnamed(f"The conversion for {name} fails, before any of its passes runs.")
    return search_declared(live, passes) if isinstance(passes, Passes) else passes(live)


def _request(
    args: Any, backend: Any, *, entry: Any = None, kwargs: Any = None, device: str = "cpu", **others: Any
) -> saved.Request:
    if unused := [name for name, value in others.items() if value] + ["device"] * (str(device) != "cpu"):
        raise IrrunError(f"{unused[0]}= does not apply to saved dumps.")
    if not isinstance(entry, str | None):
        raise IrrunError(f"For saved dumps, entry= names a function or an XLA module; not {entry!r}.")
    tolerance = tolerance_of(backend) if isinstance(backend, Backend) else Tolerance()
    return saved.Request(normalize_args(args, raw=True), kwargs, entry and entry.lstrip("@"), tolerance)
