"""Tensors in a model, in its data files or in a test case's `.pb` files. A model's are decoded when first needed."""

from __future__ import annotations

import contextlib
import math
import os
import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import OptionalProto, SequenceProto, SparseTensorProto, TensorProto, numpy_helper

from ..._graph.constant import Constant
from ..._graph.memory import require_room
from ..._graph.types import TensorType, dtype_named
from ..._support.errors import IrrunError, summarize
from ..._support.limits import MAX_RANK
from .. import confined
from ..coerce import SequenceOrOptional
from ..npz import reading_tensors
from ..source import listed, quote
from .types import dtype_of, text
from .walk import messages_in

_LARGE = 1 << 16  # Bytes.

_NARROW = re.compile(r"(?:u?int|float)([246])(?:_|$)")

_KINDS: dict[str, Any] = {
    "seq": (SequenceProto, numpy_helper.to_list),
    "optional": (OptionalProto, numpy_helper.to_optional),
}


class Tensors:
    """Makes constants of one model's tensors.

    `path` is the model's file. `files` collects the data files that it uses, and `absent` those not found.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path.absolute() if path else None
        self.files: dict[str, Path] = {}
        self.absent: set[str] = set()
        self._extents: dict[bytes, _Extent] = {}
        self._held: dict[str, bytes] = {}

    def take_out(self, proto: TensorProto) -> bool:
        """Hold a large tensor's bytes here, as if in a data file. Protobuf lends no view, so an array is a copy."""
        is_plain = proto.data_location != TensorProto.EXTERNAL and not proto.external_data
        if not is_plain or proto.HasField("segment") or proto.data_type == TensorProto.STRING:
            return False
        _type(proto, proto.dims)
        if (size := _raw_size(proto)) < _LARGE or len(data := proto.raw_data) != size:
            return False
        self._held[key := uuid.uuid4().hex] = data
        proto.ClearField("raw_data")
        proto.data_location = TensorProto.EXTERNAL
        proto.external_data.add(key="location", value=key)
        return True

    def reader(self, proto: TensorProto) -> Callable[[], bytes] | None:
        """What gives the bytes of an external tensor; None if its file is absent."""
        _type(proto, proto.dims)
        if (location := _location_of(proto)) in self._held:
            return lambda: self._held[location]
        if (file := self._locate(location)) is None:
            return None
        if (key := proto.SerializeToString()) not in self._extents:
            self._extents[key] = _extent_of(proto, file)
        return self._extents[key].read

    def dense(self, proto: TensorProto) -> Constant:
        declared = _type(proto, proto.dims)
        if proto.data_location != TensorProto.EXTERNAL:
            return self._lazy(proto.name, declared, lambda: numpy_helper.to_array(proto))
        if (read := self.reader(proto)) is None:
            return Constant(declared, None, proto.name)

        def decode() -> np.ndarray:
            require_room(declared)
            return _from_raw(proto, read())

        return self._lazy(proto.name, declared, decode)

    def sparse(self, proto: SparseTensorProto) -> Constant:
        declared = _type(proto.values, proto.dims)
        values, indices = self.dense(proto.values), self.dense(proto.indices)

        def decode() -> np.ndarray:
            require_room(declared)
            array = np.full(proto.dims, "" if declared.dtype == "object" else 0, dtype_named(declared.dtype))
            if (indices.array < 0).any():
                raise IndexError("an index is negative")
            if indices.array.ndim == 1:
                array.reshape(-1)[indices.array] = values.array
            else:
                array[tuple(indices.array.T)] = values.array
            return array

        if values.missing or indices.missing:
            return Constant(declared, None, proto.values.name)
        return self._lazy(proto.values.name, declared, decode)

    def _locate(self, location: str) -> Path | None:
        if location not in self.files and location not in self.absent:
            confined.require_relative(location)
            file = confined.inside(self.path.parent, location, self.path) if self.path and location else None
            if file and os.path.exists(file):
                self.files[location] = file
            else:
                self.absent.add(location)
        return self.files.get(location)

    def _lazy(self, name: str, declared: TensorType, decode: Callable[[], np.ndarray]) -> Constant:
        def checked() -> np.ndarray:
            try:
                return np.asarray(decode(), dtype_named(declared.dtype)).reshape(declared.shape)  # type: ignore[arg-type]
            except (ValueError, TypeError, IndexError, OverflowError, OSError, MemoryError) as error:
                tensor = f"tensor {name!r}" + (f" of {self.path}" if self.path else "")
                raise IrrunError(f"The data of {tensor} do not make a {declared}: {summarize(error)}") from error

        return Constant(declared, checked)


