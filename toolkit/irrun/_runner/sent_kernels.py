"""The registered kernels, on their way to the processes of an executor."""

from __future__ import annotations

import contextlib
import os
import pickle
import uuid
from collections.abc import Iterator
from typing import Any

from .._engine.added import table
from .._support.errors import summarize
from . import sending

_INTERPRETER = uuid.uuid4().hex  # With the process id, which tells a fork, this tells a process from every other.


class SentKernels:
    """Those in force when it is made. `digests` change when they do; without kernels there are none."""

    def __init__(self) -> None:
        self._home = _INTERPRETER, os.getpid()
        self._pickles: dict[str, bytes | str] = {}  # Or why there is none.
        points = table.TABLE.entry_points()
        self.digests = [f"{point.dist.name} {point.dist.version}" for point in points if point.dist]
        for name, kernel in sorted(table.TABLE.everything().items()):
            try:
                self._pickles[name] = sending.pickle_of(kernel)
                self.digests += [name, sending.lasting_digest(kernel), *sending.helper_digests(kernel)]
            except Exception as error:  # It still serves threads, but nothing shows that it is the same next time.
                self._pickles[name] = summarize(error)
                self.digests.append(uuid.uuid4().hex)

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        """For this thread alone: an executor's process serves many callers."""
        is_home = self._home == (_INTERPRETER, os.getpid())
        token = table.SENT.set(None if is_home else {name: _rebuilt(each) for name, each in self._pickles.items()})
        try:
            yield
        finally:
            table.SENT.reset(token)


def _rebuilt(pickled: bytes | str) -> table.Function:
    """One that did not arrive fails only the ops that need it."""
    try:
        if isinstance(pickled, bytes):
            return pickle.loads(pickled)
        cause = pickled
    except Exception as error:
        cause = summarize(error)

    def not_sent(xp: Any, /, *operands: Any, **attributes: Any) -> Any:
        raise RuntimeError(f"the registered kernel cannot be sent to the executor's process ({cause})")

    return not_sent
