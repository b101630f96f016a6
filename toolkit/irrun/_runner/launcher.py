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
            self._child: Child | None = spawned(argv, environ, [theirs.fileno()])
        self._greeting = bytearray()
        self._files: dict[str, int] = {}
        self._can_fork: bool | None = None

    @property
    def alive(self) -> bool:
        return (child := self._child) is not None and self._close_control.alive and child.process.poll() is None

    @property
    def is_outdated(self) -> bool:
        """Whether a file that it has imported has changed since, by an upgrade or an edit."""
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
            if (own := self._child) is None or not self._close_control.alive:
                return None
            if self._can_fork is None:
                self._await_greeting(own)
            fork = Fork(self._control, json.dumps(order).encode(), pipes)
            if not self._can_fork:
                self._child = None
                fork.close()
                self._close_control()
                return own
            if fork.has_started():
                return Child(fork, fork.output)
            fork.close()
            self.close()
            return None
        finally:
            self._lock.release()

    def close(self) -> None:
        """Its forks live on."""
        if (child := self._child) is not None:
            child.close()
        if not self._lock.locked():  # Else a thread is reading, and its descriptor must not become another file's.
            self._close_control()

    def _await_greeting(self, own: Child) -> None:
        deadline = time.monotonic() + SETUP_SECONDS
        with selectors.DefaultSelector() as selector:
            selector.register(self._control, selectors.EVENT_READ)
            while not self._greeting.endswith(b"\n"):
                checkpoint()
                if time.monotonic() > deadline:
                    own.close()
                    raise Unusable(f"{self._python} was still importing the compiler after {SETUP_SECONDS} s.")
                has_ended = own.process.poll() is not None
                own.drain()
                chunk = self._control.recv(1 << 20) if selector.select(TICK) else None
                if chunk == b"" or (has_ended and not chunk):
                    self._can_fork = False
                    return
                self._greeting += chunk or b""
        greeting = json.loads(self._greeting)
        self._files = {decode_path(path): changed for path, changed in greeting["files"].items()}
        self._can_fork = greeting["can_fork"]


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
        with selectors.PollSelector() as selector:
            selector.register(self.descriptor, selectors.EVENT_READ)
            if selector.select(seconds):
                chunk = os.read(self.descriptor, 1 << 10)
                self.numbers, self.is_over = [*self.numbers, *map(int, chunk.split())], not chunk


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
