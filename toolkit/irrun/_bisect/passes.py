"""`find_pass`: the first pass that breaks a program, on a live compiler or in its saved dumps."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._backends.session import Session
from .._backends.spec import Backend, resolve
from .._errors import IrrunError
from .._formats import parts
from .._formats.inputs import normalize_args
from .._formats.load import load
from .._formats.text.decode import decode
from .._judge.tolerance import Tolerance
from .._limits import MAX_TEXT_BYTES
from . import inductor, iree, onnxruntime, saved, stablehlo_opt, xla
from .found import FoundPass
from .live import Live
from .mlir_log import Entry, entries_of
from .xla_dump import modules_in

_SEARCHES: dict[str, Callable[[Live], FoundPass]] = {
    "inductor": inductor.search,
    "iree": iree.search,
    "onnxruntime": onnxruntime.search,
    "stablehlo-opt": stablehlo_opt.search,
    "xla": xla.search,
}
_BINARY = (".onnx", ".pt2", ".tflite", ".mlirbc")


def find_pass(source: Any, args: Any = None, *, backend: Any = None, **options: Any) -> FoundPass:
    """The first pass that fails on `source`, crashes, or leaves it invalid or wrong. `options` are those of `load`.

    `source` is a program, which `backend` then compiles; or a log of MLIR's pass dumps or an XLA dump folder, which
    need no compiler. The result is false if no pass could be shown to be at fault, and its `reason` says why.
    """
    is_path = isinstance(source, os.PathLike) or (isinstance(source, str) and not parts.is_text(source))
    path = Path(os.path.expanduser(source)) if is_path else None
    if path and os.path.isdir(path) and (modules := modules_in(path)):
        return replace(saved.in_folder(modules, _request(args, backend, **options)), _dumps=modules)
    entries = _log(path or source)
    is_one_program = len(entries) == 2 and not any(each.dump and each.dump.failed for each in entries)
    if len(entries) > 1 and not (is_one_program and backend is not None):
        return replace(saved.in_log(entries, _request(args, backend, **options)), _dumps=entries)

    program = load(source, args, **options)
    chosen = resolve(backend, program)
    with Session(chosen, program) as session, tempfile.TemporaryDirectory(prefix="irrun-") as scratch:
        live = Live(session, program, Path(scratch))
        search = None if chosen._function else _SEARCHES.get(chosen.name)
        if search is stablehlo_opt.search:  # A pass may be at fault though irrun cannot run what the last one leaves.
            return stablehlo_opt.search(live)
        if live.outcome.ok:
            return FoundPass(None, live.outcome.message, live.outcome)
        if search is None:
            return live.unnamed(
                f"irrun cannot look into the passes of {chosen.name}. If it can dump them, pass the log."
            )
        if live.outcome.stage == "convert":
            return live.unnamed(f"The conversion for {chosen.name} fails, before any of its passes runs.")
        return search(live)


def _log(source: Any) -> list[Entry]:
    """Nothing if it is no text. `load` says what is wrong with a file that cannot be read."""
    file = "<text>"
    if isinstance(source, Path):
        if source.suffix in _BINARY or not os.path.isfile(source) or os.path.getsize(source) > MAX_TEXT_BYTES:
            return []
        try:
            source, file = source.read_bytes(), str(source)
        except OSError:
            return []
    if isinstance(source, bytes) and (b"IR Dump " in source or b"D\0u\0m\0p" in source):
        source = decode(source)
    return entries_of(source, file) if isinstance(source, str) and "IR Dump " in source else []


def _request(
    args: Any, backend: Any, *, entry: Any = None, kwargs: Any = None, device: str = "cpu", **others: Any
) -> saved.Request:
    if unused := [name for name, value in others.items() if value] + ["device"] * (str(device) != "cpu"):
        raise IrrunError(f"{unused[0]}= does not apply to saved dumps.")
    if not isinstance(entry, str | None):
        raise IrrunError(f"For saved dumps, entry= names a function or an XLA module; not {entry!r}.")
    tolerance = backend._tolerance if isinstance(backend, Backend) else Tolerance()
    return saved.Request(normalize_args(args, raw=True), kwargs, entry and entry.lstrip("@"), tolerance)
