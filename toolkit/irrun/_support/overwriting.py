"""Which files a `save` may replace: those that an earlier one of its kind wrote, and that nobody has changed since.

No format has room for a mark, so the cache notes each file's size and time. Without its note, a file is left alone.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from .errors import IrrunError
from .files import DAY, cache_folder, expire

_KEPT = 365 * DAY
_stamps: dict[str, str] = {}  # A cell can be run again also where the cache is full or read-only.


@contextlib.contextmanager
def saving(path: object, kind: str, overwrite: bool) -> Iterator[Path]:
    """Around writing a `kind` of thing to the file that the user named. It gives the path, or refuses."""
    if not isinstance(path, str | os.PathLike) or not Path(path).name:
        raise IrrunError(f"A {kind} is saved to the path of a file, not to {repr(path)[:80]}.")
    file = Path(os.path.expanduser(path))
    if not overwrite and not is_replaceable(file, kind) and (file.is_symlink() or file.is_file()):
        what = "a link" if file.is_symlink() else f"not a {kind} that irrun saved, or has been changed since"
        raise IrrunError(f"Cannot write {file}: it is {what}. Choose another name, or pass overwrite=True.")
    yield file
    note(file, kind)


def is_replaceable(file: Path, kind: str) -> bool:
    if not os.path.lexists(file):
        return True
    with contextlib.suppress(OSError):
        if file.is_symlink() or not file.is_file():
            return False
        stamp, key = _stamp(file, kind), _key(file)
        return not file.stat().st_size or _stamps.get(key) == stamp or (_notes() / key).read_bytes() == stamp.encode()
    return False


def note(file: Path, kind: str) -> None:
    """Record that `file` has just been written as a `kind`."""
    with contextlib.suppress(OSError):
        stamp = _stamps[_key(file)] = _stamp(file, kind)
        _notes().mkdir(parents=True, exist_ok=True)
        _expire_once(_notes())
        (_notes() / _key(file)).write_bytes(stamp.encode())


def _notes() -> Path:
    return cache_folder() / "saved"


def _key(file: Path) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(file))).hexdigest()[:32]


def _stamp(file: Path, kind: str) -> str:
    status = file.stat()
    return f"1 {kind} {status.st_size} {status.st_mtime_ns}"


@functools.cache
def _expire_once(folder: Path) -> None:
    expire(folder, _KEPT)
