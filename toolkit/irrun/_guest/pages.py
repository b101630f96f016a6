"""Parts of a file as memory that is read when touched and copied when written."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import weakref
from typing import Any


def mapped(descriptor: int, start: int, size: int, holder: object = None) -> Any:
    """A writable buffer whose changes reach neither the file nor any other buffer. It keeps `holder` alive.

    Python's own `mmap` takes a file descriptor for each map, and a model has more tensors than a process has of those.
    """
    skipped = start % mmap.PAGESIZE
    access = mmap.PROT_READ | mmap.PROT_WRITE
    address = _libc().mmap(None, skipped + size, access, mmap.MAP_PRIVATE, descriptor, start - skipped)
    if address == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    buffer = (ctypes.c_ubyte * size).from_address(address + skipped)
    weakref.finalize(buffer, _unmap, address, skipped + size, holder).atexit = False
    return buffer


def _unmap(address: int, size: int, holder: object) -> None:
    _libc().munmap(address, size)


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc
