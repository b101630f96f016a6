"""What an HLO program asks of its format."""

from __future__ import annotations

from ..._graph.model import Function
from ..._graph.program import Program
from ..base import BaseFormat
from .writer import Transcript, write


class HloFormat(BaseFormat):
    """`verbatim` is the entry function that the text stands for as it is, if it needed no repair."""

    name = "hlo"

    def __init__(self, transcript: Transcript, verbatim: Function | None) -> None:
        self._transcript, self._verbatim = transcript, verbatim

    def alone(self) -> HloFormat:
        """The same format, but that writes only what the entry calls, even where nothing has been cut."""
        return HloFormat(self._transcript, None)

    def holds_more(self, program: Program) -> bool:
        """Whether a compiler gets other computations with the program."""
        return program.entry is self._verbatim and not program.missing and bool(self.uncalled(program))

    def uncalled(self, program: Program) -> list[str]:
        called = {program.entry.name, *(region.name for node in program.entry.walk() for region in node.regions)}
        return [each.name for each in self._transcript.module.computations if each.name not in called]

    def to_text(self, program: Program) -> str:
        if program.entry is self._verbatim:
            return self._transcript.text
        return write(program, self._transcript, stand_ins=False)

    def for_compiler(self, program: Program) -> bytes:
        """XLA would fill `constant({...})` with other values at every parse."""
        return (write(program, self._transcript, stand_ins=True) if program.missing else self.to_text(program)).encode()
