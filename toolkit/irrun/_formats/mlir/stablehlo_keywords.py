"""The `keyword = value` parts of StableHLO's custom syntax, and the generic attribute that each stands for."""

from __future__ import annotations

import re
from collections.abc import Callable

from .attributes import integer, integers
from .parser import Parser
from .scanner import QUOTED, WORD, unquote
from .tree import Attribute, Op

Keyword = Callable[[Parser, Op], None]

KEYWORD = re.compile(r"(\w++)\s*+(?:=|(?<=tol ))")  # IREE's checks write `atol 0.1`.
_FORMAT = re.compile(r"e(\d{1,4})m(\d{1,4})")


def _integer_as(name: str, type: str = "i64") -> Keyword:
    return lambda parser, op: op.attrs.update({name: integer(parser.integer(), type)})


def integers_as(name: str) -> Keyword:
    return lambda parser, op: op.attrs.update({name: integers(parser.enclosed("[", parser.integer))})


def enum_as(name: str, kind: str = "") -> Keyword:
    return lambda parser, op: op.attrs.update({name: _member(op, kind or name, parser.need(WORD, f"the {name}"))})


def literal_as(name: str, type: str = "") -> Keyword:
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
    return Attribute(member, f"#{dialect_of(op)}<{kind} {member}>")


def dialect_of(op: Op) -> str:
    return op.name.partition(".")[0]


def _dot_dimensions(kind: str) -> Keyword:
    def read(parser: Parser, op: Op) -> None:
        left = parser.enclosed("[", parser.integer)
        parser.expect("x")
        right = parser.enclosed("[", parser.integer)
        numbers = op.get("dot_dimension_numbers", {})
        numbers.update({f"lhs_{kind}_dimensions": tuple(left), f"rhs_{kind}_dimensions": tuple(right)})
        fields = ", ".join(f"{key} = {list(value)}" for key, value in numbers.items() if value)
        op.attrs["dot_dimension_numbers"] = Attribute(numbers, f"#{dialect_of(op)}.dot<{fields}>")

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
        dict(re.findall(r"(\w+)\s*=\s*(\w+)", text)), f"#{dialect_of(op)}.dot_algorithm{text}"
    )


def _format(parser: Parser, op: Op) -> None:
    found = parser.take(_FORMAT) or parser.fail("expected a format such as e5m10")
    op.attrs.update(exponent_bits=integer(int(found[1]), "i32"), mantissa_bits=integer(int(found[2]), "i32"))


_TOLERANCES = {name: literal_as(name, "f64") for name in ("tolerance", "atol", "rtol")}
KEYWORDS: dict[str, dict[str, Keyword]] = {
    "broadcast": {"sizes": integers_as("broadcast_sizes")},
    "broadcast_in_dim": {"dims": integers_as("broadcast_dimensions")},
    "cholesky": {"lower": literal_as("lower")},
    "concatenate": {"dim": _integer_as("dimension")},
    "dot": {"precision": _precision},
    "dot_general": {
        "batching_dims": _dot_dimensions("batching"),
        "contracting_dims": _dot_dimensions("contracting"),
        "precision": _precision,
        "algorithm": _algorithm,
    },
    "dynamic_broadcast_in_dim": {"dims": integers_as("broadcast_dimensions")},
    "dynamic_iota": {"dim": _integer_as("iota_dimension")},
    "dynamic_slice": {"sizes": integers_as("slice_sizes")},
    "einsum": {"config": literal_as("einsum_config")},
    "fft": {"type": enum_as("fft_type"), "length": integers_as("fft_length")},
    "get_dimension_size": {"dim": _integer_as("dimension")},
    "iota": {"dim": _integer_as("iota_dimension")},
    "pad": {
        "low": integers_as("edge_padding_low"),
        "high": integers_as("edge_padding_high"),
        "interior": integers_as("interior_padding"),
    },
    "reduce_precision": {"format": _format},
    "reverse": {"dims": integers_as("dimensions")},
    "rng": {"distribution": enum_as("rng_distribution")},
    "rng_bit_generator": {"algorithm": enum_as("rng_algorithm")},
    "set_dimension_size": {"dim": _integer_as("dimension")},
    "top_k": {"k": _integer_as("k"), "is_stable": literal_as("is_stable")},
    "topk": {"k": _integer_as("k"), "largest": literal_as("largest")},
    "transpose": {"dims": integers_as("permutation")},
    "unary_einsum": {"config": literal_as("einsum_config")},
    "expect_almost_eq": _TOLERANCES,
    "expect_almost_eq_const": _TOLERANCES,
    "expect_close": {name: _integer_as(name, "ui64") for name in ("max_ulp_difference", "min_ulp_difference")},
    "expect_serialized_eq": {"probe_id": literal_as("probe_id"), "iter": _integer_as("iteration", "ui32")},
    "print": {"probe_id": literal_as("probe_id")},
    "probe": {"probe_id": literal_as("probe_id")},
}
