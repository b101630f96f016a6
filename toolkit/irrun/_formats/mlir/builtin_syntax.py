"""The custom syntax of modules, functions and calls, and of the scalar ops that compute shapes."""

from __future__ import annotations

import re
from dataclasses import replace

from ..._graph.types import TensorType
from ..._support.errors import ParseError
from .attributes import integer
from .loose_syntax import loose
from .parser import Parser, Syntax
from .scanner import SYMBOL, WORD, CutShort, TooLarge, identifier, quote, unquote
from .tree import Argument, Attribute, Op, Signature, Spelled
from .types import spell

_FUNCTION = re.compile(r"\w+\.func(?:_v\d+)?")
_PREDICATES = {
    "arith.cmpi": "eq ne slt sle sgt sge ult ule ugt uge",
    "arith.cmpf": "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true",
}


def is_function(name: str) -> bool:
    return _FUNCTION.fullmatch(name) is not None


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

    def annotated() -> Spelled:
        type = parser.type()
        if parser.at("{"):
            parser.balanced()
        return type

    while found := parser.take(WORD):
        if found[0] in ("public", "private", "nested"):
            op.attrs["sym_visibility"] = _string(found[0])
    op.attrs["sym_name"] = _string(unquote(parser.need(SYMBOL, "the function's name, such as @main")[1:]))
    arguments = parser.enclosed("(", lambda: parser.argument() if parser.at("%") else Argument("", annotated()))
    results: list[Spelled] = []
    if parser.eat("->"):
        results = parser.enclosed("(", annotated) if parser.at("(") else parser.separated(parser.type)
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
    op.operands = parser.enclosed("(", parser.use)
    parser.attributes(op)
    parser.function_type(op)


def returns(parser: Parser, op: Op) -> None:
    """dictionary? (values dictionary? `:` types)?"""
    parser.attributes(op)
    op.operands, op.operand_types = parser.uses(), []
    if op.operands:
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
    colon = _TYPE_AT_END.search(parser.text, max(start, parser.text.find(">", start, end)), end)
    colon = colon or _TYPE_AT_END.search(parser.text, start, end) or parser.fail("expected ':' and the constant's type")
    op.result_types = [parser.spelled(parser.text[colon.end() : end])]


_TYPE_AT_END = re.compile(r"(?<!:):\s*+(?=[A-Za-z!])")


def comparison(parser: Parser, op: Op) -> None:
    """predicate `,` value `,` value ... `:` type"""
    start, names = parser.pos, _PREDICATES[op.name].split()
    if (predicate := parser.need(WORD, "a predicate")) not in names:
        parser.fail(f"expected one of {', '.join(names)}", start)
    op.attrs["predicate"] = integer(names.index(predicate))
    parser.expect(",")
    op.operands = parser.uses()
    if parser.eat_word("fastmath") and parser.at("<"):
        parser.balanced()
    parser.attributes(op)
    parser.expect(":")
    type = parser.type()
    op.operand_types = [type] * len(op.operands)
    if isinstance(type.type, TensorType) and type.text.startswith("tensor"):
        op.result_types = [parser.spelled(spell(replace(type.type, dtype="bool")))]
    else:
        op.result_types = [parser.spelled(re.sub(r"[a-wyz]\w*?\d*(?=>$)|^\w+$", "i1", type.text, count=1))]


def extract(parser: Parser, op: Op) -> None:
    """value `[` values `]` dictionary? `:` type"""
    op.operands = [parser.use(), *parser.enclosed("[", parser.use)]
    parser.attributes(op)
    parser.expect(":")
    type = parser.type()
    op.operand_types = [type] + [parser.spelled("index")] * (len(op.operands) - 1)
    op.result_types = [parser.spelled(re.sub(r"^tensor<(?:[\d?*]+x)*|(?:,.*)?>$", "", parser.expand(type.text)))]


def dimension(parser: Parser, op: Op) -> None:
    """dictionary? value `,` value `:` type"""
    parser.attributes(op)
    op.operands = parser.uses()
    parser.expect(":")
    op.operand_types, op.result_types = [parser.type(), parser.spelled("index")], [parser.spelled("index")]


def constant_shape(parser: Parser, op: Op) -> None:
    """dictionary? `[` integers `]` `:` type"""
    parser.attributes(op)
    sizes = parser.enclosed("[", parser.integer)
    op.attrs["shape"] = Attribute(tuple(sizes), f"dense<{sizes or ''}> : tensor<{len(sizes)}xindex>")
    parser.expect(":")
    op.result_types = [parser.type()]


def assuming(parser: Parser, op: Op) -> None:
    """value (`->` types)? region dictionary?"""
    op.operands, op.operand_types = [parser.use()], [parser.spelled("!shape.witness")]
    op.result_types = parser.types() if parser.eat("->") else []
    parser.region(op)
    parser.attributes(op)


def requirement(parser: Parser, op: Op) -> None:
    """value `,` string dictionary?"""
    op.operands, op.operand_types = [parser.use()], [parser.spelled("i1")]
    parser.expect(",")
    op.attrs["msg"], op.result_types = parser.attribute(), [parser.spelled("!shape.witness")]
    parser.attributes(op)


def _string(text: str) -> Attribute:
    return Attribute(text, quote(text))


SYNTAX: dict[str, Syntax] = {
    "builtin.module": module,
    "func.call": call,
    "func.return": returns,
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
