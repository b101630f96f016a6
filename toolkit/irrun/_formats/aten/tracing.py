"""Let `torch.export` trace without leaving a mark: on the screen, on the process's settings or on the module."""

from __future__ import annotations

import contextlib
import inspect
import logging
import os
import random
import sys
import threading
import warnings
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import FunctionType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import PythonKeyTracer
from torch.utils._python_dispatch import _disable_current_modes

from ..._guest.devices import as_bytes
from ..._guest.modules import names_in, variables
from ..._support.collector import collecting_new_objects_only

# Tracing patches `nn.Module` and sets modes for the whole process, and `triage` reads its cases on several threads.
_TRACING = threading.RLock()

_CACHE = "TORCHINDUCTOR_CACHE_DIR"

_CONTAINERS = (list, deque, set, dict, OrderedDict, defaultdict)
_DEPTH = 4  # Enough for the layers of a cache in an attribute, and short of all that a trainer holds.


class _HeldStream:
    """Stands in for stderr. Once released it passes writes on, since a logger made meanwhile keeps hold of it."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.held: list[str] | None = []

    def write(self, text: str) -> int:
        if self.held is None:
            return self.stream.write(text)
        self.held.append(text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Trace in this block, which keeps the process's settings and drops torch's log records and warnings.

    What else goes to stderr is shown afterwards, unless the block fails.
    """

    def drop(_: logging.LogRecord) -> bool:
        return False

    loggers = [each for name, each in list(logging.root.manager.loggerDict.items()) if name.split(".")[0] == "torch"]
    handlers = {handler for logger in loggers for handler in getattr(logger, "handlers", ())}
    stderr = _HeldStream(sys.stderr)
    with _TRACING, collecting_new_objects_only(), _keeping_settings(), contextlib.ExitStack() as stack:
        for handler in handlers:
            handler.addFilter(drop)
            stack.callback(handler.removeFilter, drop)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"torch\b|copyreg|contextlib")
        stack.enter_context(contextlib.redirect_stderr(stderr))
        try:
            yield
        finally:
            held, stderr.held = stderr.held, None
    if held:
        stderr.write("".join(held))


@contextlib.contextmanager
def _keeping_settings() -> Iterator[None]:
    """Put the process's settings and random generators back as they were."""
    with contextlib.ExitStack() as stack:
        # Tracing runs `forward`, which may draw from any generator, or seed it.
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
        stack.enter_context(torch.random.fork_rng(devices=range(gpus)))
        for name in ("cudnn", "mkldnn"):
            backend = getattr(torch.backends, name)
            stack.callback(setattr, backend, "set_flags", backend.set_flags)
            backend.set_flags = partial(_set_enabled, name)
        matmul, root, cuda = ("cuda", "matmul"), ("generic", "all"), ("cuda", "all")
        if _follows(matmul, root if _follows(cuda, root) else cuda):  # Dynamo sets it to the value that it inherits.
            stack.callback(torch._C._set_fp32_precision_setter, "cuda", "matmul", "none")
        if _CACHE not in os.environ:  # Dynamo sets it to its default.
            stack.callback(lambda: os.environ.pop(_CACHE, None))
        stack.callback(_restore_validation, torch.distributions.Distribution._validate_args)
        stack.enter_context(_closing_blocks())
        yield


