"""A function of the user's as a backend, in the `torch.compile` convention."""

from __future__ import annotations

import contextlib
import dis
import hashlib
import io
import os
import pkgutil
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from .._errors import IrrunError, summarize
from .._graph.program import Program
from .payload import written
from .recipe import Recipe, Steps


def steps(program: Program) -> Steps:
    if not written(program, (*program.entry.inputs, *program.entry.captures)):
        compile_ = "compiled = backend(model, list(inputs))"
    else:  # A backend may try the program out while it compiles, and that must not count as a run.
        compile_ = (
            "state = copy.deepcopy(model.state_dict())\n"
            "compiled = backend(model, list(copy.deepcopy(inputs)))\n"
            "for name, tensor in model.state_dict().items():\n"
            "    if name in state and not torch.equal(tensor, state[name]):\n"
            "        tensor.copy_(state[name])"
        )
    return [
        ("compile", compile_),
        _IS_CALLABLE,
        ("run", "outputs = compiled(*inputs)"),
    ]


def ir_steps(program: Program) -> Steps:
    return [
        ("prepare", "program = onnx.load_from_string(model)" if program.format == "onnx" else "program = model"),
        ("compile", "compiled = backend(program, [numpy.copy(x) for x in inputs])"),
        _IS_CALLABLE,
        ("run", "outputs = compiled(*inputs)"),
    ]


_IS_CALLABLE = (
    "prepare",
    'assert callable(compiled), f"the backend must return a function, not {type(compiled).__name__}"',
)
_TEXT = ("stablehlo", "hlo", "torch-mlir", "mlir")
RECIPES = (
    Recipe("function", steps, probe="import copy", sees_inputs=True),
    Recipe("function", ir_steps, _TEXT, "import numpy", packages=("numpy",), install="pip install numpy"),
    Recipe(
        "function", ir_steps, ("onnx",), "import numpy\nimport onnx", packages=("onnx",), install="pip install onnx"
    ),
)


def is_installed(module: Any) -> bool:
    """Whether a module is the standard library's or a package's, so that another process can import it."""
    file = getattr(module, "__file__", None)
    if module is None or module.__name__ == "__main__":
        return False
    if file is None:
        return module.__name__ in sys.builtin_module_names or module.__name__.startswith("torch")
    return _is_library_path(file)


def ship(function: Callable[..., Any], name: str) -> tuple[dict[str, Any], bytes]:
    """What a worker needs to rebuild `function`, and its pickle."""
    try:
        with _by_value(function):
            _Pickler(buffer := io.BytesIO()).dump(function)
    except Exception as error:
        raise IrrunError(
            f"The backend {name} runs in another process, but cannot be sent there: {summarize(error)}. "
            "Have it create such objects itself, when it is called."
        ) from error
    pickled = buffer.getvalue()
    description = {
        "digest": hashlib.sha256(pickled).hexdigest(),
        "cloudpickle": cloudpickle.__file__,
        "python": list(sys.version_info[:2]),
        "path": [os.path.abspath(entry) for entry in map(str, sys.path) if not _is_library_path(entry)],
    }
    return description, pickled


def lasting_digest(function: Callable[..., Any]) -> str:
    """The same for the same function in another process, which a digest of its pickle is not."""
    with _by_value(function):
        _CanonicalPickler(buffer := io.BytesIO()).dump(function)
    return hashlib.sha256(buffer.getvalue()).hexdigest()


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


class _Pickler(cloudpickle.Pickler):
    """Torch's ops do not pickle, and most backends mention some."""

    def reducer_override(self, value: Any) -> Any:
        path = op_path(value)
        reduced: Any = (pkgutil.resolve_name, (f"torch:{path}",)) if path else super().reducer_override(value)
        if isinstance(value, FunctionType) and reduced is not NotImplemented:
            names = sorted(set(_read_by_classes(value.__code__)) & value.__globals__.keys())
            reduced[2][1]["__globals__"].update((name, value.__globals__[name]) for name in names)
        return reduced


def _read_by_classes(code: CodeType) -> Iterator[str]:
    """The globals that the body of a class in a function reads, as for an annotation. Cloudpickle misses them."""
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_NAME")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _read_by_classes(constant)


class _CanonicalPickler(_Pickler):
    """Leaves out the order of sets, which strings are shared, the random ids of classes, and a kernel's own number."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:
            is_id = value in getattr(cloudpickle.cloudpickle, "_DYNAMIC_CLASS_TRACKER_BY_ID", ())
            return ascii("" if is_id else re.sub(r"ipykernel_\d+", "", value)).encode()
        return [type(value), *sorted(value, key=repr)] if type(value) in (set, frozenset) else None


def _is_library_path(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path or path.startswith(sysconfig.get_path("stdlib"))


@contextlib.contextmanager
def _by_value(function: Any) -> Iterator[None]:
    """The user's module may not be importable in the worker, may have changed on disk, or may do work on import."""
    module = sys.modules.get(getattr(getattr(function, "func", function), "__module__", ""))
    if module is None or is_installed(module) or module.__name__ in cloudpickle.list_registry_pickle_by_value():
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)
