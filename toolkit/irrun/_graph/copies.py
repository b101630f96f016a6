"""The copy of a storage that is made for a write, in time that goes by the elements written.

A buffer that is filled row by row is copied for every row. So a copy takes over the memory of an earlier one that
nothing refers to any more, and only what has been written since is brought up to date.
"""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import storage
from .model import Node

_LEAST = 1 << 17  # Bytes. A smaller storage is copied faster than its writes are noted.
_REMEMBERED = 8
_SPARES = 2

Writes = tuple[np.ndarray, ...]  # The positions of the words of each write, oldest first.


class _Copy:
    """The base of a copy's root. When the last view goes, it leaves its memory to the other copies of that storage."""

    def __init__(
        self, memory: np.ndarray, source: np.ndarray, writes: Writes, spares: deque[tuple[np.ndarray, Writes]]
    ) -> None:
        self.memory, self.source, self.writes, self.spares = memory, weakref.ref(source), writes, spares
        self.__array_interface__ = memory.__array_interface__

    def __del__(self) -> None:
        self.spares.append((self.memory, self.writes))


def copies_for_write(views: Sequence[Any], target: Any, node: Node | None = None) -> list[Any]:
    """Copies of the `views` of one storage, for a write to the elements of `target`, or for `node` to write it."""
    owner = storage.root(target)
    if not _is_small_part(target.size, target) or (node is not None and not _stays_within(node)):
        return storage.copy_all(views)
    copy = _copy(owner, _positions_of(target, word_size(owner.nbytes)))
    return [storage.relocate(each, copy) for each in views]


def copy_for_update(array: Any, key: Any, updates: Any, order: str = "C") -> Any:
    """`array.copy(order)`, for a caller that goes on to change nothing of it but `[key]`, by those `updates`."""
    is_worth = (
        _is_small_part(getattr(updates, "size", 1), array) and storage.is_plain(array) and storage.is_window(array)
    )
    if not is_worth or not _is_small_part((part := np.asarray(array[key])).size, array):
        return array.copy(order)
    word, owner = word_size(array.nbytes), storage.root(array)
    if storage.root(part) is owner:
        positions = _positions_of(part, word)
    elif array.ndim == 1 and isinstance(key, np.ndarray) and key.dtype.kind == "i":
        positions = _words_at(key.astype(np.int64) % array.size * array.itemsize, array.itemsize, word)
    elif 16 * sum(array.shape) <= array.size:
        steps = zip(np.indices(array.shape, sparse=True), array.strides, strict=True)
        starts = sum(np.broadcast_to(index * stride, array.shape)[key] for index, stride in steps)
        positions = _words_at(starts, array.itemsize, word)
    else:
        return array.copy(order)
    return storage.relocate(array, _copy(owner, positions))


def written_since(old: np.ndarray, new: np.ndarray) -> np.ndarray | None:
    """The positions of the only words in which two roots can differ, if `new` is a copy that has that noted."""
    base: object = new.base
    return base.writes[-1] if isinstance(base, _Copy) and base.source() is old else None


def word_size(size: int) -> int:
    """The bytes in each word of a storage of `size` bytes."""
    return math.gcd(size, 8)


def words_of(memory: np.ndarray) -> np.ndarray:
    return memory.view(f"u{word_size(memory.size)}")


def _is_small_part(count: int, array: Any) -> bool:
    """Whether so many elements are so little of the array's storage that it pays to note where they are."""
    if not isinstance(array, np.ndarray) or array.dtype.kind in "OSU" or not count:
        return False
    return storage.root(array).nbytes >= max(_LEAST, 16 * count * array.itemsize)


def _copy(owner: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """A copy of the bytes of a root, in which only the words at `positions` will be changed."""
    current = storage.storage(owner)
    earlier: Writes = ()
    spares: deque[tuple[np.ndarray, Writes]] = deque(maxlen=_SPARES)
    if isinstance(base := owner.base, _Copy):
        earlier, spares = base.writes, base.spares
    if (memory := _updated_spare(spares, current, earlier)) is None:
        memory = current.copy()
    return np.asarray(_Copy(memory, owner, (*earlier[-_REMEMBERED:], positions), spares))


def _stays_within(node: Node) -> bool:
    """Whether it writes only the elements of one operand. An `out=` that is resized does not, nor need a custom op."""
    if len(node.writes) != 1 or node.regions or not node.op.startswith("aten.") or len(node.outputs) != 1:
        return False
    return node.outputs[0].type == node.inputs[node.writes[0]].type


def _updated_spare(spares: deque[tuple[np.ndarray, Writes]], current: np.ndarray, writes: Writes) -> np.ndarray | None:
    """Unused memory with the content of `current`, if there is any whose differences from that are known."""
    try:
        memory, theirs = spares.pop()
    except IndexError:
        return None
    ours, others = ({id(each): each for each in side} for side in (writes, theirs))
    shared = next((key for key in reversed(ours) if key in others), None)
    if shared is None:
        return None
    since = (*writes[list(ours).index(shared) + 1 :], *theirs[list(others).index(shared) + 1 :])
    for positions in since:
        words_of(memory)[positions] = words_of(current)[positions]
    return memory


def _positions_of(view: np.ndarray, word: int) -> np.ndarray:
    """The words of its storage that a view touches, in order."""
    starts: Any = storage.offset(view) * view.itemsize
    if view.flags.forc:
        return np.arange(starts // word, (starts + view.nbytes - 1) // word + 1)
    for stride, size in sorted(zip(view.strides, view.shape, strict=True)):
        starts = np.add.outer(np.arange(size) * stride, starts)
    return _words_at(starts, view.itemsize, word)


def _words_at(starts: Any, itemsize: int, word: int) -> np.ndarray:
    """The words that hold the elements at these bytes, in order and each once."""
    places = np.sort(np.add.outer(starts, np.arange(0, itemsize, word)), axis=None) // word
    return places[np.diff(places, prepend=-1) > 0]
