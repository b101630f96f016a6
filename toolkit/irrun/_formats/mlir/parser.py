"""The grammar of MLIR: types, attributes, ops and regions. Text that is cut short is read as far as it goes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.memory import require_room
from ..._graph.types import OpaqueType, TensorType, dtype_named, is_float
from ..._support.errors import ParseError
from ..._support.limits import MAX_OPS, MAX_RESULTS
from ..source import CutShort, Source
from . import elements
from .scanner import QUOTED, STRING, SUFFIX, SYMBOL, VALUE, WORD, Scanner, TooLarge, unquote
from .tree import Argument, Attribute, Block, Op, Signature, Spelled, Use
from .types import DTYPES, read_type

_FLAT_TYPE = re.compile(r'(?:tensor|!torch\.vtensor)<[^<>(){}"\n]*+>')
_TYPE_NAME = re.compile(
    r"![\w$.-]++|(?:tensor|memref|vector|tuple|complex)(?=\s*+<)|(?:[su]?i\d++|[bt]?f\d\w*+|index|none)(?![\w.])"
)
_ALIAS = re.compile(r"[!#][\w$-]++(?![.<])")
_NUMBER = re.compile(r"-?(?:0x[0-9A-Fa-f]{1,64}|\d{1,400}(?:\.\d*+)?(?:[eE][+-]?\d++)?)")
_NAME = re.compile(r"#?[A-Za-z_][\w$.-]*+")
_KEY = re.compile(rf"{STRING}|{WORD.pattern}")
_ELEMENTS = re.compile(r"(dense|dense_resource|sparse|opaque)\s*+<")
_ELEMENTS_BODY = re.compile(rf'(?:[^<>{{}}%:="/]++|{STRING}|//[^\n]*+)*+')
_ENUM = re.compile(r'<\s*+"?\w++\s++(\w++)"?\s*+>')
_STRUCT = re.compile(r"<\s*+(?:raw\s++)?(?=\w++\s*+=|>)")
_LAYOUT = re.compile(r"\[([^\[\]]*+)\]\s*+x\s*+\[([^\[\]]*+)\]\s*+->\s*+\[([^\[\]]*+)\]")
_HLO = ("#stablehlo", "#mhlo", "#chlo")
_LONGEST_EXPANSION = 1 << 16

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


class AttributeParser(Scanner):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.aliases: dict[str, Attribute] = {}
        self.expansions: dict[str, str] = {}  # Aliases' texts, with the aliases in them expanded.
        self.resources: dict[str, slice] = {}  # Their hexadecimal digits. They come last, so they are looked up late.
        self.symbols: list[str] = []
        self._types: dict[str, Spelled] = {}
        self._depth = 0

    def type(self) -> Spelled:
        start = self.pos
        if not self.take(_FLAT_TYPE):
            if self.at("("):
                self._nested(self.signature)
            else:
                name = self.need(_TYPE_NAME, "a type")
                if self.at("<") and (self.pos == self.end or not name.startswith("!")):
                    self.balanced()
        return self.spelled(self.text[start : self.end])

    def spelled(self, text: str) -> Spelled:
        if text not in self._types:
            self._types[text] = Spelled(text, read_type(self.expand(text)))
        return self._types[text]

    def expand(self, text: str) -> str:
        uses = _ALIAS.findall(text) if self.expansions else ()
        if not uses or sum(len(self.expansions.get(use, "")) for use in uses) > _LONGEST_EXPANSION:
            return text
        return _ALIAS.sub(lambda found: self.expansions.get(found[0], found[0]), text)

    def types(self) -> list[Spelled]:
        """`(` types `)` | type"""
        return self.enclosed("(", self.type) if self.at("(") else [self.type()]

    def signature(self) -> Signature:
        """`(` types `)` `->` (`(` types `)` | type)"""
        inputs = self.enclosed("(", self.type)
        self.expect("->")
        return Signature(inputs, self.types())

    def symbol(self) -> str:
        name = unquote(self.need(SYMBOL, "a symbol such as @main")[1:])
        while self.eat("::"):
            name = unquote(self.need(SYMBOL, "a symbol such as @main")[1:])
        self.symbols.append(name)
        return name

    def dictionary(self) -> dict[str, Attribute]:
        """`{` (key (`=` attribute)?),* `}`"""
        return dict(self.enclosed("{", self._entry))

    def attribute(self) -> Attribute:
        start = self.pos
        value = self._nested(self._value)
        return Attribute(value, slice(start, self.end))

    def convolution_layout(self) -> dict[str, Any]:
        """`[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`"""
        start = self.pos
        found = self.take(_LAYOUT) or self.fail("expected dimensions such as [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]")
        plain = {"b": "batch", "f": "feature"}
        roles = {"input": plain, "kernel": {"i": "input_feature", "o": "output_feature"}, "output": plain}
        numbers: dict[str, Any] = {}
        for (operand, letters), text in zip(roles.items(), found.groups(), strict=True):
            axes = [axis.strip() for axis in text.split(",")]
            spatial = [str(index) for index in range(len(axes) - 2 - axes.count("?"))]
            if sorted(axis for axis in axes if axis != "?") != sorted([*letters, *spatial]):
                self.fail(f"the {operand} needs {', '.join([*letters, *spatial])}, each once", start)
            numbers.update({f"{operand}_{role}_dimension": axes.index(letter) for letter, role in letters.items()})
            numbers[f"{operand}_spatial_dimensions"] = tuple(map(axes.index, spatial))
        return numbers

    def _nested(self, parse: Callable[[], Any]) -> Any:
        self._depth += 1
        try:
            self.limit_nesting(self._depth)
            return parse()
        finally:
            self._depth -= 1

    def _entry(self) -> tuple[str, Attribute]:
        key = unquote(self.need(_KEY, "an attribute's name"))
        return key, self.attribute() if self.eat("=") else Attribute(True, "unit")

    def _value(self) -> Any:
        start = self.pos
        if found := self.take(_NUMBER):
            return self._number(found[0], self.type().text if self.eat(":") else "", start)
        if self.at("["):
            return tuple(self.enclosed("[", lambda: self.attribute().value))
        if self.at("{"):
            return {key: attribute.value for key, attribute in self.dictionary().items()}
        if self.at("@"):
            return self.symbol()
        if self.at("("):
            return self.signature()
        if found := self.take(_ELEMENTS):
            return self._elements(found[1], start)
        if self.sees(_TYPE_NAME):
            return self.type().text
        value = unquote(self.need(QUOTED, "the string to end on its line")) if self.at('"') else self._named()
        if self.eat(":"):
            self.type()
        return value

    def _number(self, token: str, type: str, start: int) -> int | float:
        dtype = dtype_named(DTYPES.get(type, "float64" if "." in token else "int64"))
        try:
            if is_float(dtype):
                return float(elements.number(token, dtype))
            return int(token, 16 if "x" in token else 10)
        except ValueError:
            self.fail(f"this is not a number of type {type or 'i64'}", start)

    def _named(self) -> Any:
        start = self.pos
        name = self.need(_NAME, "an attribute")
        if name in ("true", "false", "unit"):
            return name != "false"
        if name in self.aliases:
            value = self.aliases[name].value
            return name if self._depth > 1 and isinstance(value, tuple | dict) else value  # Or they could multiply.
        if name == "array" and self.eat("<"):
            return self._array()
        if name.startswith(_HLO) and self.at("<") and (value := self._hlo(name)) is not None:
            return value
        if name == "distinct" and self.at("["):
            self.balanced()
        if self.at("<") or (name == "loc" and self.at("(")):
            self.balanced()
        return self.text[start : self.end]

    def _array(self) -> tuple[Any, ...]:
        """`array<` type (`:` number,+)? `>`"""
        type = self.type().text

        def item() -> Any:
            start = self.pos
            if self.eat_word("true") or self.eat_word("false"):
                return self.text[start] == "t"
            return self._number(self.need(_NUMBER, "a number"), type, start)

        items = self.separated(item) if self.eat(":") else []
        self.expect(">")
        return tuple(items)

    def _hlo(self, name: str) -> Any:
        """An enumeration's member, or a struct as a dict. None, having read nothing, for what is neither."""
        if found := self.take(_ENUM):
            return found[1]
        start = self.pos
        if self.take(_STRUCT):
            try:
                fields: dict[str, Any] = {}
                while not self.eat(">"):
                    key, attribute = self._entry()
                    fields[key] = attribute.value
                    if not self.at(">"):
                        self.expect(",")
                return fields
            except ParseError as error:
                if isinstance(error, CutShort | TooLarge) or name.endswith(("dot", "gather", "scatter", "conv")):
                    raise
                self.move(start)
        elif name.endswith(".conv") and self.eat("<"):
            numbers = self.convolution_layout()
            self.expect(">")
            return numbers
        return None

    def _elements(self, kind: str, start: int) -> Any:
        """A tensor's values are only found here, and decoded when they are needed."""
        body = slice(self.pos, _ELEMENTS_BODY.match(self.text, self.pos).end())  # type: ignore[union-attr]
        self.move(body.stop)
        self.expect(">")
        self.expect(":")
        type = self.type().type
        if isinstance(type, OpaqueType) and type.text.startswith(("vector", "memref")):
            type = read_type(f"tensor{type.text[6:]}")
        if not isinstance(type, TensorType) or type.is_dynamic:
            return f"{kind}<...> : {type}"
        if kind == "dense_resource":
            return Resource(type, unquote(self.text[body].strip()), self.source, start)
        if kind == "opaque" or _is_elided(self.text, body, type):
            return Constant(type, None, str(start))
        text = self.text
        decode = _sparse if kind == "sparse" else elements.from_literal
        return decoded(type, lambda dtype, shape: decode(text[body], dtype, shape), self.source, start)


