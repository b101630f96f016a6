"""What an HLO program asks of its format."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..._graph.format import Located
from ..._graph.model import Function, Node, Value, native
from ..._graph.program import Program, arguments_of, derive
from ..._graph.types import abbreviate
from .. import amend
from ..base import BaseFormat, as_read, as_written
from ..coerce import converted
from ..entries import reread
from ..hollow import Hollow
from ..inputs import with_args
from ..jit.call import call_of, with_call
from .literals import HloHollow
from .syntax import CALLEES, Computation, Module
from .writer import Transcript, write

_NAMES = ("metadata", "origin", "original_value", *CALLEES)


class HloFormat(BaseFormat):
    """XLA's HLO text. `verbatim` is the entry function that the text stands for, if it needed no repair."""

    name = "hlo"
    title = "HLO"
    suffix = ".hlo"
    same_ops_as = "stablehlo"
    spreads_result = True

    def __init__(self, transcript: Transcript, verbatim: Function | None) -> None:
        self.transcript, self.verbatim = transcript, verbatim

    @property
    def source_text(self) -> str:
        return self.transcript.text

    @property
    def module(self) -> Module:
        """The syntax tree of the text that was read."""
        return self.transcript.module

    def locate(self, program: Program) -> Located:
        return as_read(program) if program.entry is self.verbatim else as_written(program)

    def hollow(self, program: Program, *, clean: bool) -> Hollow:
        return HloHollow(program, clean)

    def with_dtype(self, program: Program, old: str, new: str) -> Program:
        before, after = (re.sub("^i", "s", abbreviate(dtype)) for dtype in (old, new))
        text = re.sub(rf"\b{before}(?=\[)", after, self.for_compiler(program).decode())
        return with_args(reread(program, text.encode()), converted(arguments_of(program), old, new), None)

    def with_sizes(self, node: Node, size: Callable[[int], int]) -> Node:
        return amend.in_hlo(node, size)

    def spliced(self, program: Program, replacements: Mapping[str, Program]) -> Program:
        from .splicing import spliced

        return spliced(program, replacements)

    def entry_alone(self, program: Program) -> Program | None:
        holds_more = program.entry is self.verbatim and not program.missing and self.uncalled_names(program)
        alone = derive(program, format=HloFormat(self.transcript, None))
        return with_call(alone, call_of(program)) if holds_more else None

    def uncalled(self, program: Program) -> Iterator[Program]:
        from .reader import read

        return map(read(self.transcript.source).build, self.uncalled_names(program))

    def uncalled_names(self, program: Program) -> list[str]:
        called = {program.entry.name, *(region.name for node in program.entry.walk() for region in node.regions)}
        return [each.name for each in self.transcript.module.computations if each.name not in called]

    def file_facts(self, program: Program) -> dict[str, Any]:
        module, uncalled = self.module, set(self.uncalled_names(program))
        facts = {name: "".join(each.text.split()) for name, each in module.attributes.items()}
        for each in native(program.entry).instructions:
            if each.number >= 0:
                facts |= {f"{name} of parameter {each.number}": text for name, text in _attributes(each).items()}
        idle = sorted(
            _listing(each.parsed(), self.source_text) for each in module.computations if each.name in uncalled
        )
        return facts | {f"unused function {index}": each for index, each in enumerate(idle)}

    def spelled_types(self, value: Value) -> list[str]:
        shape = self.transcript.shapes.get(value.name)
        return list(spelled_types(shape)) if shape else []

    def to_text(self, program: Program) -> str:
        if program.entry is self.verbatim:
            return self.transcript.text
        return write(program, self.transcript, stand_ins=False)

    def for_compiler(self, program: Program) -> bytes:
        """The text with missing constants filled in. XLA would give them other values at every parse."""
        return (write(program, self.transcript, stand_ins=True) if program.missing else self.to_text(program)).encode()


def spelled_types(shape: Any) -> Iterator[str]:
    """The text of each array in a shape, without a layout that is the default."""
    if shape.items:
        yield from (text for item in shape.items for text in spelled_types(item))
    elif getattr(shape.type, "layout", None) or ":" in shape.text:
        yield "".join(shape.text.split())
    else:
        yield "".join(shape.text.partition("{")[0].split())


def _attributes(written: Any) -> dict[str, str]:
    return {name: "".join(each.text.split()) for name, each in written.attributes.items() if name not in _NAMES}


def _listing(computation: Computation, text: str) -> str:
    """A computation in one line, with its values numbered."""
    numbers = {each.name: str(index) for index, each in enumerate(computation.instructions)}
    return "; ".join(
        f"{each.shape.text if each.shape else ''} {each.opcode}"
        f"({', '.join(numbers.get(name, '') for name in each.operands) or text[slice(*each.arguments)]})"
        f"{_attributes(each) or ''}"
        for each in computation.instructions
    )
