"""`find_pass`: the first pass that breaks a program, on a live compiler or in its saved dumps."""

from __future__ import annotations

from typing import Any

from .._compilers.backend import Backend, tolerance_of
from .._compilers.compiler import Passes
from .._compilers.passes import saved
from .._compilers.passes.found import FoundPass
from .._compilers.passes.live import Live, search_declared
from .._compilers.registry import resolve
from .._compilers.session import Session
from .._engine.load import load
from .._formats.dumps.read import saved_dumps
from .._formats.inputs import normalize_args
from .._judge.outcome import failure_of
from .._judge.tolerance import Tolerance
from .._support.errors import IrrunError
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
        return saved.in_log(entries, _request(args, backend, **options))

    program = load(source, args, **options)
    with (
        Session(resolve(backend, program), program) as session,
        scratch_folder() as scratch,
        explained(f"Cannot keep the compiler's dumps in {scratch}", ADVICE),
    ):
        return _search(Live(session, program, scratch))


def _search(live: Live) -> FoundPass:
    name, passes = live.session.backend.name, live.session.compiler.passes
    if live.session.compiler.rewritten and callable(passes):
        return passes(live)  # A pass may be at fault though irrun cannot run what the last one leaves.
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
