"""Tell pass dumps from other sources, and hand each kind to its reader."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..._graph.program import Program, format_of
from ..._support.limits import MAX_TEXT_BYTES
from .. import parts
from ..source import is_truncated
from ..text.decode import decode
from ..text.headers import between_headers
from . import mlir, xla
from .model import Context, Dump, LazyProgram, context_of

_BINARY = (".onnx", ".pt2", ".tflite", ".mlirbc")


def saved_dumps(source: Any) -> tuple[list[xla.Module], list[mlir.Entry]]:
    """The modules of an XLA dump folder, and the entries of an MLIR log. At most one of the two has any."""
    if isinstance(source, os.PathLike) or (isinstance(source, str) and not parts.is_text(source)):
        source = Path(os.path.expanduser(source))
        if os.path.isdir(source):
            return xla.modules_in(source), []
    return [], _log(source)


def dumps_of(saved: Sequence[Any]) -> list[Dump]:
    """The dumps of either of the lists that `saved_dumps` returns."""
    return xla.dumps_of(saved) if saved and isinstance(saved[0], xla.Module) else mlir.dumps_of(saved)


def dumps_of_programs(programs: Sequence[Program]) -> list[Dump]:
    """The dumps that `load_all` has already parsed, named by their titles."""
    dumps: list[Dump] = []
    seen: dict[str, int] = {}
    names = {program.entry.name for program in programs}
    for index, program in enumerate(programs):
        header = next((each for each, _, _ in between_headers(f"*** {program.title} ***") if each), None)
        # XLA renames its one entry.
        since = seen.get(program.entry.name, index - 1 if index and not format_of(program).names_entry else None)
        previous = None if since is None else context_of(dumps[since]).own
        dumps.append(
            Dump(
                header.argument or header.name if header else program.title or f"Program {index + 1}",
                "" if header is None else "before" if header.before else "after",
                Context(LazyProgram.of(program), previous, since),
                failed=bool(header and header.failed),
                cut=is_truncated(program),
                function=program.entry.name if len(names) > 1 else "",
            )
        )
        seen[program.entry.name] = index
    return dumps


def _log(source: Any) -> list[mlir.Entry]:
    """Its entries, or none if it is no log. `load` says what is wrong with a file that cannot be read."""
    file = "<text>"
    if isinstance(source, Path):
        if source.suffix in _BINARY or not os.path.isfile(source) or os.path.getsize(source) > MAX_TEXT_BYTES:
            return []
        try:
            source, file = source.read_bytes(), str(source)
        except OSError:
            return []
    if isinstance(source, bytes) and len(source) <= MAX_TEXT_BYTES:
        source = decode(source)
    return mlir.entries_of(source, file) if isinstance(source, str) and "IR Dump " in source else []
