"""What is known of Python code that is to leave this process: whether it is installed, and which names it reads."""

from __future__ import annotations

import dis
import functools
import os
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any


def is_installed(module: Any) -> bool:
    """Whether a module is the standard library's or a package's, so that another process can import it."""
    if module is None or module.__name__ == "__main__":
        return False
    file = getattr(module, "__file__", None)
    if file is None:
        return module.__name__ in sys.builtin_module_names or module.__name__.startswith("torch")
    return is_library_path(file)


def is_library_path(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path or path.startswith(_standard_library())


@functools.cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib")


def users_path() -> tuple[str, ...]:
    """The entries of `sys.path` that another process would lack."""
    return tuple(os.path.abspath(entry) for entry in map(str, sys.path) if not is_library_path(entry))


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions and classes in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=4096)
def global_names(code: CodeType) -> tuple[str, ...]:
    """The globals that a function uses, with those that the body of a class in it reads, as for an annotation."""
    uses = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME")
    instructions = (each for inner in nested_code(code) for each in dis.get_instructions(inner))
    return tuple(sorted({each.argval for each in instructions if each.opname in uses}))


def op_path(value: Any) -> str | None:
    """`ops.aten.add.Tensor` for that op, and likewise for the namespaces above it; None for anything else."""
    torch = sys.modules.get("torch")
    if torch is None:
        return None
    if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return f"ops.{value}"
    if isinstance(value, torch._ops.HigherOrderOperator):
        return f"ops.higher_order.{value.name()}"
    is_namespace = isinstance(value, ModuleType) and f"{value.__name__}.".startswith("torch.ops.")
    return value.__name__.removeprefix("torch.") if is_namespace else None
