"""An ONNX model apart from its tensors, in its subgraphs and functions too."""

from __future__ import annotations

import contextlib
from collections.abc import Container, Iterator
from copy import deepcopy
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, numpy_helper

from ..._graph.program import Program, format_of
from ..._support.redact import without_directories
from ..hollow import Arrays, IrHollow, Tensor
from .tensors import from_raw, is_packed, raw, set_external
from .types import dtype_of
from .walk import messages_in
from .weights import Apart
from .writer import apart, needs_data_files, to_proto

if TYPE_CHECKING:
    from .format import OnnxFormat

FLOAT_TAG = AttributeProto.FLOATS_FIELD_NUMBER << 3 | 5  # Protobuf writes it before each float of an attribute.
_METADATA = {"doc_string", "metadata_props", "denotation"}
_OF_THE_MODEL = ("producer_name", "producer_version", "domain", "model_version", "training_info")
_MOST_SETTINGS = 8  # A longer list of floats in an attribute is weights, as in the ops of `ai.onnx.ml`.


class OnnxHollow(IrHollow):
    def __init__(self, program: Program, clean: bool) -> None:
        parts = apart(program) if needs_data_files(program) else Apart(to_proto(program), {})
        self._model = model = parts.model
        if clean:
            model.DiscardUnknownFields()
            model.graph.name = "main"
            for field in _OF_THE_MODEL:
                model.ClearField(field)
            for message in messages_in(model):
                for field in _METADATA.intersection(message.DESCRIPTOR.fields_by_name):
                    message.ClearField(field)
                if isinstance(message, AttributeProto) and b"/" in message.s and message.s.isascii():
                    message.s = without_directories(message.s.decode()).encode()
        found, messages = list(_constants(parts)), list(messages_in(model))
        self.data_files = {
            number: f"weight_{number}.data"
            for number, (place, _) in enumerate(found)
            if isinstance(messages[place], TensorProto) and parts.bytes_of(messages[place]) is not None
        }
        for number, name in self.data_files.items():
            set_external(messages[found[number][0]], location=name)
        self._places = [place for place, _ in found]
        super().__init__(program, [tensor for _, tensor in found])
        if any(map(_holds_strings, messages_in(model))):
            self.remains = "the strings among the model's constants"

    def pieces(self, arrays: Arrays, holes: Container[int] = ()) -> list[bytes | int]:
        model = deepcopy(self._model)
        messages, marked = list(messages_in(model)), []
        for number, place in enumerate(self._places):
            if number in self.data_files:
                continue
            if number in holes:
                marked.append((number, messages[place], _set(messages[place], np.zeros_like(arrays[number]))))
            elif number in arrays:
                _set(messages[place], arrays[number])
        data, pieces, done = model.SerializeToString(), list[bytes | int](), 0
        for number, message, content in marked:  # They are written in the order of `messages_in`.
            own = message.SerializeToString()
            start = data.index(own, done) + own.rindex(content)
            pieces += [data[done:start], number]
            done = start + len(content)
        return [*pieces, data[done:]]

    def _read(self, arrays: Arrays) -> Program:
        if not self.data_files:
            return super()._read(arrays)
        (data,) = self.pieces(arrays)
        assert isinstance(data, bytes)
        files = self.data_files.items()
        weights = {name: raw(arrays.get(number, self.tensors[number].array)) for number, name in files}
        format = cast("OnnxFormat", format_of(self.program))
        return format.read_apart(self.program, Apart(ModelProto.FromString(data), weights))


def _constants(parts: Apart) -> Iterator[tuple[int, Tensor]]:
    """Each with its place among the model's messages."""
    holder = ""
    for place, message in enumerate(messages_in(parts.model)):
        holder = next(iter(message.output), "") if hasattr(message, "op_type") else holder
        if isinstance(message, AttributeProto):
            if len(message.floats) > (0 if message.name == "value_floats" else _MOST_SETTINGS):
                yield place, Tensor(str(holder), np.array(message.floats, np.float32), spelling="floats")
        elif isinstance(message, TensorProto) and message.data_type != TensorProto.STRING:
            with contextlib.suppress(ValueError, TypeError, KeyError):  # Bad data may be just what fails.
                if (array := parts.bytes_of(message)) is None:
                    array = numpy_helper.to_array(message)
                    array = raw(array) if is_packed(array.dtype) else array
                elif not is_packed(dtype_of(message.data_type)):
                    array = from_raw(message, array)
                yield place, Tensor(str(message.name or holder), array, spelling="bytes")


def _set(message: Any, array: np.ndarray) -> bytes:
    """Gives the values as the file will have them."""
    if isinstance(message, AttributeProto):
        message.floats[:] = array.tolist()
        return np.insert(array.view(np.uint8).reshape(-1, 4), 0, FLOAT_TAG, 1).tobytes()
    for field in ("float_data", "int32_data", "int64_data", "double_data", "uint64_data", "data_location"):
        message.ClearField(field)
    message.raw_data = data = array.tobytes()
    return data


def _holds_strings(message: Any) -> bool:
    if isinstance(message, AttributeProto):
        return len(message.strings) > _MOST_SETTINGS
    return isinstance(message, TensorProto) and bool(message.string_data)
