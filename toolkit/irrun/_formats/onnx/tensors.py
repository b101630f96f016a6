"""Tensors in a model, in its data files or in a test case's `.pb` files. A model's are decoded when first needed."""

from __future__ import annotations

import contextlib
import copy
import math
import os
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import ModelProto, OptionalProto, SequenceProto, SparseTensorProto, TensorProto, numpy_helper

from ..._graph.constant import Constant
from ..._graph.data_files import ArrayCache, as_mapped, stamp_of
from ..._graph.memory import require_room
from ..._graph.types import TensorType, dtype_named
from ..._support.errors import IrrunError, summarize
from ..._support.files import NoRoom
from ..._support.limits import MAX_RANK
from .. import confined
from ..coerce import SequenceOrOptional
from ..npz import reading_tensors
from ..source import listed, quote
from .types import dtype_of, text
from .walk import messages_in, tensors_in

SMALL = 1024  # Elements. A larger tensor is no shape, so inference does not need its values.

_LARGE = 1 << 16  # Bytes.
_LEAST_MAPPED = 1 << 20  # A process may have only some 65,000 maps.
_CHUNK = 1 << 20

_PACKED = ArrayCache[np.ndarray]()

_NARROW = re.compile(r"(?:u?int|float)([246])(?:_|$)")

_KINDS: dict[str, Any] = {
    "seq": (SequenceProto, numpy_helper.to_list),
    "optional": (OptionalProto, numpy_helper.to_optional),
}


class Tensors:
    """Makes constants of one model's tensors.

    `path` is the model's file. `files` collects the data files that it uses, and `absent` those not found. `held` has
    the bytes of external tensors that are in no file of the user's. Those of a model that `is_huge` are mapped.
    """

    def __init__(self, path: Path | None, held: Mapping[str, np.ndarray] | None = None, is_huge: bool = False) -> None:
        self.path = path.absolute() if path else None
        self.is_huge = is_huge
        self.files: dict[str, Path] = {}
        self.absent: set[str] = set()
        self._held = dict(held or {})
        self._external: dict[bytes, Constant] = {}

    def shared(self) -> Tensors:
        """For an edit of the model. It shares the data that are here, and what it takes out later is its own."""
        other = copy.copy(self)
        other._held, other._external = dict(self._held), dict(self._external)
        return other

    def take_out(self, proto: TensorProto) -> bool:
        """Hold a large tensor's bytes here, as if in a data file. Protobuf lends no view, so an array is a copy."""
        is_plain = proto.data_location != TensorProto.EXTERNAL and not proto.external_data
        if not is_plain or proto.HasField("segment") or proto.data_type == TensorProto.STRING:
            return False
        _type(proto, proto.dims)
        if self.is_huge:
            data = self.weight(proto)
        else:
            data = np.frombuffer(proto.raw_data, np.uint8) if _raw_size(proto) >= _LARGE else None
        if data is None or data.nbytes != _raw_size(proto):
            return False
        self._held[key := uuid.uuid4().hex] = as_mapped([data]) if self._maps(data.nbytes) else data
        set_external(proto, location=key)
        return True

    def weight(self, proto: TensorProto) -> np.ndarray | None:
        """The tensor's bytes, if they can be external data. Not bad ones, which only the tensor itself can keep."""
        is_external = proto.data_location == TensorProto.EXTERNAL
        if math.prod(proto.dims) <= SMALL or proto.data_type == TensorProto.STRING or proto.HasField("segment"):
            return None
        try:
            return raw(self.dense(proto).array)
        except IrrunError as error:
            if is_external or isinstance(error, NoRoom):
                raise
            return None

    def dense(self, proto: TensorProto) -> Constant:
        """An external tensor is read once, however often it is asked for."""
        declared = _type(proto, proto.dims)
        if proto.data_location != TensorProto.EXTERNAL:
            return _lazy(self.path, proto.name, declared, lambda: numpy_helper.to_array(proto))
        if (key := proto.SerializeToString()) not in self._external:
            self._external[key] = self._outside(TensorProto.FromString(key), declared)
        return self._external[key]

    def _outside(self, proto: TensorProto, declared: TensorType) -> Constant:
        if (held := self._held.get(location := _location_of(proto))) is not None:
            return _lazy(self.path, proto.name, declared, lambda: from_raw(proto, held))
        if (file := self._locate(location)) is None:
            return Constant(declared, None, proto.name)
        extent = _extent_of(proto, file)
        is_mapped = self._maps(extent.length)

        def decode() -> np.ndarray:
            if not is_mapped:
                require_room(declared)
            return from_raw(proto, extent.read(is_mapped))

        return _lazy(self.path, proto.name, declared, decode)

    def _maps(self, size: int) -> bool:
        return self.is_huge and size >= _LEAST_MAPPED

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
        return _lazy(self.path, proto.values.name, declared, decode)

    def _locate(self, location: str) -> Path | None:
        if location not in self.files and location not in self.absent:
            confined.require_relative(location)
            file = confined.inside(self.path.parent, location, self.path) if self.path and location else None
            if file and os.path.exists(file):
                self.files[location] = file
            else:
                self.absent.add(location)
        return self.files.get(location)


def _lazy(path: Path | None, name: str, declared: TensorType, decode: Callable[[], np.ndarray]) -> Constant:
    def checked() -> np.ndarray:
        try:
            return np.asarray(decode(), dtype_named(declared.dtype)).reshape(declared.shape)  # type: ignore[arg-type]
        except (ValueError, TypeError, IndexError, OverflowError, OSError, MemoryError) as error:
            tensor = f"tensor {name!r}" + (f" of {path}" if path else "")
            raise IrrunError(f"The data of {tensor} do not make a {declared}: {summarize(error)}") from error

    return Constant(declared, checked)


def size_of(model: ModelProto) -> int:
    """The bytes that its tensors declare, wherever they are kept."""
    size = 0
    for tensor in tensors_in(model):
        with contextlib.suppress(IrrunError):
            _type(tensor, tensor.dims)
            size += _raw_size(tensor)
    return size


def set_external(proto: TensorProto, **entries: object) -> None:
    """Have the tensor refer to its data, in place of holding them."""
    for field in ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data", "external_data"):
        proto.ClearField(field)
    proto.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        proto.external_data.add(key=key, value=str(value))


def _type(proto: TensorProto, dims: Sequence[int]) -> TensorType:
    if len(dims) > MAX_RANK or min(dims, default=0) < 0:
        raise IrrunError(f"Tensor {text(proto.name)} cannot have the shape {list(dims[: MAX_RANK + 1])}.")
    return TensorType(dtype_of(proto.data_type).name, tuple(dims))


def is_packed(dtype: np.dtype) -> bool:
    """Whether several elements share a byte."""
    return bool(_NARROW.match(dtype.name))


def raw(array: np.ndarray) -> np.ndarray:
    """The bytes that ONNX keeps of an array. They are the array's own, unless it `is_packed` or has gaps."""
    if not is_packed(array.dtype):
        return array.astype(array.dtype.newbyteorder("<"), copy=False).ravel().view(np.uint8)
    return _PACKED.get(array, lambda: np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8))


def from_raw(proto: TensorProto, data: np.ndarray) -> np.ndarray:
    """The inverse of `raw`, for a tensor of this type and shape."""
    dtype = dtype_of(proto.data_type)
    if not is_packed(dtype):
        return data.view(dtype).reshape(tuple(proto.dims))
    return numpy_helper.to_array(TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=data.tobytes()))


@dataclass(frozen=True)
class _Extent:
    """A tensor's bytes in a data file. `stamp` tells whether the file has changed since the model was loaded."""

    file: Path
    offset: int
    length: int
    stamp: tuple[int, ...]

    def read(self, is_mapped: bool) -> np.ndarray:
        """A copy of the bytes: in memory, or else in a file of irrun's own."""
        self._require_unchanged()
        with self.file.open("rb") as stream:
            stream.seek(self.offset)
            if is_mapped:
                data = as_mapped(stream.read(min(_CHUNK, self.length - done)) for done in range(0, self.length, _CHUNK))
            else:
                data = np.frombuffer(stream.read(self.length), np.uint8)
        self._require_unchanged()
        return data

    def _require_unchanged(self) -> None:
        if not self.file.exists():
            raise IrrunError(f"{self.file} has been removed since the model was loaded.")
        if stamp_of(self.file) != self.stamp:
            raise IrrunError(f"{self.file} has changed since the model was loaded. Load it again.")


def _location_of(proto: TensorProto) -> str:
    return _entries(proto).get("location", "")


def _extent_of(proto: TensorProto, file: Path) -> _Extent:
    entries, needed, stamp = _entries(proto), _raw_size(proto), stamp_of(file)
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
