"""A tensor's data in another file."""

from __future__ import annotations

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

from onnx import TensorProto

from ..._support.errors import IrrunError
from ..source import quote
from .types import dtype_of, text

_NARROW = re.compile(r"(?:u?int|float)([246])(?:_|$)")


@dataclass(frozen=True)
class Extent:
    """`stamp` is what the file was like when the model was loaded. It is read later, and may be exported again."""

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


def location_of(proto: TensorProto) -> str:
    return _entries(proto).get("location", "")


def extent_of(proto: TensorProto, file: Path) -> Extent:
    entries, needed, stamp = _entries(proto), raw_size(proto), _stamp(file)
    subject = f"Tensor {quote(proto.name)} in {quote(location_of(proto))}"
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
    return Extent(file, offset, needed, stamp)


def raw_size(proto: TensorProto) -> int:
    """In bytes. Types of under 8 bits are packed."""
    dtype = dtype_of(proto.data_type)
    bits = int(narrow[1]) if (narrow := _NARROW.match(dtype.name)) else 8 * dtype.itemsize
    return -(-math.prod(proto.dims) * bits // 8)


def _entries(proto: TensorProto) -> dict[str, str]:
    return {entry.key: text(entry.value) for entry in proto.external_data}


def _stamp(file: Path) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns
