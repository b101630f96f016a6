"""Torch tensors as NumPy arrays and back, without copies: strides, offsets and shared storage survive."""

from __future__ import annotations

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from .._support.errors import IrrunError
from . import storage
from .types import dtype_named


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def device_of(values: Iterable[Any]) -> str:
    """That of the first tensor that is on an accelerator, or else "cpu"."""
    devices = (each.device for each in values if isinstance(each, torch.Tensor))
    return str(next((each for each in devices if each.type not in ("cpu", "meta")), "cpu"))


class Bridge:
    """Converts a group of values, remembering their storages, so that what is shared on one side is on the other.

    With a `device` of the engine's, the arrays are that GPU's, and tensors that are on it cross by DLPack. With
    `copy`, `to_numpy` gives arrays that share nothing with the tensors: each storage is copied once.
    """

    def __init__(self, device: Any = None, copy: bool = False) -> None:
        self._device, self._copy = device, copy
        self._memories: dict[int, np.ndarray] = {}  # By the address of the torch storage.
        self._storages: dict[int, tuple[np.ndarray, Any]] = {}  # By the id of the NumPy root, which is kept alive.

    def to_numpy(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if value.layout != torch.strided or value.is_nested or value.is_quantized or value.is_meta:
            raise IrrunError(f"irrun handles dense tensors that hold data, not this one: {_kind(value)}.")
        try:
            dtype = dtype_named(dtype_name(value.dtype))
        except TypeError:
            raise IrrunError(f"irrun cannot hold tensors of dtype {value.dtype}.") from None
        place = self._device.torch_name if self._device else "cpu"
        tensor = value.detach().to(place).resolve_conj().resolve_neg()
        if not tensor.numel():
            return np.empty(tuple(tensor.shape), dtype)
        untyped = tensor.untyped_storage()
        memory = self._memories.get(untyped.data_ptr())
        if memory is None or memory.nbytes < untyped.nbytes():
            # Through DLPack, since `.numpy()` would mark the caller's storage as no longer resizable.
            whole = torch.empty(0, dtype=torch.uint8, device=place).set_(untyped)
            if self._copy and untyped.data_ptr() == value.untyped_storage().data_ptr():  # Else it is a copy already.
                whole = whole.clone()
            memory = self._device.borrow(whole) if self._device else np.from_dlpack(whole)
            self._memories[untyped.data_ptr()] = memory
        return storage.view(memory, dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())

    def to_torch(self, value: Any) -> Any:
        if not isinstance(value, storage.Tensor):
            return value
        dtype = getattr(torch, value.dtype.name, None)
        if not isinstance(dtype, torch.dtype):
            raise IrrunError(f"Torch has no tensors of NumPy's dtype {value.dtype}.")
        device: Any = value.device if isinstance(value, storage.DeviceTensor) else None
        place = device.torch_name if device else "cpu"
        if not value.size:
            return torch.empty(value.shape, dtype=dtype, device=place)
        owner = storage.root(value)
        if id(owner) not in self._storages:
            memory = storage.storage(value)
            whole = device.lend(memory, torch.from_dlpack) if device else torch.from_numpy(_writable(memory))
            untyped = whole.untyped_storage()
            self._storages[id(owner)] = owner, untyped
            self._memories[untyped.data_ptr()] = memory
        untyped = self._storages[id(owner)][1]
        tensor = torch.empty(0, dtype=dtype, device=place)
        return tensor.set_(untyped, storage.offset(value), value.shape, storage.strides(value))


def to_numpy(values: Iterable[Any]) -> list[Any]:
    return list(map(Bridge().to_numpy, values))


def _writable(memory: np.ndarray) -> np.ndarray:
    """The same bytes without the read-only flag, of which torch warns. Writes only ever go to copies."""
    if memory.flags.writeable:
        return memory
    interface = {**memory.__array_interface__, "data": (memory.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=memory))


def _kind(tensor: torch.Tensor) -> str:
    flags = {"nested": tensor.is_nested, "quantized": tensor.is_quantized, "on the meta device": tensor.is_meta}
    return next((name for name, flag in flags.items() if flag), f"layout {tensor.layout}")
