"""`find_pass`: the first pass that breaks a program, on a live compiler or in its saved dumps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..._compilers.backend import Backend, resolve
from ..._formats.inputs import normalize_args
from ..._formats.load import load
from ..._judge.tolerance import Tolerance
from ..._runner.outcome import FAILED_CHECK
from ..._runner.session import Session
from ..._support.errors import IrrunError
from ..._support.files import explained
from ..._support.scratch import ADVICE, scratch_folder
from . import inductor, iree, onnxruntime, saved, stablehlo_opt, xla
from .dump_files import saved_dumps
from .found import FoundPass
from .live import Live

_SEARCHES: dict[str, Callable[[Live], FoundPass]] = {
    "inductor": inductor.search,
    "iree": iree.search,
    "onnxruntime": onnxruntime.search,
    "stablehlo-opt": stablehlo_opt.search,
    "xla": xla.search,
}


def find_pass(source: Any, args: Any = None, *, backend: Any = None, **options: Any) -> FoundPass:
    """The first pass that fails on `source`, crashes, or leaves it invalid or wrong. `options` are those of `load`.

    `source` is a program, which `backend` then compiles; or a log of MLIR's pass dumps or an XLA dump folder, which
    need no compiler. The result is false if no pass could be shown to be at fault, and its `reason` says why.
    """
    modules, entries = saved_dumps(source)
    if modules:
        return replace(saved.in_folder(modules, _request(args, backend, **options)), _dumps=modules)
    is_one_program = len(entries) == 2 and not any(each.dump and each.dump.failed for each in entries)
    if len(entries) > 1 and not (is_one_program and backend is not None):
        return replace(saved.in_log(entries, _request(args, backend, **options)), _dumps=entries)

    program = load(source, args, **options)
    chosen = resolve(backend, program)
    with (
        Session(chosen, program) as session,
        scratch_folder() as scratch,
        explained(f"Cannot keep the compiler's dumps in {scratch}", ADVICE),
    ):
        live = Live(session, program, scratch)
        search = None if chosen._function else _SEARCHES.get(chosen._recipe.name)
        if search is stablehlo_opt.search:  # A pass may be at fault though irrun cannot run what the last one leaves.
            return stablehlo_opt.search(live)
        if not live.outcome._failed or live.outcome.fingerprint == FAILED_CHECK:  # The engine sees no fault to follow.
            return FoundPass(None, live.outcome.message, live.outcome)
        if search is None:
            return live.unnamed(
                f"irrun cannot look into the passes of {chosen.name}. If it can dump them, pass the log."
            )
        if live.outcome.stage == "convert":
            return live.unnamed(f"The conversion for {chosen.name} fails, before any of its passes runs.")
        return search(live)


def _request(
    args: Any, backend: Any, *, entry: Any = None, kwargs: Any = None, device: str = "cpu", **others: Any
) -> saved.Request:
    if unused := [name for name, value in others.items() if value] + ["device"] * (str(device) != "cpu"):
        raise IrrunError(f"{unused[0]}= does not apply to saved dumps.")
    if not isinstance(entry, str | None):
        raise IrrunError(f"For saved dumps, entry= names a function or an XLA module; not {entry!r}.")
    tolerance = backend._tolerance if isinstance(backend, Backend) else Tolerance()
    return saved.Request(normalize_args(args, raw=True), kwargs, entry and entry.lstrip("@"), tolerance)
