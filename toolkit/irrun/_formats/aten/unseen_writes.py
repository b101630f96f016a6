"""Notice the writes that dispatch no op: through NumPy, or by C++ code into memory that it has just allocated."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from ..._guest.devices import as_bytes
from .storages import address_of


class UnseenWrites:
    """Keeps what some tensors held when the last recorded op left them. Use it where no op is being recorded."""

    def __init__(self) -> None:
        self._watched: dict[int, tuple[torch.Tensor, torch.Tensor | None]] = {}  # By storage. None stands for zeros.

    def allocated(self, tensor: torch.Tensor) -> None:
        """Watch uninitialised memory until an op writes to it. It may hold anything, so it is made zeros."""
        if tensor.numel():
            tensor.untyped_storage().fill_(0)
            self._watched[address_of(tensor)] = tensor.detach(), None

    def exposed(self, tensor: torch.Tensor) -> None:
        """Watch memory that other code has been handed."""
        self._watched[address_of(tensor)] = tensor.detach(), as_bytes(tensor.untyped_storage()).clone()

    def written(self, tensor: torch.Tensor) -> None:
        """A recorded op has written to the tensor."""
        watched, before = self._watched.pop(address_of(tensor), (tensor, None))
        if before is not None:
            self.exposed(watched)

    def changed(self, among: Iterable[torch.Tensor] | None = None) -> list[torch.Tensor]:
        """The watched tensors that have changed unseen, of those that share storage with `among` if that is given."""
        if not self._watched:
            return []
        found = []
        for address in list(self._watched) if among is None else self._watched.keys() & map(address_of, among):
            tensor, before = self._watched[address]
            now = as_bytes(tensor.untyped_storage())
            if now.any() if before is None else not torch.equal(now, before):
                found.append(tensor)
                self.exposed(tensor)
        return found
