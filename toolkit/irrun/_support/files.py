"""Where irrun keeps things, and how it writes a file without ever leaving half of one."""

from __future__ import annotations

import contextlib
import errno
import io
import itertools
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs

from .errors import IrrunError

DAY = 86_400
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class NoRoom(IrrunError):
    """A disk is full. That says nothing of a program, a compiler or a release, so no search may skip over it."""


def cache_folder() -> Path:
    return Path(os.path.expanduser(os.environ.get("IRRUN_CACHE") or platformdirs.user_cache_dir("irrun"))).absolute()


def free_name(stem: str) -> str:
    """`stem`, with a number if the working folder has something of that name."""
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(name))


@contextlib.contextmanager
def explained(failure: str, advice: str = "") -> Iterator[None]:
    """Turn an `OSError` into an `IrrunError` that begins with `failure`."""
    try:
        yield
    except OSError as error:
        kind = NoRoom if error.errno in _FULL else IrrunError
        raise kind(f"{failure}: {error.strerror or error}. {advice}".rstrip()) from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete. A link is replaced, and its target left alone."""
    if "\0" in str(path):
        raise IrrunError(f"Cannot write {str(path)!r}: a path cannot hold a null character.")
    if os.path.exists(path) and not os.path.isfile(path):  # Such as /dev/null, which root could replace.
        raise IrrunError(f"Cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}.")
    with explained(f"Cannot write {path}"), partial_in(path.parent) as partial:
        raw = _ErrorDeferringFile(partial, "w")
        with io.BufferedWriter(raw) as file:
            with contextlib.suppress(OSError):
                shutil.copymode(path, partial)
            try:
                yield file
            except Exception:
                if raw.error is None:
                    raise
        if raw.error is not None:
            raise raw.error
        partial.replace(path)


@contextlib.contextmanager
def partial_in(folder: Path) -> Iterator[Path]:
    """A hidden name for work under way. It is removed at the end, as is what killed writers left there long ago."""
    expire(folder, DAY, ".irrun-????????.partial")
    partial = folder / f".irrun-{uuid.uuid4().hex[:8]}.partial"
    try:
        yield partial
    finally:
        remove(partial)


def expire(folder: Path, seconds: float, pattern: str = "*") -> None:
    """Remove the entries of `folder` that have not been changed for that long."""
    with contextlib.suppress(OSError):
        for path in list(folder.glob(pattern)):
            with contextlib.suppress(OSError):
                if path.lstat().st_mtime < time.time() - seconds:
                    remove(path)


def remove(path: Path) -> None:
    """Remove a file, a link or a folder, as far as that is possible."""
    try:
        path.unlink()
    except OSError:
        shutil.rmtree(path, ignore_errors=True)


class _ErrorDeferringFile(io.FileIO):
    """Keeps a failed write's `error` for later: torch's archive writer aborts the process if a write raises."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        if self.error is None:
            try:
                return super().write(data)
            except OSError as error:
                self.error = error
        size = memoryview(data).nbytes
        self.seek(size, os.SEEK_CUR)  # An archive's writer computes with positions.
        return size
