"""HLO apart from the values of its constants."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._graph.program import Program, format_of
from ..._support.errors import IrrunError
from ..._support.redact import without_metadata
from ..hollow.base import Span, Tensor, TextHollow, cleaned, without
from ..source import Source
from . import literals, scanner, syntax

_TABLE = re.compile(r"^(?:FileNames|FunctionNames|FileLocations|StackFrames)[ \t]*+(?:\n\s*+\d++ .*+)*+", re.MULTILINE)


class HloHollow(TextHollow):
    def __init__(self, program: Program, clean: bool) -> None:
        text = format_of(program).for_compiler(program).decode()
        if clean:
            text = without(r"//[^\n]*+|/\*[\s\S]*?\*/", scanner.STRING, text)
            text = cleaned(_TABLE.sub("", without_metadata(text)), scanner.STRING)
        source = Source(text)
        instructions = (each for computation in syntax.parse(source).computations for each in computation.instructions)
        spans = [span for each in instructions if each.opcode == "constant" for span in self._literals(source, each)]
        super().__init__(program, text, sorted(spans, key=lambda span: span[0]))

    def spell(self, tensor: Tensor, array: np.ndarray) -> str:
        return literals.spell_literal(array)

    def _literals(self, source: Source, instruction: syntax.Instruction) -> Iterator[Span]:
        reader = scanner.Scanner(source)
        reader.at = instruction.arguments[0]

        def within(type: Any) -> Iterator[Span]:
            if hasattr(type, "items"):
                reader.expect("(")
                for item in type.items:
                    yield from within(item)
                    reader.take(",")
                reader.expect(")")
                return
            reader.skip()
            start, constant = reader.at, literals.read_literal(reader, type, "")
            if constant is not None:
                yield start, reader.at, Tensor(instruction.name, constant.array, spelling="literal")

        try:
            yield from within(instruction.shape.type if instruction.shape else None)
        except (IrrunError, scanner.CutShort):
            self.remains = "the constants that irrun cannot read"
