"""In a worker: from a request to a torch `model` and its `inputs`, and from the backend's `outputs` to a reply."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from . import fx
from .blobs import Blobs


@contextlib.contextmanager
def prepared(request: Mapping[str, Any], store: Blobs, scope: dict[str, Any]) -> Iterator[Callable[[int], None]]:
    """Gives a function that sets `scope` up for another of the request's runs."""
    if "torch._dynamo" in sys.modules:
        torch._dynamo.reset()
    torch.manual_seed(0)
    function = request["program"]
    torch.set_default_dtype(fx.resolve_token("dtype", function["default_dtype"]))
    for definition in request["definitions"]:
        _define(definition)
    storages: dict[int, Any] = {}
    runs, count = request["runs"], len(function["inputs"])
    tensors = _tensors([*runs[0], *request["constants"]], store, storages)
    constants = {value["name"]: tensors[count + index] for index, value in enumerate(function["constants"])}
    scope.update(torch=torch, model=fx.build(function, constants), inputs=tuple(tensors[:count]))

    def again(run: int) -> None:
        torch.manual_seed(0)
        kept = {entry["storage"]: entry for entry in request["constants"] if "storage" in entry}
        for key, entry in kept.items():
            if entry["is_written"]:  # In place, since the compiled model holds this very storage.
                _fill(storages[key], store[entry["digest"]])
        scope["inputs"] = tuple(_tensors(runs[run], store, {key: storages[key] for key in kept}))

    with torch.no_grad():
        yield again


def results(request: Mapping[str, Any], scope: Mapping[str, Any]) -> Iterator[tuple[str, Sequence[int], Any]]:
    """Dtype, shape and bytes of the outputs, then of the inputs that are written. Each is valid until the next."""
    outputs = [leaf for leaf in _pytree.tree_leaves(scope["outputs"]) if leaf is not None]
    for value in (*outputs, *(scope["inputs"][index] for index in request["written"])):
        if getattr(getattr(value, "dtype", None), "isbuiltin", 1) == 2:  # Of ml_dtypes, which torch cannot take.
            value = torch.as_tensor(value.astype("float32")).to(getattr(torch, value.dtype.name, torch.float32))
        tensor = torch.as_tensor(value).detach().cpu().resolve_conj().resolve_neg().contiguous()
        data = (ctypes.c_ubyte * tensor.nbytes).from_address(tensor.data_ptr()) if tensor.nbytes else b""
        yield str(tensor.dtype).split(".")[1], list(tensor.shape), data


@functools.cache
def _define(source: str) -> None:
    """Register a custom op, once."""
    exec(source, {"torch": torch})
    fx.resolve.cache_clear()


def _tensors(entries: Sequence[Mapping[str, Any]], store: Blobs, storages: dict[int, Any]) -> list[Any]:
    tensors = []
    for entry in entries:
        if "scalar" in entry:
            tensors.append(entry["scalar"])
            continue
        if entry["storage"] not in storages:
            storages[entry["storage"]] = _storage(store[entry["digest"]], entry["is_written"])
        tensor = torch.empty(0, dtype=fx.resolve_token("dtype", entry["dtype"]))
        tensors.append(tensor.set_(storages[entry["storage"]], entry["offset"], entry["shape"], entry["strides"]))
    return tensors


def _storage(data: Any, is_written: bool) -> Any:
    """Each candidate gets its own, since a compiler may write to it. An op that writes may resize, which no map can."""
    if not is_written and not isinstance(data, bytes):
        return torch.frombuffer(data, dtype=torch.uint8).untyped_storage()
    memory = torch.empty(len(data), dtype=torch.uint8).untyped_storage()
    _fill(memory, data)
    return memory


def _fill(memory: Any, data: Any) -> None:
    ctypes.memmove(memory.data_ptr(), data, min(len(data), memory.nbytes()))
