"""Messages between irrun and a worker: the length of a JSON header, the header, and the raw blobs that it `sizes`."""

from __future__ import annotations

import json
import os
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO

PREFIX = struct.Struct("<Q")


def encode(header: dict[str, Any], blobs: Sequence[Any] = ()) -> list[memoryview]:
    views = [memoryview(blob) for blob in blobs]
    text = json.dumps({**header, "sizes": [view.nbytes for view in views]}).encode()
    return [memoryview(PREFIX.pack(len(text)) + text), *views]


def encode_path(path: Any) -> str:
    """A character for each byte, since the two sides may have different locales."""
    return os.fsencode(path).decode("latin-1")


def decode_path(text: str) -> str:
    return os.fsdecode(text.encode("latin-1"))


def read_header(stream: BinaryIO) -> dict[str, Any] | None:
    """None at the end of the stream."""
    prefix = stream.read(PREFIX.size)
    return json.loads(stream.read(*PREFIX.unpack(prefix))) if len(prefix) == PREFIX.size else None
