"""Parse HLO text into records that keep their place in it, and decode their attributes. No name is resolved here."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, NoReturn

from ..._graph.types import OpaqueType, TupleType
from ..._support.errors import ParseError
from ..._support.limits import MAX_NESTING, MAX_OPS
from ..source import PARSING, CutShort, Source
from .shapes import ARRAY, Shape, array_shape

SPACE = r"(?:\s++|/\*(?:[^*/]++|\*(?!/)|/(?!\*))*+\*/|//[^\n]*+)*+"
NAME = r"%?([A-Za-z_0-9][\w.\-]*+)"
STRING = r'"(?:[^"\\]++|\\[\s\S])*+"'
_SPACE = re.compile(SPACE)
_NAME = re.compile(NAME)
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
_NAMES = r"%?[A-Za-z_0-9][A-Za-z_0-9.\-]*+(?:(?=\))|(?:, %?[A-Za-z_0-9][A-Za-z_0-9.\-]*+)++)"
_SHAPE = r"[a-z][^ \n]++|\((?:[^()\n]++|\([^()\n]*+\))*+\)"
_ENDING = r"[^\n]*+(?=\n[ \t]*+[}%\w])"  # The rest of a line, after which the instruction cannot go on.
_LONGEST_ENDING = 4000  # A whole module may be on one line.
_REST = re.compile(_ENDING)
_KIND = re.compile(rf" ((?:{_SHAPE}) [^(\n]++\()")
# An instruction on a line of its own, whose operands are only names.
_LINE = re.compile(rf"(\n *+(?:ROOT |))(%?(\w[\w.\-]*+) = ((?:{_SHAPE}) [^(\n]++\())({_NAMES})\)({_ENDING})", re.ASCII)
# The rest of a computation after its name, where each line is an instruction.
_BODY = re.compile(r"(?: \([^\n]{0,20000}+(?<= \{)| \{)(?:\n[ \t]++(?:ROOT )?%?[\w.\-]++ = [^\n]*+)++\n[ \t]*+\}")
# An operand, a parameter and an attribute as XLA prints them, each in one match.
_ITEM = r"(?:(?<=\()|(?<!\(), )(?:/\*index=\d++\*/)?"
_PLAIN_OPERAND = re.compile(rf"{_ITEM}(?:({ARRAY.pattern}) )?{NAME}(?=[,)])")
_PLAIN_PARAMETER = re.compile(rf"{_ITEM}%?[A-Za-z_0-9][\w.\-]*+: ({ARRAY.pattern})(?=[,)])")
_PLAIN_ATTRIBUTE = re.compile(
    rf", (?!literal=)(?!(?:{'|'.join(CALLEES)})=\{{)([A-Za-z_][\w.\-]*+)=({_FLAT.pattern}|{_ATOM.pattern})(?=[,\n])"
)
_NESTED = re.compile(rf"{SPACE}(?=[a-z][\w\-]*+\()")
_OPERAND = re.compile(rf"{SPACE}{NAME}")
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
        next = self.text[self.at : self.at + 1]
        if next != "/" and not next.isspace():
            return next
        self.match(_SPACE)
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
            return self.array(array, 0)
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

    def array(self, found: re.Match[str], group: int) -> Shape:
        try:
            return array_shape(found[group])
        except ValueError as error:
            raise self.source.error(found.start(group), str(error)) from None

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


class Attribute(NamedTuple):
    """`at` is counted from where the first attribute of its owner starts, so that lines that end alike share it."""

    text: str
    at: int


@dataclass(slots=True, eq=False)
class Instruction:
    """One instruction as it was written.

    `start:end` is its text from the name on; `arguments` is the part of that within the opcode's brackets.
    `operand_shapes` has the shape that each operand is written with, by its position.
    """

    name: str
    shape: Shape | None
    opcode: str
    start: int
    end: int
    opened: int
    closed: int
    operands: Sequence[str]
    attributes: dict[str, Attribute]
    number: int = -1  # Of a parameter.
    stands_alone: bool = True  # Whether its text neither holds another instruction nor lies within one.
    operand_shapes: dict[int, Shape] | None = None

    @property
    def arguments(self) -> tuple[int, int]:
        return self.opened, self.closed

    def place_of(self, key: str) -> int:
        """The offset of an attribute's value."""
        return self.closed + 1 + self.attributes[key].at


@dataclass(eq=False)
class Computation:
    """Until it is `parsed`, one that was passed over has only its name, its place and its attributes."""

    name: str
    start: int
    end: int = 0
    instructions: list[Instruction] = field(default_factory=list)
    root: Instruction | None = None
    signature: tuple[list[Shape], Shape] | None = None
    attributes: dict[str, Attribute] = field(default_factory=dict)
    is_entry: bool = False
    is_whole: bool = False  # Both of its braces are there, and nothing between them was left out.
    parse: Callable[[Computation], None] | None = None

    def parsed(self) -> Computation:
        with PARSING:
            if self.parse:
                self.parse(self)
                self.parse = None
        return self


