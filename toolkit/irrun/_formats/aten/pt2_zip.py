"""Read torch's zip archives without running code: a `.pt2` file, and what `torch.save` writes."""

from __future__ import annotations

import io
import pickletools
import re
import zipfile
from pathlib import PureWindowsPath
from typing import Any, BinaryIO

import torch

from ..archive import Archive, Damaged, Unsafe
from ..source import quote

# An archive may unpack to this many bytes, plus so many times its own size.
_ALLOWANCE = 64 * 2**20
_MAX_RATIO = 20

# Narrower than `weights_only=True`, whose list any imported library may have added to.
_GLOBALS = re.compile(
    r"torch\._utils _rebuild_(tensor_v2|tensor_v3|parameter)|collections OrderedDict|torch\.storage UntypedStorage"
    r"|torch (Size|[A-Za-z0-9]+Storage)"
)
_OTHER_LOOKUPS = ("STACK_GLOBAL", "INST", "EXT1", "EXT2", "EXT4")
_REPEATED = 100_000  # Items, beyond one for each byte.


class TorchArchive(Archive):
    """A zip archive of torch's. Members are named without the one folder that holds them all."""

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


def unpickle(content: bytes) -> Any:
    """Read what `torch.save` wrote: tensors, numbers and strings in plain containers. None if it is empty."""
    if not content:
        return None
    if not content.startswith(b"PK"):
        raise Unsafe("it is a bare pickle")
    archive = TorchArchive(io.BytesIO(content))
    pickled = archive.read("data.pkl").tobytes()
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name in _OTHER_LOOKUPS or (opcode.name == "GLOBAL" and not _is_allowed(str(argument))):
            raise Unsafe(f"it is a pickle that would call {quote(str(argument or opcode.name).replace(' ', '.'))}")
    # Packed anew, since torch's zip reader may find other members in a crafted file than Python's did.
    checked = io.BytesIO()
    with zipfile.ZipFile(checked, "w") as packed:
        for name in archive.members:
            if re.fullmatch(r"data\.pkl|data/[0-9]+|byteorder|(\.data/)?version", name):
                packed.writestr(f"archive/{name}", archive.read(name).data)
    checked.seek(0)
    value = torch.load(checked, map_location="cpu", weights_only=True)
    _require_modest(value, len(pickled) + _REPEATED)
    return value


def _require_modest(value: Any, most: int) -> None:
    """A pickle can name one list twice in each of a hundred others, and torch would walk every path."""
    items = [value]
    for item in items:
        if isinstance(item, tuple | list | dict | set):
            items.extend(item.values() if isinstance(item, dict) else item)
        if len(items) > most:
            raise Damaged("it describes far more than a pickle of its size can hold")


def _is_allowed(reference: str) -> bool:
    module, _, name = reference.partition(" ")
    return bool(_GLOBALS.fullmatch(reference)) or (module == "torch" and isinstance(vars(torch).get(name), torch.dtype))
