"""Parse HLO text into records that keep their place in it. Nothing is resolved or checked here."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._support.limits import MAX_OPS
from ..source import Source
from .scanner import NAME, SPACE, STRING, CutShort, Scanner
from .shapes import Shape

# The attributes that name computations, in the order of a node's regions.
CALLEES = (
    *("to_apply", "calls", "condition", "body", "select", "scatter"),
    *("true_computation", "false_computation", "branch_computations", "called_computations"),
)
_MODULE = re.compile(r"HloModule\b[ \t]*+([^\s,]*+)")
_TABLE = re.compile(r"(FileNames|FunctionNames|FileLocations|StackFrames)[ \t]*+(?=\n|\Z)")
_ROW = re.compile(rf"\s*+([0-9]{{1,18}}) ({STRING}|\{{[^{{}}\n]*+\}})")
_COMPUTATION = re.compile(rf"(ENTRY\s++)?{NAME}")
_ASSIGNMENT = re.compile(rf"(ROOT\s++)?{NAME}\s*+=")
_OPCODE = re.compile(rf"{SPACE}([a-z][\w\-]*+)\s*+\(")
_NESTED = re.compile(rf"{SPACE}(?=[a-z][\w\-]*+\()")
_OPERAND = re.compile(rf"{SPACE}{NAME}")
_BARE_OPERAND = re.compile(rf"{SPACE}{NAME}(?=[,)])")
_KEY = re.compile(rf"{SPACE},{SPACE}([A-Za-z_][\w.\-]*+)\s*+=\s*+")
_COMMA = re.compile(rf"{SPACE},")
_NUMBER = re.compile(r"\s*+([0-9]{1,18})\s*+\)")
_INLINE = re.compile(rf"\{{(?={SPACE}(?:ROOT\s++)?{NAME}\s*+=)")
_GAP = re.compile(r"(?:\.\.\.|…|\[\.\.\.\])[^\n]*+")
_CLOSER_LINE = re.compile(r"\}(?=[ \t]*+(?:\n|\Z))")


class Use(NamedTuple):
    name: str
    shape: Shape | None
    at: int


class Attribute(NamedTuple):
    text: str
    at: int


@dataclass(slots=True, eq=False)
class Instruction:
    """One instruction as it was written.

    `start:end` is its text from the name on; `arguments` is the part of that within the opcode's brackets.
    """

    name: str
    shape: Shape | None
    opcode: str
    start: int
    line: int
    end: int = 0
    arguments: tuple[int, int] = (0, 0)
    operands: list[Use] = field(default_factory=list)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    number: int = -1  # Of a parameter.
    stands_alone: bool = True  # Whether its text neither holds another instruction nor lies within one.


@dataclass(eq=False)
class Computation:
    name: str
    start: int
    end: int = 0
    instructions: list[Instruction] = field(default_factory=list)
    root: Instruction | None = None
    signature: tuple[list[Shape], Shape] | None = None
    attributes: dict[str, Attribute] = field(default_factory=dict)
    is_entry: bool = False
    is_whole: bool = False  # Both of its braces are there, and nothing between them was left out.


@dataclass
class Module:
    name: str = ""
    attributes: dict[str, Attribute] = field(default_factory=dict)
    tables: dict[str, dict[int, str]] = field(default_factory=dict)
    computations: list[Computation] = field(default_factory=list)
    is_excerpt: bool = False
    is_cut_short: bool = False


def parse(source: Source) -> Module:
    parser = _Parser(source)
    module = parser.module
    try:
        parser.read_module()
    except CutShort as cut:
        module.is_cut_short = True
        if not any(computation.instructions for computation in module.computations):
            raise cut.error from None
    module.computations = [computation for computation in module.computations if computation.instructions]
    if not module.computations:
        raise source.error(parser.end, "expected a computation, but the text ends")
    return module


class _Parser(Scanner):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.module = Module()
        self._count = 0

    def read_module(self) -> None:
        """module := ['HloModule' name attributes] (table | computation | instruction | '...')*"""
        module, loose = self.module, None
        self.skip()
        if header := self.match(_MODULE):
            module.name = header[1].rstrip(":")
            module.attributes = self._attributes(holds_modules=True)
        while self.skip():
            if table := self.match(_TABLE):
                rows = module.tables.setdefault(table[1], {})
                while row := self.match(_ROW):
                    rows[int(row[1])] = row[2]
            elif self.match(_GAP):
                module.is_excerpt = True
            elif _ASSIGNMENT.match(self.text, self.at):
                if loose is None:
                    loose, module.is_excerpt = Computation(f"excerpt.{len(module.computations)}", self.at), True
                    module.computations.append(loose)
                self._statement(loose, 0)
            elif loose and self.match(_CLOSER_LINE):
                loose = None
            else:
                self._computation()
                loose = None

    def _computation(self) -> None:
        """computation := ['ENTRY'] name ['(' (name ':' shape),* ')' '->' shape] '{' instruction* '}' attributes"""
        head = self.match(_COMPUTATION) or self.fail("expected a computation")
        computation = Computation(head[2], head.start(), is_entry=bool(head[1]))
        if self.take("("):
            parameters: list[Shape] = []
            while not self.take(")"):
                if parameters:
                    self.expect(",", "',' or ')'")
                self.match(_OPERAND) or self.fail("expected a parameter's name")
                self.expect(":")
                parameters.append(self.shape() or self.fail("expected a shape"))
            self.expect("->")
            computation.signature = parameters, self.shape() or self.fail("expected a shape")
        self.expect("{")
        self.module.computations.append(computation)
        self._body(computation, 0)
        computation.attributes = self._attributes()
        computation.end = self.at

    def _body(self, computation: Computation, depth: int) -> None:
        has_gaps = False
        while (first := self.skip()) != "}":
            if first in ".…[" and self.match(_GAP):
                has_gaps = self.module.is_excerpt = True
            else:
                self._statement(computation, depth, is_enclosed=True)
        if not computation.instructions and not has_gaps:
            raise self.source.error(self.at, "a computation needs at least one instruction")
        self.at += 1
        computation.is_whole = not has_gaps

    def _statement(self, computation: Computation, depth: int, is_enclosed: bool = False) -> None:
        """statement := ['ROOT'] name '=' [shape] operation"""
        head = self.match(_ASSIGNMENT) or self.fail("expected an instruction, such as `x = f32[] parameter(0)`")
        read: list[Instruction] = []
        start = head.end(1) if head[1] else head.start()
        instruction = self._operation(head[2], self.shape(), start, read, depth, is_nested=False)
        if is_enclosed and self.at >= self.end and "\n" not in self.text[self.at :]:
            self.fail("expected '}'")  # More attributes, or more of the last one, may have followed.
        if head[1]:
            if computation.root:
                raise self.source.error(head.start(), f"{computation.root.name} is already the ROOT")
            computation.root = instruction
        computation.instructions += read

    def _operation(
        self, name: str, shape: Shape | None, start: int, read: list[Instruction], depth: int, is_nested: bool
    ) -> Instruction:
        """operation := opcode '(' (number | literal | ([shape] (name | operation)),*) ')' attributes"""
        self.require_depth(depth)
        self._count += 1
        if self._count > MAX_OPS:
            raise self.source.error(start, f"over {MAX_OPS:,} instructions, which is irrun's limit")
        opcode = self.match(_OPCODE) or self.fail(f"expected {'an opcode' if shape else 'a shape'}, then '('")
        instruction = Instruction(name, shape, opcode[1], start, self.source.line_at(start), stands_alone=not is_nested)
        if opcode[1] == "parameter":
            instruction.number = int((self.match(_NUMBER) or self.fail("expected the parameter's number"))[1])
        elif opcode[1] == "constant":
            self.at -= 1
            self.brackets()
        else:
            while not self.take(")"):
                if instruction.operands:
                    self.expect(",", "',' or ')'")
                instruction.operands.append(self._operand(instruction, read, depth))
        instruction.arguments = opcode.end(), self.at - 1
        computations = len(self.module.computations)
        instruction.attributes = self._attributes(depth=depth)
        instruction.end = self.at
        if not is_nested and self.match(_COMMA):
            self.fail("expected an attribute, such as `dimensions={0}`")
        if len(self.module.computations) > computations:  # It holds one inline.
            instruction.stands_alone = False
        read.append(instruction)
        return instruction

    def _operand(self, user: Instruction, read: list[Instruction], depth: int) -> Use:
        if bare := self.match(_BARE_OPERAND):
            return Use(bare[1], None, bare.start(1))
        shape = self.shape()
        if self.match(_NESTED):
            user.stands_alone = False
            nested = self._operation(f"nested.{self.at}", shape, self.at, read, depth + 1, is_nested=True)
            return Use(nested.name, None, nested.start)
        name = self.match(_OPERAND) or self.fail("expected an operand")
        return Use(name[1], shape, name.start(1))

    def _attributes(self, holds_modules: bool = False, depth: int = 0) -> dict[str, Attribute]:
        """attributes := (',' name '=' value)*"""
        attributes = {}
        while key := self.match(_KEY):
            start = self.at
            if key[1] in CALLEES and self.match(_INLINE):
                inline = Computation(f"inline.{start}", start)
                self._body(inline, depth + 1)
                self.module.computations.insert(-1, inline)
                attributes[key[1]] = Attribute(inline.name, start)
                continue
            if key[1] == "literal" and self.text[start : start + 1] != "(":
                self.shape()
            self.value(holds_modules)
            attributes[key[1]] = Attribute(self.text[start : self.at], start)
        return attributes
