"""What `find_nan` follows of a user's module or function: its calls as eager PyTorch runs them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..._engine.load import read
from ..._formats.aten.callables import bound_calls
from ..._formats.aten.recording import from_calls
from ..._graph.program import Program
from ..._guest.modules import as_module, leaves


class Calls:
    """Successive calls of PyTorch code, each with one of `given` as its `args`. The keywords are those of `load`."""

    def __init__(
        self,
        source: Any,
        given: Sequence[Any],
        *,
        entry: str | int | None = None,
        device: str = "cpu",
        kwargs: Mapping[str, Any] | None = None,
        dynamic_shapes: Any = None,
        trusted: bool = False,
    ) -> None:
        model, _, self._calls = bound_calls(source, given, kwargs, entry, is_numbered=len(given) > 1)
        self._device = device
        self._module = as_module(model, *self._calls[0])

    @property
    def trains(self) -> bool:
        """Whether the user's own run would go on to a backward pass."""
        takes_gradient = any(isinstance(each, torch.Tensor) and each.requires_grad for each in leaves(self._calls))
        return torch.is_grad_enabled() and (self._module.training or takes_gradient)

    def recorded(self, *, backward: bool) -> Program:
        return read(from_calls(self._module, self._calls, backward=backward), device=self._device)
