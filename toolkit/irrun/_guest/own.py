"""In a worker: from a request to a copy of the user's own `model` with its calls, and from each call to a reply."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy
import torch

from . import calls
from .aten import as_tensor, encoded, reset
from .blobs import Blobs
from .dynamic_shapes import spelled_out
from .modules import as_module, containers, with_keywords
from .snapshot import opened

ARRAYS = (torch.Tensor, numpy.ndarray, numpy.number, float, complex)  # What is compared as numbers.


@contextlib.contextmanager
def prepared(request: Mapping[str, Any], store: Blobs, scope: dict[str, Any]) -> Iterator[Callable[[int], None]]:
    """Set `model`, `inputs`, `kwargs` and `dynamic_shapes` in `scope`. Gives a function that sets another call."""
    reset()
    torch.set_default_dtype(torch.float32)
    blobs = [store[digest] for digest in request["blobs"]]
    with opened(request["snapshot"], blobs, request["compiles"]) as (model, given, shapes):
        first_inputs, first_kwargs = given[0]
        initial = checksums(calls.state(model, (), {})) if request["sees_state"] else {}

        def again(run: int) -> None:
            inputs, kwargs = given[run]
            before = checksums(calls.state(None, inputs, kwargs)) if request["sees_state"] else {}
            scope.update(inputs=inputs, kwargs=kwargs, __given__=(model, inputs, kwargs), __before__=before | initial)
            calls.seed(run)

        scope.update(torch=torch, model=model, dynamic_shapes=shapes)
        again(0)
        with torch.set_grad_enabled(request["grad"]), contextlib.ExitStack() as stack:
            if request["exports"]:
                module = as_module(model, first_inputs, first_kwargs)
                module = with_keywords(module, first_kwargs) if shapes else module
                stack.enter_context(containers(first_inputs, first_kwargs, module))
                scope.update(model=module, dynamic_shapes=spelled_out(module, first_inputs, first_kwargs, shapes))
            yield again


def results(
    request: Mapping[str, Any], run: int, store: Blobs, scope: Mapping[str, Any]
) -> tuple[dict[str, Any], Iterator[tuple[str, Sequence[int], Any]]]:
    """The results with the labels that the request names for this call, and the labels of other state that changed."""
    model, inputs, kwargs = scope["__given__"]
    found = calls.results(model, inputs, kwargs, scope["outputs"], request["backward"])
    wanted, before = dict.fromkeys(request["runs"][run]), scope["__before__"]
    after = checksums({label: found[label] for label in before if label in found and label not in wanted})
    numbers = {label: found[label] for label in wanted if is_numeric(found.get(label))}
    effects = {
        "labels": list(numbers),
        "plain": {label: plain(found[label]) for label in wanted if label in found and label not in numbers},
        "overwritten": [label for label, checksum in after.items() if checksum != before[label]],
    }
    return effects, (encoded(dense(each)) for each in numbers.values())


def is_numeric(value: Any) -> bool:
    return isinstance(value, ARRAYS) and not (isinstance(value, numpy.ndarray) and value.dtype.kind in "OSUMm")


def plain(value: Any) -> Any:
    """Any other result, as JSON data."""
    return value if value is None or isinstance(value, (int, str)) else str(value)


def dense(value: Any) -> Any:
    """A numeric result as an ordinary tensor."""
    tensor = as_tensor(value.copy() if isinstance(value, numpy.ndarray) else value).detach()
    if tensor.is_nested:
        return torch.cat([each.reshape(-1) for each in tensor.unbind()])
    return tensor.dequantize() if tensor.is_quantized else tensor.to_dense()


def checksums(state: Mapping[str, Any]) -> dict[str, Any]:
    """For each label, something small that changes when its value does."""

    def checksum(value: Any) -> Any:
        if not is_numeric(value):
            return plain(value)
        if getattr(value, "is_meta", False) or torch.nn.parameter.is_lazy(value):
            return None
        dtype, shape, data = encoded(dense(value))
        return dtype, shape, zlib.crc32(data)

    return {label: checksum(value) for label, value in state.items()}
