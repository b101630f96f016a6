"""A Python process that stays up to answer requests, for library code that may crash, stall or patch its process."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO, TypeVar

from .guarded import KILLED, Guarded

_Reply = TypeVar("_Reply")


class HelperProcess:
    """Runs `python *arguments`, which reads requests on its stdin and replies on its stdout.

    It is started when first needed, and again after it has ended. With `idle_seconds` it ends when unused for so long.
    """

    def __init__(self, *arguments: str, idle_seconds: float | None = None, **environ: str) -> None:
        self._arguments, self._idle_seconds, self._environ = arguments, idle_seconds, environ
        self._lock = threading.Lock()
        self._child: Guarded | None = None
        self._idle: threading.Timer | None = None
        self._answered: subprocess.Popen[bytes] | None = None

    @property
    def is_ready(self) -> bool:
        """Whether a process is running that has answered before, and so has done its imports."""
        return self._answered is not None and self._answered.poll() is None

    def prepare(self) -> None:
        """Start the process ahead of a request, so that it does its imports while the caller does something else."""
        if self._lock.acquire(blocking=False):  # Otherwise a request is under way.
            try:
                with contextlib.suppress(OSError):  # The request will meet it again.
                    self.start()
            finally:
                self._lock.release()

    def start(self) -> subprocess.Popen[bytes]:
        """The process, started now unless it is running."""
        if (child := self._child) is None or child.process.poll() is not None:
            self.close()
            environ = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), **self._environ}
            pipe, argv = subprocess.PIPE, [sys.executable, "-P", *self._arguments]
            child = self._child = Guarded(argv, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environ)
        return child.process

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.close()

    def ask(
        self, send: Callable[[IO[bytes]], object], receive: Callable[[IO[bytes]], _Reply], seconds: float | None = None
    ) -> _Reply:
        """Write a request with `send`, and read the reply with `receive`, which raises `EOFError` if there is none.

        Raises `TimeoutError` after `seconds`, and `ChildProcessError` if the process fails. If someone else killed it,
        which says nothing of the request, that is sent once more.
        """
        with self._lock:
            if self._idle:
                self._idle.cancel()
            try:
                return self._exchange(send, receive, seconds, may_repeat=True)
            finally:
                self._idle = _after(self._idle_seconds, self._close_if_idle)

    def _exchange(
        self,
        send: Callable[[IO[bytes]], object],
        receive: Callable[[IO[bytes]], _Reply],
        seconds: float | None,
        may_repeat: bool,
    ) -> _Reply:
        process, late = self.start(), threading.Event()
        assert process.stdin and process.stdout

        def give_up() -> None:
            late.set()
            process.kill()

        timer = _after(seconds, give_up)
        try:
            send(process.stdin)
            process.stdin.flush()
            reply = receive(process.stdout)
            self._answered = process
            return reply
        except BaseException as error:  # After an interrupt too, or the next request would get this one's reply.
            self.close()
            if not isinstance(error, OSError | EOFError | ValueError | pickle.UnpicklingError):
                raise
            if late.is_set():
                raise TimeoutError(f"The process gave no answer in {seconds:g} s.") from None
            if not (may_repeat and process.returncode in KILLED):
                raise ChildProcessError("The process ended without an answer.") from error
        finally:
            if timer:
                timer.cancel()
        return self._exchange(send, receive, seconds, may_repeat=False)

    def _close_if_idle(self) -> None:
        with self._lock:
            if threading.current_thread() is self._idle:
                self.close()


def _after(seconds: float | None, action: Callable[[], None]) -> threading.Timer | None:
    if seconds is None:
        return None
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer
