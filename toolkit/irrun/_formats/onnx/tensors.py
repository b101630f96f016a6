"""Tensors in a model, as constants that are decoded when first needed."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from ..._errors import IrrunError, summarize
from ..._graph.constant import Constant
from ..._graph.room import require_room
from ..._graph.types import TensorType, dtype_named
from ..._limits import MAX_RANK
from .types import dtype_of, text


class Tensors:
    """`path` is the model's file. `files` collects the data files that it uses, and `absent` those not found."""

    def __init__(self, path: Path | None) -> None:
        self.path = path.absolute() if path else None
        self.files: dict[str, Path] = {}
        self.absent: set[str] = set()

    def dense(self, proto: TensorProto) -> Constant:
        declared = _type(proto, proto.dims)
        if proto.data_location != TensorProto.EXTERNAL:
            return _lazy(proto.name, declared, lambda: numpy_helper.to_array(proto))
        entries = {entry.key: text(entry.value) for entry in proto.external_data}
        file = self._locate(entries.get("location", ""), proto.name)
        if file is None:
            return Constant(declared, None, proto.name)
        return _lazy(proto.name, declared, lambda: _read_external(proto, file, entries))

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
        return _lazy(proto.values.name, declared, decode)

    def _locate(self, location: str, name: str) -> Path | None:
        if location in self.files:
            return self.files[location]
        if self.path is not None:
            file = Path(os.path.realpath(self.path.parent / location))
            # In a download cache the model and its data are both links into one other folder.
            if not (file.is_relative_to(self.path.parent.resolve()) or file.parent == self.path.resolve().parent):
                raise IrrunError(f"The data of {name} are said to be in {location}, outside the model's folder.")
            if os.path.isfile(file):
                return self.files.setdefault(location, file)
        self.absent.add(location)
        return None


def _type(proto: TensorProto, dims: Sequence[int]) -> TensorType:
    if len(dims) > MAX_RANK or min(dims, default=0) < 0:
        raise IrrunError(f"Tensor {text(proto.name)} cannot have the shape {list(dims[: MAX_RANK + 1])}.")
    return TensorType(dtype_of(proto.data_type).name, tuple(dims))


def _lazy(name: str, declared: TensorType, decode: Callable[[], np.ndarray]) -> Constant:
    def checked() -> np.ndarray:
        try:
            return np.asarray(decode(), dtype_named(declared.dtype)).reshape(declared.shape)  # type: ignore[arg-type]
        except (ValueError, TypeError, IndexError, OverflowError, OSError, MemoryError) as error:
            raise IrrunError(f"The data of tensor {name!r} do not make a {declared}: {summarize(error)}") from error

    return Constant(declared, checked)


def _read_external(proto: TensorProto, file: Path, entries: dict[str, str]) -> np.ndarray:
    dtype, offset = dtype_of(proto.data_type), int(entries.get("offset") or 0)
    length = min(int(entries.get("length") or 1 << 62), math.prod(proto.dims) * dtype.itemsize)
    with file.open("rb") as stream:
        stream.seek(offset)
        data = stream.read(max(min(length, file.stat().st_size - offset), 0))
    if dtype.itemsize > 1:
        return np.frombuffer(data, dtype)
    return numpy_helper.to_array(TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=data))  # Unpacks.
