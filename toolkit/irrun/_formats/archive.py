"""Read a zip archive that anyone may have written. Nothing is ever unpacked to disk."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np

from .source import quote

_CHUNK = 2**24
_ENTRY = b"PK\x01\x02"


class Damaged(Exception):
    """The file is not what it has to be. The message completes "Cannot load <file>: "."""


class Unsafe(Exception):
    """The file may be sound, but reading it takes trust in its author."""


class Archive:
    """A zip file whose members are read into memory.

    A member's checksum is checked as its last byte is read. The directory has none, so it is checked here.
    """

    def __init__(self, file: BinaryIO | Path) -> None:
        self._zip = zipfile.ZipFile(file)
        if self._zip.start_dir and not self._zip.infolist():
            raise Damaged("its directory is damaged: it lists no member")
        self.members: dict[str, zipfile.ZipInfo] = {}
        for member in self._zip.infolist():
            name = member.filename
            # Python unpacks the other methods without a bound on what one read gives.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
                raise Damaged(f"member {quote(name)} is encrypted, or compressed by another method than deflate")
            if _ENTRY in member.comment + member.extra:  # One wrong length hides the members that follow.
                raise Damaged(f"its directory is damaged after member {quote(name)}")
            self._zip.open(member).close()  # Compares the name with its second copy, in front of the data.
            if not member.is_dir() and self.members.setdefault(name, member) is not member:
                raise Damaged(f"it has two members named {quote(name)}")

    @property
    def unpacked_size(self) -> int:
        return sum(member.file_size for member in self.members.values())

    def member(self, name: str) -> zipfile.ZipInfo:
        if name not in self.members:
            raise Damaged(f"member {quote(name)} is missing")
        return self.members[name]

    def open(self, name: str) -> IO[bytes]:
        return self._zip.open(self.member(name))

    def read(self, name: str) -> np.ndarray:
        """A member's bytes, in memory that can be written to."""
        content = np.empty(self.member(name).file_size, np.uint8)
        with self.open(name) as member:
            for start in range(0, content.size, _CHUNK):
                chunk = content[start : start + _CHUNK]
                if member.readinto(chunk.data) != chunk.size:  # type: ignore[attr-defined]
                    raise Damaged(f"member {quote(name)} was cut short")
            member.read(1)  # For the checksum of one that claims to be empty.
        return content
