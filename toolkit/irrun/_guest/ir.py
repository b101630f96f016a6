"""In a worker: from a request to `model`, IR text or ONNX bytes, and NumPy `inputs`; and from `outputs` to a reply."""

from __future__ import annotations

import contextlib
import importlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from .blobs import Blobs


@contextlib.contextmanager
def prepared(request: Mapping[str, Any], store: Blobs, scope: dict[str, Any]) -> Iterator[Callable[[int], None]]:
    """Gives a function that sets `scope` up for another of the request's runs."""

    def again(run: int) -> None:
        scope["inputs"] = tuple(_input(entry, store) for entry in request["runs"][run])

    scope["model"] = b"".join(store[digest] for digest in request["program"]["pieces"])
    if not request["program"]["is_binary"]:
        scope["model"] = scope["model"].decode()
    again(0)
    yield again


def results(request: Mapping[str, Any], scope: Mapping[str, Any]) -> Iterator[tuple[str, Sequence[int], Any]]:
    """The dtype, shape and bytes of each tensor, also of those in tuples and sequences. Strings travel as JSON."""
    for array in map(numpy.asarray, _leaves(scope["outputs"])):
        if array.dtype.kind in "OU":
            yield "object", array.shape, json.dumps([str(each) for each in array.flat]).encode()
        else:
            yield array.dtype.name, array.shape, array.ravel().view(numpy.uint8) if array.size else b""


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