@contextlib.contextmanager
def _closing_blocks() -> Iterator[None]:
    """Leave any `torch.func` transform or autocast block that is entered here.

    A graph of Dynamo's enters and leaves them by separate ops, so an error between those leaves them open.
    """
    functorch, autograd = torch._C._functorch, torch._C._autograd
    depth, in_place = functorch.get_dynamic_layer_stack_depth(), functorch.get_inplace_requires_grad_allowed()
    has_hooks, devices = autograd._saved_tensors_hooks_is_enabled(), ("cpu", "cuda")
    casts = [(each, torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in devices]
    torch.autocast_increment_nesting()
    nesting = torch.autocast_decrement_nesting()
    try:
        yield
    except BaseException:
        functorch.pop_dynamic_layer_stack_and_undo_to_depth(depth)
        functorch.set_inplace_requires_grad_allowed(in_place)
        if has_hooks:
            autograd._saved_tensors_hooks_enable()
        for device, is_enabled, dtype in casts:
            torch.set_autocast_enabled(device, is_enabled)
            torch.set_autocast_dtype(device, dtype)
        for _ in range(torch.autocast_increment_nesting() - nesting):
            torch.autocast_decrement_nesting()
        raise


def _set_enabled(backend: str, enabled: bool, *_: object, **__: object) -> tuple[bool]:
    """Stands in for `set_flags`, with which export turns a backend off and on again.

    Torch's own also rewrites the TF32 settings, so that they no longer inherit, and raises on some of them.
    """
    before = getattr(torch._C, f"_get_{backend}_enabled")()
    getattr(torch._C, f"_set_{backend}_enabled")(enabled)
    return (before,)


def _follows(setting: tuple[str, str], parent: tuple[str, str]) -> bool:
    """Whether a TF32 setting inherits, which torch does not tell. `parent` must hold its own value."""
    read, write = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    before, other = read(*parent), "ieee" if read(*setting) == "tf32" else "tf32"
    try:
        write(*parent, other)
        return read(*setting) == other
    finally:
        write(*parent, before)


def _restore_validation(before: bool) -> None:
    """Dynamo, which traces `torch.cond`, turns the checks of distributions off once. Its next use is to do so again."""
    if torch.distributions.Distribution._validate_args != before:
        torch.distributions.Distribution.set_default_validate_args(before)
        if frames := sys.modules.get("torch._dynamo.eval_frame"):
            frames.TorchPatcher.patch.cache_clear()


@contextlib.contextmanager
def restoring(module: torch.nn.Module) -> Iterator[None]:
    """Undo what tracing does to the module, and to the variables that its `forward` uses.

    It runs `forward`, which may leave fake tensors in attributes. It also writes for real to any tensor that is neither
    a parameter nor a buffer, and then takes the changed tensor as the program's constant.
    """
    reached = [value for _, value in variables(module.forward)]
    contents = [(container, _items(container)) for container in _containers([*module.modules(), *reached])]
    trainable = [(parameter, parameter.requires_grad) for parameter in module.parameters()]
    storages: dict[int, tuple[Any, Any]] = {}

    def create_arg(original: Callable[..., Any], tracer: Any, arg: Any) -> Any:
        if type(arg) in (torch.Tensor, torch.nn.Parameter):
            # Sparse and batched tensors have no storage.
            with torch._C.DisableTorchFunction(), _disable_current_modes(), contextlib.suppress(RuntimeError):
                if not arg.is_meta and (storage := arg.untyped_storage()).data_ptr() not in storages:
                    storages[storage.data_ptr()] = storage, storage.clone()
        return original(tracer, arg)

    try:
        with _keeping_variables(filter(inspect.isfunction, reached)), wrapping_tracer("create_arg", create_arg):
            yield
    finally:
        for container, items in contents:
            if list(map(id, _items(container))) != list(map(id, items)):
                _refill(container, items)
        for parameter, requires_grad in trainable:
            if parameter.requires_grad != requires_grad:
                parameter.requires_grad_(requires_grad)
        for storage, before in storages.values():
            if storage.nbytes() == before.nbytes() and not torch.equal(as_bytes(storage), as_bytes(before)):
                storage.copy_(before)


@contextlib.contextmanager
def _keeping_variables(functions: Iterable[FunctionType]) -> Iterator[None]:
    """Give back their values to the `global` and `nonlocal` variables that these functions assign."""
    with contextlib.ExitStack() as stack:
        for function in functions:
            code, scope = function.__code__, function.__globals__
            assigned = names_in(code, "STORE_DEREF")
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                if name in assigned:
                    with contextlib.suppress(ValueError):  # The variable has no value yet.
                        stack.callback(setattr, cell, "cell_contents", cell.cell_contents)
            for name in names_in(code, "STORE_GLOBAL"):
                stack.callback(
                    partial(scope.update, {name: scope[name]}) if name in scope else partial(scope.pop, name, 0)
                )
        yield


def _containers(level: list[Any]) -> list[Any]:
    """The attribute dicts of these objects, and the mutable containers that those lead to."""
    found: dict[int, Any] = {}
    for _ in range(_DEPTH):
        fresh = {id(each): each for each in map(_container_of, level) if each is not None and id(each) not in found}
        found.update(fresh)
        level = [item for container in fresh.values() for item in _items(container)]
    return [each for each in found.values() if type(each) is not tuple]


def _container_of(value: Any) -> Any:
    """Objects of the standard library, such as loggers and queues, are left out: other threads change them."""
    kind = type(value)
    if kind in _CONTAINERS or kind is tuple:
        return value
    is_standard = str(kind.__module__).partition(".")[0] in sys.stdlib_module_names and kind is not SimpleNamespace
    attributes = None if is_standard else getattr(value, "__dict__", None)
    return attributes if type(attributes) is dict else None


def _items(container: Any) -> list[Any]:
    """Of a dict, the keys and then the values."""
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        container.update(zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True))
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)


def wrapping_tracer(method: str, wrapper: Callable[..., Any]) -> contextlib.AbstractContextManager[Any]:
    """In this block, a method of the tracer calls `wrapper` with the original and its own arguments."""
    original = getattr(PythonKeyTracer, method)
    return mock.patch.object(PythonKeyTracer, method, lambda *args, **kwargs: wrapper(original, *args, **kwargs))
