"""Split a text into the sections that a reader takes one at a time."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from ..source import Source
from .decode import STRING, plain
from .dumps import Dump, dump_header

_NAME = rf"({STRING}|[\w$.-]++)"
_FUNCTIONS = {
    "mlir": re.compile(rf"func (?:(public|private|nested) )?@{_NAME}|sym_name = ()({STRING})"),
}


@dataclass(frozen=True, eq=False)
class Section:
    source: Source
    language: str
    dump: Dump | None = None
    whole: bool = True

    @cached_property
    def functions(self) -> dict[str, bool]:
        found = _FUNCTIONS["mlir"].findall(self.source.text)
        return {(a or b).strip('"'): visibility != "private" for visibility, a, _, b in found}

    def answers_to(self, name: str) -> bool:
        return self.dump is not None and name in (self.dump.name, self.dump.argument, self.dump.title)


def sections(text: str, file: str) -> list[Section]:
    found, line, dump = [], 1, None
    for index, piece in enumerate(re.split(r"(?m)^(// -----.*)$", plain(text))):
        if index % 2:
            dump = dump_header(piece)
        elif re.search(r"(?m)^[ \t]*[^/\s].*[{=]", piece):
            language = (
                "hlo" if re.search("HloModule|ENTRY ", piece) else "onnx" if "ir_version:" in piece[:999] else "mlir"
            )
            found.append(Section(Source(piece, file, line, dump.title if dump else ""), language, dump))
        line += piece.count("\n")
    return found
