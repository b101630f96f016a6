"""The `.pb` files in which ONNX's test cases keep their inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import Message
from onnx import OptionalProto, SequenceProto, TensorProto, numpy_helper

from ..._errors import IrrunError, summarize
from .tensors import Tensors

_KINDS: dict[str, Any] = {
    "seq": (SequenceProto, numpy_helper.to_list),
    "optional": (OptionalProto, numpy_helper.to_optional),
}


def read_value(path: Path, declared: str) -> Any:
    """The three messages cannot be told apart by their bytes, so the `declared` type decides."""
    kind, convert = _KINDS.get(declared.partition("(")[0], (TensorProto, numpy_helper.to_array))
    try:
        proto, tensors = kind.FromString(path.read_bytes()), Tensors(path)
        for tensor in _tensors_in(proto):
            if tensor.data_location == TensorProto.EXTERNAL:  # Or onnx would open the file, by its own rules.
                if (constant := tensors.dense(tensor)).missing:
                    raise FileNotFoundError(*tensors.absent)
                tensor.CopyFrom(numpy_helper.from_array(constant.array))
        return convert(proto)
    except Exception as error:  # Protobuf, onnx and NumPy each have their own ways to fail.
        cause = error if isinstance(error, IrrunError) else summarize(error)
        raise IrrunError(f"Cannot read {path}: {cause}") from error


def _tensors_in(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(item)
