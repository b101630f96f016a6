"""The attributes of StableHLO ops as the specification names them, whatever release wrote them."""

from __future__ import annotations

import math
from typing import Any

from ..._graph.constant import Constant
from .attributes import integers
from .tree import Attribute, Op

_LONGEST_LIST = 1 << 16
# These were `dense<...>` tensors until 2024. `padding`, `replica_groups` and a few others still are.
_ARRAYS = frozenset(
    """base_dilations broadcast_dimensions broadcast_sizes dimensions edge_padding_high edge_padding_low fft_length
    interior_padding known_expanding_dimensions known_nonexpanding_dimensions lhs_dilation limit_indices permutation
    rhs_dilation slice_sizes start_indices strides window_dilations window_dimensions window_reversal
    window_strides""".split()  # noqa: SIM905
)


def flatten(attrs: dict[str, Any]) -> dict[str, Any]:
    """Structs of dimension numbers give their fields, and lists written as tensors become tuples."""
    flat = {}
    for name, value in attrs.items():
        if name.endswith("dimension_numbers") and isinstance(value, dict):
            flat.update(value)
        else:
            flat[name] = _as_list(value) if name != "value" else value
    return flat


def upgrades(op: Op) -> dict[str, Attribute]:
    """Today's form of each attribute that is in the older syntax. MHLO has kept that."""
    if op.name.startswith("mhlo."):
        return {}
    found = {}
    for name in _ARRAYS.intersection(op.attrs):
        constant = op.attrs[name].value
        if (values := _as_list(constant)) is not constant and len(constant.type.shape) <= 1:
            values = values if isinstance(values, tuple) else (values,)
            found[name] = integers(values, "i1" if constant.type.dtype == "bool" else "i64")
    return found


def _as_list(value: Any) -> Any:
    if not isinstance(value, Constant) or value.missing or not value.type.dtype.startswith(("int", "uint", "bool")):
        return value
    if math.prod(size or 1 for size in value.type.shape if isinstance(size, int)) > _LONGEST_LIST:
        return value
    return _tuples(value.array.tolist())


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
