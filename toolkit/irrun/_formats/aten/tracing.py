"""Watch `torch.export` trace a module: learn where each op came from, and undo what tracing does to the module."""

from __future__ import annotations

import contextlib
import linecache
import os
import sys
import traceback
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from types import FrameType, SimpleNamespace
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import PythonKeyTracer
from torch.utils._python_dispatch import _disable_current_modes

from .origins import MODULE_KEY, is_users

_HERE = os.path.dirname(__file__)
_CONTAINERS = (list, deque, set, dict, OrderedDict, defaultdict)
_DEPTH = 4  # Enough for the layers of a cache in an attribute, and short of all that a trainer holds.


@contextlib.contextmanager
def recording_origins(module: torch.nn.Module) -> Iterator[None]:
    """By itself, export keeps only frames named `forward`, and nothing of the user's inside a branch or a loop."""
    paths = {id(each): (path, type(each)) for path, each in module.named_modules()}

    def create_node(original: Callable[..., Any], tracer: Any, *args: Any, **kwargs: Any) -> torch.fx.Node:
        node = original(tracer, *args, **kwargs)
        # A graph that is being interpreted hands on its own records.
        if node.op == "call_function" and not torch.fx.traceback.get_current_meta().get("stack_trace"):
            _record(node, paths)
        return node

    with _wrapping("create_node", create_node):
        yield


@contextlib.contextmanager
def restoring(module: torch.nn.Module) -> Iterator[None]:
    """Tracing runs `forward`, which may leave fake tensors in attributes.

    It also writes for real to any tensor that is neither a parameter nor a buffer, and then takes the changed tensor as
    the program's constant.
    """
    contents = [(container, _items(container)) for container in _containers(module)]
    trainable = [(parameter, parameter.requires_grad) for parameter in module.parameters()]
    storages: dict[int, tuple[Any, Any]] = {}

    def create_arg(original: Callable[..., Any], tracer: Any, arg: Any) -> Any:
        if type(arg) in (torch.Tensor, torch.nn.Parameter):
            with _untraced(), contextlib.suppress(RuntimeError):  # Sparse and batched tensors have no storage.
                if not arg.is_meta and (storage := arg.untyped_storage()).data_ptr() not in storages:
                    storages[storage.data_ptr()] = storage, storage.clone()
        return original(tracer, arg)

    try:
        with _wrapping("create_arg", create_arg):
            yield
    finally:
        for container, items in contents:
            if list(map(id, _items(container))) != list(map(id, items)):
                _refill(container, items)
        for parameter, requires_grad in trainable:
            if parameter.requires_grad != requires_grad:
                parameter.requires_grad_(requires_grad)
        for storage, before in storages.values():
            if storage.nbytes() == before.nbytes() and not torch.equal(_bytes(storage), _bytes(before)):
                storage.copy_(before)


def _containers(module: torch.nn.Module) -> list[Any]:
    """The attribute dicts of the module and its submodules, and the mutable containers that those lead to."""
    found: dict[int, Any] = {}
    level: list[Any] = list(module.modules())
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


@contextlib.contextmanager
def _wrapping(method: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    original, is_own = getattr(PythonKeyTracer, method), method in vars(PythonKeyTracer)
    setattr(PythonKeyTracer, method, lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    try:
        yield
    finally:
        if is_own:
            setattr(PythonKeyTracer, method, original)
        else:
            delattr(PythonKeyTracer, method)


@contextlib.contextmanager
def _untraced() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def _bytes(storage: Any) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _record(node: torch.fx.Node, paths: Mapping[int, tuple[str, type]]) -> None:
    frames, inner = [], None
    for frame, line in traceback.walk_stack(sys._getframe()):
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if file == os.path.join(_HERE, "export.py") and name == "from_module":
            break
        if file.startswith("<eval_with_key"):
            inner = inner or _replayed(frame)
        elif name == "forward" or is_users(file):
            frames.append(f'  File "{file}", line {line}, in {name}\n    {linecache.getline(file, line).strip()}\n')
    node.meta["stack_trace"] = "".join(reversed(frames)) + (inner.meta.get("stack_trace") or "" if inner else "")
    # Dynamo names a module by its id, and gives as its path the way that it was reached through closures.
    for key in (inner.meta.get("nn_module_stack") or ()) if inner else ():
        if (number := key.partition("@")[0]).isdigit() and int(number) in paths:
            node.meta[MODULE_KEY] = paths[int(number)]


def _replayed(frame: FrameType) -> torch.fx.Node | None:
    """Dynamo captures a branch as a graph, which export then runs. This is the node that `frame` is running."""
    graph = getattr(frame.f_locals.get("self"), "graph", None)
    name = linecache.getline(frame.f_code.co_filename, frame.f_lineno, frame.f_globals).split("=")[0].split(":")[0]
    return next((node for node in graph.nodes if node.name == name.strip()), None) if graph else None
