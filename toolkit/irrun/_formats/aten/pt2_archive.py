"""The zip archives that torch writes: a `.pt2` file, and what `torch.save` put inside it."""

from __future__ import annotations

import io
from pathlib import PureWindowsPath
from typing import BinaryIO

from ..archive import Archive, Damaged, Unsafe
from ..source import quote

# An archive may unpack to this many bytes, plus so many times its own size.
_ALLOWANCE = 64 * 2**20
_MAX_RATIO = 20


class TorchArchive(Archive):
    """Members go by their names below the one folder that holds them all, if there is such a folder."""

    def __init__(self, file: BinaryIO) -> None:
        limit = _ALLOWANCE + _MAX_RATIO * file.seek(0, io.SEEK_END)
        super().__init__(file)
        if len({name.partition("/")[0] for name in self.members}) == 1 and all("/" in name for name in self.members):
            self.members = {name.partition("/")[2]: member for name, member in self.members.items()}
        for name in self.members:
            if (path := PureWindowsPath(name)).root or ".." in path.parts:  # It knows both separators.
                raise Damaged(f"the name of member {quote(name)} leads outside the archive")
        if self.unpacked_size > limit:
            largest = max(self.members, key=lambda name: self.members[name].file_size)
            raise Unsafe(
                f"it unpacks to {self.unpacked_size >> 20:,} MiB, the most in member {quote(largest)}; "
                f"the limit for a file of its size is {limit >> 20:,} MiB"
            )
