"""Large tensors in files of irrun's own, which this process and its workers map. A file goes when its array does.

A user's file is never mapped: writing it again would change the values, and cutting it short would end the process.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from .._guest.pages import mapped
from .._support.errors import IrrunError
from .._support.files import explained, remove
from .._support.scratch import scratch_folder, spill_folder
from . import storage

T = TypeVar("T")


class ArrayCache(Generic[T]):
    """A value for each window onto a storage, kept as long as that storage is. The arrays must never change."""

    def __init__(self) -> None:
        self._known: dict[int, dict[tuple[Any, ...], T]] = {}
        self._lock = threading.RLock()

    def get(self, array: np.ndarray, make: Callable[[], T], is_valid: Callable[[T], bool] = lambda _: True) -> T:
        """The value that is known, or else what `make` gives. It must not refer to the array."""
        layout = () if array.flags.c_contiguous else (array.shape, array.strides)
        window = array.ctypes.data, array.nbytes, *layout
        with self._lock:
            if id(owner := storage.root(array)) not in self._known:
                self._known[id(owner)] = {}
                weakref.finalize(owner, self._known.pop, id(owner)).atexit = False
            known = self._known[id(owner)]
            if window not in known or not is_valid(known[window]):
                known[window] = make()
            return known[window]


class DataFile(NamedTuple):
    """The file at `path` has the row-major bytes of `array`, and lasts while this does. All are in one folder."""

    path: Path
    array: np.ndarray


def file_of(array: np.ndarray) -> DataFile:
    """It is written once, however many programs hold the array."""
    file = _FILES.get(array, lambda: _File([array.ravel().view(np.uint8)]), _File.is_there)
    return DataFile(file.path, array)


def as_mapped(chunks: Iterable[Any]) -> np.ndarray:
    """The bytes of `chunks`, which take memory only as they are read, and already have their `file_of`."""
    file = _File(chunks)
    with _explained(file.path.parent), file.path.open("rb") as stream:
        if os.name == "posix":
            array = np.frombuffer(mapped(stream.fileno(), 0, file.stamp[0]), np.uint8)
        else:
            array = np.fromfile(stream, np.uint8)
    _FILES.get(array, lambda: file)
    return array


def stamp_of(file: Path) -> tuple[int, ...]:
    """Its size, and then what else tells that it has been changed or replaced."""
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns, status.st_ino


class _File:
    def __init__(self, chunks: Iterable[Any]) -> None:
        self.path = _FOLDER.path() / f"{uuid.uuid4().hex}.data"
        weakref.finalize(self, _in_process, os.getpid(), remove, self.path).atexit = False
        with _explained(self.path.parent):
            try:
                with self.path.open("xb") as stream:
                    stream.writelines(chunks)
            except BaseException:
                remove(self.path)  # A notebook keeps the traceback, and with it this object.
                raise
            self.path.chmod(0o400)
            self.stamp = stamp_of(self.path)

    def is_there(self) -> bool:
        """Not so once the system has cleaned its temporary folder. Raises if it has been written to."""
        if self.path.parent != _FOLDER.path() or not self.path.exists():
            return False
        if stamp_of(self.path) != self.stamp:
            raise IrrunError(f"{self.path}, irrun's copy of a weight, has been written to. Load the model again.")
        return True


class _Folder:
    """The folder of all the files. It is made when first needed, and removed when the process ends."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._lock = threading.Lock()

    def path(self) -> Path:
        with self._lock:
            if self._path is None or not self._path.is_dir():
                stack = contextlib.ExitStack()
                self._path = stack.enter_context(scratch_folder(spill_folder(), _ADVICE)).absolute()
                atexit.register(_in_process, os.getpid(), stack.close)
            return self._path


def _in_process(pid: int, function: Callable[..., object], *args: Any) -> None:
    """A fork must leave its parent's files alone."""
    if os.getpid() == pid:
        function(*args)


def _explained(folder: Path) -> contextlib.AbstractContextManager[None]:
    return explained(f"Cannot copy the model's weights to {folder.parent}", _ADVICE)


_ADVICE = "Set IRRUN_SPILL to a folder with room."
_FILES = ArrayCache[_File]()
_FOLDER = _Folder()
