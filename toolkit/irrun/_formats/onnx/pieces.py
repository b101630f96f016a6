"""A model's bytes as pieces, of which the large weights are the program's own arrays: none is copied into a proto."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from ..._graph.program import Program
from ..._support.errors import IrrunError
from .rebuild import format_of, model_of
from .walk import tensors_in
from .writer import MAX_INLINE_BYTES, inline

_LARGE = 1 << 16  # Bytes.


def pieces(program: Program) -> list[Any]:
    """The model of `for_compiler` in pieces, of which the large weights are the program's own arrays."""
    found = None
    with contextlib.suppress(IrrunError, ValueError):  # Bad data or names, which only the model as it is can keep.
        found = _pieces(program) if sys.byteorder == "little" else None
    return found or [program._format.for_compiler(program)]


def _pieces(program: Program) -> list[Any] | None:
    format = format_of(program)
    weights: dict[str, np.ndarray] = {}

    def hollow(array: np.ndarray, name: str) -> TensorProto:
        if not _is_weight(array):
            return numpy_helper.from_array(array, name)
        weights[name] = array
        return TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))

    if program._native.get("entry") is not program.entry:
        model = model_of(program, hollow)
    else:
        model = _without(format.model, "graph")
        model.graph.CopyFrom(_without(format.model.graph, "initializer"))
        counts = Counter(tensor.name for tensor in format.model.graph.initializer)
        for tensor in format.model.graph.initializer:
            is_external = tensor.data_location == TensorProto.EXTERNAL
            is_raw = counts[tensor.name] == 1 and (is_external or tensor.HasField("raw_data"))
            if is_raw and _is_weight(array := program.constants.get(tensor.name)):
                weights[tensor.name] = array  # type: ignore[assignment]
                tensor = _without(tensor, "raw_data", *("external_data", "data_location") * is_external)
            model.graph.initializer.append(tensor)
    if not weights or weights.keys() - {tensor.name for tensor in model.graph.initializer}:
        return None
    for tensor in tensors_in(model):
        inline(tensor, format, stand_in=True)
    graph = [_without(model.graph, "initializer").SerializeToString()]
    for tensor in model.graph.initializer:
        data = _field(TensorProto.RAW_DATA_FIELD_NUMBER, [weights[tensor.name]]) if tensor.name in weights else []
        graph += _field(GraphProto.INITIALIZER_FIELD_NUMBER, [tensor.SerializeToString(), *data])
    found = [_without(model, "graph").SerializeToString(), *_field(ModelProto.GRAPH_FIELD_NUMBER, graph)]
    return found if _size(found) <= MAX_INLINE_BYTES else None


def _is_weight(array: Any) -> bool:
    """Not so for types of under a byte, which ONNX packs."""
    if not isinstance(array, np.ndarray) or array.dtype.hasobject or array.nbytes < _LARGE:
        return False
    return array.dtype.isbuiltin == 1 or array.dtype.name.startswith(("bfloat16", "float8"))


def _without(message: Any, *left_out: str) -> Any:
    """A copy that never reads those fields."""
    values = {name: getattr(message, name) for name in message.DESCRIPTOR.fields_by_name if name not in left_out}
    return type(message)(**{k: v for k, v in values.items() if hasattr(v, "extend") or message.HasField(k)})


def _field(number: int, content: list[Any]) -> list[Any]:
    """Protobuf's encoding of bytes or a message: a tag, and the length in groups of seven bits."""
    head, size = bytearray([number << 3 | 2]), _size(content)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return [bytes([*head, size]), *content]


def _size(content: list[Any]) -> int:
    return sum(piece.nbytes if isinstance(piece, np.ndarray) else len(piece) for piece in content)
