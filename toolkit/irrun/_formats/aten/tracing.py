"""Watch `torch.export` trace a module: learn where each op came from, and undo what tracing does to the module."""

from __future__ import annotations

import contextlib
import copy
import linecache
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import PythonKeyTracer
from torch.utils._python_dispatch import _disable_current_modes

from .origins import MODULE_KEY, is_users

_HERE = os.path.dirname(__file__)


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
    containers: list[Any] = [vars(each) for each in module.modules()]
    containers += [value for attributes in containers for value in attributes.values() if type(value) in (list, dict)]
    contents = [copy.copy(container) for container in containers]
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
        for container, content in zip(containers, contents, strict=True):
            if isinstance(container, list):
                container[:] = content
                continue
            for key in container.keys() - content.keys():
                del container[key]
            container.update(content)
        for storage, before in storages.values():
            if storage.nbytes() == before.nbytes() and not torch.equal(_bytes(storage), _bytes(before)):
                storage.copy_(before)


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
