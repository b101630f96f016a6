"""The grammar of MLIR: types, attributes, ops and regions. Text that is cut short is read as far as it goes."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from ..._graph.types import OpaqueType, TensorType, dtype_named, is_float
from ..._support.errors import ParseError
from ..._support.limits import MAX_OPS, MAX_RESULTS
from ..source import PARSING, CutShort, Source, reading
from . import elements, repeats
from .repeats import Pieces, Template, Unrepeatable, split
from .scanner import PARENTHESES, QUOTED, STRING, SUFFIX, SYMBOL, VALUE, WORD, Scanner, TooLarge, unquote
from .tensors import tensor_at
from .tree import Argument, Attribute, Block, Deferred, Op, Signature, Spelled, Use, is_function
from .types import DTYPES, read_type

_FLAT_TYPE = re.compile(r'(?:tensor|!torch\.vtensor)<[^<>(){}"\n]*+>')
_FLAT_TYPES = re.compile(rf"\({_FLAT_TYPE.pattern}(?:, {_FLAT_TYPE.pattern})*+\)")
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
_ONE_RESULT = re.compile(rf"(%{SUFFIX}) =")
_LABEL = re.compile(rf"\^{SUFFIX}")
_ALIAS_DEFINITION = re.compile(r"([!#][\w$.-]++)\s*+=")
_LOCATION = re.compile(r"loc\s*+(?=\()")
_PLAIN_LOCATION = re.compile(f"loc{PARENTHESES}")
_LOCATION_ALIAS = re.compile(rf"(#[\w$.-]++) = (loc{PARENTHESES})\n(?=#)")
_FUNCTION = re.compile(r"\.func(?:_v\d++)?[ \"]")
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
                self.nested(self.signature)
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
        return self._listed_types() if self.at("(") else [self.type()]

    def _listed_types(self) -> list[Spelled]:
        if found := self.take(_FLAT_TYPES):
            return list(map(self.spelled, _FLAT_TYPE.findall(found[0])))
        return self.enclosed("(", self.type)

    def signature(self) -> Signature:
        """`(` types `)` `->` (`(` types `)` | type)"""
        inputs = self._listed_types()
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
        value = self.nested(self._value)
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

    def nested(self, parse: Callable[[], Any]) -> Any:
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
        return tensor_at(self.source, kind, start, body, type)


def integers(values: Sequence[int], type: str = "i64") -> Attribute:
    items = ", ".join(str(value).lower() for value in values)
    return Attribute(tuple(values), f"array<{type}: {items}>" if values else f"array<{type}>")


def integer(value: int, type: str = "i64") -> Attribute:
    return Attribute(value, f"{value} : {type}")


_BARE_NAMES.update({name: f"func.{name}" for name in ("func", "return", "call", "call_indirect", "constant")})


class Parser(AttributeParser):
    """Parses ops and regions. `syntax_of` gives the function that reads the rest of an op after its name.

    If it `defers`, it passes over the body of each function, which is parsed when it is first looked into.
    """

    def __init__(self, source: Source, syntax_of: Callable[[str], Syntax], defers: bool) -> None:
        super().__init__(source)
        self.cut_short = False
        self.definitions: dict[str, slice] = {}  # Each alias's whole definition.
        self.locations: dict[int, int] = {}  # Where each op's or argument's starts, with the space before, and ends.
        self.dialects: set[str] = set()  # Those of the ops that have been parsed so far.
        self.deferred: list[Deferred] = []
        self.foreign_regions = 0  # How many regions of unknown ops are open. In those, ops may omit their dialect.
        # By key: the first op to have it, and once a second has come, the template if it can have one.
        self._firsts: dict[Pieces, tuple[Op, int]] = {}
        self._templates: dict[Pieces, Template | None] = {}
        self._located: list[int] = []
        self._syntax_of, self._defers = syntax_of, defers
        self._level = self._count = 0

    def file(self) -> list[Block]:
        """(alias `=` (attribute | type) | `{-#` resources `#-}` | op)*

        An excerpt may also start in the middle of a block, and leave regions that it never entered.
        """
        blocks = [Block()]
        try:
            while not self.done:
                self._location_aliases()
                if found := self.take(_ALIAS_DEFINITION):
                    self._alias(found[1], found.start())
                elif self.eat("{-#"):
                    self._resources()
                elif self.at("^"):
                    blocks.append(self._block_header())
                elif not (any(op.operands or op.results for op in blocks[-1].ops[-1:]) and self.take(_STRAY_CLOSER)):
                    self._ops(blocks[-1].ops)
        except CutShort:
            if not any(block.ops for block in blocks):
                raise
            self.cut_short = True
        return blocks

    def locations_in(self, start: int, end: int) -> list[tuple[int, int]]:
        """The spans of the locations that have been parsed there, in order."""
        with PARSING:
            if len(self._located) != len(self.locations):
                self._located = sorted(self.locations)
            starts = self._located[bisect_left(self._located, start) : bisect_left(self._located, end)]
            return [(each, self.locations[each]) for each in starts]

    def again(self, op: Op) -> Op:
        """A repeat, parsed from its own text."""
        ops: list[Op] = []
        with PARSING:
            self.move(op.start)
            count, self._count, self._level = self._count, 0, 0
            self._op(ops)
            self._count = count
        return ops[0]

    def _ops(self, siblings: list[Op]) -> None:
        """The ops here that repeat earlier ones, or else one op that does not."""
        text, pos, stop, room = self.text, self.pos, 0, MAX_OPS - self._count
        candidate, templates = repeats.CANDIDATE.match, self._templates
        while found := candidate(text, pos, pos + repeats.LONGEST):
            pieces, key = split(found[1])
            template = templates.get(key) or self._template(key)
            if template is None or template.size > room:
                break
            end = found.end(1)
            try:
                siblings.append(template.repeat(pieces, pos, end))
            except Unrepeatable:
                break
            if template.locations:
                template.note_locations(pieces, pos, end, self.locations)
            pos, stop, room = found.end(), end, room - template.size
        if stop:
            self.pos, self.end, self._count = pos, stop, MAX_OPS - room
            return
        self._op(siblings)
        if found and self.pos == found.end() and not is_function(siblings[-1].name):
            self._firsts.setdefault(key, (siblings[-1], found.end(1)))

    def _template(self, key: Pieces) -> Template | None:
        if key in self._templates or key not in self._firsts:
            return None
        first, stop = self._firsts[key]
        pieces, _ = split(self.text[first.start : stop])
        template = self._templates[key] = Template.of(self.source, first, pieces, self.locations)
        return template

    def _op(self, siblings: list[Op]) -> None:
        """(result,+ `=`)? (generic | custom) location?"""
        self._count += 1
        if self._count > MAX_OPS:
            self.refuse(f"more ops than irrun's limit of {MAX_OPS:,}")
        op = Op("", self.pos)
        if found := self.take(_ONE_RESULT):
            op.results = found.groups()
        elif self.at("%"):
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
            op.operands = tuple([use.name for use in op.uses])
        siblings.append(op)

    def use(self) -> Use:
        found = self.take(VALUE) or self.fail("expected a value such as %0")
        return Use(found[0], found.start())

    def uses(self) -> list[Use]:
        """value,*"""
        return self.separated(self.use) if self.at("%") and not self.starts_results() else []

    def starts_results(self) -> bool:
        """Whether the values here are the next op's results. After a bare `return`, say, they are no operands."""
        return self.sees(RESULTS)

    def argument(self) -> Argument:
        """value `:` type dictionary? location?"""
        name, start = self.use()
        self.expect(":")
        type = self.type()
        return Argument(name, type, self.balanced() if self.at("{") else "", self.location(), start)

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
        if self._defers and is_function(op.name) and not op.regions and (end := self._body_end(op)):
            parse = partial(self._body, arguments, self._level, self.foreign_regions)
            self.deferred.append(Deferred(self.pos, end, parse))
            op.regions = [self.deferred[-1]]
            self.move(end)
        else:
            blocks: list[Block] = []
            op.regions = [*op.regions, blocks]
            self._blocks(blocks, arguments)

    def _body_end(self, function: Op) -> int | None:
        """Where the body that starts here ends, if both its indentation and its braces tell."""
        text = self.text
        if not text.startswith("\n", self.end) or self.at("}"):
            return None
        margin = function.start - text.rfind("\n", 0, function.start) - 1
        closer = _outdented(margin).search(text, self.end)
        if not closer or not text.startswith(" " * margin + "}", closer.end()):
            return None
        span = self.pos, closer.end()
        is_plain = text.count("{", *span) == text.count("}", *span) and not _FUNCTION.search(text, *span)
        return closer.end() + margin + 1 if is_plain else None

    def _body(self, arguments: Sequence[Argument], level: int, foreign: int, start: int, end: int) -> list[Block]:
        """The blocks of a function that was passed over."""
        blocks: list[Block] = []
        self.move(start)
        self._level, self.foreign_regions, count = level, foreign, self._count
        try:
            with reading():
                self._blocks(blocks, arguments)
            if self.end != end:
                self.fail("the function's braces do not match its indentation", min(self.end, end) - 1)
        except BaseException:
            self._count = count  # It may be asked for again.
            raise
        return blocks

    def _blocks(self, blocks: list[Block], arguments: Sequence[Argument]) -> None:
        if not self.at("^"):
            blocks.append(Block(arguments))
        self._level += 1
        self.limit_nesting(self._level)
        while not self.eat("}"):
            if self.done:
                self._drop_doubtful(blocks[-1].ops)
                self.fail("expected '}'")
            if self.at("^"):
                blocks.append(self._block_header())
            else:
                self._ops(blocks[-1].ops)
        self._level -= 1

    def location(self) -> str:
        before, start = self.end, self.pos
        if not self.at("loc"):
            return ""
        if not self.take(_PLAIN_LOCATION):
            if not self.take(_LOCATION):
                return ""
            self.balanced()
        self.locations[before] = self.end
        return self.text[start : self.end]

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
        op.uses = self.enclosed("(", self.use)
        if self.at("["):
            op.successors = _LABEL.findall(self.balanced())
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

    def _location_aliases(self) -> None:
        """Those here that are followed by another alias. A file may have one for each op."""
        while found := _LOCATION_ALIAS.match(self.text, self.pos):
            name, location = found.groups()
            self.aliases[name] = Attribute(location, location)
            self.definitions[name] = slice(self.pos, found.end(2))
            self.pos = found.end()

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


@lru_cache(maxsize=256)
def _outdented(margin: int) -> re.Pattern[str]:
    """The start of a line that is indented by `margin` at most, and is no label, comment or blank."""
    return re.compile(rf"\n(?! {{{margin + 1}}}| *+[\n^/])")


def one_each(types: Sequence[Spelled], count: int) -> list[Spelled]:
    """A type for each of `count` values. A lone type stands for all."""
    return list(types) * count if len(types) == 1 else list(types)