def _type(proto: TensorProto, dims: Sequence[int]) -> TensorType:
    if len(dims) > MAX_RANK or min(dims, default=0) < 0:
        raise IrrunError(f"Tensor {text(proto.name)} cannot have the shape {list(dims[: MAX_RANK + 1])}.")
    return TensorType(dtype_of(proto.data_type).name, tuple(dims))


def _from_raw(proto: TensorProto, data: bytes) -> np.ndarray:
    dtype = dtype_of(proto.data_type)
    if dtype.itemsize > 1 or dtype.isbuiltin == 1:
        return np.frombuffer(data, dtype)
    return numpy_helper.to_array(TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=data))  # Unpacks.


@dataclass(frozen=True)
class _Extent:
    """A tensor's bytes in a data file. `stamp` tells whether the file has changed since the model was loaded."""

    file: Path
    offset: int
    length: int
    stamp: tuple[int, int]

    def read(self) -> bytes:
        if _stamp(self.file) == self.stamp:
            with self.file.open("rb") as stream:
                stream.seek(self.offset)
                data = stream.read(self.length)
            if _stamp(self.file) == self.stamp:
                return data
        raise IrrunError(f"{self.file} has changed since the model was loaded. Load it again.")


def _location_of(proto: TensorProto) -> str:
    return _entries(proto).get("location", "")


def _extent_of(proto: TensorProto, file: Path) -> _Extent:
    entries, needed, stamp = _entries(proto), _raw_size(proto), _stamp(file)
    subject = f"Tensor {quote(proto.name)} in {quote(_location_of(proto))}"
    if proto.data_type == TensorProto.STRING:
        raise IrrunError(f"{subject} holds strings, which a data file cannot.")
    numbers = [entries.get(key) or "0" for key in ("offset", "length")]
    if not all(re.fullmatch(r"[0-9]{1,20}", number) for number in numbers):
        raise IrrunError(f"{subject} cannot have the offset {quote(numbers[0])} and the length {quote(numbers[1])}.")
    offset, length = int(numbers[0]), int(numbers[1]) or needed
    if length < needed:
        raise IrrunError(f"{subject} has {length:,} bytes of the {needed:,} that it needs.")
    if offset + length > stamp[0]:
        raise IrrunError(
            f"{subject} ends at byte {offset + length:,}, but the file has {stamp[0]:,}: "
            "it is cut short, or is another model's."
        )
    return _Extent(file, offset, needed, stamp)


def _raw_size(proto: TensorProto) -> int:
    """In bytes. Types of under 8 bits are packed."""
    dtype = dtype_of(proto.data_type)
    bits = int(narrow[1]) if (narrow := _NARROW.match(dtype.name)) else 8 * dtype.itemsize
    return -(-math.prod(proto.dims) * bits // 8)


def _entries(proto: TensorProto) -> dict[str, str]:
    return {entry.key: text(entry.value) for entry in proto.external_data}


def _stamp(file: Path) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


def read_value(path: Path, declared: str) -> Any:
    """The tensor, sequence or optional in a file. Their bytes may be alike, so the `declared` type decides."""
    kind, convert = _KINDS.get(declared.partition("(")[0], (TensorProto, numpy_helper.to_array))
    with reading_tensors(path):
        return convert(_parsed(kind, path))


def read_undeclared(path: Path) -> tuple[str, Any]:
    """The name and the value in a file of unknown type: a tensor if it is one, and else a sequence or an optional."""
    with reading_tensors(path):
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


def _parsed(kind: Any, path: Path) -> Any:
    proto, tensors = kind.FromString(path.read_bytes()), Tensors(path)
    for tensor in messages_in(proto):
        # Or onnx would open the file, by its own rules.
        if isinstance(tensor, TensorProto) and tensor.data_location == TensorProto.EXTERNAL:
            if (constant := tensors.dense(tensor)).missing:
                raise IrrunError(f"its data file {listed(sorted(map(quote, tensors.absent)))} is missing.")
            tensor.CopyFrom(numpy_helper.from_array(constant.array, tensor.name))
    return proto
