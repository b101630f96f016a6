"""Ops, regions and the top level of a file. Text that is cut short is read as far as it goes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from ..._graph.constant import Constant
from ..._support.limits import MAX_OPS, MAX_RESULTS
from ..source import Source
from .attributes import AttributeParser, Resource
from .scanner import QUOTED, STRING, SUFFIX, VALUE, WORD, CutShort, unquote
from .tree import Argument, Block, Op, Spelled, Use

Syntax = Callable[["Parser", Op], None]

_RESULT = re.compile(rf"(%{SUFFIX})(?:\s*+:\s*+(\d{{1,9}}))?")
# A whole op on one short line, with one result, and another op after it.
_LINE = re.compile(rf"(%{SUFFIX}) = ((?:[^\n ]++| (?!loc\(|\n))++)((?: loc\(#\w++\))?)(?= ?\n *+%)")
_LONGEST_REPEATED = 2000
_VALUES = re.compile(f"({VALUE.pattern})")
_LABEL = re.compile(rf"\^{SUFFIX}")
_ALIAS_DEFINITION = re.compile(r"([!#][\w$.-]++)\s*+=")
_LOCATION = re.compile(r"loc\s*+(?=\()")
_FLAT_LOCATION = re.compile(r"loc\(#[\w$.-]++\)")
_RESOURCE = re.compile(rf'({STRING}|[\w$.-]++)\s*+:\s*+"0x([0-9A-Fa-f]*+)"|{STRING}|[\w$.-]++|#-\}}')
_STRAY_CLOSER = re.compile(r"\}[^\n]*+")
_BARE_NAMES = {"module": "builtin.module", "unrealized_conversion_cast": "builtin.unrealized_conversion_cast"}
_BARE_NAMES.update({name: f"func.{name}" for name in ("func", "return", "call", "call_indirect", "constant")})


class Parser(AttributeParser):
    """Parses ops and regions. `syntax_of` gives the function that reads the rest of an op after its name."""

    def __init__(self, source: Source, syntax_of: Callable[[str], Syntax]) -> None:
        super().__init__(source)
        self.cut_short = False
        self.definitions: dict[str, slice] = {}  # Each alias's whole definition.
        self.locations: list[slice] = []  # Each `loc(...)` of an op or an argument, with the space before it.
        self.dialects: set[str] = set()
        self.foreign_regions = 0  # How many regions of unknown ops are open. In those, ops may omit their dialect.
        self._shapes: dict[tuple[str, ...], Op] = {}  # The first op to have each text, its values aside.
        self._syntax_of = syntax_of
        self._level = self._count = 0

    def file(self) -> list[Block]:
        """(alias `=` (attribute | type) | `{-#` resources `#-}` | op)*

        An excerpt may also start in the middle of a block, and leave regions that it never entered.
        """
        blocks = [Block()]
        try:
            while not self.done:
                if found := self.take(_ALIAS_DEFINITION):
                    self._alias(found[1], found.start())
                elif self.eat("{-#"):
                    self._resources()
                elif self.at("^"):
                    blocks.append(self._block_header())
                elif not (any(op.operands or op.results for op in blocks[-1].ops[-1:]) and self.take(_STRAY_CLOSER)):
                    self.op(blocks[-1].ops)
        except CutShort:
            if not any(block.ops for block in blocks):
                raise
            self.cut_short = True
        return blocks

    def op(self, siblings: list[Op]) -> None:
        """(result,+ `=`)? (generic | custom) location?"""
        self._count += 1
        if self._count > MAX_OPS:
            self.refuse(f"more ops than irrun's limit of {MAX_OPS:,}")
        line = _LINE.match(self.text, self.pos, self.pos + _LONGEST_REPEATED)
        pieces = _VALUES.split(line[2]) if line else []
        shape = tuple(pieces[::2])
        if line and shape in self._shapes:
            siblings.append(self._repeated(self._shapes[shape], line, pieces))
            return
        op = Op("", self.pos)
        if self.at("%"):
            op.results = [name for names in self.separated(self._result) for name in names]
            self.expect("=")
        outer, self.symbols = self.symbols, []
        try:
            self._named_op(op)
            op.end = self.end
            op.location = self.location()
        except CutShort:
            if op.regions:  # What it holds is worth showing.
                op.form, op.end = "cut", len(self.text)
                siblings.append(op)
            raise
        finally:
            op.symbols, self.symbols = self.symbols or (), outer
        siblings.append(op)
        if line and op.end == line.end(2) and _is_repeatable(op, pieces[1::2]):
            self._shapes[shape] = op

    def use(self) -> Use:
        start = self.pos
        return Use(self.need(VALUE, "a value such as %0"), start)

    def uses(self) -> list[Use]:
        """value,*"""
        return self.separated(self.use) if self.at("%") and not self.starts_results() else []

    def starts_results(self) -> bool:
        """Whether the values here are the next op's results. After a bare `return`, say, they are no operands."""
        return self.sees(RESULTS)

    def argument(self) -> Argument:
        """value `:` type dictionary? location?"""
        name = self.use().name
        self.expect(":")
        type = self.type()
        if self.at("{"):
            self.balanced()
        self.location()
        return Argument(name, type)

    def attributes(self, op: Op) -> None:
        """dictionary?"""
        if self.at("{"):
            op.attrs.update(self.dictionary())

    def function_type(self, op: Op) -> None:
        """`:` `(` types `)` `->` types"""
        self.expect(":")
        op.operand_types, op.result_types = self.signature()

    def region(self, op: Op, arguments: Sequence[Argument] = ()) -> None:
        """`{` op* (label arguments? `:` op*)* `}`, added to `op`."""
        self.expect("{")
        blocks = [] if self.at("^") else [Block(arguments)]
        op.regions = [*op.regions, blocks]
        self._level += 1
        self.limit_nesting(self._level)
        while not self.eat("}"):
            if self.done:
                self._drop_doubtful(blocks[-1].ops)
                self.fail("expected '}'")
            if self.at("^"):
                blocks.append(self._block_header())
            else:
                self.op(blocks[-1].ops)
        self._level -= 1

    def location(self) -> str:
        before, start = self.end, self.pos
        if not self.at("loc"):
            return ""
        if not self.take(_FLAT_LOCATION):
            if not self.take(_LOCATION):
                return ""
            self.balanced()
        self.locations.append(slice(before, self.end))
        return self.text[start : self.end]

    def _repeated(self, first: Op, line: re.Match[str], pieces: Sequence[str]) -> Op:
        """Layers repeat, so most lines differ from an earlier one only in their values. Those need no parsing."""
        operands, start = [], line.start(2)
        for index in range(1, len(pieces), 2):
            start += len(pieces[index - 1])
            operands.append(Use(pieces[index], start))
            start += len(pieces[index])
        types, end = (first.operand_types, first.result_types), line.end(2)
        if line[3]:
            self.locations.append(slice(end, line.end(3)))
        self.move(line.end())
        return Op(first.name, line.start(), (line[1],), operands, *types, first.attrs, (), (), first.form, end, line[3])

    def _named_op(self, op: Op) -> None:
        start = self.pos
        is_generic = self.at('"')
        name = unquote(self.need(QUOTED if is_generic else WORD, "an op"))
        op.name = name if is_generic else _BARE_NAMES.get(name, name)
        if "." not in op.name.rstrip(".") and not is_generic and not self.foreign_regions:
            self.fail("expected an op, such as `%0 = stablehlo.add ...`", start)
        self.dialects.add(op.name.partition(".")[0])
        (Parser._generic if is_generic else self._syntax_of(op.name))(self, op)

    def _generic(self, op: Op) -> None:
        """`(` values `)` successors? (`<` dictionary `>`)? (`(` regions `)`)? dictionary? `:` function-type"""
        op.form = "generic"
        op.operands = self.enclosed("(", self.use)
        if self.at("["):
            self.balanced()
        if self.eat("<"):
            if self.at("{"):
                op.attrs = self.dictionary()
            else:
                self.attribute()
            self.expect(">")
        if self.at("("):
            self.enclosed("(", lambda: self.region(op))
        self.attributes(op)
        self.function_type(op)

    def _result(self) -> list[str]:
        found = self.take(_RESULT) or self.fail("expected a value such as %0")
        count = int(found[2] or 1)
        if count > MAX_RESULTS:
            self.refuse(f"more results than irrun's limit of {MAX_RESULTS:,}", found.start())
        self._count += count // 4  # A few characters can declare many results, which cost memory as ops do.
        return [found[1]] if count == 1 else [f"{found[1]}#{index}" for index in range(count)]

    def _block_header(self) -> Block:
        label = self.need(_LABEL, "a block's name")
        arguments = self.enclosed("(", self.argument) if self.at("(") else []
        self.expect(":")
        return Block(arguments, label=label)

    def _drop_doubtful(self, ops: list[Op]) -> None:
        """An op that runs up to the cut may have lost digits or types, and still look whole."""
        last = ops[-1] if ops else None
        if last and not last.location and not last.regions and self.text.find("\n", last.end) < 0:
            is_closed = self.text[last.end - 1] in ">)" and last.form in ("custom", "generic")
            if not is_closed or len(last.result_types) < len(last.results):
                ops.pop()

    def _alias(self, name: str, start: int) -> None:
        body = self.pos
        if name.startswith("!"):
            self.expansions[name] = self.expand(self.type().text)
        else:
            self.aliases[name] = self.attribute()
            if self.text.startswith(("#stablehlo", "#mhlo"), body):  # It may be a type's bounds.
                self.expansions[name] = self.text[body : self.end]
        self.definitions[name] = slice(start, self.end)

    def _resources(self) -> None:
        for found in _RESOURCE.finditer(self.text, self.pos):
            if found.start(1) >= 0:
                self.resources[unquote(found[1])] = slice(*found.span(2))
            elif self.text.startswith("#-}", found.start()):
                self.move(found.end())
                return
        self.fail("expected '#-}'", len(self.text))


RESULTS = re.compile(rf"{_RESULT.pattern}(?:\s*+,\s*+{_RESULT.pattern}){{0,255}}+\s*+=(?![=>])")


def _is_repeatable(op: Op, values: Sequence[str]) -> bool:
    """Tensors and symbols belong to their place in the text."""
    if op.regions or op.symbols or op.form not in ("custom", "generic") or [use.name for use in op.operands] != values:
        return False
    return not any(isinstance(attribute.value, Constant | Resource) for attribute in op.attrs.values())


def one_each(types: Sequence[Spelled], count: int) -> list[Spelled]:
    """A type for each of `count` values. A lone type stands for all."""
    return list(types) * count if len(types) == 1 else list(types)
