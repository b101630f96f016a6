"""Which events each element that is not finite goes back to.

Labels belong to a storage, not to a value. So views, tuples, calls and writes through a view need no rule of their own.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..._graph import storage
from .events import Event, earliest

_LABEL = np.dtype(np.int32)


class Labels:
    """A label is a number that stands for a set of events. 0 is the empty set: an infinity that the program means."""

    def __init__(self) -> None:
        self._sets: list[frozenset[Event]] = [frozenset()]
        self._numbers = {self._sets[0]: 0}
        self._shadows: dict[tuple[int, int], np.ndarray] = {}
        self._named = weakref.WeakValueDictionary[str, np.ndarray]()

    def events(self, labels: Iterable[int]) -> frozenset[Event]:
        return frozenset(event for label in labels for event in self._sets[label])

    def label(self, events: Iterable[Event]) -> int:
        key = earliest(events)
        if key not in self._numbers:
            self._numbers[key] = len(self._sets)
            self._sets.append(key)
        return self._numbers[key]

    def has(self, array: np.ndarray) -> bool:
        return place(array) in self._shadows

    def of(self, array: np.ndarray) -> np.ndarray:
        """A label for each element. Those of finite elements mean nothing."""
        if not array.size or not self.has(array):
            return np.broadcast_to(np.zeros((), _LABEL), array.shape)
        start = (array.ctypes.data - byte_bounds(storage.root(array))[0]) // array.itemsize
        steps = tuple(step * _LABEL.itemsize for step in storage.strides(array))
        return np.ndarray(array.shape, _LABEL, self._shadows[place(array)].data, start * _LABEL.itemsize, steps)

    def within(self, arrays: Iterable[np.ndarray]) -> frozenset[Event]:
        found = (distinct(self.of(array)[~np.isfinite(array)]) for array in arrays if self.has(array))
        return self.events(label for labels in found for label in labels)

    def set(self, array: np.ndarray, labels: np.ndarray) -> None:
        if not self.has(array) and labels.any():
            low, high = byte_bounds(storage.root(array))
            self._attach(array, np.zeros((high - low) // array.itemsize + 1, _LABEL))
        if array.size and self.has(array):
            self.of(array)[...] = labels

    def remember(self, values: Mapping[str, Any]) -> None:
        """The evaluator copies a storage before a write, and then only a name leads back to its labels."""
        for name, value in values.items():
            if isinstance(value, np.ndarray) and self.has(value):
                self._named[name] = self._shadows[place(value)]
            else:
                self._named.pop(name, None)

    def follow(self, name: str, copy: np.ndarray) -> None:
        if (shadow := self._named.get(name)) is not None and not self.has(copy):
            self._attach(copy, shadow.copy())

    def _attach(self, array: np.ndarray, shadow: np.ndarray) -> None:
        self._shadows[place(array)] = shadow
        weakref.finalize(storage.root(array), _forget, weakref.ref(self), place(array))


def distinct(labels: np.ndarray) -> list[int]:
    """The numbers in a flat array of small ones, in order. Counting them is many times faster than `np.unique`."""
    return np.flatnonzero(np.bincount(labels)).tolist()


def place(array: np.ndarray) -> tuple[int, int]:
    """Equal for arrays that share their labels."""
    return id(storage.root(array)), array.itemsize


def _forget(owner: weakref.ref[Labels], key: tuple[int, int]) -> None:
    if (labels := owner()) is not None:
        labels._shadows.pop(key, None)
