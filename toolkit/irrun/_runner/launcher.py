"""irrun's side of a launcher, which imports a compiler once and forks its workers and scripts."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import signal
import socket
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._guest.wire import decode_path, encode_path
from .._support.cancel import checkpoint
from .._support.errors import Unusable
from .._support.guarded import GUEST, cut_lifeline, new_lifeline
from .process import SETUP_SECONDS, TICK, Child, spawned, working_folder

# They change all the time and mean nothing to an import, so they are no reason to start another process.
VOLATILE = ("PYTEST_CURRENT_TEST", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_REAPING_SECONDS = 10


@dataclass(frozen=True)
class Plan:
    """What a launcher is: its interpreter, and what it imports. It may lack some of the `modules`."""

    python: str
    environ: frozenset[tuple[str, str]]
    imports: str = ""
    modules: tuple[str, ...] = ()


class Launcher:
    """It starts to import at once, and then tries the lines `warm_up`. It may be called from several threads."""

    def __init__(self, plan: Plan, environ: Mapping[str, str], warm_up: str = "") -> None:
        self._python, self._lock = plan.python, threading.Lock()
        self._control, theirs = socket.socketpair()
        self._close_control = weakref.finalize(self, self._control.close)
        with theirs:
            work = json.dumps({"imports": plan.imports, "modules": plan.modules, "warm_up": warm_up})
            argv = [plan.python, str(GUEST), str(theirs.fileno()), work]
            self._child = spawned(argv, environ, [theirs.fileno()])
        self._greeting = bytearray()
        self._files: dict[str, int] = {}
        self._can_fork: bool | None = None
        self._is_spent = self._is_given_away = False

    @property
    def alive(self) -> bool:
        return not self._is_spent and self._child.process.poll() is None

    def is_outdated(self) -> bool:
        """Whether a file that it has imported has changed since, by an upgrade or an edit."""
        if self._lock.acquire(blocking=False):
            try:
                if not self._is_spent and _is_readable(self._control.fileno(), 0):
                    self._await_greeting()
            finally:
                self._lock.release()
        try:
            return any(os.stat(path).st_mtime_ns != changed for path, changed in self._files.items())
        except OSError:
            return True

    def launch(self, environ: Mapping[str, str], pipes: Sequence[int] = (), script: Path | None = None) -> Child | None:
        """A worker on those two pipes, or the run of a script. None if the launcher is spent, and another must do it.

        One that cannot fork gives its own process, and so does one that dies of its imports, with its last words.
        """
        variables = {name: encode_path(environ[name]) if name in environ else None for name in VOLATILE}
        order = {"variables": variables, "script": script and encode_path(script), "cwd": encode_path(working_folder())}
        while not self._lock.acquire(timeout=TICK):
            checkpoint()
        try:
            self._await_greeting()
            if self._is_spent:
                return None
            fork = Fork(self._control, json.dumps(order).encode(), pipes)
            if self._can_fork and fork.has_started():
                return Child(fork, fork.output)
            fork.close()
            self._is_spent, self._is_given_away = True, not self._can_fork
            return self._child if self._is_given_away else None
        finally:
            self._lock.release()
            if self._is_spent:
                self.close()

    def close(self) -> None:
        """Its forks live on. A thread that is waiting for it stops waiting, and does the closing."""
        self._is_spent = True
        if self._lock.acquire(blocking=False):
            try:
                self._close_control()
                if not self._is_given_away:
                    self._child.close()
            finally:
                self._lock.release()

    def _await_greeting(self) -> None:
        """Wait until it has done its imports, has died of them, or is spent."""
        deadline = time.monotonic() + SETUP_SECONDS
        while self._can_fork is None and not self._is_spent:
            checkpoint()
            if time.monotonic() > deadline:
                self._is_spent = True
                raise Unusable(f"{self._python} was still importing the compiler after {SETUP_SECONDS} s.")
            has_ended = self._child.process.poll() is not None
            self._child.drain()
            chunk = self._control.recv(1 << 20) if _is_readable(self._control.fileno(), TICK) else None
            self._greeting += chunk or b""
            if self._greeting.endswith(b"\n"):
                greeting = json.loads(self._greeting)
                self._files = {decode_path(path): changed for path, changed in greeting["files"].items()}
                self._can_fork = greeting["can_fork"]
            elif chunk == b"" or (has_ended and not chunk):
                self._can_fork = False


class Fork:
    """A process that a launcher is asked for. Its keeper tells its id and its exit status, a line each."""

    def __init__(self, control: socket.socket, order: bytes, pipes: Sequence[int]) -> None:
        (theirs, lifeline), (news, their_news), (output, their_output) = new_lifeline(), os.pipe(), os.pipe()
        os.set_blocking(news, False)
        self._news, self.output = _News(news), output
        self.close: weakref.finalize[Any, Any] = weakref.finalize(self, _end, self._news, lifeline, output, os.getpid())
        try:
            with contextlib.suppress(OSError):  # It has died, and then the news end at once.
                socket.send_fds(control, [order], [theirs, their_news, their_output, *pipes])
        finally:
            for each in (theirs, their_news, their_output):
                os.close(each)

    @property
    def pid(self) -> int:
        return self._news.numbers[0]

    def has_started(self) -> bool:
        while not (self._news.numbers or self._news.is_over):
            self._news.read(TICK)
            checkpoint()
        return bool(self._news.numbers)

    def poll(self) -> int | None:
        """Its exit status, once it has one. If its keeper is killed, it counts as killed too."""
        if self.close.alive:
            self._news.read(0)
        if len(self._news.numbers) > 1:
            return self._news.numbers[1]
        return -signal.SIGKILL if self._news.is_over or not self.close.alive else None


class _News:
    """The numbers that a keeper has written so far."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self.numbers, self.is_over = descriptor, list[int](), False

    def read(self, seconds: float) -> None:
        if _is_readable(self.descriptor, seconds):
            chunk = os.read(self.descriptor, 1 << 10)
            self.numbers, self.is_over = [*self.numbers, *map(int, chunk.split())], not chunk


def _is_readable(descriptor: int, seconds: float) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(descriptor, selectors.EVENT_READ)
        return bool(selector.select(seconds))


def _end(news: _News, lifeline: int, output: int, owner: int) -> None:
    """Kill a fork's group, and wait until its keeper has reaped it."""
    if os.getpid() != owner:  # A fork's parent still needs it.
        return
    if news.numbers:  # The keeper would do it too, unless it was killed itself.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(news.numbers[0], signal.SIGKILL)
    cut_lifeline(lifeline)
    deadline = time.monotonic() + _REAPING_SECONDS
    while news.numbers and not news.is_over and time.monotonic() < deadline:
        news.read(TICK)
    os.close(news.descriptor)
    os.close(output)
