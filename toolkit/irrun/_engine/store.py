"""Keep tensors in memory up to a budget, and on disk beyond it.

Views of one storage are kept once, and a storage that differs little from the one that it was made from as a patch.
"""

from __future__ import annotations

import ctypes
import math
import numbers
import operator
import os
import re
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .._graph import storage
from .._support.errors import IrrunError
from .spool import Block, Spool
from .versions import Bytes, History, Version, are_identical, patch_between, resembles

DEFAULT_MEMORY = 512_000_000
_SMALL = 1024  # Bytes. The note of where such a tensor went would be as large as the tensor.
_SEQUENCES = tuple | list
_window = operator.attrgetter("dtype", "shape", "strides", "offset")
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: float | str | None) -> int:
    """Bytes, from a number or a text such as "2GB" or "512 MiB". None is `IRRUN_MEMORY`, or else the default."""
    name = "memory"
    if size is None:
        name, size = "IRRUN_MEMORY", os.environ.get("IRRUN_MEMORY") or DEFAULT_MEMORY
    number: Any = size
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        number = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index((match[2] or " ").lower())
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or not float(number) >= 0:
        raise IrrunError(f"{name} is a number of bytes, or a size such as '2GB' or '512MiB', not {size!r}.")
    return round(min(float(number), 2.0**62))


class _Held:
    """Bytes in memory, which only the store refers to."""

    __slots__ = ("__weakref__", "_memory", "size")

    def __init__(self, memory: np.ndarray) -> None:
        self._memory, self.size = memory, memory.size

    def read(self) -> np.ndarray:
        return self._memory


@dataclass(frozen=True, slots=True, eq=False)
class Stored:
    """A tensor that is on disk, or in a version of a storage. `strides` and `offset` are in bytes."""

    block: Bytes
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    offset: int = 0
    writeable: bool = True

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> np.ndarray:
        array = self._within(self.block.read())
        array.flags.writeable = self.writeable
        return array

    def elements(self) -> np.ndarray:
        """Its values, perhaps without the rest of its storage: so a row is read in the time of a row."""
        if isinstance(self.block, Version) and 2 * self.nbytes <= self.block.size:
            return self.block.history.copy_of(self.block.number, self._within)
        return self.read()

    def _within(self, memory: np.ndarray) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, memory.data, self.offset, self.strides)


class Store:
    """A storage counts against the budget for as long as it lives. It must not change once it has been put here."""

    def __init__(self, memory: float | str | None = None) -> None:
        self._room = parse_size(memory)
        self._known: dict[int, tuple[weakref.ref[np.ndarray], Bytes | None]] = {}
        self._lock = threading.RLock()

    def exempt(self, values: Iterable[Any]) -> None:
        """Weights and inputs stay in memory whatever happens, so writing them out would gain nothing."""
        for array in arrays_in(values):
            if id(owner := storage.root(array)) not in self._known:
                self._note(owner, None, 0)

    def holds(self, values: Iterable[Any]) -> bool:
        """Whether all are tensors that are known to stay in memory. Far quicker than putting them to find out."""
        for value in values:
            if type(value) is not np.ndarray:
                if isinstance(value, storage.DeviceTensor):
                    continue
                return False
            owner = value if value.base is None else storage.root(value)
            if owner.nbytes >= _SMALL and (id(owner) not in self._known or self._known[id(owner)][1] is not None):
                return False
        return True

    def put(self, value: Any, sources: Sequence[Any] = ()) -> Any:
        """`value` itself, or with a `Stored` in place of each tensor that is not kept as it is. `restored` undoes it.

        `sources` are the values that it was computed from. It may be one of them with a part overwritten.
        """
        if isinstance(value, _SEQUENCES):
            return _mapped(partial(self.put, sources=sources), value)
        if not isinstance(value, np.ndarray) or (owner := storage.root(value)).nbytes < _SMALL:
            return value
        if value.dtype.hasobject:
            return value
        with self._lock:
            if id(owner) not in self._known and (version := self._as_version(owner, sources)):
                self._note(owner, version, 0)
            elif id(owner) not in self._known:
                size = owner.nbytes if owner.flags.forc else bytes_of(owner).nbytes
                if block := self.place(size):
                    block.write(bytes_of(owner))
                self._note(owner, block, 0 if block else size)
            kept = self._known[id(owner)][1]
        if kept is None:
            return value
        if not value.size:
            return value.copy()
        return Stored(kept, value.dtype, value.shape, value.strides, offset_of(value), value.flags.writeable)

    def place(self, size: int) -> Block | None:
        """Where `size` bytes are to be written, or None if they have been given room in memory."""
        with self._lock:
            if size > self._room and size >= _SMALL:
                return self._spool.block(size)
            self._room -= size
        return None

    def _as_version(self, owner: np.ndarray, sources: Sequence[Any]) -> Version | None:
        """The storage as a version of the source that it resembles, or as the first of its own. None without one."""
        roots = (storage.root(each) for each in arrays_in(sources) if isinstance(each, np.ndarray))
        if (old := next((each for each in roots if resembles(each, owner)), None)) is None:
            return None
        _, parent = self._known.get(id(old), (None, None))
        is_open = isinstance(parent, Version) and not parent.history.is_full
        if is_open and (patch := patch_between(old, owner)) is not None:
            return parent.history.add(parent.number, self._copied(patch))  # type: ignore[union-attr]
        return Version(History(self._copied(bytes_of(owner))))  # The user may write to what a trace hands out.

    def _copied(self, memory: np.ndarray) -> Bytes:
        if block := self.place(memory.size):
            block.write(memory)
            return block
        held = _Held(memory.copy())
        weakref.finalize(held, _forget, weakref.ref(self), None, memory.size, None).atexit = False
        return held

    @cached_property
    def _spool(self) -> Spool:
        return Spool()

    def _note(self, owner: np.ndarray, block: Bytes | None, size: int) -> None:
        # Weakly, or a cycle would keep the file until the next collection.
        self._known[id(owner)] = weakref.ref(owner, partial(_forget, weakref.ref(self), id(owner), size)), block


