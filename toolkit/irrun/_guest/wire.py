"""Messages between irrun and a worker: a JSON header and raw blobs."""

from __future__ import annotations

import json
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO

_PREFIX = struct.Struct("<QQ")


def encode(header: dict[str, Any], blobs: Sequence[Any] = ()) -> list[memoryview]:
    views = [memoryview(blob) for blob in blobs]
    text = json.dumps({**header, "sizes": [view.nbytes for view in views]}).encode()
    return [memoryview(_PREFIX.pack(len(text), sum(view.nbytes for view in views)) + text), *views]


def take(buffer: bytearray) -> tuple[dict[str, Any], list[bytearray]] | None:
    """Remove one message from the front of `buffer`, if all of it is there."""
    if len(buffer) < _PREFIX.size:
        return None
    text, body = _PREFIX.unpack_from(buffer)
    start = _PREFIX.size + text
    if len(buffer) < start + body:
        return None
    header, blobs = json.loads(buffer[_PREFIX.size : start]), []
    for size in header["sizes"]:
        blobs.append(buffer[start : start + size])
        start += size
    del buffer[:start]
    return header, blobs


def read(stream: BinaryIO) -> tuple[dict[str, Any], list[bytes]] | None:
    """The next message, or None at the end of the stream."""
    prefix = stream.read(_PREFIX.size)
    if len(prefix) < _PREFIX.size:
        return None
    header = json.loads(stream.read(_PREFIX.unpack(prefix)[0]))
    return header, [stream.read(size) for size in header["sizes"]]
