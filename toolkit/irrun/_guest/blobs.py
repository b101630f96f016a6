"""What a worker has been sent, by digest. Each use of a large blob is a copy-on-write map, and so costs no copy."""

from __future__ import annotations

import mmap
import os
import tempfile
from collections.abc import Sequence
from typing import Any, BinaryIO

from .pages import mapped

_LARGE = 1 << 18
_CHUNK = 1 << 20


class Blobs:
    def __init__(self) -> None:
        self._small: dict[str, bytes] = {}
        self._large: dict[str, tuple[int, int]] = {}
        self._file = _new_file()
        self._end = 0

    def __getitem__(self, digest: str) -> Any:
        """Bytes, or a buffer whose changes no other use sees."""
        return self._small[digest] if digest in self._small else mapped(self._file.fileno(), *self._large[digest])

    @property
    def size(self) -> int:
        """The bytes of the large ones."""
        return sum(size for _, size in self._large.values())

    def receive(self, digest: str, stream: BinaryIO, size: int) -> None:
        if size < _LARGE:
            self._small[digest] = stream.read(size)
            return
        self._large[digest] = self._end, size
        self._file.seek(self._end)
        self._file.writelines(stream.read(min(_CHUNK, size - done)) for done in range(0, size, _CHUNK))
        self._file.flush()
        self._end += size + -size % mmap.PAGESIZE

    def forget(self, digests: Sequence[str]) -> None:
        """A compiler may still hold a map, so no part of a file is ever used again: what is left moves to a new one."""
        for digest in digests:
            self._small.pop(digest, None)
            self._large.pop(digest, None)
        if digests and self._end > 2 * self.size:
            with self._file as old:
                self._file, self._end = _new_file(), 0
                for digest, (start, size) in list(self._large.items()):
                    old.seek(start)
                    self.receive(digest, old, size)


def _new_file() -> BinaryIO:
    return os.fdopen(os.memfd_create("irrun"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()
