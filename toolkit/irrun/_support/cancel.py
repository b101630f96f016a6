"""End a long job from another thread, at a point where that is safe: between two ops, or while a worker is awaited."""

from __future__ import annotations

import threading
from contextvars import ContextVar

# Whoever runs a job that may have to end early sets this on the job's thread. Such a job runs beside the user's code.
SIGNAL: ContextVar[threading.Event | None] = ContextVar("abandon", default=None)


class Abandoned(BaseException):
    """Not an `Exception`, which would be taken for a failure of the op or the compiler at hand."""


def checkpoint() -> None:
    if (signal := SIGNAL.get()) is not None and signal.is_set():
        raise Abandoned
