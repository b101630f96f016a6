"""Copy values between the host and a GPU, so that what shares storage on one side does on the other."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..._graph import storage
from ..._graph.storage import DeviceTensor

_SEQUENCES = (tuple, list)


class Transfer:
    """Each storage crosses once. Unless `whole`, a part of a storage crosses alone, and loses its strides."""

    def __init__(self, device: Any, whole: bool) -> None:
        self._device, self._whole = device, whole
        self._twins: dict[int, tuple[Any, Any]] = {}  # By id: an array, kept alive, and its copy on the other side.

    def to_device(self, value: Any) -> Any:
        """Strings stay on the host."""
        if isinstance(value, DeviceTensor):
            return value
        if isinstance(value, _SEQUENCES):
            return _mapped(self.to_device, value)
        if not isinstance(value, np.ndarray) or value.dtype.kind in "OSU":
            return value
        return self._across(value, self._device.tensor)

    def to_host(self, value: Any) -> Any:
        if isinstance(value, _SEQUENCES):
            return _mapped(self.to_host, value)
        return self._across(value, value.device.fetch) if isinstance(value, DeviceTensor) else value

    def _across(self, array: Any, copy: Callable[[Any], Any]) -> Any:
        """Once for each array, since a program asks for every weight on every run."""
        key = -id(array)  # Apart from the roots, whose twins are bytes.
        if key not in self._twins:
            self._twins[key] = array, self._twin(array, copy)
        return self._twins[key][1]

    def _twin(self, array: Any, copy: Callable[[Any], Any]) -> Any:
        owner = storage.root(array)
        if not array.size:
            return copy(array)
        if not (self._whole or owner.nbytes < array.nbytes) or not storage.is_window(array):
            return copy(array)
        if id(owner) not in self._twins:
            memory = storage.storage(array)
            twin = copy(memory)
            self._twins[id(owner)], self._twins[id(storage.root(twin))] = (owner, twin), (storage.root(twin), memory)
        return storage.relocate(array, self._twins[id(owner)][1])


class Moved(Mapping[str, Any]):
    """`values`, each moved when it is asked for."""

    def __init__(self, values: Mapping[str, Any], move: Callable[[Any], Any]) -> None:
        self._values, self._move = values, move

    def __getitem__(self, name: str) -> Any:
        return self._move(self._values[name])

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def _mapped(function: Any, items: Any) -> Any:
    """The same object where nothing changes: a TorchScript list is changed in place later."""
    results = list(map(function, items))
    return items if all(map(operator.is_, results, items)) else type(items)(results)
