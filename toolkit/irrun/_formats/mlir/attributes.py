"""The part of the grammar below ops: types, attributes and their aliases."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.room import require_room
from ..._graph.types import OpaqueType, TensorType, dtype_named, is_float
from ..._support.errors import ParseError
from ..source import Source
from . import elements
from .scanner import QUOTED, STRING, SYMBOL, WORD, CutShort, Scanner, TooLarge, unquote
from .tree import Attribute, Signature, Spelled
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
