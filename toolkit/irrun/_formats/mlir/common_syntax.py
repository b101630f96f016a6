"""The custom syntax of modules, functions and the ops that compute shapes, and a loose one for unknown ops."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from ..._graph.types import TensorType
from ..._support.errors import ParseError
from ..source import CutShort
from .parser import RESULTS, Parser, Syntax, integer
from .scanner import STRING, SYMBOL, VALUE, WORD, TooLarge, identifier, quote, unquote
from .tree import UNKNOWN, Argument, Attribute, Op, Signature, Spelled, Use
from .types import spell

_OP_NAME = r"(?:[A-Za-z_]\w*+\.[\w$.]++|return|call|module)(?![\w.])"
_NEXT_OP = re.compile(
    rf'\Z|\}}|\^[\w$.-]++\s*+[(:]|\{{-#|[#!][\w$.-]++\s*+=|(?:{RESULTS.pattern}\s*+)?(?:"[\w$.]++"\s*+\(|{_OP_NAME})'
    rf"|{RESULTS.pattern}\s*+[A-Za-z]"
)
REGION = re.compile(
    rf'\{{(?:\s++|//[^\n]*+)*+(?:\^|{RESULTS.pattern}|"[\w$.]++"\s*+\(|{_OP_NAME}(?![ \t]*+[=,}}])(?!\s*+=)|return\b)'
    r"|\{ \w++\.(?:[Rr]eturn|yield) \}"
    r"|\{[ \t]*+\n\s*+(?:\}|\Z)"
)
_TOKEN = re.compile(
    rf"(?P<value>{VALUE.pattern})|(?P<elements>dense(?:_resource)?<)|{STRING}|[!#^]?[\w$.]++|->|=>|[<>]=(?=\s)|[^\s\"]"
)
# Tokens that tell nothing inside brackets, as in `affine_map<(d0, d1) -> (d1)>`.
_INERT = rf"(?!dense|loc\()[!#]?[\w$.]++|[,:]|=(?!>)|->|\([\w, ]*+\)|<[\w?]*+>(?!=)|{STRING}"
_INERT_TOKENS = re.compile(rf"(?:{_INERT})(?: ?(?:{_INERT}))*+")
_LOCATED_NAME = re.compile(r"loc\([^\n=]{0,500}?\) =")  # As in `affine.for %i loc(...) = 0 to 4`.
_COLON = re.compile(r":\s*+")
_OPENERS, _CLOSERS = frozenset("([{<"), frozenset(")]}>")
_CONTINUES = frozenset((",", ":", "->", "=", "=>", "to", "into"))
_BEFORE_TYPES = frozenset((":", "->", "to", "into"))

_PREDICATES = {
    "arith.cmpi": "eq ne slt sle sgt sge ult ule ugt uge",
    "arith.cmpf": "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true",
}


def unknown(parser: Parser, op: Op) -> None:
    """The common shape if the op has it, or else `loose`."""
    if not is_plain(parser, op):
        loose(parser, op)


def is_plain(parser: Parser, op: Op) -> bool:
    """Read the op if it has the common shape, and otherwise nothing."""
    op.form = "custom"
    if not (is_read := attempt(parser, lambda: _common(parser, op))):
        op.uses, op.operand_types, op.result_types, op.attrs = (), None, (), {}
    return is_read


def plain(parser: Parser, op: Op) -> None:
    """values dictionary? (`:` (function-type | types ((`->` | `to`) types)?))?"""
    op.uses = parser.uses()
    if not parser.sees(REGION):
        parser.attributes(op)
    if not parser.eat(":"):
        op.form = "guessed"
    elif parser.at("("):
        op.operand_types, op.result_types = parser.signature()
    else:
        types = [] if parser.at("->") else parser.separated(parser.type)
        if parser.eat("->") or parser.eat_word("to"):
            op.operand_types = types if len(types) == len(op.uses) else None
            op.result_types = parser.types() if parser.at("(") else parser.separated(parser.type)
        else:
            op.form, op.result_types = "guessed", types[len(types) - len(op.results) :]


def loose(parser: Parser, op: Op) -> None:
    """Any tokens with balanced brackets, up to where another op starts. Values that it defines look like operands."""
    op.form = "loose"
    uses: list[Use] = []
    op.uses = uses
    depth, declared, previous, types_at, has_types = 0, 0, "", None, False
    head_types_at = None
    while True:
        if depth:
            parser.take(_INERT_TOKENS)
        if parser.at("loc(") and (depth or parser.sees(_LOCATED_NAME)):
            parser.location()
        if not depth and previous not in _CONTINUES and ends(parser, has_types):
            break
        first = parser.text[parser.pos : parser.pos + 1]
        if first == "{" and parser.sees(REGION):
            # Types between two regions are the second one's, as in IREE's `count() -> (index, index, index)`.
            types_at = head_types_at = head_types_at or types_at
            parser.foreign_regions += 1
            parser.region(op, _declared(parser, uses[declared:]))
            parser.foreign_regions -= 1
            previous, declared = "}", len(uses)
            continue
        if first == "@":
            parser.symbol()
            previous = "@"
            continue
        found = _TOKEN.match(parser.text, parser.pos) or parser.fail("expected the rest of the op")
        previous = found[0]
        if found["elements"]:
            op.attrs.setdefault("value", parser.attribute())
            if not depth:  # Its type is the op's, as a constant's is.
                types_at, has_types = parser.text.rfind(" : ", found.start(), parser.end) + 3, True
            continue
        if previous in _CLOSERS and not depth:
            if previous != ">":
                break
        elif previous in _OPENERS or previous in _CLOSERS:
            depth += 1 if previous in _OPENERS else -1
            parser.limit_nesting(depth)
        parser.move(found.end())
        if found["value"]:
            uses.append(Use(previous, found.start()))
        elif not depth and previous in _BEFORE_TYPES and not parser.at("%"):
            types_at, has_types = parser.pos, True
    if op.results and types_at:
        op.result_types = _types_at(parser, types_at, len(op.results))


def _common(parser: Parser, op: Op) -> None:
    plain(parser, op)
    if not ends(parser, bool(op.result_types or op.operand_types)):
        parser.fail("expected the next op")
    if not op.results:  # In `memref.copy %a, %b : t to u`, the second type is no result's.
        op.form, op.operand_types, op.result_types = "guessed", None, ()


def ends(parser: Parser, has_types: bool) -> bool:
    if parser.at("loc("):
        return not parser.sees(_LOCATED_NAME)
    is_apart = has_types or parser.text.find("\n", parser.end, parser.pos) >= 0
    return parser.done or parser.at("}") or (is_apart and parser.pos > parser.end and parser.sees(_NEXT_OP))


def _declared(parser: Parser, uses: list[Use]) -> list[Argument]:
    """The values before a region that may be its arguments. The builder keeps those that nothing else defines."""
    arguments = []
    for use in uses:
        typed = _COLON.match(parser.text, use.start + len(use.name))
        types = _types_at(parser, typed.end(), 1, most=1) if typed else []
        arguments.append(Argument(use.name, types[0] if types else UNKNOWN, start=use.start))
    return arguments


def _types_at(parser: Parser, start: int, count: int, most: int | None = None) -> list[Spelled]:
    """The last `count` types of the list at `start`, or none if that is no such list. The parser stays where it is."""
    types: list[Spelled] = []

    def read() -> None:
        parser.move(start)
        parser.eat("(")
        while len(types) != most and (not types or parser.eat(",")):
            if parser.take(VALUE):  # A result tied to an operand.
                parser.expect("as")
            types.append(parser.type())
            if parser.at("{") and parser.pos == parser.end:  # IREE's dynamic sizes.
                parser.balanced()

    end = parser.end
    attempt(parser, read, tolerate=True)
    parser.move(end)
    return types[-count:] if len(types) >= count else []


def attempt(parser: Parser, read: Callable[[], None], *, tolerate: bool = False) -> bool:
    end = parser.end
    try:
        read()
    except ParseError as error:
        if isinstance(error, TooLarge) or (isinstance(error, CutShort) and parser.done and not tolerate):
            raise
        parser.move(end)
        return False
    return True


def module(parser: Parser, op: Op) -> None:
    """symbol? (`attributes` dictionary)? region"""
    if found := parser.take(SYMBOL):
        op.attrs["sym_name"] = _string(unquote(found[0][1:]))
    if parser.eat_word("attributes"):
        parser.attributes(op)
    parser.region(op)


def function(parser: Parser, op: Op) -> None:
    """Other dialects' functions mostly look like `func.func`; one that does not is read loosely."""
    start = parser.pos
    try:
        arguments = _header(parser, op)
    except ParseError as error:
        if op.name == "func.func" or isinstance(error, CutShort | TooLarge):
            raise
        parser.move(start)
        loose(parser, op)
        return
    if parser.at("{") and not parser.at("{-#"):
        parser.region(op, arguments)
        if op.name.startswith("vhlo.") and not parser.at("{-#"):  # Its attributes come last.
            parser.attributes(op)
    elif any(argument.name for argument in arguments) and op.name == "func.func" and parser.at(("%", '"')):
        parser.fail("expected '{'")


def _header(parser: Parser, op: Op) -> list[Argument]:
    """visibility? symbol `(` arguments `)` (`->` results)? (`attributes` dictionary)?"""

    def annotated() -> Argument:
        return Argument("", parser.type(), parser.balanced() if parser.at("{") else "")

    while found := parser.take(WORD):
        if found[0] in ("public", "private", "nested"):
            op.attrs["sym_visibility"] = _string(found[0])
    op.attrs["sym_name"] = _string(unquote(parser.need(SYMBOL, "the function's name, such as @main")[1:]))
    arguments = parser.enclosed("(", lambda: parser.argument() if parser.at("%") else annotated())
    results: list[Spelled] = []
    if parser.eat("->"):
        if parser.at("("):
            listed = parser.enclosed("(", annotated)
            results, op.result_attributes = [each.type for each in listed], [each.attributes for each in listed]
        else:
            results = parser.separated(parser.type)
    op.attrs["function_type"] = Attribute(Signature([argument.type for argument in arguments], results), "")
    if parser.eat_word("attributes"):
        parser.attributes(op)
    ends_here = parser.done or parser.at(("{", "}", "loc(")) or "\n" in parser.text[parser.end : parser.pos]
    if op.name != "func.func" and not ends_here:
        parser.fail("expected the function's body")
    return arguments


