"""The custom syntax of StableHLO, CHLO, MHLO and the `check` dialect, read into generic attributes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ..._graph.types import TensorType, TupleType
from .common_syntax import constant, returns, unknown
from .parser import Parser, Syntax, integer, integers, one_each
from .scanner import QUOTED, WORD, quote, unquote
from .tree import Argument, Attribute, Block, Op, Spelled, Use, applying
from .types import spell

DIALECTS = ("stablehlo", "chlo", "mhlo", "check", "interpreter")

Keyword = Callable[[Parser, Op], None]

_KEYWORD = re.compile(r"(\w++)\s*+(?:=|(?<=tol ))")  # IREE's checks write `atol 0.1`.
_IREES_CHECKS = ("expect_eq", "expect_true", "expect_false", "expect_all_true")
_FORMAT = re.compile(r"e(\d{1,4})m(\d{1,4})")


def standard(parser: Parser, op: Op) -> None:
    """(value | keyword `=` ...),* dictionary? `:` types. Some ops, and older releases, put the list in parentheses."""
    keywords = _KEYWORDS.get(op.name.partition(".")[2], {})
    operands: list[Use] = []
    op.uses = operands

    def item() -> None:
        if parser.at("%"):
            operands.append(parser.use())
        elif op.name.endswith("_const") and "value" not in op.attrs:
            constant(parser, op)
            op.operand_types, op.result_types = op.result_types, ()
        else:
            start = parser.pos
            found = parser.take(_KEYWORD)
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
    types, count, kind = parser.separated(parser.type), len(op.uses), op.name.partition(".")[2]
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
    _enum_as("comparison_direction")(parser, op)
    parser.expect(",")
    left = parser.use()
    parser.expect(",")
    op.uses = [left, parser.use()]
    if parser.eat(","):
        _enum_as("compare_type", "comparison_type")(parser, op)
    parser.attributes(op)
    parser.function_type(op)


def slice_(parser: Parser, op: Op) -> None:
    """value `[` (start `:` limit (`:` stride)?),* `]` ..."""

    def bounds() -> tuple[int, int, int]:
        start = parser.integer()
        parser.expect(":")
        return start, parser.integer(), parser.integer() if parser.eat(":") else 1

    op.uses = [parser.use()]
    ranges = parser.enclosed("[", bounds)
    for index, name in enumerate(("start_indices", "limit_indices", "strides")):
        op.attrs[name] = integers([each[index] for each in ranges])
    _types(parser, op)


def get_tuple_element(parser: Parser, op: Op) -> None:
    """value `[` index `]` ..."""
    op.uses = [parser.use()]
    parser.expect("[")
    op.attrs["index"] = integer(parser.integer(), "i32")
    parser.expect("]")
    _types(parser, op)


def custom_call(parser: Parser, op: Op) -> None:
    """symbol `(` values `)` ..."""
    target = parser.symbol()
    parser.symbols.pop()  # It only looks like one.
    op.attrs["call_target_name"] = Attribute(target, quote(target))
    op.uses = parser.enclosed("(", parser.use)
    _types(parser, op)


def composite(parser: Parser, op: Op) -> None:
    """string values (`(` regions `)`)? ..."""
    _literal_as("name")(parser, op)
    op.uses = parser.uses()
    if parser.at("("):
        parser.enclosed("(", lambda: parser.region(op))
    _types(parser, op)


def barrier(parser: Parser, op: Op) -> None:
    """dictionary? (values `:` types | `(` `)`)"""
    returns(parser, op)
    op.result_types = op.operand_types or ()
    if not op.uses:
        parser.enclosed("(", parser.use)


def convolution(parser: Parser, op: Op) -> None:
    """`(` values `)` `dim_numbers` `=` layout `,` `window` `=` `{` (keyword `=` list),* `}` ..."""
    names = {"stride": "window_strides", "lhs_dilate": "lhs_dilation", "rhs_dilate": "rhs_dilation"}

    def window() -> None:
        start = parser.pos
        found = parser.take(_KEYWORD)
        if found and found[1] == "pad":
            pairs = parser.enclosed("[", parser.integers)
            spelling = f"dense<{pairs or ''}> : tensor<{len(pairs)}x2xi64>"
            op.attrs["padding"] = Attribute(tuple(map(tuple, pairs)), spelling)
        elif found and found[1] == "reverse":
            flags = parser.enclosed("[", lambda: bool(parser.attribute().value))
            op.attrs["window_reversal"] = integers(flags, "i1")
        elif found and found[1] in names:
            _integers_as(names[found[1]])(parser, op)
        else:
            parser.fail("expected stride, pad, lhs_dilate, rhs_dilate or reverse", start)

    op.uses = parser.enclosed("(", parser.use)
    _expect(parser, "dim_numbers", "=")
    start = parser.pos
    numbers = parser.convolution_layout()
    op.attrs["dimension_numbers"] = Attribute(numbers, f"#{_dialect_of(op)}.conv<{parser.text[start : parser.end]}>")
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

    op.uses = _unzip(parser.separated(pair))
    combiner = parser.need(WORD, "an op's name") if parser.eat_word("applies") else None
    _expect(parser, "across", "dimensions", "=")
    _integers_as("dimensions")(parser, op)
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
    return applying(op, combiner, scalar, {})


def while_(parser: Parser, op: Op) -> None:
    """`(` (value `=` value),* `)` (`:` types)? (`attributes` dictionary)? `cond` region `do` region"""

    def binding() -> tuple[str, Use]:
        name = parser.use().name
        parser.expect("=")
        return name, parser.use()

    bindings = parser.enclosed("(", binding)
    op.uses = [use for _, use in bindings]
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
    op.uses = inputs + inits
    _expect(parser, "dimension", "=")
    op.attrs["dimension"] = integer(parser.integer())
    op.attrs["operandSegmentSizes"] = integers([len(inputs), len(inits)], "i32")
    op.attrs["resultSegmentSizes"] = integers([len(op.results) - len(inits), len(inits)], "i32")
    if parser.eat_word("attributes"):
        parser.attributes(op)
    parser.region(op)
    parser.function_type(op)


def manual_computation(parser: Parser, op: Op) -> None:
    """`(` values `)` `in_shardings=` list `out_shardings=` list `manual_axes=` set `(` arguments `)` region ..."""
    op.uses = parser.enclosed("(", parser.use)
    per_value = "#sdy.sharding_per_value<{}>"
    for name, form in ("in_shardings", per_value), ("out_shardings", per_value), ("manual_axes", "#sdy<manual_axes{}>"):
        _expect(parser, name, "=")
        text = form.format(parser.balanced() if parser.at(("[", "{")) else parser.fail("expected '[' or '{'"))
        op.attrs[name] = Attribute(text, text)
    parser.region(op, parser.enclosed("(", parser.argument))
    parser.attributes(op)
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
        return {"sdy.manual_computation": manual_computation, "sdy.return": returns}.get(name)
    if dialect in ("check", "interpreter") and kind not in _KEYWORDS and not kind.startswith(_IREES_CHECKS):
        return unknown  # IREE has a `check` dialect too.
    return _SYNTAX.get(kind, standard)


def _integer_as(name: str, type: str = "i64") -> Keyword:
    return lambda parser, op: op.attrs.update({name: integer(parser.integer(), type)})


def _integers_as(name: str) -> Keyword:
    return lambda parser, op: op.attrs.update({name: integers(parser.integers())})


def _enum_as(name: str, kind: str = "") -> Keyword:
    return lambda parser, op: op.attrs.update({name: _member(op, kind or name, parser.need(WORD, f"the {name}"))})


def _literal_as(name: str, type: str = "") -> Keyword:
    """A string, a boolean, or a number that is followed by the op's types and not by its own."""

    def read(parser: Parser, op: Op) -> None:
        token = parser.need(re.compile(rf"{QUOTED.pattern}|true|false|-?\d[\d.]{{0,99}}(?:[eE][+-]?\d++)?"), "a value")
        try:
            value = float(token) if type else {"true": True, "false": False}.get(token, unquote(token))
        except ValueError:
            parser.fail("expected a number", parser.end - len(token))
        op.attrs[name] = Attribute(value, f"{value:.17e} : {type}" if type else token)

    return read


