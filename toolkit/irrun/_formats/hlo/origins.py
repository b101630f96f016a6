"""Where an instruction came from, by its metadata."""

from __future__ import annotations

import re

from ..._graph.model import Origin
from ..source import Source
from .attributes import unquote
from .scanner import STRING
from .syntax import Instruction, Module

_FIELD = re.compile(rf"(?<!\w)(\w++)=({STRING}|[0-9]{{1,18}})")
_SCOPE_MARK = re.compile(r"[/()\[\]]")


class Origins:
    def __init__(self, source: Source, module: Module) -> None:
        self._source, self._tables = source, module.tables
        self._by_metadata: dict[str, Origin] = {"": Origin()}

    def of(self, instruction: Instruction) -> Origin:
        """The line of the user's code, or failing that the line of the HLO."""
        metadata = instruction.attributes["metadata"].text if "metadata" in instruction.attributes else ""
        if metadata not in self._by_metadata:
            self._by_metadata[metadata] = self._read(_fields(metadata))
        origin = self._by_metadata[metadata]
        if origin.file:
            return origin
        return Origin(origin.module, file=self._source.file, line=instruction.line)

    def _read(self, fields: dict[str, str]) -> Origin:
        file, line = fields.get("source_file", ""), fields.get("source_line", "")
        if not file:
            frame = _fields(self._row("StackFrames", fields.get("stack_frame_id", "")))
            location = _fields(self._row("FileLocations", frame.get("file_location_id", "")))
            file, line = unquote(self._row("FileNames", location.get("file_name_id", ""))), location.get("line", "")
        return Origin(_module_path(fields.get("op_name", "")), file=file, line=_number(line))

    def _row(self, table: str, key: str) -> str:
        return self._tables.get(table, {}).get(_number(key) or 0, "")


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,18}", text) else None


def _fields(text: str) -> dict[str, str]:
    return {key: unquote(value) if value[0] == '"' else value for key, value in _FIELD.findall(text)}


def _module_path(op_name: str) -> str:
    """`jit(f)/layer/jit(relu)/max` is in `layer.jit(relu)`: the last part is the op, the first the program."""
    scopes, depth, start = [], 0, 0
    for mark in _SCOPE_MARK.finditer(op_name):
        depth += (mark[0] in "([") - (mark[0] in ")]")
        if mark[0] == "/" and depth == 0:
            scopes.append(op_name[start : mark.start()])
            start = mark.end()
    if scopes and scopes[0].startswith(("jit(", "pjit(")):
        del scopes[0]
    return ".".join(scope.replace(".", "_") for scope in scopes if scope and scope != "jit(main)")
