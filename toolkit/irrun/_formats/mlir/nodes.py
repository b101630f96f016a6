"""What a node takes from its op alone: its name, attributes, role and origin."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.model import Origin
from ..._graph.types import TensorType, dtype_named
from .attributes import Resource, integers
from .module import Module
from .tree import Attribute, Op, Spelled

_CONSTANTS = frozenset(
    ("stablehlo.constant", "mhlo.constant", "chlo.constant", "arith.constant", "util.unfoldable_constant")
)
_RANDOM = re.compile(
    r"(?:stablehlo|mhlo)\.rng|onnx\.(?:Random\w+|Bernoulli|Multinomial)"
    r"|torch\.(?:valsem\.)?aten\.(?:rand|bernoulli|uniform|normal|multinomial|exponential|poisson).*"
)
_HLO = ("stablehlo.", "chlo.", "mhlo.", "check.", "interpreter.")
_LONGEST_CODE = 200

_LONGEST_LIST = 1 << 16
# These were `dense<...>` tensors until 2024. `padding`, `replica_groups` and a few others still are.
_ARRAYS = frozenset(
    """base_dilations broadcast_dimensions broadcast_sizes dimensions edge_padding_high edge_padding_low fft_length
    interior_padding known_expanding_dimensions known_nonexpanding_dimensions lhs_dilation limit_indices permutation
    rhs_dilation slice_sizes start_indices strides window_dilations window_dimensions window_reversal
    window_strides""".split()  # noqa: SIM905
)

_ONNX_PREFIX = "torch.onnx."
_UNINITIALISED = ("torch.aten.empty", "torch.aten.new_empty")


def transcribe(module: Module, op: Op, function: Op | None) -> tuple[str, dict[str, Any], int | None]:
    """The op's name, attributes and ONNX opset."""
    resources = module.parser.resources
    attrs = {
        name: value.constant(resources) if isinstance(value, Resource) else value
        for name, (value, _) in op.attrs.items()
    }
    if op.name.startswith(_HLO):
        return op.name, _flattened(attrs), None
    if op.name == "torch.operator":
        return _torch_operator(op, attrs, function)
    if op.name in ("torch.vtensor.literal", "torch.tensor.literal"):
        return op.name, _with_declared_sign(op, attrs), None
    if op.name in _CONSTANTS and isinstance(number := op.get("value"), int | float) and op.result_types:
        attrs["value"] = _scalar(number, op.result_types[0])
    return op.name, attrs, None


def origin_of(module: Module, op: Op) -> Origin:
    source, scope = module.source, ""
    if op.location:
        place = module.locations.resolve(op.location)
        scope = place.module
        if place.file:
            return Origin(scope, file=place.file, line=place.line)
    code = source.text[op.start : min(op.end, op.start + _LONGEST_CODE)]
    first = code.partition("\n")[0]
    code = first if op.end <= op.start + len(first) else f"{first} ..."
    return Origin(scope, file=source.file, line=source.line_at(op.start), code=code)


@lru_cache(maxsize=4096)
def nature_of(op: str) -> tuple[Any, Any]:
    """A node's `unstable` and `role`."""
    unstable = "random" if _RANDOM.fullmatch(op) else "uninitialised" if op.startswith(_UNINITIALISED) else None
    if op in _CONSTANTS or op.startswith("torch.constant.") or op in ("onnx.Constant", "torch.vtensor.literal"):
        return unstable, "constant"
    return unstable, "wrapper" if op.partition(".")[2] == "call" else "op"


def _scalar(value: float, type: Spelled) -> Any:
    if not isinstance(type.type, TensorType) or type.type.shape:
        return value
    wide = np.array(value % (1 << 64), np.uint64) if isinstance(value, int) else np.array(value)
    return Constant.of(wide.astype(dtype_named(type.type.dtype)))


def _flattened(attrs: dict[str, Any]) -> dict[str, Any]:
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


def _torch_operator(op: Op, attrs: dict[str, Any], function: Op | None) -> tuple[str, dict[str, Any], int | None]:
    """The name, attributes and opset of the node for a `torch.operator`."""
    name = attrs.pop("name", None)
    if not isinstance(name, str):
        return op.name, attrs, None
    if not name.startswith("onnx."):
        return name, attrs, None
    opset = attrs.get("torch.onnx_meta.version") or (function and function.get("torch.onnx_meta.opset_version"))
    attrs = {key.removeprefix(_ONNX_PREFIX): value for key, value in attrs.items() if key.startswith(_ONNX_PREFIX)}
    if name == "onnx.Constant":
        attrs = _with_declared_sign(op, attrs)
    return name, attrs, opset if isinstance(opset, int) else None


def _with_declared_sign(op: Op, attrs: dict[str, Any]) -> dict[str, Any]:
    """A constant of `ui8` may hold a signless `tensor<4xi8>`, which is read as signed."""
    value, dtype = attrs.get("value"), getattr(op.result_types[0].type, "dtype", None) if op.result_types else None
    if not isinstance(value, Constant) or dtype != f"u{value.type.dtype}":
        return attrs
    decode = None if value.missing else lambda: value.array.view(dtype_named(dtype))
    return {**attrs, "value": Constant(TensorType(dtype, value.type.shape), decode, str(op.start))}