class Resource:
    """A `dense_resource`, until the end of the text has shown whether its bytes are there."""

    def __init__(self, type: TensorType, key: str, source: Source, start: int) -> None:
        self.type, self.key, self._source, self._start = type, key, source, start

    def constant(self, resources: dict[str, slice]) -> Constant:
        if self.key not in resources:
            return Constant(self.type, None, str(self._start) if self.key == "__elided__" else self.key)
        text, digits = self._source.text, resources[self.key]

        def decode(dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
            return elements.from_bytes(bytes.fromhex(text[digits.start + 8 : digits.stop]), dtype, shape)  # Alignment.

        return decoded(self.type, decode, self._source, self._start)


def decoded(type: TensorType, decode: Callable[..., np.ndarray], source: Source, start: int) -> Constant:
    def array() -> np.ndarray:
        require_room(type)
        try:
            return decode(dtype_named(type.dtype), type.shape)
        except (ValueError, IndexError, OverflowError) as error:
            raise source.error(start, f"this is no constant of type {type}: {str(error)[:200]}") from None

    return Constant(type, array)


def _is_elided(text: str, body: slice, type: TensorType) -> bool:
    marks = ("...", "…", "elided")
    return type.dtype != "object" and any(text.find(mark, body.start, body.stop) >= 0 for mark in marks)


def _sparse(text: str, dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    """`[[row, column], ...], [value, ...]`"""
    array = np.zeros(shape, dtype)
    if text.strip():
        found = re.match(r"\s*+(\[\s*+\[.*?\]\s*+\]|\[[^\[\]]*+\]|\d++)\s*+,", text, re.DOTALL)
        if found is None:
            raise ValueError("expected indices and values")
        indices = np.array(re.findall(r"\d+", found[1]), np.int64)
        indices = np.repeat(indices, len(shape)) if indices.size == 1 else indices
        indices = indices.reshape(-1, len(shape))
        array[tuple(indices.T)] = elements.from_literal(text[found.end() :], dtype, indices.shape[:1])
    return array


def integers(values: Sequence[int], type: str = "i64") -> Attribute:
    items = ", ".join(str(value).lower() for value in values)
    return Attribute(tuple(values), f"array<{type}: {items}>" if values else f"array<{type}>")


def integer(value: int, type: str = "i64") -> Attribute:
    return Attribute(value, f"{value} : {type}")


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
        return Argument(name, type, self.balanced() if self.at("{") else "", self.location())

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
