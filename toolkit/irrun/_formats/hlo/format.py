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

    def to_text(self, program: Program) -> str:
        if program.entry is self._verbatim:
            return self._transcript.text
        return write(program, self._transcript, stand_ins=False)

    def for_compiler(self, program: Program) -> bytes:
        """XLA would fill `constant({...})` with other values at every parse."""
        return (write(program, self._transcript, stand_ins=True) if program.missing else self.to_text(program)).encode()
