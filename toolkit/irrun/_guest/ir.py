"""In a worker: from a request to `model`, IR text or ONNX bytes, and NumPy `inputs`; and from `outputs` to a reply."""

from __future__ import annotations

import contextlib
import importlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy


@contextlib.contextmanager
def prepared(request: Mapping[str, Any], store: Mapping[str, bytes], scope: dict[str, Any]) -> Iterator[None]:
    source = bytes(store[request["program"]["digest"]])
    model = source if request["program"]["is_binary"] else source.decode()
    scope.update(model=model, inputs=tuple(_input(entry, store) for entry in request["tensors"]))
    yield


def results(request: Mapping[str, Any], scope: Mapping[str, Any]) -> tuple[list[dict[str, Any]], list[bytes]]:
    """Tuples and sequences give their tensors one by one. Strings travel as JSON."""
    described, blobs = [], []
    for array in map(numpy.asarray, _leaves(scope["outputs"])):
        is_text = array.dtype.kind in "OU"
        described.append({"dtype": "object" if is_text else array.dtype.name, "shape": list(array.shape)})
        blobs.append(json.dumps([str(each) for each in array.flat]).encode() if is_text else array.tobytes())
    return described, blobs


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (tuple, list)):
        for item in value:
            yield from _leaves(item)
    elif value is not None:
        yield value


def _input(entry: Mapping[str, Any], store: Mapping[str, bytes]) -> Any:
    if "scalar" in entry:
        return entry["scalar"]
    if "sequence" in entry:
        return [_input(item, store) for item in entry["sequence"]]
    if "strings" in entry:
        return numpy.array(entry["strings"], object).reshape(entry["shape"])
    name = entry["dtype"]
    dtype = name if name == "bool" or hasattr(numpy, name) else getattr(importlib.import_module("ml_dtypes"), name)
    return numpy.frombuffer(store[entry["digest"]], dtype).reshape(entry["shape"]).copy()
