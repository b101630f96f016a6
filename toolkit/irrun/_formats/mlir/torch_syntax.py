"""The custom syntax of torch-mlir's `torch` and `torch_c` dialects."""

from __future__ import annotations

import re

from ..._graph.types import dtype_named
from . import elements
from .common_syntax import plain, returns
from .parser import Parser, Syntax, integer
from .scanner import QUOTED, unquote
from .tree import Attribute, Op, Spelled, Use

_FLOAT = re.compile(r"0x[0-9A-Fa-f]{1,16}|-?\d{1,400}(?:\.\d*+)?(?:[eE][+-]?\d++)?")
_CONVERSIONS = {"i1": "!torch.bool", "i64": "!torch.int", "f64": "!torch.float"}


def standard(parser: Parser, op: Op) -> None:
    """values dictionary? `:` types `->` types: all of `torch.aten`."""
    plain(parser, op)
    if op.results and op.form == "guessed":
        parser.fail("expected '->' and the result's type" if op.result_types else "expected ':' and the op's types")


def operator(parser: Parser, op: Op) -> None:
    """string `(` values `)` dictionary? `:` function-type region,*"""
    op.attrs["name"] = _string(parser)
    op.uses = parser.enclosed("(", parser.use)
    parser.attributes(op)
    parser.function_type(op)
    if parser.at("{") and not parser.at("{-#"):
        parser.separated(lambda: parser.region(op))


def variadic(parser: Parser, op: Op) -> None:
    """`(` values `)` dictionary? `:` types (`->` types)?"""
    op.uses = parser.enclosed("(", parser.use)
    parser.attributes(op)
    parser.expect(":")
    op.operand_types = parser.separated(parser.type) if op.uses else []
    if parser.eat("->"):
        op.result_types = parser.separated(parser.type)


def dictionary(parser: Parser, op: Op) -> None:
    """`keys` `(` (values `:` types)? `)` `values` `(` (values `:` types)? `)` dictionary? `->` type"""
    operands: list[Use] = []
    types: list[Spelled] = []
    for word in ("keys", "values"):
        parser.expect(word)
        parser.expect("(")
        returns(parser, op)
        operands += op.uses
        types += op.operand_types or ()
        parser.expect(")")
    op.uses, op.operand_types = operands, types
    parser.attributes(op)
    parser.expect("->")
    op.result_types = [parser.type()]


def constant(parser: Parser, op: Op) -> None:
    """literal? dictionary?"""
    kind = op.name.rpartition(".")[2]
    if kind == "int":
        op.attrs["value"] = integer(parser.integer())
    elif kind in ("float", "number"):
        token = parser.need(_FLOAT, "a number")
        if kind == "number" and token.lstrip("-").isdigit():
            op.attrs["value"] = integer(int(token))
        else:
            value = elements.number(token, dtype_named("float64"))
            op.attrs["value"] = Attribute(float(value), f"{elements.to_literal(value)} : f64")
    elif kind != "none":
        op.attrs["value"] = parser.attribute()
    parser.attributes(op)
    op.result_types = [parser.spelled("!torch.Device" if kind == "device" else f"!torch.{kind}")]


def literal(parser: Parser, op: Op) -> None:
    """`(` attribute `)` dictionary? `:` type"""
    parser.expect("(")
    op.attrs["value"] = parser.attribute()
    parser.expect(")")
    _result_types(parser, op)


def conditional(parser: Parser, op: Op) -> None:
    """value `->` `(` types `)` region `else` region dictionary?"""
    op.uses = [parser.use()]
    parser.expect("->")
    op.result_types = parser.types()
    parser.region(op)
    parser.expect("else")
    parser.region(op)
    parser.attributes(op)


def loop(parser: Parser, op: Op) -> None:
    """value `,` value `,` `init` `(` values `)` region dictionary? `:` function-type"""
    operands = []
    while not parser.eat_word("init"):
        operands.append(parser.use())
        parser.expect(",")
    op.uses = operands + parser.enclosed("(", parser.use)
    parser.region(op)
    parser.attributes(op)
    parser.function_type(op)


