"""`irrun.register_kernel`, and which registered kernel serves a node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar, overload

from ..._graph.model import Node
from ..._graph.ops import CALL_TARGETS, call_target, dialect_of
from ..._graph.program import Program, format_of
from ..._support.errors import IrrunError
from ..._support.plugins import DECORATE, Table, calling_package
from ..executor import executor_of

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

# In an executor's process, the kernels of whoever submitted the job take the place of the table.
SENT: ContextVar[Mapping[str, Function] | None] = ContextVar("sent", default=None)


@overload
def register_kernel(op: str, *, replace: bool = False) -> Callable[[_F], _F]: ...
@overload
def register_kernel(op: str, kernel: _F, *, replace: bool = False) -> _F: ...
@overload
def register_kernel(op: str, kernel: None, *, replace: bool = False) -> None: ...
def register_kernel(op: str, kernel: Any = DECORATE, *, replace: bool = False) -> Any:
    """Have irrun's engine compute `op` as `kernel(xp, *operands, **attributes)`. Without `kernel`, a decorator.

    `op` is the name that irrun shows, such as `mylib.softclip.default` or `com.example.Blur`, or a custom call's
    target. `xp` is NumPy, or a namespace like it on a GPU. The kernel returns an array, or a tuple of several, and
    leaves its operands as they are.

    Registering again replaces your own kernel; to replace irrun's or another package's takes `replace=True`.
    `register_kernel(op, None)` undoes your registration.
    """
    if not isinstance(op, str) or not op or op != op.strip():
        raise IrrunError(f"register_kernel takes an op's name first, as in register_kernel('toy.add'); not {op!r}.")
    owner = calling_package()
    if kernel is None:
        return TABLE.remove(_spelled(op), owner, replace)
    if kernel is DECORATE:
        return lambda function: _register(op, function, owner, replace)
    return _register(op, kernel, owner, replace)


def kernel_for(node: Node) -> Function | None:
    """A call runs the body that the program holds, whatever is registered: searches and diffs inline it."""
    sent = SENT.get()
    if (sent is None and not TABLE) or node.role == "wrapper":
        return None
    return (TABLE if sent is None else sent).get(_spelled(name_of(node)))


def serves_any(nodes: Iterable[Node]) -> bool:
    return any(kernel_for(node) is not None for node in nodes)


def has_dialect(dialect: str) -> bool:
    return any(f"{name}.".startswith(f"{dialect}.") for name in TABLE.names())


def name_of(node: Node) -> str:
    """What to register a kernel for the node under."""
    return call_target(node) if node.op in CALL_TARGETS else node.op


def label(kernel: Function) -> str:
    inner = getattr(kernel, "func", kernel)
    name, module = getattr(inner, "__name__", type(inner).__name__), getattr(inner, "__module__", None)
    return name if module in (None, "__main__") else f"{module}.{name}"


def advice(node: Node) -> str:
    """What follows the sentence that a node has no kernel."""
    name = name_of(node)
    how = TABLE.problem(_spelled(name)) or f"Give it one with @irrun.register_kernel({name!r})."
    return f"{how} The program can still be drawn and saved."


def credit(program: Program) -> str:
    """A sentence for whoever reads the engine's values as the right ones, if not all of its kernels were irrun's."""
    if format_of(program).framework:  # That is its reference.
        return ""
    used = {name_of(node): kernel for node in program.entry.walk() if (kernel := kernel_for(node)) is not None}
    listed = ", ".join(f"{label(kernel)} for {name}" for name, kernel in used.items())
    return f"The expected values rest on kernels that are not irrun's own: {listed}." if used else ""


def _register(op: str, kernel: Any, owner: str, replace: bool = False) -> Any:
    if not callable(kernel):
        raise IrrunError(f"The kernel for {op} must be a function, not a {type(kernel).__name__}.")
    try:
        inspect.signature(kernel).bind_partial(None)
    except (TypeError, ValueError):
        raise IrrunError(f"The kernel for {op} must be a function that takes (xp, *operands, **attributes).") from None
    if op in CALL_TARGETS:
        raise IrrunError(f"Register the kernel under the name of the call's target, not under {op}.")
    if not replace and _is_built_in(_spelled(op)):
        raise IrrunError(f"irrun has a kernel of its own for {op}. Pass replace=True to take its place.")
    TABLE.add(_spelled(op), kernel, owner, replace)
    return kernel


def _spelled(op: str) -> str:
    """Torch's `mylib::softclip` is the `mylib.softclip.default` that irrun shows."""
    return op.replace("::", ".").removesuffix(".default")


def _is_built_in(op: str) -> bool:
    """For an op, or the target of a custom call, which has no dialect of its own."""
    dialects = [dialect_of(op)] if dialect_of(op) else map(dialect_of, CALL_TARGETS)
    try:
        return any(each and each.package and executor_of(each).has_kernel(op) for each in dialects)
    except (ModuleNotFoundError, IrrunError):  # Without its framework, irrun has no kernel for that dialect.
        return False


TABLE = Table[Function]("irrun.kernels", _register, _spelled, by_prefix=True)
