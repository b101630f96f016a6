"""Bytes on disk, in a file without a name: it goes when nothing refers to it, or when the process dies."""

from __future__ import annotations

import mmap
import os
import tempfile
import threading
import weakref
from collections import defaultdict
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .._guest.pages import mapped
from .._support.files import explained
from .._support.scratch import spill_folder

_LEAST_MAPPED = 1 << 16  # A process may have only some 65,000 maps.


class Spool:
    def __init__(self) -> None:
        self._folder = spill_folder()
        with self._explained("write"):
            self._file = tempfile.TemporaryFile(prefix="irrun-", dir=self._folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._end = 0
        self._free: dict[int, list[int]] = defaultdict(list)  # By size, which recurs in a loop.
        self._lock = threading.RLock()

    def block(self, size: int) -> Block:
        room = size + -size % mmap.PAGESIZE
        with self._lock:
            if self._free[room]:
                start = self._free[room].pop()
            else:
                start, self._end = self._end, self._end + room
        block = Block(self, start, size)
        weakref.finalize(block, self._free[room].append, start)
        return block

    def write(self, start: int, data: Any) -> None:
        rest = memoryview(data)
        with self._lock, self._explained("write"):
            self._file.seek(start)
            while rest.nbytes:
                rest = rest[self._file.write(rest) :]

    def read(self, block: Block) -> np.ndarray:
        with self._lock, self._explained("read"):
            if os.name == "posix" and block.size >= _LEAST_MAPPED:
                return np.frombuffer(mapped(self._file.fileno(), block.start, block.size, block), np.uint8)
            self._file.seek(block.start)
            return np.fromfile(self._file, np.uint8, block.size)

    def _explained(self, verb: str) -> AbstractContextManager[None]:
        return explained(
            f"Cannot {verb} the tensors that exceed the memory budget, in {self._folder}",
            "Set IRRUN_SPILL to a folder with room, or pass a larger `memory`.",
        )


class Block:
    """The bytes of one storage."""

    def __init__(self, spool: Spool, start: int, size: int) -> None:
        self._spool, self.start, self.size = spool, start, size
        self._memory: weakref.ref[np.ndarray] | None = None

    def write(self, data: Any, offset: int = 0) -> None:
        self._spool.write(self.start + offset, data)

    def read(self) -> np.ndarray:
        """The same array for as long as it is in use, so that views of one storage still share it."""
        memory = self._memory() if self._memory else None
        if memory is None:
            memory = self._spool.read(self)
            self._memory = weakref.ref(memory)
        return memory
