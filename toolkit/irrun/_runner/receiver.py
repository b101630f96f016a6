"""Read a worker's messages from a pipe that never blocks, each byte straight to where it will stay."""

from __future__ import annotations

import json
import os
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from .._engine.store import Store, Stored
from .._graph.types import dtype_named
from .._guest import wire

CHUNK = 1 << 20


class Receiver:
    """`messages` holds each complete one, as its header and its content: a tensor as `store` has it, or bytes."""

    def __init__(self, store: Store) -> None:
        self.messages: deque[tuple[dict[str, Any], Any]] = deque()
        self._buffers = _buffers(self.messages, store)
        self._wanted = memoryview(next(self._buffers))

    def read(self, descriptor: int) -> bool:
        """Take what the pipe holds, but only so much, since the caller has a clock to watch. False at its end."""
        total = 0
        while total < 16 * CHUNK:
            try:
                count = os.readv(descriptor, [self._wanted])
            except BlockingIOError:
                break
            if not count:
                return False
            total, self._wanted = total + count, self._wanted[count:]
            while not self._wanted.nbytes:
                self._wanted = memoryview(next(self._buffers))
        return True


def _buffers(messages: deque[tuple[dict[str, Any], Any]], store: Store) -> Iterator[Any]:
    """The buffers to fill, one after the other."""
    while True:
        yield (prefix := bytearray(wire.PREFIX.size))
        yield (text := bytearray(*wire.PREFIX.unpack(prefix)))
        header = json.loads(text)
        size = sum(header["sizes"])
        if "dtype" in header:
            content = yield from _tensor(dtype_named(header["dtype"]), tuple(header["shape"]), size, store)
        else:
            yield (content := bytearray(size))
        messages.append((header, content))


def _tensor(dtype: np.dtype, shape: tuple[int, ...], size: int, store: Store) -> Generator[Any, None, Any]:
    if dtype.hasobject:
        yield (text := bytearray(size))
        return np.array(json.loads(text), object).reshape(shape)
    block = store.place(size)
    yield (memory := np.empty(min(size, CHUNK) if block else size, np.uint8))
    if block is None:
        return np.ndarray(shape, dtype, memory.data)
    block.write(memory)
    for done in range(CHUNK, size, CHUNK):
        yield (chunk := memory[: size - done])
        block.write(chunk, done)
    return Stored(block, dtype, shape)
