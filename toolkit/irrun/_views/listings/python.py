"""The user's Python behind a program.

A model file may name any path as its source. So a path is only compared with the modules and notebook cells that this
process has already run, and no other file is touched, unless the user asks for that very file.
"""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
import tokenize
from collections.abc import Sequence
from pathlib import PurePath

from ..._graph.model import Node
from ..._graph.program import Program
from ..._support.errors import IrrunError, summarize
from .listing import Listing, Text

_MOST_BYTES = 8 << 20
_NOT_LOADED = "Only recorded lines: this file is not loaded here."


def python_files(program: Program) -> dict[str, list[Node]]:
    """The nodes of each file or cell. Without a location, an op's origin is its line of IR, which is left out."""
    files: dict[str, list[Node]] = {}
    for node in program.entry.walk():
        origin = node.origin
        if origin.line and (origin.cell or origin.file.endswith(".py") or origin.file.startswith("<ipython-input")):
            files.setdefault(origin.file, []).append(node)
    return files


def title_of(file: str, nodes: Sequence[Node]) -> str:
    return nodes[0].origin.cell or cell_label(file) or PurePath(file).name


def _may_be_opened(file: str) -> bool:
    """Not a network path, which some systems hand the user's credentials to."""
    return file.endswith(".py") and not file.startswith(("//", "\\\\", "/\\", "\\/", "<"))


def python_listing(file: str, nodes: Sequence[Node], *, asked_for: bool = False) -> tuple[Listing, bool]:
    """The whole file, or else the lines that the program recorded; and whether asking for the file may give more."""
    title, note = title_of(file, nodes), _NOT_LOADED
    lines = _cell(file)
    if lines is None and _may_be_opened(file) and (asked_for or _is_loaded(file)):
        try:
            lines = _read(file)
        except IrrunError:
            if asked_for:
                raise
            note = "Only recorded lines: the file cannot be read."
    if lines is not None:
        places = {(node.origin.line or 0, node.origin.code.strip()) for node in nodes}
        if all(0 < line <= len(lines) and code in lines[line - 1] for line, code in places):
            spans = {node: range(node.origin.line - 1, node.origin.line) for node in nodes if node.origin.line}
            return Listing(title, Text("".join(lines)), spans), False
        note = "Only recorded lines: the file has changed since."
    codes = {node.origin.line or 0: node.origin.code.partition("\n")[0] for node in nodes}
    rows = {line: row for row, line in enumerate(sorted(codes))}
    text = Text("\n".join(codes[line] or "# The code of this line was not recorded." for line in rows))
    spans = {node: range(row := rows[node.origin.line or 0], row + 1) for node in nodes}
    return Listing(title, text, spans, list(rows), note), note == _NOT_LOADED and _may_be_opened(file)


def _cell(file: str) -> list[str] | None:
    """IPython keeps its cells in `linecache`, without a time of modification."""
    entry = linecache.cache.get(file, ())
    return list(entry[2]) if len(entry) == 4 and entry[1] is None else None


def cell_label(file: str) -> str:
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    label = file and shell and shell.compile.format_code_name(file)
    return label[1] if label else ""


def _is_loaded(file: str) -> bool:
    for module in list(sys.modules.values()):
        with contextlib.suppress(AttributeError):  # A plain look at a lazy module would import it.
            if object.__getattribute__(module, "__dict__").get("__file__") == file:
                return True
    return False


def _read(file: str) -> list[str]:
    try:
        if not os.path.isfile(file) or os.path.getsize(file) > _MOST_BYTES:
            raise IrrunError(f"Cannot show {file}: there is no such file here, or it is over {_MOST_BYTES >> 20} MB.")
        with tokenize.open(file) as stream:
            return stream.readlines()
    except (OSError, SyntaxError, ValueError) as error:
        raise IrrunError(f"Cannot show {file}: {summarize(error)}") from error
