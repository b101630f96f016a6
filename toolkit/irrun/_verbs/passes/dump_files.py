"""Tell saved dumps from other sources."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ..._formats import parts
from ..._formats.text.decode import decode
from ..._support.limits import MAX_TEXT_BYTES
from .mlir_log import Entry, entries_of
from .xla_dump import Module, modules_in

_BINARY = (".onnx", ".pt2", ".tflite", ".mlirbc")


def saved_dumps(source: Any) -> tuple[list[Module], list[Entry]]:
    """The modules of an XLA dump folder, and the entries of an MLIR log. At most one of the two has any."""
    if isinstance(source, os.PathLike) or (isinstance(source, str) and not parts.is_text(source)):
        source = Path(os.path.expanduser(source))
        if os.path.isdir(source):
            return modules_in(source), []
    return [], _log(source)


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
