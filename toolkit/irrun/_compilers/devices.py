"""Where a backend has a PyTorch model's tensors, and where it runs the program."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._graph.program import Program, format_of, signature_of
from .._support.errors import IrrunError
from .backend import Backend, compiler_of, torch_device
from .compiler import Step

_RUNS_EAGERLY = [Step("run", "outputs = model(*inputs)")]


def placed(backend: Backend, device: str, graph: Callable[[], Program | None]) -> Backend:
    """The backend for a model that is on `device`. Its `graph`, if it has one, shows whether TF32 can take part."""
    backend = replace(backend, _device=device) if device != backend._device else backend
    if not torch_device(backend).startswith("cuda"):
        return backend
    if (program := graph()) is not None and not format_of(program).may_use_tf32(program):
        return backend
    return replace(backend, _tolerance=backend._tolerance.at_precision("tfloat32"))


def placed_for(backend: Backend, program: Program) -> Backend:
    """The same for a graph. One that was read from a file, or cut out, stays on the device that the backend has."""
    device = signature_of(program).device
    return placed(backend, backend._device if device == "cpu" else device, lambda: program)


def check_device(device: Any) -> None:
    """The option of a compiler that `follows_device`."""
    if device is not None and not (isinstance(device, str) and re.fullmatch(r"(?!meta)[a-z]+(:\d+)?", device)):
        raise IrrunError(f"device is the name of one of torch's, such as 'cuda' or 'cuda:1'; not {device!r}.")


def uncompiled(backend: Backend) -> Backend:
    """Eager PyTorch in its place, on the same device."""
    compiler = replace(compiler_of(backend), steps=lambda program, **_: _RUNS_EAGERLY)
    return replace(backend, _compiler=compiler)


def whereabouts(backend: Backend) -> str:
    """Words for after its name, unless all is on the CPU."""
    if (device := compiler_of(backend).device) != "cpu":
        return f" ({device})"
    return "" if backend._device == "cpu" else f" (on the CPU, though the model is on {backend._device})"
