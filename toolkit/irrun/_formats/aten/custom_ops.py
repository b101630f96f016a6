"""Where an op that is not torch's own comes from, and how to define it again in another process."""

from __future__ import annotations

import inspect
import os
import re
import sys
from typing import Any

import torch
from torch._library import custom_ops, simple_registry

BUILT_IN = frozenset({"aten", "prims", "prim", "higher_order", "operator", "math", "torch", "builtins"})


def definition_of(name: str) -> Any:
    """What `torch.library.custom_op` returned for `namespace::op`, or None."""
    return custom_ops.OPDEFS.get(name)


def defining_file(name: str) -> str:
    """The Python or C++ file in which `namespace::op` was defined."""
    if defined := definition_of(name):
        return getattr(getattr(inspect.unwrap(defined._init_fn), "__code__", None), "co_filename", "")
    place = re.search(r"^debug: registered at (.*):\d+$", torch._C._dispatch_dump(name), re.MULTILINE)
    return place[1] if place else ""


def home_of(name: str) -> Any:
    """The module whose import defines `namespace::op`, as far as can be told."""
    if defined := definition_of(name):
        return sys.modules.get(defined._init_fn.__module__)
    fake = simple_registry.singleton.find(name).fake_impl.kernel
    home = sys.modules.get(name.partition("::")[0]) or _module_at(defining_file(name))
    return home or (fake and _module_at(fake.source.rpartition(":")[0]))


def written_arguments(op: Any) -> tuple[str, ...]:
    """A `custom_op`'s `mutates_args`."""
    return tuple(argument.name for argument in op._opoverload._schema.arguments if argument.is_write)


def kernels_of(op: Any) -> dict[str | None, Any]:
    """A `custom_op`'s functions by the kind of device, or by None for any other."""
    wrappers = op._backend_fns.items()
    return {device: inspect.getclosurevars(inspect.unwrap(each)).nonlocals["fn"] for device, each in wrappers}


def registrations(op: Any) -> list[tuple[str, tuple[Any, ...], dict[str, Any]]]:
    """The calls of a `custom_op`'s methods, with their arguments, that gave it its kernels and rules."""
    calls: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = []
    calls += [("register_kernel", pair, {}) for pair in kernels_of(op).items()]
    if op._abstract_fn:
        calls.append(("register_fake", (op._abstract_fn,), {}))
    if op._backward_fn:
        calls.append(("register_autograd", (op._backward_fn,), {"setup_context": op._setup_context_fn}))
    if op._vmap_fn:
        calls.append(("register_vmap", (op._vmap_fn,), {}))
    calls += [("register_torch_dispatch", pair, {}) for pair in op._torch_dispatch_fns.items()]
    calls += [("register_autocast", pair, {}) for pair in getattr(op, "_autocast_dtype", {}).items() if pair[1]]
    return calls


def _module_at(file: str) -> Any:
    file = os.path.abspath(file)
    modules = list(sys.modules.values())
    return next((module for module in modules if getattr(module, "__dict__", {}).get("__file__") == file), None)
