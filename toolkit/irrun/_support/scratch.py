"""Temporary folders. Those of a process that was killed are removed by the next one that needs a folder."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from .files import explained, remove

ADVICE = "Make room there, or set TMPDIR to another folder."
# A lock on a folder does not reach the other machines that share it.
_PREFIX = f"irrun-{zlib.crc32(os.fsencode(platform.node())):08x}-"
LEAST_ROOM = 1 << 16  # With fewer bytes free, a disk counts as full.


@contextlib.contextmanager
def scratch_folder(parent: str | None = None, advice: str = ADVICE) -> Iterator[Path]:
    """A temporary folder. It is locked for as long as it is in use, and the lock ends with the process."""
    with contextlib.ExitStack() as stack:
        with explained("Cannot make a temporary folder", advice):
            parent = parent or tempfile.gettempdir()
        with explained(f"Cannot make a temporary folder in {parent}", advice):
            _sweep(parent)
            while True:
                folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
                with contextlib.suppress(OSError):  # Where there are no locks, nobody sweeps either.
                    _lock(folder, stack, wait=True)
                if folder.exists():  # Another process may have swept it before it was locked.
                    break
        stack.callback(remove, folder)
        yield folder


def require_room() -> None:
    """Raise `NoRoom` if the temporary folder is full. A tool that cannot write its files seldom says so."""
    with explained("Cannot make a temporary file", ADVICE):
        parent = tempfile.gettempdir()
    with explained(f"Cannot write temporary files in {parent}", ADVICE), tempfile.TemporaryFile() as file:
        file.write(bytes(LEAST_ROOM))


def spill_folder() -> str:
    """The temporary folder, unless that is itself in memory."""
    if chosen := os.environ.get("IRRUN_SPILL"):
        return os.path.expanduser(chosen)
    folders = (tempfile.gettempdir(), "/var/tmp", os.path.expanduser("~"))
    return next((each for each in folders if os.access(each, os.W_OK) and not _is_in_memory(each)), folders[0])


def _is_in_memory(folder: str) -> bool:
    try:
        mounts = [line.split() for line in Path("/proc/self/mounts").read_text("utf-8", "replace").splitlines()]
    except OSError:
        return False
    kinds = {Path(point.replace("\\040", " ")): kind for _, point, kind, *_ in mounts}
    path = Path(folder).resolve()
    return next((kinds[each] for each in (path, *path.parents) if each in kinds), "") in ("tmpfs", "ramfs")


@functools.cache
def _sweep(parent: str) -> None:
    for folder in list(Path(parent).glob(f"{_PREFIX}*")):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            _lock(folder, stack, wait=False)
            if folder.lstat().st_uid == os.getuid():
                remove(folder)


def _lock(folder: Path, stack: contextlib.ExitStack, *, wait: bool) -> None:
    if os.name != "posix":
        raise OSError
    import fcntl

    stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
    fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
