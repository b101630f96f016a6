"""ONNX's types as irrun's, and back."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TypeProto, helper

from ..._graph.storage import Tensor
from ..._graph.types import Dim, OpaqueType, TensorType, Type, UnrankedType, dtype_named
from ..._support.errors import IrrunError
from ..._support.limits import MAX_RANK


def text(field: str | bytes) -> str:
    """A string field, checked: protobuf hands it out as bytes where it is not UTF-8."""
    if isinstance(field, bytes):
        raise IrrunError(f"The name {field[:60]!r} is not valid UTF-8.")
    return field


def dtype_of(code: int) -> np.dtype:
    try:
        return helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise IrrunError(f"{code} is not an element type that the installed onnx package knows.") from None


def code_of(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def read_type(proto: TypeProto, *, binding: bool = True) -> Type:
    kind = proto.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        tensor = getattr(proto, kind)
        dtype = dtype_of(tensor.elem_type).name if tensor.elem_type else None
        if dtype is None or not tensor.HasField("shape"):
            return UnrankedType(dtype)
        if len(tensor.shape.dim) > MAX_RANK:
            raise IrrunError(f"A tensor of rank {len(tensor.shape.dim)} is past the limit of {MAX_RANK}.")
        return TensorType(dtype, tuple(map(_read_size, tensor.shape.dim)), binding=binding)
    if kind == "sequence_type":
        return OpaqueType(f"seq({read_type(proto.sequence_type.elem_type)})")
    if kind == "optional_type":
        return OpaqueType(f"optional({read_type(proto.optional_type.elem_type)})")
    if kind == "map_type":
        key = UnrankedType(dtype_of(proto.map_type.key_type).name)
        return OpaqueType(f"map({str(key).removesuffix('[*]')}, {read_type(proto.map_type.value_type)})")
    return OpaqueType("opaque") if kind else UnrankedType()


def _read_size(dim: Any) -> int | Dim:
    if dim.HasField("dim_value") and dim.dim_value >= 0:  # Some exporters write -1 for an unknown size.
        return dim.dim_value
    symbol = text(dim.dim_param)
    return Dim(symbol, binding=False) if symbol and not symbol.startswith("unk__") else Dim()


def write_type(declared: Type) -> TypeProto:
    """The proto for a type. It is empty for anything but a tensor of known dtype."""
    if isinstance(declared, TensorType):
        shape = [
            size if isinstance(size, int) else None if size.symbol == "?" else size.symbol for size in declared.shape
        ]
        return helper.make_tensor_type_proto(code_of(dtype_named(declared.dtype)), shape)
    if isinstance(declared, UnrankedType) and declared.dtype:
        return helper.make_tensor_type_proto(code_of(dtype_named(declared.dtype)), None)
    return TypeProto()


def type_for(value: Any) -> TypeProto:
    """The type of a run-time value, as far as it shows."""
    if isinstance(value, Tensor):
        return helper.make_tensor_type_proto(code_of(value.dtype), value.shape)
    if isinstance(value, list) and value and isinstance(value[0], Tensor):
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(code_of(value[0].dtype), None))
    return TypeProto()