def _forget(reference: weakref.ref[Store], key: int | None, size: int, _: object) -> None:
    if store := reference():
        with store._lock:
            if key is not None:
                store._known.pop(key, None)
            store._room += size


class Restoring(Sequence[Any]):
    """What a store gave, each item read back when it is asked for."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items

    def __getitem__(self, index: Any) -> Any:
        return Restoring(self._items[index]) if isinstance(index, slice) else restored(self._items[index])

    def __len__(self) -> int:
        return len(self._items)


def restored(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return _mapped(restored, value)
    return value.read() if isinstance(value, Stored) else value


def elements_of(value: Any) -> Any:
    """As `restored`, for a reader to whom strides and the sharing of storage mean nothing."""
    if isinstance(value, tuple | list):
        return _mapped(elements_of, value)
    return value.elements() if isinstance(value, Stored) else value


def are_same_versions(one: Any, other: Any, known: dict[Hashable, bool]) -> bool:
    """Whether two values that stores gave are known to be equal without reading them, as by `are_identical`."""
    if not (isinstance(one, Stored) and isinstance(other, Stored) and _window(one) == _window(other)):
        return False
    ours, theirs = one.block, other.block
    return isinstance(ours, Version) and isinstance(theirs, Version) and are_identical(ours, theirs, known)


def size_of(value: Any) -> int:
    """The bytes that keeping a value adds, as a store gave it."""
    if isinstance(value, _SEQUENCES):
        return sum(map(size_of, value))
    if isinstance(value, Stored) and isinstance(value.block, Version):
        return value.block.added
    return value.nbytes if isinstance(value, Stored | storage.Tensor) else 0


def arrays_in(values: Iterable[Any]) -> Iterator[np.ndarray]:
    for value in values:
        if isinstance(value, _SEQUENCES):
            yield from arrays_in(value)
        elif isinstance(value, storage.Tensor):
            yield value


def bytes_of(owner: np.ndarray) -> np.ndarray:
    """From the first byte of `owner` to its last, without a copy. Unlike `storage.storage`, for any strides."""
    low, high = byte_bounds(owner)
    buffer: Any = (ctypes.c_ubyte * (high - low)).from_address(low)
    buffer.owner = owner
    return np.frombuffer(buffer, np.uint8)


def offset_of(array: np.ndarray) -> int:
    """Where the first element lies in the `bytes_of` its root. With a negative stride that is not its lowest byte."""
    return int(array.__array_interface__["data"][0] - byte_bounds(storage.root(array))[0])


def _mapped(function: Callable[[Any], Any], items: Any) -> Any:
    """The same object where nothing changes: a TorchScript list is changed in place later."""
    results = list(map(function, items))
    if all(map(operator.is_, results, items)):
        return items
    return results if isinstance(items, list) else tuple(results)