def call(parser: Parser, op: Op) -> None:
    """symbol `(` values `)` dictionary? `:` function-type"""
    callee = parser.symbol()
    op.attrs["callee"] = Attribute(callee, f"@{identifier(callee)}")
    op.uses = parser.enclosed("(", parser.use)
    parser.attributes(op)
    parser.function_type(op)


def returns(parser: Parser, op: Op) -> None:
    """dictionary? (values dictionary? `:` types)?"""
    parser.attributes(op)
    op.uses, op.operand_types = parser.uses(), []
    if op.uses:
        parser.attributes(op)
        parser.expect(":")
        op.operand_types = parser.separated(parser.type)


def constant(parser: Parser, op: Op) -> None:
    """dictionary? attribute, whose type is the result's."""
    parser.attributes(op)
    start = parser.pos
    attribute = op.attrs["value"] = parser.attribute()
    if isinstance(attribute.value, bool):
        op.result_types = [parser.spelled("i1")]
        return
    end = parser.end
    colon = TYPE_AT_END.search(parser.text, max(start, parser.text.find(">", start, end)), end)
    colon = colon or TYPE_AT_END.search(parser.text, start, end) or parser.fail("expected ':' and the constant's type")
    op.result_types = [parser.spelled(parser.text[colon.end() : end])]


TYPE_AT_END = re.compile(r"(?<!:):\s*+(?=[A-Za-z!])")


def comparison(parser: Parser, op: Op) -> None:
    """predicate `,` value `,` value ... `:` type"""
    start, names = parser.pos, _PREDICATES[op.name].split()
    if (predicate := parser.need(WORD, "a predicate")) not in names:
        parser.fail(f"expected one of {', '.join(names)}", start)
    op.attrs["predicate"] = integer(names.index(predicate))
    parser.expect(",")
    op.uses = parser.uses()
    if parser.eat_word("fastmath") and parser.at("<"):
        parser.balanced()
    parser.attributes(op)
    parser.expect(":")
    type = parser.type()
    op.operand_types = [type] * len(op.uses)
    if isinstance(type.type, TensorType) and type.text.startswith("tensor"):
        op.result_types = [parser.spelled(spell(replace(type.type, dtype="bool")))]
    else:
        op.result_types = [parser.spelled(re.sub(r"[a-wyz]\w*?\d*(?=>$)|^\w+$", "i1", type.text, count=1))]


def extract(parser: Parser, op: Op) -> None:
    """value `[` values `]` dictionary? `:` type"""
    op.uses = [parser.use(), *parser.enclosed("[", parser.use)]
    parser.attributes(op)
    parser.expect(":")
    type = parser.type()
    op.operand_types = [type] + [parser.spelled("index")] * (len(op.uses) - 1)
    op.result_types = [parser.spelled(re.sub(r"^tensor<(?:[\d?*]+x)*|(?:,.*)?>$", "", parser.expand(type.text)))]


def dimension(parser: Parser, op: Op) -> None:
    """dictionary? value `,` value `:` type"""
    parser.attributes(op)
    op.uses = parser.uses()
    parser.expect(":")
    op.operand_types, op.result_types = [parser.type(), parser.spelled("index")], [parser.spelled("index")]


def constant_shape(parser: Parser, op: Op) -> None:
    """dictionary? `[` integers `]` `:` type"""
    parser.attributes(op)
    sizes = parser.integers()
    op.attrs["shape"] = Attribute(tuple(sizes), f"dense<{sizes or ''}> : tensor<{len(sizes)}xindex>")
    parser.expect(":")
    op.result_types = [parser.type()]


def assuming(parser: Parser, op: Op) -> None:
    """value (`->` types)? region dictionary?"""
    op.uses, op.operand_types = [parser.use()], [parser.spelled("!shape.witness")]
    op.result_types = parser.types() if parser.eat("->") else []
    parser.region(op)
    parser.attributes(op)


def requirement(parser: Parser, op: Op) -> None:
    """value `,` string dictionary?"""
    op.uses, op.operand_types = [parser.use()], [parser.spelled("i1")]
    parser.expect(",")
    op.attrs["msg"], op.result_types = parser.attribute(), [parser.spelled("!shape.witness")]
    parser.attributes(op)


def _string(text: str) -> Attribute:
    return Attribute(text, quote(text))


SYNTAX: dict[str, Syntax] = {
    "builtin.module": module,
    "func.call": call,
    "func.return": returns,
    "util.return": returns,
    "arith.constant": constant,
    "util.unfoldable_constant": constant,
    "arith.cmpi": comparison,
    "arith.cmpf": comparison,
    "tensor.extract": extract,
    "tensor.dim": dimension,
    "shape.assuming": assuming,
    "shape.assuming_yield": returns,
    "shape.cstr_require": requirement,
    "shape.const_shape": constant_shape,
}
