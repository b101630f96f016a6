"""In a worker: from a request to a torch `model` and its `inputs`, and from the backend's `outputs` to a reply."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from . import fx


@contextlib.contextmanager
def prepared(request: Mapping[str, Any], store: Mapping[str, bytes], scope: dict[str, Any]) -> Iterator[None]:
    if "torch._dynamo" in sys.modules:
        torch._dynamo.reset()
    torch.manual_seed(0)
    function = request["program"]
    torch.set_default_dtype(fx.resolve_token("dtype", function["default_dtype"]))
    for definition in request["definitions"]:
        _define(definition)
    tensors = _tensors(request["tensors"], store)
    count = len(function["inputs"])
    constants = {value["name"]: tensors[count + index] for index, value in enumerate(function["constants"])}
    scope.update(torch=torch, model=fx.build(function, constants), inputs=tuple(tensors[:count]))
    with torch.no_grad():
        yield


def results(request: Mapping[str, Any], scope: Mapping[str, Any]) -> tuple[list[dict[str, Any]], list[bytes]]:
    """The outputs, then the inputs that the program writes."""
    outputs = [leaf for leaf in _pytree.tree_leaves(scope["outputs"]) if leaf is not None]
    described, blobs = [], []
    for value in (*outputs, *(scope["inputs"][index] for index in request["written"])):
        tensor = torch.as_tensor(value).detach().cpu().resolve_conj().resolve_neg().contiguous()
        described.append({"dtype": str(tensor.dtype).split(".")[1], "shape": list(tensor.shape)})
        blobs.append(bytes((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())) if tensor.nbytes else b"")
    return described, blobs


@functools.cache
def _define(source: str) -> None:
    """Register a custom op, once."""
    exec(source, {"torch": torch})
    fx.resolve.cache_clear()


def _tensors(entries: Sequence[Mapping[str, Any]], store: Mapping[str, bytes]) -> list[Any]:
    """Each candidate gets storage of its own, since the program or the compiler may write to it."""
    storages: dict[int, Any] = {}
    tensors = []
    for entry in entries:
        if "scalar" in entry:
            tensors.append(entry["scalar"])
            continue
        if entry["storage"] not in storages:
            data = store[entry["digest"]]
            storages[entry["storage"]] = memory = torch.empty(len(data), dtype=torch.uint8).untyped_storage()
            ctypes.memmove(memory.data_ptr(), data, len(data))
        tensor = torch.empty(0, dtype=fx.resolve_token("dtype", entry["dtype"]))
        tensors.append(tensor.set_(storages[entry["storage"]], entry["offset"], entry["shape"], entry["strides"]))
    return tensors
