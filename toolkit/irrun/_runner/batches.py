"""Which runs of a program can share one compile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._compilers.backend import Backend
from .._compilers.compiler import Steps
from .._graph import storage
from .._graph.program import Program
from .payload import written

# The program with the arguments that it is compiled for, its steps, and the arguments of each run by their position.
Batch = tuple[Program, Steps, dict[int, Sequence[Any]]]


def batches(
    program: Program, arguments: Sequence[Sequence[Any]], backend: Backend, steps_of: Callable[[Program], Steps]
) -> list[Batch]:
    found: dict[Any, Batch] = {}
    can_repeat = _can_repeat(program, backend)
    for position, args in enumerate(arguments):
        bound = replace(program, _args=tuple(args))
        steps = steps_of(bound)
        key = (tuple(steps), _layout(args, {} if program.format == "aten" else None)) if can_repeat else position
        found.setdefault(key, (bound, steps, {}))[2][position] = args
    return list(found.values())


def _can_repeat(program: Program, backend: Backend) -> bool:
    """A command compiles and runs in one go. And the worker can reset only the state that lies in its own model."""
    if backend._recipe.name == "command":
        return False
    if program.format == "aten":
        return not (backend._function and written(program, program.entry.captures))
    return not any(node.op.startswith(("ml_program.", "util.global", "torch.global")) for node in program.entry.walk())


def _layout(value: Any, storages: dict[int, int] | None) -> Any:
    """All that a compiler may specialise on: sizes and plain numbers, and for PyTorch strides and shared storage."""
    if isinstance(value, tuple | list):
        return tuple(_layout(item, storages) for item in value)
    if not isinstance(value, np.ndarray):
        return repr(value)
    if storages is None:
        return value.dtype, value.shape
    return value.dtype, value.shape, value.strides, storages.setdefault(id(storage.root(value)), len(storages))
