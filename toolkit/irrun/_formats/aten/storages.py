"""The memory of tensors, and of a snapshot's as one blob for each storage."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..._guest.devices import as_bytes

_ALIGNMENT = 64
_MOST_UNUSED = 1 << 20  # Beyond so many bytes, as where a batch is a slice of a data set, only the used part is kept.


@dataclass
class _Used:
    index: int
    storage: Any
    start: int
    end: int = 0
    is_parameter: bool = False


class Storages:
    def __init__(self) -> None:
        self.device = "cpu"  # The first other one that a storage is on.
        self._used: dict[int, _Used] = {}

    def add(self, storage: Any, tensor: Any = None) -> int:
        """The index of an untyped storage, of which `tensor`'s part is used, or else all."""
        used = self._used.setdefault(storage._cdata, _Used(len(self._used), storage, storage.nbytes()))
        if self.device == "cpu" and storage.device.type != "meta":
            self.device = str(storage.device)
        if tensor is None:
            used.start, used.end = 0, storage.nbytes()
        elif tensor.numel():
            last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
            used.start = min(used.start, tensor.storage_offset() * tensor.itemsize)
            used.end = max(used.end, (tensor.storage_offset() + last + 1) * tensor.itemsize)
            used.is_parameter |= isinstance(tensor, torch.nn.Parameter)
        return used.index

    def blobs(self, copy: bool) -> tuple[list[dict[str, Any]], list[Any]]:
        """For each storage, what a reader must know of it, and its bytes on the CPU."""
        facts, blobs = [], []
        for used in self._used.values():
            start, end = 0, used.storage.nbytes()
            if used.end > end:
                raise ValueError("a tensor lies outside its storage, which may have been freed")
            if end - max(used.end - used.start, 0) > _MOST_UNUSED:
                start, end = (used.start - used.start % _ALIGNMENT, used.end) if used.end else (0, 0)
            memory = as_bytes(used.storage)[start:end]
            facts.append({"start": start, "is_parameter": used.is_parameter, "device": str(used.storage.device)})
            blobs.append(_as_array(memory.to("cpu", copy=copy)) if end else b"")
        return facts, blobs


def address_of(tensor: torch.Tensor) -> int:
    """The same for all tensors that share a storage."""
    return tensor.untyped_storage()._cdata


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether it is of a subclass that runs the ops itself."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _as_array(memory: torch.Tensor) -> np.ndarray:
    """Unlike `numpy()`, this leaves the storage resizable."""
    buffer: Any = (ctypes.c_ubyte * memory.numel()).from_address(memory.data_ptr())
    buffer.owner = memory
    return np.frombuffer(buffer, np.uint8)