def _member(op: Op, kind: str, member: str) -> Attribute:
    return Attribute(member, f"#{_dialect_of(op)}<{kind} {member}>")


def _dialect_of(op: Op) -> str:
    return op.name.partition(".")[0]


def _dot_dimensions(kind: str) -> Keyword:
    def read(parser: Parser, op: Op) -> None:
        left = parser.integers()
        parser.expect("x")
        right = parser.integers()
        numbers = op.get("dot_dimension_numbers", {})
        numbers.update({f"lhs_{kind}_dimensions": tuple(left), f"rhs_{kind}_dimensions": tuple(right)})
        fields = ", ".join(f"{key} = {list(value)}" for key, value in numbers.items() if value)
        op.attrs["dot_dimension_numbers"] = Attribute(numbers, f"#{_dialect_of(op)}.dot<{fields}>")

    return read


def _precision(parser: Parser, op: Op) -> None:
    members = [
        _member(op, "precision", word) for word in parser.enclosed("[", lambda: parser.need(WORD, "a precision"))
    ]
    text = ", ".join(str(member.spelling) for member in members)
    op.attrs["precision_config"] = Attribute(tuple(member.value for member in members), f"[{text}]")


def _algorithm(parser: Parser, op: Op) -> None:
    text = parser.balanced() if parser.at("<") else parser.fail("expected '<'")
    op.attrs["algorithm"] = Attribute(
        dict(re.findall(r"(\w+)\s*=\s*(\w+)", text)), f"#{_dialect_of(op)}.dot_algorithm{text}"
    )


