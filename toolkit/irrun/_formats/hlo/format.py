"""What an HLO program asks of its format."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any

from ..._graph.format import Located
from ..._graph.model import Function, Node, Value
from ..._graph.program import Program, arguments_of, derive
from ..._graph.types import abbreviate
from .. import amend
from ..base import BaseFormat
from ..coerce import converted
from ..entries import reread
from ..hollow.base import Hollow
from ..inputs import with_args
from ..located import as_read, as_written
from . import facts
from .syntax import Module
from .writer import Transcript, write


class HloFormat(BaseFormat):
    """XLA's HLO text. `verbatim` is the entry function that the text stands for, if it needed no repair."""

    name = "hlo"
    title = "HLO"
    suffix = ".hlo"
    same_ops_as = "stablehlo"
    spreads_result = True

    def __init__(self, transcript: Transcript, verbatim: Function | None) -> None:
        self._transcript, self._verbatim = transcript, verbatim

    @property
    def source_text(self) -> str:
        return self._transcript.text

    @property
    def module(self) -> Module:
        """The syntax tree of the text that was read."""
        return self._transcript.module

    def locate(self, program: Program) -> Located:
        return as_read(program) if program.entry is self._verbatim else as_written(program)

    def hollow(self, program: Program, *, clean: bool) -> Hollow:
        from .hollow import HloHollow

        return HloHollow(program, clean)

    def with_dtype(self, program: Program, old: str, new: str) -> Program:
        before, after = (re.sub("^i", "s", abbreviate(dtype)) for dtype in (old, new))
        text = re.sub(rf"\b{before}(?=\[)", after, self.for_compiler(program).decode())
        return with_args(reread(program, text.encode()), converted(arguments_of(program), old, new), None)

    def with_sizes(self, node: Node, size: Callable[[int], int]) -> Node:
        return amend.in_hlo(node, size)

    def entry_alone(self, program: Program) -> Program | None:
        holds_more = program.entry is self._verbatim and not program.missing and self.uncalled_names(program)
        return derive(program, format=HloFormat(self._transcript, None)) if holds_more else None

    def uncalled(self, program: Program) -> Iterator[Program]:
        from .reader import read

        return map(read(self._transcript.source).build, self.uncalled_names(program))

    def uncalled_names(self, program: Program) -> list[str]:
        called = {program.entry.name, *(region.name for node in program.entry.walk() for region in node.regions)}
        return [each.name for each in self._transcript.module.computations if each.name not in called]

    def file_facts(self, program: Program) -> dict[str, Any]:
        return facts.file_facts(program, self._transcript, set(self.uncalled_names(program)))

    def spelled_types(self, value: Value) -> list[str]:
        shape = self._transcript.shapes.get(value.name)
        return list(facts.spelled_types(shape)) if shape else []

    def to_text(self, program: Program) -> str:
        if program.entry is self._verbatim:
            return self._transcript.text
        return write(program, self._transcript, stand_ins=False)

    def for_compiler(self, program: Program) -> bytes:
        """The text with missing constants filled in. XLA would give them other values at every parse."""
        return (write(program, self._transcript, stand_ins=True) if program.missing else self.to_text(program)).encode()
