"""In a worker: from a request to `model`, IR text or ONNX bytes, and NumPy `inputs`; and from `outputs` to a reply."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from .blobs import Blobs
from .wire import decode_path


@contextlib.contextmanager
def prepared(request: Mapping[str, Any], store: Blobs, scope: dict[str, Any]) -> Iterator[Callable[[int], None]]:
    """Gives a function that sets `scope` up for another of the request's runs.

    A model that names `data_files` is compiled in their folder, where ONNX's libraries look for those of bytes.
    """

    def again(run: int) -> None:
        scope["inputs"] = tuple(_input(entry, store) for entry in request["runs"][run])
        scope["__given__"] = list(_leaves(scope["inputs"]))  # A backend's lines may rebind `inputs`.

    scope["model"] = b"".join(store[digest] for digest in request["program"]["pieces"])
    if not request["program"]["is_binary"]:
        scope["model"] = scope["model"].decode()
    paths = list(map(decode_path, request.get("data_files", ())))
    scope.update(data_files=list(map(os.path.basename, paths)), working_folder=os.getcwd())
    if paths:
        os.chdir(os.path.dirname(paths[0]))
    again(0)
    yield again


def results(
    request: Mapping[str, Any], run: int, store: Blobs, scope: Mapping[str, Any]
) -> tuple[dict[str, Any], Iterator[tuple[str, Sequence[int], Any]]]:
    """The run's effects; and each tensor of its outputs, then the inputs that it overwrote."""
    inputs, entries = scope["__given__"], list(_leaves(list(map(_items, request["runs"][run]))))
    overwritten = [
        index
        for index in request["watch"]["guarded"]
        if "digest" in entries[index] and inputs[index].tobytes() != _input(entries[index], store).tobytes()
    ]
    tensors = (*_leaves(scope["outputs"]), *(inputs[index] for index in overwritten))
    return {"overwritten": overwritten, "count": len(tensors)}, map(_encoded, tensors)


def _encoded(value: Any) -> tuple[str, Sequence[int], Any]:
    """Its dtype, shape and bytes. Strings travel as JSON."""
    array = numpy.asarray(value)
    if array.dtype.kind in "OU":
        return "object", array.shape, json.dumps([str(each) for each in array.flat]).encode()
    return array.dtype.name, array.shape, array.ravel().view(numpy.uint8) if array.size else b""


def _items(entry: Mapping[str, Any]) -> Any:
    """The entries of an input, nested as its tensors are."""
    if "sequence" in entry:
        return list(map(_items, entry["sequence"]))
    return None if entry.get("scalar", 0) is None else entry


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (tuple, list)):
        for item in value:
            yield from _leaves(item)
    elif value is not None:
        yield value


def _input(entry: Mapping[str, Any], store: Blobs) -> Any:
    if "scalar" in entry:
        return entry["scalar"]
    if "sequence" in entry:
        return [_input(item, store) for item in entry["sequence"]]
    if "strings" in entry:
        return numpy.array(entry["strings"], object).reshape(entry["shape"])
    name = entry["dtype"]
    dtype = name if name == "bool" or hasattr(numpy, name) else getattr(importlib.import_module("ml_dtypes"), name)
    array = numpy.frombuffer(store[entry["digest"]], dtype).reshape(entry["shape"])
    return array if array.flags.writeable else array.copy()