def _format(parser: Parser, op: Op) -> None:
    found = parser.take(_FORMAT) or parser.fail("expected a format such as e5m10")
    op.attrs.update(exponent_bits=integer(int(found[1]), "i32"), mantissa_bits=integer(int(found[2]), "i32"))


# For each op, the `keyword = value` parts of its syntax, and the generic attribute that each stands for.
_TOLERANCES = {name: _literal_as(name, "f64") for name in ("tolerance", "atol", "rtol")}
_KEYWORDS: dict[str, dict[str, Keyword]] = {
    "broadcast": {"sizes": _integers_as("broadcast_sizes")},
    "broadcast_in_dim": {"dims": _integers_as("broadcast_dimensions")},
    "cholesky": {"lower": _literal_as("lower")},
    "concatenate": {"dim": _integer_as("dimension")},
    "dot": {"precision": _precision},
    "dot_general": {
        "batching_dims": _dot_dimensions("batching"),
        "contracting_dims": _dot_dimensions("contracting"),
        "precision": _precision,
        "algorithm": _algorithm,
    },
    "dynamic_broadcast_in_dim": {"dims": _integers_as("broadcast_dimensions")},
    "dynamic_iota": {"dim": _integer_as("iota_dimension")},
    "dynamic_slice": {"sizes": _integers_as("slice_sizes")},
    "einsum": {"config": _literal_as("einsum_config")},
    "fft": {"type": _enum_as("fft_type"), "length": _integers_as("fft_length")},
    "get_dimension_size": {"dim": _integer_as("dimension")},
    "iota": {"dim": _integer_as("iota_dimension")},
    "pad": {
        "low": _integers_as("edge_padding_low"),
        "high": _integers_as("edge_padding_high"),
        "interior": _integers_as("interior_padding"),
    },
    "reduce_precision": {"format": _format},
    "reverse": {"dims": _integers_as("dimensions")},
    "rng": {"distribution": _enum_as("rng_distribution")},
    "rng_bit_generator": {"algorithm": _enum_as("rng_algorithm")},
    "set_dimension_size": {"dim": _integer_as("dimension")},
    "top_k": {"k": _integer_as("k"), "is_stable": _literal_as("is_stable")},
    "topk": {"k": _integer_as("k"), "largest": _literal_as("largest")},
    "transpose": {"dims": _integers_as("permutation")},
    "unary_einsum": {"config": _literal_as("einsum_config")},
    "expect_almost_eq": _TOLERANCES,
    "expect_almost_eq_const": _TOLERANCES,
    "expect_close": {name: _integer_as(name, "ui64") for name in ("max_ulp_difference", "min_ulp_difference")},
    "expect_serialized_eq": {"probe_id": _literal_as("probe_id"), "iter": _integer_as("iteration", "ui32")},
    "print": {"probe_id": _literal_as("probe_id")},
    "probe": {"probe_id": _literal_as("probe_id")},
}
