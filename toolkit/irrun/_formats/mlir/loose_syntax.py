"""Ops whose custom syntax irrun does not know: where they end, what they use, and what regions they hold."""

from __future__ import annotations

import re
from collections.abc import Callable

from ..._support.errors import ParseError
from .parser import RESULTS, Parser
from .scanner import STRING, VALUE, CutShort, TooLarge
from .tree import UNKNOWN, Argument, Op, Spelled, Use

_OP_NAME = r"(?:[A-Za-z_]\w*+\.[\w$.]++|return|call|module)(?![\w.])"
_NEXT_OP = re.compile(
    rf'\Z|\}}|\^[\w$.-]++\s*+[(:]|\{{-#|[#!][\w$.-]++\s*+=|(?:{RESULTS.pattern}\s*+)?(?:"[\w$.]++"\s*+\(|{_OP_NAME})'
    rf"|{RESULTS.pattern}\s*+[A-Za-z]"
)
_REGION = re.compile(
    rf'\{{(?:\s++|//[^\n]*+)*+(?:\^|{RESULTS.pattern}|"[\w$.]++"\s*+\(|{_OP_NAME}(?![ \t]*+[=,}}])(?!\s*+=)|return\b)'
    r"|\{ \w++\.(?:[Rr]eturn|yield) \}"
    r"|\{[ \t]*+\n\s*+(?:\}|\Z)"
)
_TOKEN = re.compile(
    rf"(?P<value>{VALUE.pattern})|(?P<elements>dense(?:_resource)?<)|{STRING}|[!#^]?[\w$.]++|->|=>|[<>]=(?=\s)|[^\s\"]"
)
_LOCATED_NAME = re.compile(r"loc\([^\n=]{0,500}?\) =")  # As in `affine.for %i loc(...) = 0 to 4`.
_OPENERS, _CLOSERS = frozenset("([{<"), frozenset(")]}>")
_CONTINUES = frozenset((",", ":", "->", "=", "=>", "to", "into"))
_BEFORE_TYPES = frozenset((":", "->", "to", "into"))


def unknown(parser: Parser, op: Op) -> None:
    """The common shape if the op has it, or else `loose`."""
    if not _attempt(parser, lambda: _common(parser, op)):
        op.operands, op.operand_types, op.result_types, op.attrs = (), None, (), {}
        loose(parser, op)


def plain(parser: Parser, op: Op) -> None:
    """values dictionary? (`:` (function-type | types ((`->` | `to`) types)?))?"""
    op.operands = parser.uses()
    if not parser.sees(_REGION):
        parser.attributes(op)
    if not parser.eat(":"):
        op.form = "guessed"
    elif parser.at("("):
        op.operand_types, op.result_types = parser.signature()
    else:
        types = [] if parser.at("->") else parser.separated(parser.type)
        if parser.eat("->") or parser.eat_word("to"):
            op.operand_types = types if len(types) == len(op.operands) else None
            op.result_types = parser.types() if parser.at("(") else parser.separated(parser.type)
        else:
            op.form, op.result_types = "guessed", types[len(types) - len(op.results) :]


def loose(parser: Parser, op: Op) -> None:
    """Any tokens with balanced brackets, up to where another op starts. Values that it defines look like operands."""
    op.form = "loose"
    uses: list[Use] = []
    op.operands = uses
    depth, declared, previous, types_at, has_types = 0, 0, "", None, False
    head_types_at = None
    while True:
        if parser.at("loc(") and (depth or parser.sees(_LOCATED_NAME)):
            parser.location()
        if not depth and previous not in _CONTINUES and _ends(parser, has_types):
            break
        if parser.at("{") and parser.sees(_REGION):
            # Types between two regions are the second one's, as in IREE's `count() -> (index, index, index)`.
            types_at = head_types_at = head_types_at or types_at
            parser.foreign_regions += 1
            parser.region(op, _declared(parser, uses[declared:]))
            parser.foreign_regions -= 1
            previous, declared = "}", len(uses)
            continue
        if parser.at("@"):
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
    if not _ends(parser, bool(op.result_types or op.operand_types)):
        parser.fail("expected the next op")
    if not op.results:  # In `memref.copy %a, %b : t to u`, the second type is no result's.
        op.form, op.operand_types, op.result_types = "guessed", None, ()


def _ends(parser: Parser, has_types: bool) -> bool:
    if parser.at("loc("):
        return not parser.sees(_LOCATED_NAME)
    is_apart = has_types or parser.text.find("\n", parser.end, parser.pos) >= 0
    return parser.done or parser.at("}") or (is_apart and parser.pos > parser.end and parser.sees(_NEXT_OP))


def _declared(parser: Parser, uses: list[Use]) -> list[Argument]:
    """The values before a region that may be its arguments. The builder keeps those that nothing else defines."""
    arguments = []
    for use in uses:
        typed = re.compile(r":\s*+").match(parser.text, use.start + len(use.name))
        types = _types_at(parser, typed.end(), 1, most=1) if typed else []
        arguments.append(Argument(use.name, types[0] if types else UNKNOWN))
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
    _attempt(parser, read, tolerate=True)
    parser.move(end)
    return types[-count:] if len(types) >= count else []


def _attempt(parser: Parser, read: Callable[[], None], *, tolerate: bool = False) -> bool:
    end = parser.end
    try:
        read()
    except ParseError as error:
        if isinstance(error, TooLarge) or (isinstance(error, CutShort) and parser.done and not tolerate):
            raise
        parser.move(end)
        return False
    return True