def loop_condition(parser: Parser, op: Op) -> None:
    """value `,` `iter` `(` (values `:` types)? `)` dictionary?"""
    condition = parser.use()
    for token in (",", "iter", "("):
        parser.expect(token)
    returns(parser, op)
    op.uses = [condition, *op.uses]
    op.operand_types = [parser.spelled("!torch.bool"), *(op.operand_types or ())]
    parser.expect(")")
    parser.attributes(op)


def calculation(parser: Parser, op: Op) -> None:
    """region (`shapes` | `dtypes`) region dictionary? `:` types"""
    parser.region(op)
    parser.expect("shapes" if "shape" in op.name else "dtypes")
    parser.region(op)
    _result_types(parser, op)


def assertion(parser: Parser, op: Op) -> None:
    """value `,` string dictionary?"""
    op.uses = [parser.use()]
    parser.expect(",")
    op.attrs["message"] = _string(parser)
    parser.attributes(op)


def symbolic_int(parser: Parser, op: Op) -> None:
    """string dictionary `:` type"""
    op.attrs["symbol_name"] = _string(parser)
    _result_types(parser, op)


def bind_symbolic_shape(parser: Parser, op: Op) -> None:
    """value `,` `[` values `]` `,` affine-map `:` type"""
    tensor = parser.use()
    parser.expect(",")
    op.uses = [tensor, *parser.enclosed("[", parser.use)]
    parser.expect(",")
    start = parser.pos
    if not (parser.eat_word("affine_map") and parser.at("<") and parser.balanced()):
        parser.need(re.compile(r"#[\w$.-]++"), "an affine map")
    op.attrs["shape_expressions"] = Attribute(parser.text[start : parser.end], slice(start, parser.end))
    parser.attributes(op)
    parser.expect(":")
    op.operand_types = [parser.type()] + [parser.spelled("!torch.int")] * (len(op.uses) - 1)


def copy(parser: Parser, op: Op) -> None:
    """value dictionary? `:` type"""
    op.uses = [parser.use()]
    _result_types(parser, op)


def overwrite(parser: Parser, op: Op) -> None:
    """value `overwrites` value dictionary? `:` types"""
    value = parser.use()
    parser.expect("overwrites")
    returns(parser, op)
    op.uses = [value, *op.uses]


def scalar_conversion(parser: Parser, op: Op) -> None:
    """value dictionary?"""
    op.uses = [parser.use()]
    parser.attributes(op)
    direction, _, builtin = op.name.removeprefix("torch_c.").partition("_")
    op.result_types = [parser.spelled(builtin if direction == "to" else _CONVERSIONS[builtin])]


def _string(parser: Parser) -> Attribute:
    token = parser.need(QUOTED, "a string")
    return Attribute(unquote(token), token)


def _result_types(parser: Parser, op: Op) -> None:
    parser.attributes(op)
    parser.expect(":")
    op.result_types = parser.separated(parser.type)


def syntax_of(name: str) -> Syntax | None:
    return _SYNTAX.get(name) or (standard if name.startswith(("torch.aten.", "torch.prims.")) else None)


_SYNTAX: dict[str, Syntax] = {
    "torch.operator": operator,
    "torch.operator_terminator": returns,
    **{f"torch.constant.{kind}": constant for kind in ("int", "float", "number", "bool", "str", "device", "none")},
    "torch.vtensor.literal": literal,
    "torch.tensor.literal": literal,
    **dict.fromkeys(("torch.prim.tolist", "torch.prim.Print", "torch.aten.format"), variadic),
    "torch.prim.DictConstruct": dictionary,
    "torch.prim.If": conditional,
    "torch.prim.If.yield": returns,
    "torch.prim.Loop": loop,
    "torch.prim.Loop.condition": loop_condition,
    "torch.shape.calculate": calculation,
    "torch.dtype.calculate": calculation,
    "torch.runtime.assert": assertion,
    "torch.symbolic_int": symbolic_int,
    "torch.bind_symbolic_shape": bind_symbolic_shape,
    "torch.copy.to_tensor": copy,
    "torch.copy.to_vtensor": copy,
    "torch.overwrite.tensor.contents": overwrite,
    **{f"torch_c.{way}_{builtin}": scalar_conversion for way in ("to", "from") for builtin in _CONVERSIONS},
}
