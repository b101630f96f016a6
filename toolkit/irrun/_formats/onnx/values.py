"""The `.pb` files in which ONNX's test cases keep their inputs and outputs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import OptionalProto, SequenceProto, TensorProto, numpy_helper

from ..._support.errors import IrrunError, summarize
from ..coerce import SequenceOrOptional
from ..source import listed, quote
from .tensors import Tensors

_KINDS: dict[str, Any] = {
    "seq": (SequenceProto, numpy_helper.to_list),
    "optional": (OptionalProto, numpy_helper.to_optional),
}


def read_value(path: Path, declared: str) -> Any:
    """The tensor, sequence or optional in a file. Their bytes may be alike, so the `declared` type decides."""
    kind, convert = _KINDS.get(declared.partition("(")[0], (TensorProto, numpy_helper.to_array))
    with _reading(path):
        return convert(_parsed(kind, path))


def read_undeclared(path: Path) -> tuple[str, Any]:
    """The name and the value in a file of unknown type: a tensor if it is one, and else a sequence or an optional."""
    with _reading(path):
        try:
            proto = _parsed(TensorProto, path)
            return proto.name, numpy_helper.to_array(proto)
        except IrrunError:
            raise
        except Exception:
            with contextlib.suppress(DecodeError):
                proto = _parsed(SequenceProto, path)  # An optional has the same fields.
                if proto.ByteSize() and not len(UnknownFieldSet(proto)):
                    return proto.name, SequenceOrOptional(numpy_helper.to_list(proto) if proto.elem_type else ())
            raise


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Protobuf, onnx and NumPy each have their own ways to fail.
        cause = error if isinstance(error, IrrunError) else summarize(error)
        raise IrrunError(f"Cannot read {path}: {cause}") from error


def _parsed(kind: Any, path: Path) -> Any:
    proto, tensors = kind.FromString(path.read_bytes()), Tensors(path)
    for tensor in _tensors_in(proto):
        if tensor.data_location == TensorProto.EXTERNAL:  # Or onnx would open the file, by its own rules.
            if (constant := tensors.dense(tensor)).missing:
                raise IrrunError(f"its data file {listed(sorted(map(quote, tensors.absent)))} is missing.")
            tensor.CopyFrom(numpy_helper.from_array(constant.array, tensor.name))
    return proto


def _tensors_in(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(item)
