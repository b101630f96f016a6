"""Put back the tensors, gradients and generators that a real call of the user's module changes."""

from __future__ import annotations

import contextlib

import torch

from ..._guest.devices import as_bytes


class Undo(contextlib.ExitStack):
    """Restores, when its block ends, the module's gradients and whatever it was told to keep."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self._kept: set[tuple[str, int]] = set()
        for parameter in module.parameters():
            self.keep_gradient(parameter)
            self.callback(_set_data, parameter, parameter.data)

    def keep(self, changing: torch.Tensor | torch.Generator) -> None:
        if isinstance(changing, torch.Generator):
            self.callback(changing.set_state, changing.get_state())
            return
        memory = changing.untyped_storage()
        if self._is_first("storage", memory._cdata):
            self.callback(_refill, memory, memory.clone())
        if not changing.is_inference():  # A backward pass that the user has yet to run checks the version.
            self.callback(torch._C._autograd._unsafe_set_version_counter, (changing,), (changing._version,))

    def keep_gradient(self, leaf: torch.Tensor) -> None:
        if self._is_first("grad", id(leaf)):
            self.callback(setattr, leaf, "grad", leaf.grad)

    def _is_first(self, kind: str, address: int) -> bool:
        is_first = (kind, address) not in self._kept
        self._kept.add((kind, address))
        return is_first


def _refill(memory: torch.UntypedStorage, before: torch.UntypedStorage) -> None:
    if memory.nbytes() != before.nbytes():
        memory.resize_(before.nbytes())
    if not torch.equal(as_bytes(memory), as_bytes(before)):
        memory.copy_(before)


def _set_data(parameter: torch.Tensor, before: torch.Tensor) -> None:
    if not parameter.is_set_to(before):
        parameter.data = before
