"""Keep torch's tracers off a debugger's threads, where they would disturb the user's own `torch.export`.

Export and its serializer patch the whole process while they run, and even torch's formulas and shape functions mark the
nodes of whichever export is under way. A cell's own call runs them in place, since no other cell can run meanwhile. A
background job sends them to a helper process, which is started on demand and ends when it has been idle for a while.
"""

from __future__ import annotations

import importlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO, Any, TypeVar

import numpy as np
import torch
from torch.utils import _pytree

from ..._graph import storage
from ..._support.cancel import in_background
from ..._support.errors import IrrunError, summarize
from ..._support.guarded import Guarded

_Result = TypeVar("_Result")
_IDLE_SECONDS = 30
_OP_LIBRARIES = ("torchvision", "torch.ao.quantization.fx._decomposed")


def call(function: Callable[..., _Result], *args: Any) -> _Result:
    """`function(*args)`, in the helper if this is a background job. Only an `IrrunError` is raised as it is."""
    if not in_background():
        return function(*args)
    libraries = [name for name in _OP_LIBRARIES if name in sys.modules]
    result = _HELPER.ask((libraries, torch.get_default_dtype(), function, args))
    if isinstance(result, IrrunError):
        raise result
    return result


class _Helper:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: Guarded | None = None
        self._idle = threading.Timer(0, self._retire)

    def ask(self, request: Any) -> Any:
        with self._lock:
            self._idle.cancel()
            try:
                return self._exchange(request)
            except BaseException as error:  # Or the next request would get this one's reply.
                self._stop()
                if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                    raise IrrunError(f"The process that runs torch's tracer failed: {summarize(error)}") from error
                raise
            finally:
                self._idle = threading.Timer(_IDLE_SECONDS, self._retire)
                self._idle.daemon = True
                self._idle.start()

    def _exchange(self, request: Any) -> Any:
        if self._child is None or self._child.process.poll() is not None:
            environ = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            self._child = Guarded([sys.executable, "-P", "-m", __name__], env=environ, **pipes)
        process = self._child.process
        assert process.stdin and process.stdout
        _send(process.stdin, (os.getcwd(), request))
        return pickle.load(process.stdout)

    def _retire(self) -> None:
        with self._lock:
            if threading.current_thread() is self._idle:
                self._stop()

    def _stop(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None


_HELPER = _Helper()


def _send(pipe: IO[bytes], message: Any) -> None:
    _Pickler(pipe).dump(message)
    pipe.flush()


class _Pickler(pickle.Pickler):
    """Arrays keep their strides, offsets and shared storage."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._memories: dict[int, np.ndarray] = {}  # By the id of the root.
        self._raw: set[int] = set()  # The ids of those memories, which are pickled in NumPy's own way.

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _pytree.TreeSpec):  # Unpickling its own way warns of a deprecated class.
            return _pytree.tree_structure, (_pytree.tree_unflatten([0] * value.num_leaves, value),)
        if not isinstance(value, np.ndarray) or not value.size or id(value) in self._raw:
            return NotImplemented
        memory = self._memories.setdefault(id(storage.root(value)), storage.storage(value))
        self._raw.add(id(memory))
        return storage.view, (memory, value.dtype, value.shape, storage.strides(value), storage.offset(value))


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while True:  # Until the parent's end of the pipe closes.
        folder, (libraries, dtype, function, args) = pickle.load(sys.stdin.buffer)
        os.chdir(folder)
        for name in libraries:
            importlib.import_module(name)
        torch.set_default_dtype(dtype)
        try:
            _send(replies, function(*args))
        except IrrunError as error:
            _send(replies, error)


if __name__ == "__main__":
    _serve()
