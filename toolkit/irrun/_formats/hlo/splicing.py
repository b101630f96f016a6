"""Put other programs in place of some instructions, by patching the text and reading it again."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import count
from typing import cast

from ..._graph.model import Function, Node, native
from ..._graph.program import Program, derive, format_of
from ..._support.errors import IrrunError
from ..jit.call import call_of, with_call
from ..patching import Patch, Patched, Stems, for_twins, margin_at, placed
from ..source import Source
from .format import HloFormat
from .reader import read
from .syntax import CALLEES, NAME, Computation, Instruction
from .writer import Transcript, callees_first, write

_ROOT = re.compile(r"ROOT\s+\Z")
_INHERITED = ("sharding", "control-predecessors")  # By the instruction that gives the result.


def spliced(program: Program, replacements: Mapping[str, Program]) -> Program:
    again = _as_read(program)
    if again is not program:
        replacements = for_twins(replacements, program.entry, again.entry)
    source = _transcript(again).source
    stems = Stems(source.text)
    patches: list[Patch] = []
    for body, node in placed(again.entry, replacements):
        stem = stems.after(native(node).name)
        patches += _replaced(source.text, body, node, _as_read(replacements[node.name]), stem)
    return _read_as(program, Patched(source, patches))


def _transcript(program: Program) -> Transcript:
    return cast(HloFormat, format_of(program)).transcript


def _as_read(program: Program) -> Program:
    """The program with a text of its own that says all of it, and in which no instruction holds another."""
    transcript = _transcript(program)
    is_plain = not transcript.module.inline and all(each.stands_alone for each in transcript.instructions.values())
    if is_plain and program.entry is cast(HloFormat, format_of(program)).verbatim:
        return program
    return _read_as(program, Source(write(program, transcript, stand_ins=False)))


def _read_as(program: Program, source: Source) -> Program:
    document = read(source)
    again = document.build(document.entries[0])
    return with_call(derive(program, entry=again.entry, constants={}, format=format_of(again)), call_of(program))


def _replaced(text: str, body: Function, node: Node, new: Program, stem: str) -> Iterator[Patch]:
    old: Instruction = native(node)
    if len(old.operands) != len(new.entry.inputs):
        raise IrrunError(f"What is to replace {node.describe()} has another number of operands.")
    sigil = "%" * (text[old.start] == "%")
    copy = _Copy(new, sigil + stem)
    for value, operand in zip(new.entry.inputs, old.operands, strict=True):
        copy.names[value.name] = sigil + operand
    root = _root_of(native(new.entry))
    metadata = _attributes(old, "metadata")
    lines = [copy.line(native(each), metadata) for each in new.nodes if native(each) is not root]
    call = f"copy({copy.name(root.name)})" if root.number >= 0 else copy.call(root, _attributes(old, *_INHERITED))
    shape = old.shape or root.shape  # It has the layout that the users expect.
    marker = _ROOT.search(text, text.rfind("\n", 0, old.start) + 1, old.start)
    head = f"{marker[0] if marker else ''}{sigil}{old.name} = {f'{shape.text} ' if shape else ''}"
    lines.append(head + call + metadata * ("metadata" not in root.attributes))
    yield Patch(marker.start() if marker else old.start, old.end, margin_at(text, old.start).join(lines))
    if computations := "".join(f"{copy.computation(each)}\n\n" for each in callees_first(new.entry)[:-1]):
        yield Patch(native(body).start, native(body).start, computations)


def _root_of(computation: Computation) -> Instruction:
    return computation.root or computation.instructions[-1]


def _attributes(instruction: Instruction, *keys: str) -> str:
    return "".join(f", {key}={each.text}" for key, each in instruction.attributes.items() if key in keys)


class _Copy:
    """The text of a program's instructions for use in another file, with names that begin with `stem`."""

    def __init__(self, program: Program, stem: str) -> None:
        self.names: dict[str, str] = {}
        self._text, self._stem, self._numbers = _transcript(program).text, stem, count()

    def name(self, name: str) -> str:
        if name not in self.names:
            self.names[name] = f"{self._stem}{next(self._numbers)}"
        return self.names[name]

    def line(self, instruction: Instruction, metadata: str = "") -> str:
        shape = f"{instruction.shape.text} " if instruction.shape else ""
        metadata *= "metadata" not in instruction.attributes
        return f"{self.name(instruction.name)} = {shape}{self.call(instruction)}{metadata}"

    def call(self, instruction: Instruction, inherited: str = "") -> str:
        """Its text from the opcode on."""
        arguments = ", ".join(map(self.name, instruction.operands)) or self._text[slice(*instruction.arguments)]
        texts = {key: each.text for key, each in instruction.attributes.items() if f", {key}=" not in inherited}
        texts.pop("control-predecessors", None)
        for key in texts.keys() & CALLEES:
            texts[key] = re.sub(NAME, lambda found: f"{self._stem}.{found[1]}", texts[key])
        attributes = "".join(f", {key}={text}" for key, text in texts.items())
        return f"{instruction.opcode}({arguments}){attributes}{inherited}"

    def computation(self, function: Function) -> str:
        self.names = {}
        source: Computation = native(function)
        parameters = [each for each in source.instructions if each.number >= 0]
        instructions = [*parameters, *map(native, function.nodes)]
        lines = (f"  {'ROOT ' * (each is _root_of(source))}{self.line(each)}\n" for each in instructions)
        return f"{self._stem}.{source.name} {{\n{''.join(lines)}}}"
