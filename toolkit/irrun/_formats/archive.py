"""Read a zip archive that anyone may have written, within limits."""

from __future__ import annotations

import io
import zipfile
from typing import BinaryIO

import numpy as np

# An archive may unpack to this many bytes, plus so many times its own size.
UNPACKED_ALLOWANCE = 64 * 2**20
MAX_RATIO = 20
_CHUNK = 2**24


class Damaged(Exception):
    """The file is not what it has to be. The message completes "Cannot load <file>: "."""


class Unsafe(Exception):
    """The file may be sound, but reading it takes trust in its author."""


def quote(text: object) -> str:
    """Text from a file, fit for a message: short, and without control characters."""
    shown = repr(text)
    return shown if len(shown) <= 120 else f"{shown[:117]}..."


class Archive:
    """Members go by their names below the one folder that holds them all, if there is such a folder."""

    def __init__(self, file: BinaryIO) -> None:
        limit = UNPACKED_ALLOWANCE + MAX_RATIO * file.seek(0, io.SEEK_END)
        self._zip = zipfile.ZipFile(file)
        members = [member for member in self._zip.infolist() if not member.is_dir()]
        folders = {member.filename.partition("/")[0] for member in members}
        start = len(folders.pop()) + 1 if len(folders) == 1 and "/" in members[0].filename else 0
        self.members: dict[str, zipfile.ZipInfo] = {}
        for member in members:
            name = member.filename[start:]
            if self.members.setdefault(name, member) is not member:
                raise Damaged(f"it has two members named {quote(name)}")
            # Python unpacks the other methods without a bound on what one read gives.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
                raise Damaged(f"member {quote(name)} is encrypted, or compressed in a way that torch does not read")
        if (total := sum(member.file_size for member in members)) > limit:
            largest = max(self.members, key=lambda name: self.members[name].file_size)
            raise Unsafe(
                f"it unpacks to {total >> 20:,} MiB, the most in member {quote(largest)}; "
                f"the limit for a file of its size is {limit >> 20:,} MiB"
            )

    def read(self, name: str) -> np.ndarray:
        """A member's bytes, in memory that can be written to."""
        if name not in self.members:
            raise Damaged(f"member {quote(name)} is missing")
        content = np.empty(self.members[name].file_size, np.uint8)
        with self._zip.open(self.members[name]) as member:
            for start in range(0, content.size, _CHUNK):
                chunk = content[start : start + _CHUNK]
                if member.readinto(chunk.data) != chunk.size:  # type: ignore[attr-defined]
                    raise Damaged(f"member {quote(name)} was cut short")
        return content
