"""Parse HLO text into records that keep their place in it, and decode their attributes. No name is resolved here."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from ..._graph.types import OpaqueType, TupleType
from ..._support.errors import ParseError
from ..._support.limits import MAX_NESTING, MAX_OPS
from ..source import CutShort, Source
from .shapes import ARRAY, Shape, array_shape

SPACE = r"(?:\s++|/\*(?:[^*/]++|\*(?!/)|/(?!\*))*+\*/|//[^\n]*+)*+"
NAME = r"%?([A-Za-z_0-9][\w.\-]*+)"
STRING = r'"(?:[^"\\]++|\\[\s\S])*+"'
_SPACE = re.compile(SPACE)
_STRING = re.compile(STRING)
_BRACKET = re.compile(r"""[{}()\[\]"]|/[*/]""")
_FLAT = re.compile(r'\{(?:[^{}()\[\]"\n/]++|"(?:[^"\\\n]++|\\.)*+")*+\}')
_ATOM = re.compile(r'[^\s,{}()\[\]"/]++')
_INSTRUCTION_LINE = re.compile(rf"\n[ \t]*+(?:ROOT )?{NAME} = \(*+[a-z]\w*+\[")
_CLOSERS = {"{": "}", "(": ")", "[": "]"}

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

_INTEGER = re.compile(r"-?[0-9]{1,20}")
_FLOAT = re.compile(r"-?(?:[0-9]++\.?[0-9]*+(?:[eE][+-]?[0-9]++)?|inf|nan)")
_LIST = re.compile(r"\{([\w\s,.%\-]*+)\}")
_COMMENT = re.compile(r"/\*[^*]*+\*/")
_BOUNDS = re.compile(r"\[([^\[\]]*+)\]")


class Scanner:
    def __init__(self, source: Source) -> None:
        self.source, self.text, self.at = source, source.text, 0
        self.end = len(self.text.rstrip())
        self._tuples: dict[str, Shape] = {}

    def fail(self, message: str, at: int | None = None) -> NoReturn:
        """Raise a parse error, or `CutShort` in a last line that does not close the module."""
        self.skip()
        at = self.at if at is None else at
        if at >= self.end:
            raise self.source.error(self.end, f"{message}, but the text ends", CutShort)
        is_cut = self.text.find("\n", at, self.end) < 0 and self.text[self.end - 1] != "}"
        raise self.source.error(at, message, CutShort if is_cut else ParseError)

    def skip(self) -> str:
        """Pass spaces and comments, and give the character that follows them."""
        space = _SPACE.match(self.text, self.at)
        assert space
        self.at = space.end()
        return self.text[self.at : self.at + 1]

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def take(self, mark: str) -> bool:
        self.skip()
        if found := self.text.startswith(mark, self.at):
            self.at += len(mark)
        return found

    def expect(self, mark: str, wanted: str = "") -> None:
        if not self.take(mark):
            self.fail(f"expected {wanted or repr(mark)}")

    def shape(self, depth: int = 0) -> Shape | None:
        first = self.skip()
        start = self.at
        if array := self.match(ARRAY):
            try:
                return array_shape(array[0])
            except ValueError as error:
                raise self.source.error(start, str(error)) from None
        if self.text.startswith("b(", start):  # A buffer, which only custom calls can use.
            self.at += 1
            self.brackets()
            return Shape(OpaqueType(self.text[start : self.at]), self.text[start : self.at])
        if first != "(":
            return None
        self.require_depth(depth)
        self.at += 1
        items: list[Shape] = []
        while not self.take(")"):
            if items:
                self.expect(",", "',' or ')'")
            items.append(self.shape(depth + 1) or self.fail("expected a shape"))
        text = self.text[start : self.at]
        if text not in self._tuples:  # One object, so that comparing a loop's state with itself costs nothing.
            self._tuples[text] = Shape(TupleType(tuple(item.type for item in items)), text, items=tuple(items))
        return self._tuples[text]

    def value(self, holds_modules: bool = False) -> None:
        """Pass an attribute's value: words, strings and brackets that touch each other."""
        self.skip()
        start = self.at
        while True:
            first = self.text[self.at : self.at + 1]
            if first in _CLOSERS:
                if not self.match(_FLAT):
                    self.brackets(holds_modules)
            elif first == '"':
                self.match(_STRING) or self._unclosed(self.at)
            elif self.text.startswith(("] {", ") {"), self.at - 1):  # A mesh, then its axes.
                self.at += 1
            elif not self.match(_ATOM):
                break
        if self.at == start:
            self.fail("expected a value")

    def brackets(self, holds_modules: bool = False) -> None:
        """Pass the bracket that is next, and all up to its partner."""
        start, stack = self.at, []
        while found := _BRACKET.search(self.text, self.at):
            mark, self.at = found[0], found.end()
            if mark in _CLOSERS:
                stack.append(_CLOSERS[mark])
                self.require_depth(len(stack) - 2)
            elif mark == '"':
                self.at -= 1
                self.match(_STRING) or self._unclosed(self.at)
            elif mark[0] == "/":
                closer = self.text.find("*/" if mark == "/*" else "\n", self.at)
                self.at = self.end if closer < 0 else closer + 1 + (mark == "/*")
            elif mark != stack.pop():
                raise self.source.error(found.start(), f"this {mark!r} does not match the bracket that is open")
            elif not stack:
                if not holds_modules and _INSTRUCTION_LINE.search(self.text, start, self.at):
                    break
                return
        self._unclosed(start)

    def require_depth(self, depth: int) -> None:
        if depth >= MAX_NESTING:
            raise self.source.error(self.at, f"nested more than {MAX_NESTING} deep, which is irrun's limit")

    def _unclosed(self, start: int) -> NoReturn:
        goes_on = _INSTRUCTION_LINE.search(self.text, start) or self.text.endswith("\n}", start, self.end)
        raise self.source.error(
            start, f"this {self.text[start]!r} is never closed", ParseError if goes_on else CutShort
        )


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
    except CutShort:
        module.is_cut_short = True
        if not any(computation.instructions for computation in module.computations):
            raise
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


def decode_attribute(key: str, text: str) -> Any:
    """An attribute's value, from its text. Raises `ValueError`, with a sentence for the user."""
    if _STRING.fullmatch(text):
        return unquote(text)
    if key in _FORMS and not (key == "padding" and text.isalpha()):
        read, example = _FORMS[key]
        try:
            return read(text)
        except ValueError:
            raise ValueError(f"expected a value such as {key}={example}") from None
    if items := _LIST.fullmatch(_COMMENT.sub("", text)):
        return tuple(map(_word, items[1].replace(",", " ").split()))
    return _word(text)


def names_in(text: str) -> list[str]:
    """The computations or instructions that an attribute lists."""
    return re.findall(NAME, _COMMENT.sub("", text))


def unquote(text: str) -> str:
    """The content of a string, which has C's escapes, with the bytes of UTF-8 in octal."""
    if "\\" not in text:
        return text[1:-1]
    valid = re.sub(r"""\\([0-3][0-7]{2}|x[0-9a-fA-F]{2}|[abfnrtv\\'"])|\\""", lambda m: m[0] * bool(m[1]), text[1:-1])
    return codecs.escape_decode(valid.encode(errors="replace"))[0].decode(errors="replace")


def _word(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return {"true": True, "false": False}.get(text, text.removeprefix("%"))


def _numbers(text: str, separator: str, least: int, defaults: tuple[int, ...]) -> tuple[int, ...]:
    numbers = tuple(map(int, text.split(separator)))
    if not least <= len(numbers) <= least + len(defaults):
        raise ValueError
    return numbers + defaults[len(numbers) - least :]


def _window(text: str) -> dict[str, tuple[Any, ...]]:
    if not (text.startswith("{") and text.endswith("}")):
        raise ValueError
    window: dict[str, tuple[Any, ...]] = {}
    for key, value in (entry.split("=") for entry in text[1:-1].split()):
        if key not in ("size", "stride", "pad", "lhs_dilate", "rhs_dilate", "rhs_reversal"):
            raise ValueError
        window[key] = tuple(_numbers(each, "_", 2, ()) if key == "pad" else int(each) for each in value.split("x"))
    return window


def _padding(text: str) -> tuple[tuple[int, ...], ...]:
    """(low, high, interior) for each dimension."""
    return tuple(_numbers(each, "_", 2, (0,)) for each in text.split("x"))


def _slice(text: str) -> tuple[tuple[int, ...], ...]:
    """(start, limit, stride) for each dimension."""
    if _BOUNDS.sub("", text).strip("{}, \n"):
        raise ValueError
    return tuple(_numbers(each, ":", 2, (1,)) for each in _BOUNDS.findall(text))


_FORMS: dict[str, tuple[Callable[[str], Any], str]] = {
    "window": (_window, "{size=3x3 stride=2x2 pad=1_1x1_1}"),
    "padding": (_padding, "0_1x2_2_1"),
    "slice": (_slice, "{[0:4], [1:5:2]}"),
}
