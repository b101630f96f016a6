"""Ops that torch does not ship, and that a worker or a reproducer must therefore register first."""

from __future__ import annotations

import os
import sys
from typing import Any

from .._graph.program import Program, format_of
from .._support.errors import IrrunError
from .sending import is_installed
from .standalone import NotStandalone, factory

_BUILT_IN = {"aten", "prims", "higher_order", "operator", "math", "torch", "builtins"}


def definitions(program: Program) -> list[str]:
    """Source that registers each of the program's custom ops."""
    if not format_of(program).is_module:
        return []
    ops = {tuple(node.op.split(".")[:2]) for node in program.entry.walk() if node.op.split(".")[0] not in _BUILT_IN}
    return [text for text in dict.fromkeys(_definition(*op) for op in sorted(ops)) if text]


def _definition(namespace: str, name: str) -> str:
    from torch._library import custom_ops, simple_registry

    qualified = f"{namespace}::{name}"
    defined = custom_ops.OPDEFS.get(qualified)
    fake = simple_registry.singleton.find(qualified).fake_impl.kernel
    home = sys.modules.get(defined._init_fn.__module__ if defined else namespace) or (fake and _module_at(fake.source))
    if home is not None and is_installed(home):
        return f"import {home.__name__}"
    if defined is None:
        return ""  # Torch's own C++ may define it. If not, the worker says that it has no such op.
    written = tuple(argument.name for argument in defined._opoverload._schema.arguments if argument.is_write)
    try:
        functions = factory(f"{name}_functions", [defined._init_fn, defined._abstract_fn])
    except NotStandalone as error:
        raise IrrunError(f"The custom op {qualified} cannot be sent to a worker process: {error}.") from None
    return (
        f"{functions}\n\n\nimplementation, fake = {name}_functions()\n"
        f"{name}_op = torch.library.custom_op({qualified!r}, implementation, mutates_args={written!r}, "
        f"schema={defined._schema!r})" + f"\n{name}_op.register_fake(fake)" * (defined._abstract_fn is not None)
    )


def _module_at(place: str) -> Any:
    """The module that a `file:line` lies in."""
    file = os.path.abspath(place.rpartition(":")[0])
    return next((module for module in list(sys.modules.values()) if vars(module).get("__file__") == file), None)