@dataclass
class Module:
    name: str = ""
    attributes: dict[str, Attribute] = field(default_factory=dict)
    tables: dict[str, dict[int, str]] = field(default_factory=dict)
    computations: list[Computation] = field(default_factory=list)
    inline: dict[str, Computation] = field(default_factory=dict)  # Those that are written within an instruction.
    is_excerpt: bool = False
    is_cut_short: bool = False


def parse(source: Source, defers: bool = False) -> Module:
    """If it `defers`, it passes over the computations other than the ENTRY until they are `parsed`."""
    parser = _Parser(source, defers)
    module = parser.module
    try:
        parser.read_module()
    except CutShort:
        module.is_cut_short = True
        if not any(each.instructions or each.parse for each in module.computations):
            raise
    module.computations = [each for each in module.computations if each.instructions or each.parse]
    if not module.computations:
        raise source.error(parser.end, "expected a computation, but the text ends")
    return module


class _Parser(Scanner):
    def __init__(self, source: Source, defers: bool) -> None:
        super().__init__(source)
        self.module, self._defers = Module(), defers
        self._count = 0
        # What has been read from each such text. Most instructions have the same ones as an earlier instruction.
        self._kinds: dict[str, tuple[Shape | None, str]] = {}
        self._endings: dict[str, dict[str, Attribute]] = {}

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
        body = _BODY.match(self.text, self.at) if self._defers and not computation.is_entry else None
        if body and self.text.count("{", *body.span()) == self.text.count("}", *body.span()):
            computation.parse, self.at = partial(self._passed_over, *body.span()), body.end()
            self.module.computations.append(computation)
        else:
            self._signature(computation)
            self.module.computations.append(computation)
            self._body(computation, 0)
        computation.attributes = self._attributes()
        computation.end = self.at

    def _passed_over(self, start: int, end: int, computation: Computation) -> None:
        self.at, count = start, self._count
        computation.instructions, computation.root = [], None
        try:
            self._signature(computation)
            self._body(computation, 0)
            if self.at != end:
                raise self.source.error(self.at - 1, "this '}' does not match the bracket that is open")
        except BaseException:
            self._count = count  # It may be asked for again.
            raise

    def _signature(self, computation: Computation) -> None:
        """Up to the brace that opens its body."""
        if self.take("("):
            parameters: list[Shape] = []
            while True:
                if plain := self.match(_PLAIN_PARAMETER):
                    parameters.append(self.array(plain, 1))
                    continue
                if self.take(")"):
                    break
                if parameters:
                    self.expect(",", "',' or ')'")
                self.match(_OPERAND) or self.fail("expected a parameter's name")
                self.expect(":")
                parameters.append(self.shape() or self.fail("expected a shape"))
            self.expect("->")
            computation.signature = parameters, self.shape() or self.fail("expected a shape")
        self.expect("{")

    def _body(self, computation: Computation, depth: int) -> None:
        has_gaps = False
        while True:
            self._repeats(computation)
            if (first := self.skip()) == "}":
                break
            if first in ".…[" and self.match(_GAP):
                has_gaps = self.module.is_excerpt = True
            else:
                self._statement(computation, depth, is_enclosed=True)
        if not computation.instructions and not has_gaps:
            raise self.source.error(self.at, "a computation needs at least one instruction")
        self.at += 1
        computation.is_whole = not has_gaps

    def _repeats(self, computation: Computation) -> None:
        """The lines here that differ from earlier ones only in their names: those need no parsing."""
        text, at, kinds, endings = self.text, self.at, self._kinds, self._endings
        while (line := _LINE.match(text, at)) and self._count < MAX_OPS:
            margin, head, name, kind, names, ending = line.groups()
            if (known := kinds.get(kind)) is None:
                break
            if (attributes := endings.get(ending)) is None and (attributes := self._ending(line)) is None:
                break
            (shape, opcode), number, start = known, -1, at + len(margin)
            operands: Sequence[str] = ()
            if opcode == "parameter":
                if not names.isdigit() or len(names) > 18:
                    break
                number = int(names)
            elif opcode != "constant":
                operands = tuple(names.replace("%", "").split(", "))
            opened = start + len(head)
            each = Instruction(
                name, shape, opcode, start, line.end(), opened, opened + len(names), operands, attributes, number
            )
            if "R" in margin:
                if computation.root:
                    break
                computation.root = each
            computation.instructions.append(each)
            self._count += 1
            at = each.end
        self.at = at

    def _ending(self, line: re.Match[str]) -> dict[str, Attribute] | None:
        """The attributes with which a line ends, if they are all plain."""
        self.at = line.start(6)
        attributes = self._plain_attributes(self.at)
        if self.at != line.end():
            return None
        self._endings[line[6]] = attributes
        return attributes

    def _plain_attributes(self, first: int) -> dict[str, Attribute]:
        attributes = {}
        while plain := _PLAIN_ATTRIBUTE.match(self.text, self.at):
            attributes[plain[1]], self.at = Attribute(plain[2], plain.start(2) - first), plain.end()
        return attributes

    def _statement(self, computation: Computation, depth: int, is_enclosed: bool = False) -> None:
        """statement := ['ROOT'] name '=' [shape] operation"""
        head = self.match(_ASSIGNMENT) or self.fail("expected an instruction, such as `x = f32[] parameter(0)`")
        read: list[Instruction] = []
        start = head.end(1) if head[1] else head.start()
        kind = _KIND.match(self.text, self.at)
        if kind and kind[1] in self._kinds:
            (shape, opcode), self.at = self._kinds[kind[1]], kind.end()
        else:
            shape = self.shape()
            opcode = self._opcode(shape)
            if kind and kind.end() == self.at:
                self._kinds[kind[1]] = shape, opcode
        instruction = self._operation(head[2], shape, opcode, start, read, depth, is_nested=False)
        if is_enclosed and self.at >= self.end and "\n" not in self.text[self.at :]:
            self.fail("expected '}'")  # More attributes, or more of the last one, may have followed.
        if head[1]:
            if computation.root:
                raise self.source.error(head.start(), f"{computation.root.name} is already the ROOT")
            computation.root = instruction
        computation.instructions += read

    def _opcode(self, shape: Shape | None) -> str:
        return (self.match(_OPCODE) or self.fail(f"expected {'an opcode' if shape else 'a shape'}, then '('"))[1]

    def _operation(
        self,
        name: str,
        shape: Shape | None,
        opcode: str,
        start: int,
        read: list[Instruction],
        depth: int,
        is_nested: bool,
    ) -> Instruction:
        """operation := opcode '(' (number | literal | ([shape] (name | operation)),*) ')' attributes

        Its opcode and the bracket after that have been read.
        """
        self.require_depth(depth)
        self._count += 1
        if self._count > MAX_OPS:
            raise self.source.error(start, f"over {MAX_OPS:,} instructions, which is irrun's limit")
        opened, number, shapes, stands_alone = self.at, -1, None, not is_nested
        operands: tuple[str, ...] = ()
        if opcode == "parameter":
            number = int((self.match(_NUMBER) or self.fail("expected the parameter's number"))[1])
        elif opcode == "constant":
            self.at -= 1
            self.brackets()
        else:
            count = len(read)
            operands, shapes = self._operands(read, depth)
            stands_alone &= len(read) == count
        closed = self.at
        rest = _REST.match(self.text, closed, closed + _LONGEST_ENDING)
        if rest and (attributes := self._endings.get(rest[0])) is not None:
            self.at = rest.end()
        else:
            count = len(self.module.inline)
            attributes = self._attributes(depth=depth)
            if len(self.module.inline) > count:
                stands_alone = False
            elif rest and self.at == rest.end():
                self._endings[rest[0]] = attributes
            if not is_nested and not (rest and self.at == rest.end()) and self.match(_COMMA):
                self.fail("expected an attribute, such as `dimensions={0}`")
        instruction = Instruction(
            name,
            shape,
            opcode,
            start,
            self.at,
            opened,
            closed - 1,
            operands,
            attributes,
            number,
            stands_alone,
            shapes,
        )
        read.append(instruction)
        return instruction

    def _operands(self, read: list[Instruction], depth: int) -> tuple[tuple[str, ...], dict[int, Shape]]:
        names: list[str] = []
        shapes: dict[int, Shape] = {}
        while True:
            if plain := self.match(_PLAIN_OPERAND):
                name, shape = plain[6], self.array(plain, 1) if plain[1] else None
            elif self.take(")"):
                return tuple(names), shapes
            else:
                if names:
                    self.expect(",", "',' or ')'")
                shape = self.shape()
                if self.match(_NESTED):
                    name, start = f"nested.{self.at}", self.at
                    self._operation(name, shape, self._opcode(shape), start, read, depth + 1, is_nested=True)
                    shape = None
                else:
                    name = (self.match(_OPERAND) or self.fail("expected an operand"))[1]
            if shape:
                shapes[len(names)] = shape
            names.append(name)

    def _attributes(self, holds_modules: bool = False, depth: int = 0) -> dict[str, Attribute]:
        """attributes := (',' name '=' value)*"""
        attributes: dict[str, Attribute] = {}
        first = self.at
        while True:
            attributes |= self._plain_attributes(first)
            if not (key := self.match(_KEY)):
                return attributes
            start = self.at
            if key[1] in CALLEES and self.match(_INLINE):
                inline = Computation(f"inline.{start}", start)
                self._body(inline, depth + 1)
                self.module.inline[inline.name] = inline
                attributes[key[1]] = Attribute(inline.name, start - first)
                continue
            if key[1] == "literal" and self.text[start : start + 1] != "(":
                self.shape()
            self.value(holds_modules)
            attributes[key[1]] = Attribute(self.text[start : self.at], start - first)


def place_of_operand(text: str, user: Instruction, name: str) -> int:
    """The offset at which an instruction names one of its operands."""
    found = re.compile(rf"(?<![\w.\-]){re.escape(name)}(?={SPACE}[,)])").search(text, user.arguments[0], user.end)
    return found.start() if found else user.arguments[0]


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
    return _NAME.findall(_COMMENT.sub("", text) if "/*" in text else text)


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
