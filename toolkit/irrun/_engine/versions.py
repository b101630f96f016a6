"""The versions of a storage that is written a little at a time: one whole copy, and a patch for each write.

A patch has the positions of the words that changed, then for each the exclusive or of its old and its new content. So
it leads from either version to the other, and it is exact whatever the dtype.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Protocol

import numpy as np

from .._graph import storage
from .._graph.copies import word_size, words_of, written_since

POSITION = np.dtype("<u4")
_LEAST = 1 << 13  # Bytes. The note of a patch takes some hundreds.
_NOTE = 256
_MOST_PATCHED = 4  # Times its size. A loop that keeps only its last version must not gather patches without end.
_WORTH_A_CURSOR = 8  # Patches.
_SLICE = 1 << 16
_DRAWS = np.random.default_rng(0).integers(1 << 62, size=64)


class Bytes(Protocol):
    """The bytes of a storage, wherever they are."""

    @property
    def size(self) -> int: ...

    def read(self) -> np.ndarray: ...


class History:
    """Version 0 is `first`, which nothing else may hand out. Version n + 1 is `patches[n]` applied to an earlier one.

    A long one keeps the version that was read last, from which the next is mostly one patch away.
    """

    def __init__(self, first: Bytes) -> None:
        self.first = first
        self.patches: list[tuple[int, Bytes]] = []
        self._patched = 0
        self._cursor: tuple[int, np.ndarray] | None = None
        self._lock = threading.Lock()

    @property
    def is_full(self) -> bool:
        return self._patched > _MOST_PATCHED * self.first.size

    def add(self, parent: int, patch: Bytes) -> Version:
        with self._lock:
            self.patches.append((parent, patch))
            self._patched += patch.size + _NOTE
            return Version(self, len(self.patches))

    def copy_of(self, number: int, part: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """A copy of a `part` of the bytes of a version."""
        with self._lock:
            if not number:
                return part(self.first.read()).copy("K")
            (at, memory), self._cursor = self._cursor or (0, self.first.read().copy()), None  # Reading may fail.
            words, other = words_of(memory), number
            while at != other:  # Both go back to their common ancestor; patches may be applied in any order.
                later, other = max(at, other), min(at, other)
                at, patch = self.patches[later - 1]
                positions, flipped = unpacked(patch.read(), memory.size)
                words[positions] ^= flipped
            if len(self.patches) >= _WORTH_A_CURSOR:
                self._cursor = number, memory
            return part(memory).copy("K")


class Version:
    """The bytes of a storage after some write."""

    __slots__ = ("_memory", "history", "number")

    def __init__(self, history: History, number: int = 0) -> None:
        self.history, self.number = history, number
        self._memory: weakref.ref[np.ndarray] | None = None

    @property
    def size(self) -> int:
        return self.history.first.size

    @property
    def added(self) -> int:
        """The bytes that it takes besides those of earlier versions."""
        return self.history.patches[self.number - 1][1].size + _NOTE if self.number else self.size

    def read(self) -> np.ndarray:
        """The same array for as long as it is in use, so that views of one storage still share it."""
        memory = self._memory() if self._memory else None
        if memory is None:
            memory = self.history.copy_of(self.number, lambda whole: whole)
            self._memory = weakref.ref(memory)
        return memory


def are_identical(one: Version, other: Version, known: dict[Hashable, bool]) -> bool:
    """Whether the same patches lead to both from the same bytes. `known` remembers the answers along the way."""
    ours, theirs = one.history, other.history
    at, passed = (one.number, other.number), []
    while (key := (ours, theirs, at)) not in known:
        passed.append(key)
        if not all(at):
            known[key] = not any(at) and _is_same(ours.first, theirs.first)
            break
        (parent, patch), (their_parent, their_patch) = ours.patches[at[0] - 1], theirs.patches[at[1] - 1]
        if not _is_same(patch, their_patch):
            known[key] = False
            break
        at = parent, their_parent
    known.update(dict.fromkeys(passed, known[key]))
    return known[key]


def _is_same(one: Bytes, other: Bytes) -> bool:
    return one.size == other.size and np.array_equal(words_of(one.read()), words_of(other.read()))


def resembles(old: np.ndarray, new: np.ndarray) -> bool:
    """Whether two roots are mostly the same bytes, by a sample."""
    size = new.nbytes
    if old.nbytes != size or not _LEAST <= size < word_size(size) << 32:
        return False
    if old.dtype.hasobject or not (old.flags.forc and new.flags.forc):
        return False
    before, after = words_of(storage.storage(old)), words_of(storage.storage(new))
    places = _DRAWS % after.size
    return 3 * int(np.count_nonzero(before[places] != after[places])) < places.size


def patch_between(old: np.ndarray, new: np.ndarray) -> np.ndarray | None:
    """The patch for two roots that resemble each other, or None if it would be over half as large as they are."""
    before, after = words_of(storage.storage(old)), words_of(storage.storage(new))
    room = new.nbytes // 2 // (POSITION.itemsize + after.itemsize)
    if (positions := written_since(old, new)) is None:
        found = []
        for start in range(0, after.size, _SLICE):
            found.append(start + np.flatnonzero(before[start : start + _SLICE] != after[start : start + _SLICE]))
            if (room := room - found[-1].size) < 0:
                return None
        positions = np.concatenate(found)
    flipped = before[positions] ^ after[positions]
    return np.concatenate([positions.astype(POSITION).view(np.uint8), flipped.view(np.uint8)])


def unpacked(patch: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions and the words of a patch for a storage of `size` bytes."""
    word = word_size(size)
    middle = patch.size // (POSITION.itemsize + word) * POSITION.itemsize
    return patch[:middle].view(POSITION), patch[middle:].view(f"u{word}")
