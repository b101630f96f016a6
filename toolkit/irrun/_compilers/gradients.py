"""The option `grad`: outside `torch.no_grad()`, PyTorch picks other kernels, and inductor compiles a training graph."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from .._graph.model import Value
from .._graph.program import Program
from .._runner.payload import written
from .._support.errors import IrrunError
from .compiler import Recipe, Steps


def with_grad(program: Program, grad: bool) -> Steps:
    if not isinstance(grad, bool):
        raise IrrunError(f"grad is True or False, not {grad!r}.")
    if not grad:
        return []
    if changed := written(program, _parameters(program)):  # The compiler would be blamed for refusing it.
        raise IrrunError(f"The program writes to {changed[0].name}, which PyTorch allows only without grad=True.")
    return [("prepare", "torch.set_grad_enabled(True)\nmodel.requires_grad_()")]


def untried(program: Program, recipe: Recipe, options: Mapping[str, Any]) -> str:
    """A sentence to add to a clean bill, where the user's own call may have had gradients and this one had none."""
    if "grad" in options or "grad" not in inspect.signature(recipe.steps).parameters or not _parameters(program):
        return ""
    return " If it fails outside torch.no_grad(), give the backend grad=True."


def _parameters(program: Program) -> list[Value]:
    """By the prefix that `torch.export` gives them."""
    return [value for value in program.entry.captures if value.name.startswith("p_")]
