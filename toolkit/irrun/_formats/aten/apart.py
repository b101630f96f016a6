"""Keep `torch.export` and its serializer off a debugger's threads: they patch the whole process while they run.

A cell's own call runs them in place, since no other cell can run meanwhile. A background job gets a process.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import IO, Any, TypeVar

import numpy as np
import torch
from torch.utils import _pytree

from ..._abandon import SIGNAL, checkpoint
from ..._errors import IrrunError
from ..._files import explained
from ..._graph import storage
from ..._guarded import Guarded

_Result = TypeVar("_Result")
_OP_LIBRARIES = ("torchvision", "torch.ao.quantization.fx._decomposed")


def call(function: Callable[..., _Result], *args: Any) -> _Result:
    """`function(*args)`, in another process if this is a background job. Only an `IrrunError` is raised as it is."""
    if SIGNAL.get() is None:
        return function(*args)
    libraries = [name for name in _OP_LIBRARIES if name in sys.modules]
    with explained("Cannot run torch.export in another process"), contextlib.ExitStack() as stack:
        request, reply, log = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
        _Pickler(request).dump((libraries, torch.get_default_dtype(), function, args))
        request.seek(0)
        environ = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        child = Guarded([sys.executable, "-P", "-m", __name__], stdin=request, stdout=reply, stderr=log, env=environ)
        stack.callback(child.close)
        while child.process.returncode is None:
            checkpoint()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(0.1)
        if child.process.returncode:
            log.seek(0)
            said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise IrrunError(f"The process that runs torch.export ended with status {child.process.returncode}. {said}")
        reply.seek(0)
        result = pickle.load(reply)
    if isinstance(result, IrrunError):
        raise result
    return result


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
    with os.fdopen(os.dup(1), "wb") as reply:
        os.dup2(2, 1)
        libraries, dtype, function, args = pickle.load(sys.stdin.buffer)
        for name in libraries:
            importlib.import_module(name)
        torch.set_default_dtype(dtype)
        try:
            result = function(*args)
        except IrrunError as error:
            result = error
        _Pickler(reply).dump(result)


if __name__ == "__main__":
    _serve()
