"""An operator's options, as attributes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..._graph.model import Region, map_attribute
from .flat import Flat, members, schema

# The generated classes do not say which of their integers are members of which enumeration.
_ENUMERATIONS = {
    "algorithm": "RngAlgorithm",
    "combiner": "CombinerType",
    "compare_type": "StablehloComparisonType",
    "comparison_direction": "StablehloComparisonDirection",
    "composite_attributes_format": "CustomOptionsFormat",
    "fused_activation_function": "ActivationFunctionType",
    "kernel_type": "LSTMKernelType",
    "mode": "MirrorPadMode",
    "precision_config": "StablehloPrecisionConfig",
    "reduce_function": "ReduceWindowFunction",
    "type": "LSHProjectionType",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    **dict.fromkeys(("idx_out_type", "in_data_type", "out_data_type", "out_type", "output_type"), "TensorType"),
    **dict.fromkeys(("key_dtype", "quantized_bias_type", "value_dtype"), "TensorType"),
}
_SUBGRAPHS = re.compile(r"subgraph|\w+_subgraph_ind(ex|ices)|called_computations")
_FLEXIBLE_BYTES, _FLEXIBLE_ITEMS = 1 << 14, 500  # Larger options are payloads, of no use to someone reading.


def read_options(flat: Flat, operator: Any, region_for: Callable[[int], Region]) -> dict[str, Any]:
    attrs: dict[str, Any] = {}
    for options in (
        schema().BuiltinOptionsCreator(operator.BuiltinOptionsType(), operator.BuiltinOptions()),
        schema().BuiltinOptions2Creator(operator.BuiltinOptions2Type(), operator.BuiltinOptions2()),
    ):
        for field, value in vars(options).items() if options else ():
            if value is not None:
                name = re.sub("(?=[A-Z])", "_", field).lower()
                attrs[name] = _attribute(flat, name, value, region_for)
    custom = flat.span(
        operator.CustomOptionsAsNumpy(), operator.LargeCustomOptionsOffset(), operator.LargeCustomOptionsSize()
    )
    return attrs | {"custom_options": _flexible(flat, custom)} if custom.size else attrs


def _attribute(flat: Flat, name: str, value: Any, region_for: Callable[[int], Region]) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype == np.uint8:
            return _flexible(flat, value)
        value = flat.numbers(value)
    if isinstance(value, bytes):
        return flat.text(value)
    if _SUBGRAPHS.fullmatch(name):
        return map_attribute(value, region_for)
    # StableHLO's ops have a `padding` too, which lists amounts.
    enumeration = "Padding" if name == "padding" and isinstance(value, int) else _ENUMERATIONS.get(name)
    return map_attribute(value, lambda code: members(enumeration).get(code, code)) if enumeration else value


def _flexible(flat: Flat, stored: np.ndarray) -> Any:
    """By custom a FlexBuffers map, but an op may keep any bytes there."""
    from flatbuffers import flexbuffers

    if stored.size <= _FLEXIBLE_BYTES:
        items = itertools.count()
        try:
            root = flexbuffers.GetRoot(stored.tobytes())
            if root.IsMap:
                return _plain(flat, root, items)
        except Exception:  # It verifies nothing, so bytes of another kind fail in any way at all.
            pass
        finally:
            flat.charge(stored.size + next(items))
    return f"<{stored.size:,} bytes>"


def _plain(flat: Flat, reference: Any, items: Iterator[int]) -> Any:
    if next(items) > _FLEXIBLE_ITEMS:
        raise ValueError("too many items")
    if reference.IsMap:
        entries = reference.AsMap
        keys, values = entries.Keys, entries.Values
        return {_plain(flat, keys[index], items): _plain(flat, values[index], items) for index in range(len(values))}
    for kind in ("FixedTypedVector", "TypedVector", "Vector"):
        if getattr(reference, f"Is{kind}"):
            vector = getattr(reference, f"As{kind}")
            return tuple(_plain(flat, vector[index], items) for index in range(len(vector)))
    value = reference.Value
    if isinstance(value, str | bytes):
        flat.charge(len(value))
    return f"<{len(value):,} bytes>" if isinstance(value, bytes) else value
