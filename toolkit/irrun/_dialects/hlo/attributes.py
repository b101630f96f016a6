"""The StableHLO op that computes an HLO opcode, and its attributes in StableHLO's words."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from ..._support.errors import IrrunError

Attrs = Mapping[str, Any]

# These take the same operands and attributes, and differ in writing `-` for `_` only.
_ALIKE = """
    abs acos acosh add after-all and asin asinh atan2 atanh batch-norm-grad batch-norm-inference batch-norm-training
    bitcast-convert cbrt ceil cholesky clamp complex convert cosh cosine count-leading-zeros divide dynamic-update-slice
    erf exponential exponential-minus-one fft floor gather imag iota is-finite log log-plus-one logistic maximum minimum
    mulhi multiply negate not or partition-id popcnt power real reduce reduce-precision remainder replica-id reshape
    reverse round-nearest-afz round-nearest-even rsqrt select shift-left shift-right-arithmetic
    shift-right-logical sign sine sinh sqrt subtract tan tanh topk while xor map
    all-gather all-reduce all-to-all collective-broadcast collective-permute reduce-scatter infeed outfeed recv send
"""
_OLD_COMPARISONS = {
    "equal-to": "EQ",
    "not-equal-to": "NE",
    "less-than": "LT",
    "less-than-or-equal-to": "LE",
    "greater-than": "GT",
    "greater-than-or-equal-to": "GE",
}
_DOT_DIMENSIONS = {
    "lhs_batch_dims": "lhs_batching_dimensions",
    "rhs_batch_dims": "rhs_batching_dimensions",
    "lhs_contracting_dims": "lhs_contracting_dimensions",
    "rhs_contracting_dims": "rhs_contracting_dimensions",
    "lhs_ragged_dims": "lhs_ragged_dimensions",
    "rhs_group_dims": "rhs_group_dimensions",
}
_LABELS = re.compile(r"([bf0-9?]+)_([io0-9?]+)->([bf0-9?]+)")


def _renamed(**names: str) -> Callable[[Attrs], Attrs]:
    return lambda attrs: {new: attrs[old] for old, new in names.items() if old in attrs}


def _columns(key: str, *names: str) -> Callable[[Attrs], Attrs]:
    """HLO lists one record for each dimension, StableHLO one list for each field."""
    return lambda attrs: {name: tuple(row[column] for row in attrs[key]) for column, name in enumerate(names)}


def _one_dimension(attrs: Attrs) -> Attrs:
    if not isinstance(dimensions := attrs.get("dimensions"), tuple) or len(dimensions) != 1:
        raise IrrunError("Its attribute dimensions must list one dimension.")
    return {**attrs, "dimension": dimensions[0]}


def _compare(attrs: Attrs) -> Attrs:
    is_total = attrs.get("type") == "TOTALORDER" or attrs.get("order") == "TOTAL"
    return {"comparison_direction": attrs["direction"], **({"compare_type": "TOTALORDER"} if is_total else {})}


def _window(attrs: Attrs) -> Attrs:
    """Under the names of the reducing ops and of the convolution, since each kernel takes only its own."""
    window = attrs.get("window", {})
    fields = {"size": "window_dimensions", "stride": "window_strides", "pad": "padding"}
    return {
        **_renamed(**fields, lhs_dilate="base_dilations", rhs_dilate="window_dilations")(window),
        **_renamed(lhs_dilate="lhs_dilation", rhs_dilate="rhs_dilation", rhs_reversal="window_reversal")(window),
    }


def _convolution(attrs: Attrs) -> Attrs:
    if not (labels := _LABELS.fullmatch(str(attrs["dim_labels"]))):
        raise IrrunError("Its dim_labels must be like b01f_01io->b01f.")
    if "sparsity_config" in attrs:
        raise IrrunError("Sparse convolutions are not covered.")
    lhs, rhs, out = labels.groups()

    def spatial(label: str) -> tuple[int, ...]:
        return tuple(label.find(str(digit)) for digit in range(len(label) - 2))

    return {
        **attrs,
        **_window(attrs),
        "input_batch_dimension": lhs.find("b"),
        "input_feature_dimension": lhs.find("f"),
        "input_spatial_dimensions": spatial(lhs),
        "kernel_input_feature_dimension": rhs.find("i"),
        "kernel_output_feature_dimension": rhs.find("o"),
        "kernel_spatial_dimensions": spatial(rhs),
        "output_batch_dimension": out.find("b"),
        "output_feature_dimension": out.find("f"),
        "output_spatial_dimensions": spatial(out),
    }


def _triangular_solve(attrs: Attrs) -> Attrs:
    return {"left_side": False, "lower": False, "unit_diagonal": False, "transpose_a": "NO_TRANSPOSE", **attrs}


def _enumerator(key: str) -> Callable[[Attrs], Attrs]:
    """`algorithm=rng_three_fry` is `rng_algorithm = THREE_FRY`."""
    return lambda attrs: {f"rng_{key}": str(attrs.get(key, "rng_default")).removeprefix("rng_").upper()}


def _fixed(**attrs: Any) -> Callable[[Attrs], Attrs]:
    return lambda _: attrs


TRANSLATIONS: dict[str, tuple[str, Callable[[Attrs], Attrs]]] = {
    **{opcode: (opcode.replace("-", "_"), dict) for opcode in _ALIKE.split()},
    **{opcode: ("compare", _fixed(comparison_direction=way)) for opcode, way in _OLD_COMPARISONS.items()},
    "broadcast": ("broadcast_in_dim", _renamed(dimensions="broadcast_dimensions")),
    "compare": ("compare", _compare),
    "concatenate": ("concatenate", _one_dimension),
    "convolution": ("convolution", _convolution),
    "cross-replica-sum": ("all_reduce", dict),
    "dot": ("dot_general", _renamed(**_DOT_DIMENSIONS)),
    "dynamic-reshape": ("dynamic_reshape", dict),
    "dynamic-slice": ("dynamic_slice", _renamed(dynamic_slice_sizes="slice_sizes")),
    "get-dimension-size": ("get_dimension_size", _one_dimension),
    "pad": ("pad", _columns("padding", "edge_padding_low", "edge_padding_high", "interior_padding")),
    "ragged-all-to-all": ("all_to_all", dict),
    "ragged-dot": ("ragged_dot", _renamed(**_DOT_DIMENSIONS)),
    "reduce-window": ("reduce_window", _window),
    "rng": ("rng", _enumerator("distribution")),
    "rng-bit-generator": ("rng_bit_generator", _enumerator("algorithm")),
    "scan": ("scan", _one_dimension),
    "scatter": ("scatter", lambda attrs: {**attrs, "whole_windows": True}),
    "select-and-scatter": ("select_and_scatter", _window),
    "set-dimension-size": ("set_dimension_size", _one_dimension),
    "slice": ("slice", _columns("slice", "start_indices", "limit_indices", "strides")),
    "sort": ("sort", _one_dimension),
    "transpose": ("transpose", _renamed(dimensions="permutation")),
    "triangular-solve": ("triangular_solve", _triangular_solve),
}
