"""The custom syntax of StableHLO, CHLO, MHLO and the `check` dialect, read into generic attributes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._graph.types import TensorType, TupleType
from .attributes import integer, integers
from .builtin_syntax import constant, returns
from .loose_syntax import unknown
from .parser import Parser, Syntax, one_each
from .scanner import WORD, quote
from .stablehlo_keywords import KEYWORD, KEYWORDS, dialect_of, enum_as, integers_as, literal_as
from .tree import Argument, Attribute, Block, Op, Spelled, Use
from .types import spell

DIALECTS = ("stablehlo", "chlo", "mhlo", "check", "interpreter")


def standard(parser: Parser, op: Op) -> None:
    """(value | keyword `=` ...),* dictionary? `:` types. Some ops, and older releases, put the list in parentheses."""
    keywords = KEYWORDS.get(op.name.partition(".")[2], {})
    operands: list[Use] = []
    op.operands = operands

    def item() -> None:
        if parser.at("%"):
            operands.append(parser.use())
        elif op.name.endswith("_const") and "value" not in op.attrs:
            constant(parser, op)
            op.operand_types, op.result_types = op.result_types, ()
        else:
            start = parser.pos
            found = parser.take(KEYWORD)
            if found is None or found[1] not in keywords:
                parser.fail(" or ".join(["expected a value such as %0", *(f"'{key} ='" for key in keywords)]), start)
            keywords[found[1]](parser, op)

    if parser.at("("):
        parser.enclosed("(", item)
    elif not parser.at((":", "{")):
        parser.separated(item)
    _types(parser, op)


def _types(parser: Parser, op: Op) -> None:
    """dictionary? `:` (function-type | types (`->` types)?)"""
    parser.attributes(op)
    if op.operand_types is not None and not parser.at(":"):  # A constant has given them.
        return
    if not parser.eat(":"):
        parser.fail("expected ':' and the op's types")
    parser.attributes(op)
    if parser.at("("):
        op.operand_types, op.result_types = parser.signature()
        return
    types, count, kind = parser.separated(parser.type), len(op.operands), op.name.partition(".")[2]
    if parser.eat("->"):
        op.operand_types, op.result_types = types, parser.types()
    elif op.name.startswith("chlo."):
        parser.fail("expected '->' and the result's type")
    elif kind == "select":
        if len(types) != 2:
            parser.fail("expected ',' and the result's type")
        op.operand_types, op.result_types = [*types, types[1]], types[1:]
    elif kind == "tuple" and isinstance(types[0].type, TupleType):
        op.operand_types, op.result_types = [parser.spelled(spell(item)) for item in types[0].type.items], types
    elif kind == "complex":
        op.operand_types, op.result_types = [parser.spelled(re.sub(r"complex<(\w+)>", r"\1", types[0].text))] * 2, types
    elif op.name.startswith("check."):
        op.operand_types, op.result_types = one_each(types, count), []
    else:
        op.operand_types, op.result_types = one_each(types, count), one_each(types, len(op.results))


def compare(parser: Parser, op: Op) -> None:
    """direction `,` value `,` value (`,` compare-type)? ..."""
    enum_as("comparison_direction")(parser, op)
    parser.expect(",")
    left = parser.use()
    parser.expect(",")
    op.operands = [left, parser.use()]
    if parser.eat(","):
        enum_as("compare_type", "comparison_type")(parser, op)
    parser.attributes(op)
    parser.function_type(op)


def slice_(parser: Parser, op: Op) -> None:
    """value `[` (start `:` limit (`:` stride)?),* `]` ..."""

    def bounds() -> tuple[int, int, int]:
        start = parser.integer()
        parser.expect(":")
        return start, parser.integer(), parser.integer() if parser.eat(":") else 1

    op.operands = [parser.use()]
    ranges = parser.enclosed("[", bounds)
    for index, name in enumerate(("start_indices", "limit_indices", "strides")):
        op.attrs[name] = integers([each[index] for each in ranges])
    _types(parser, op)


def get_tuple_element(parser: Parser, op: Op) -> None:
    """value `[` index `]` ..."""
    op.operands = [parser.use()]
    parser.expect("[")
    op.attrs["index"] = integer(parser.integer(), "i32")
    parser.expect("]")
    _types(parser, op)


def custom_call(parser: Parser, op: Op) -> None:
    """symbol `(` values `)` ..."""
    target = parser.symbol()
    parser.symbols.pop()  # It only looks like one.
    op.attrs["call_target_name"] = Attribute(target, quote(target))
    op.operands = parser.enclosed("(", parser.use)
    _types(parser, op)


def composite(parser: Parser, op: Op) -> None:
    """string values (`(` regions `)`)? ..."""
    literal_as("name")(parser, op)
    op.operands = parser.uses()
    if parser.at("("):
        parser.enclosed("(", lambda: parser.region(op))
    _types(parser, op)


def barrier(parser: Parser, op: Op) -> None:
    """dictionary? (values `:` types | `(` `)`)"""
    returns(parser, op)
    op.result_types = op.operand_types or ()
    if not op.operands:
        parser.enclosed("(", parser.use)


def convolution(parser: Parser, op: Op) -> None:
    """`(` values `)` `dim_numbers` `=` layout `,` `window` `=` `{` (keyword `=` list),* `}` ..."""
    names = {"stride": "window_strides", "lhs_dilate": "lhs_dilation", "rhs_dilate": "rhs_dilation"}

    def window() -> None:
        start = parser.pos
        found = parser.take(KEYWORD)
        if found and found[1] == "pad":
            pairs = parser.enclosed("[", lambda: parser.enclosed("[", parser.integer))
            spelling = f"dense<{pairs or ''}> : tensor<{len(pairs)}x2xi64>"
            op.attrs["padding"] = Attribute(tuple(map(tuple, pairs)), spelling)
        elif found and found[1] == "reverse":
            flags = parser.enclosed("[", lambda: bool(parser.attribute().value))
            op.attrs["window_reversal"] = integers(flags, "i1")
        elif found and found[1] in names:
            integers_as(names[found[1]])(parser, op)
        else:
            parser.fail("expected stride, pad, lhs_dilate, rhs_dilate or reverse", start)

    op.operands = parser.enclosed("(", parser.use)
    _expect(parser, "dim_numbers", "=")
    start = parser.pos
    numbers = parser.convolution_layout()
    op.attrs["dimension_numbers"] = Attribute(numbers, f"#{dialect_of(op)}.conv<{parser.text[start : parser.end]}>")
    _expect(parser, ",", "window", "=")
    parser.enclosed("{", window)
    _types(parser, op)


def reduce(parser: Parser, op: Op) -> None:
    """(`(` value `init:` value `)`),* (`applies` op)? `across dimensions =` list ... (`reducer` pairs region)?"""

    def pair() -> tuple[Use, Use]:
        parser.expect("(")
        operand = parser.use()
        _expect(parser, "init", ":")
        init = parser.use()
        parser.expect(")")
        return operand, init

    op.operands = _unzip(parser.separated(pair))
    combiner = parser.need(WORD, "an op's name") if parser.eat_word("applies") else None
    _expect(parser, "across", "dimensions", "=")
    integers_as("dimensions")(parser, op)
    parser.attributes(op)
    parser.function_type(op)
    if combiner:
        op.regions = [[_applying(parser, op, combiner)]]
        return
    parser.expect("reducer")
    pairs = []
    while parser.at("("):
        start = parser.pos
        pairs.append(parser.enclosed("(", parser.argument))
        if len(pairs[-1]) != 2:
            parser.fail("expected two arguments", start)
    parser.region(op, _unzip(pairs))


def _applying(parser: Parser, op: Op, combiner: str) -> Block:
    """The body that the short form stands for."""
    operand = op.operand_types[0] if op.operand_types else parser.fail("expected the operands' types", op.start)
    scalar = parser.spelled(re.sub(r"<\*x", "<", operand.text))
    if isinstance(scalar.type, TensorType):
        scalar = parser.spelled(spell(replace(scalar.type, shape=())))
    names = [f"%{role}.{op.results[0][1:].partition('#')[0] if op.results else ''}" for role in ("a", "b", "combined")]
    uses = [Use(name, -1) for name in names]
    body = Op(combiner, op.start, names[2:], uses[:2], [scalar] * 2, [scalar], form="implied")
    end = Op(f"{dialect_of(op)}.return", op.start, (), uses[2:], [scalar], form="implied")
    return Block([Argument(name, scalar) for name in names[:2]], [body, end])


def while_(parser: Parser, op: Op) -> None:
    """`(` (value `=` value),* `)` (`:` types)? (`attributes` dictionary)? `cond` region `do` region"""

    def binding() -> tuple[str, Use]:
        name = parser.use().name
        parser.expect("=")
        return name, parser.use()

    bindings = parser.enclosed("(", binding)
    op.operands = [use for _, use in bindings]
    start = parser.pos
    types: Sequence[Spelled] = parser.separated(parser.type) if parser.eat(":") else []
    if len(types) != len(bindings):
        parser.fail(f"expected ':' and {len(bindings)} type(s)", parser.pos if parser.done else start)
    op.operand_types = op.result_types = types
    if parser.eat_word("attributes"):
        parser.attributes(op)
    for word in ("cond", "do"):
        parser.expect(word)
        parser.region(op, [Argument(name, type) for (name, _), type in zip(bindings, types, strict=True)])


def scan(parser: Parser, op: Op) -> None:
    """`(` values `)` `inits` `(` values `)` `dimension` `=` integer (`attributes` dictionary)? region ..."""
    inputs = parser.enclosed("(", parser.use)
    parser.expect("inits")
    inits = parser.enclosed("(", parser.use)
    op.operands = inputs + inits
    _expect(parser, "dimension", "=")
    op.attrs["dimension"] = integer(parser.integer())
    op.attrs["operandSegmentSizes"] = integers([len(inputs), len(inits)], "i32")
    op.attrs["resultSegmentSizes"] = integers([len(op.results) - len(inits), len(inits)], "i32")
    if parser.eat_word("attributes"):
        parser.attributes(op)
    parser.region(op)
    parser.function_type(op)


def constant_(parser: Parser, op: Op) -> None:
    """dictionary? attribute, or where the result's type is another, `(` `)` properties `:` function-type"""
    if not parser.eat("("):
        constant(parser, op)
        return
    parser.expect(")")
    if parser.eat("<"):
        parser.attributes(op)
        parser.expect(">")
    _types(parser, op)


def _expect(parser: Parser, *tokens: str) -> None:
    for token in tokens:
        parser.expect(token)


def _unzip(pairs: Sequence[Sequence[Any]]) -> list[Any]:
    return [pair[0] for pair in pairs] + [pair[1] for pair in pairs]


_SYNTAX: dict[str, Syntax] = {
    "compare": compare,
    "composite": composite,
    "constant": constant_,
    "convolution": convolution,
    "custom_call": custom_call,
    "get_tuple_element": get_tuple_element,
    "optimization_barrier": barrier,
    "reduce": reduce,
    "return": returns,
    "scan": scan,
    "slice": slice_,
    "while": while_,
}


def syntax_of(name: str) -> Syntax | None:
    dialect, _, kind = name.partition(".")
    if dialect not in DIALECTS:
        return None
    if dialect in ("check", "interpreter") and kind not in KEYWORDS and not kind.startswith("expect_eq"):
        return unknown  # IREE has a `check` dialect too.
    return _SYNTAX.get(kind, standard)
