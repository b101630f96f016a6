"""Keep torch's tracers off a debugger's threads, where they would disturb the user's own `torch.export`.

Export and its serializer patch the whole process while they run, and even torch's formulas and shape functions mark the
nodes of whichever export is under way. A cell's own call runs them in place, since no other cell can run meanwhile. A
background job sends them to a helper process, which is started on demand and ends when it has been idle for a while.
"""

from __future__ import annotations

import importlib
import os
import pickle
import sys
from collections.abc import Callable
from typing import IO, Any, TypeVar

import numpy as np
import torch

from ..._graph import storage
from ..._support.cancel import in_background
from ..._support.errors import IrrunError
from ..._support.helper_process import HelperProcess

_Result = TypeVar("_Result")
_HELPER = HelperProcess("-m", __name__, idle_seconds=30)
_OP_LIBRARIES = ("torchvision", "torch.ao.quantization.fx._decomposed")


def call(function: Callable[..., _Result], *args: Any) -> _Result:
    """`function(*args)`, in the helper if this is a background job. Only an `IrrunError` is raised as it is."""
    if not in_background():
        return function(*args)
    libraries = [name for name in _OP_LIBRARIES if name in sys.modules]
    request = os.getcwd(), libraries, torch.get_default_dtype(), function, args
    try:
        result = _HELPER.ask(lambda pipe: _Pickler(pipe).dump(request), pickle.load)
    except OSError as error:
        raise IrrunError(f"Cannot run torch's tracer in another process. {error}") from error
    if isinstance(result, IrrunError):
        raise result
    return result


class _Pickler(pickle.Pickler):
    """Pickles arrays with their strides, offsets and shared storage."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._memories: dict[int, np.ndarray] = {}  # By the id of the root.
        self._raw: set[int] = set()  # The ids of those memories, which are pickled in NumPy's own way.

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or not value.size or id(value) in self._raw:
            return NotImplemented
        memory = self._memories.setdefault(id(storage.root(value)), storage.storage(value))
        self._raw.add(id(memory))
        return storage.view, (memory, value.dtype, value.shape, storage.strides(value), storage.offset(value))


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while True:  # Until the parent's end of the pipe closes.
        folder, libraries, dtype, function, args = pickle.load(sys.stdin.buffer)
        os.chdir(folder)
        for name in libraries:
            importlib.import_module(name)
        torch.set_default_dtype(dtype)
        try:
            reply = function(*args)
        except IrrunError as error:
            reply = error
        _Pickler(replies).dump(reply)
        replies.flush()


if __name__ == "__main__":
    _serve()
