"""In a worker: from a request to a torch `model` and its `inputs`, and from the backend's `outputs` to a reply."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from . import fx, settings, tables
from .blobs import Blobs
from .devices import as_bytes, moved, require_device


def reset() -> None:
    """Forget what tracing the last program left behind."""
    tables.remember()
    if "torch._dynamo" in sys.modules:
        torch._dynamo.reset()
    # An RNN remembers the kernel that one export last used, with which the next would fix its length.
    for op in (torch.ops.aten.gru.input, torch.ops.aten.lstm.input):
        op._dispatch_cache.clear()


@contextlib.contextmanager
def prepared(request: Mapping[str, Any], store: Blobs, scope: dict[str, Any]) -> Iterator[Callable[[int], None]]:
    """Put `model` and `inputs` into `scope`. Gives a function that sets it up for another of the request's runs."""
    reset()
    function = request["program"]
    require_device(device := function.get("device", "cpu"))
    torch.manual_seed(0)
    torch.set_default_dtype(fx.resolve_token("dtype", function["default_dtype"]))
    for definition in request["definitions"]:
        _define(definition)
    storages: dict[int, Any] = {}
    runs, count = request["runs"], len(function["inputs"])
    tensors = _tensors([*runs[0], *request["constants"]], store, storages, device)
    constants = {value["name"]: tensors[count + index] for index, value in enumerate(function["constants"])}
    scope.update(torch=torch, model=fx.build(function, constants), inputs=tuple(tensors[:count]))
    scope["__given__"] = {"inputs": scope["inputs"], "constants": constants}  # A backend's lines may rebind the others.

    def again(run: int) -> None:
        """The buffers that are watched go on from where the last run left them. Any other starts anew."""
        torch.manual_seed(0)
        kept = {entry["storage"]: entry for entry in request["constants"] if "storage" in entry}
        named = zip(constants, request["constants"])  # noqa: B905 (Python 3.9)
        carried = {entry["storage"] for name, entry in named if name in request["watch"]["state"]}
        for key, entry in kept.items():
            if entry["is_written"] and key not in carried:  # In place: the compiled model holds this very storage.
                _fill(storages[key], store[entry["digest"]])
        inputs = tuple(_tensors(runs[run], store, {key: storages[key] for key in kept}, device))
        scope["inputs"] = scope["__given__"]["inputs"] = inputs

    with torch.no_grad(), contextlib.ExitStack() as stack:
        if "switches" in function:
            stack.enter_context(settings.switched({**settings.changed_switches(), **function["switches"]}, None))
        yield again


def results(
    request: Mapping[str, Any], run: int, store: Blobs, scope: Mapping[str, Any]
) -> tuple[dict[str, Any], Iterator[tuple[str, Sequence[int], Any]]]:
    """The run's effects; and its outputs, the inputs and buffers that it is to write, and those it overwrote."""
    watch, function = request["watch"], request["program"]
    inputs, constants = scope["__given__"]["inputs"], scope["__given__"]["constants"]
    outputs = [as_tensor(leaf) for leaf in _pytree.tree_leaves(scope["outputs"]) if leaf is not None]
    given = {value["name"]: inputs[index] for index, value in enumerate(function["inputs"])}
    for value in function["constants"]:
        given[value["name"]] = getattr(scope["model"], value["attribute"], constants[value["name"]])
    entries = request["runs"][run]
    guarded = (index for index in watch["guarded"] if not entries[index].get("is_written", True))
    overwritten = [i for i in guarded if not _is_same(inputs[i], _tensors([entries[i]], store, {}, "cpu")[0])]
    effects: dict[str, Any] = {"overwritten": overwritten}
    if watch["shared"]:
        effects["shared"] = [_owner(outputs, position, given) for position in range(len(outputs))]
    if watch["strides"]:
        effects["strides"] = [list(each.stride()) for each in outputs]
    tensors = (*outputs, *(given[name] for name in watch["state"]), *(inputs[index] for index in overwritten))
    return {**effects, "count": len(tensors)}, map(encoded, tensors)


def as_tensor(value: Any) -> Any:
    if getattr(getattr(value, "dtype", None), "isbuiltin", 1) == 2:  # Of ml_dtypes, which torch cannot take.
        return torch.as_tensor(value.astype("float32")).to(getattr(torch, value.dtype.name, torch.float32))
    return torch.as_tensor(value, dtype=torch.float64 if type(value) is float else None)


def encoded(tensor: Any) -> tuple[str, Sequence[int], Any]:
    """Its dtype, shape and bytes."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    data: Any = b""
    if tensor.nbytes:
        data = (ctypes.c_ubyte * tensor.nbytes).from_address(tensor.data_ptr())
        data.owner = tensor  # It keeps the memory alive.
    return str(tensor.dtype).split(".")[1], list(tensor.shape), data


def _is_same(first: Any, second: Any) -> bool:
    (*ours, our_data), (*theirs, their_data) = encoded(first), encoded(second)
    return ours == theirs and bytes(our_data) == bytes(their_data)


def _owner(outputs: Sequence[Any], position: int, given: Mapping[str, Any]) -> str | int | None:
    """The input or weight in whose storage an output lies, or the earlier output that starts where it does.

    Outputs may be different parts of one storage of the backend's own.
    """
    if not outputs[position].numel():
        return None
    start = outputs[position].data_ptr()
    for name, tensor in given.items():
        if (
            isinstance(tensor, torch.Tensor)
            and 0 <= start - tensor.untyped_storage().data_ptr() < tensor.untyped_storage().nbytes()
        ):
            return name
    return next(
        (index for index, each in enumerate(outputs[:position]) if each.numel() and each.data_ptr() == start), None
    )


def _define(source: str) -> None:
    """Register a custom op. An earlier request may have given its name to another."""
    exec(source, {"torch": torch})
    fx.resolve.cache_clear()


def _tensors(entries: Sequence[Mapping[str, Any]], store: Blobs, storages: dict[int, Any], device: str) -> list[Any]:
    tensors = []
    for entry in entries:
        if "scalar" in entry:
            tensors.append(entry["scalar"])
            continue
        if entry["storage"] not in storages:
            storages[entry["storage"]] = moved(_storage(store[entry["digest"]], entry["is_written"]), device)
        tensor = torch.empty(0, dtype=fx.resolve_token("dtype", entry["dtype"]), device=device)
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
    size = min(len(data), memory.nbytes())
    if memory.device.type == "cpu":
        ctypes.memmove(memory.data_ptr(), data, size)
    else:
        as_bytes(memory)[:size].copy_(as_bytes(_storage(data, True))[:size])
