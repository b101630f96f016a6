"""Child processes whose output can neither block irrun nor flood it."""

from __future__ import annotations

import contextlib
import os
import re
import selectors
import subprocess
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from .._support.cancel import checkpoint
from .._support.errors import IrrunError
from .._support.files import explained
from .._support.guarded import KILLED, Guarded

TICK = 0.05
SETUP_SECONDS = 900  # For starting and importing, which no time limit of a backend counts.
TRIES = 3  # So many kills in a row are the program's own doing, such as by taking all memory.
_HEAD, _TAIL = 32_000, 96_000
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def plain(text: str) -> str:
    return _COLOURS.sub("", text)


class Log:
    """The start and the end of a stream of any length."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._dropped = 0

    def add(self, chunk: bytes) -> None:
        self._data += chunk
        if (excess := len(self._data) - _HEAD - _TAIL) > 0:
            del self._data[_HEAD : _HEAD + excess]
            self._dropped += excess

    def __str__(self) -> str:
        gap = f"\n[{self._dropped:,} bytes left out]\n".encode() if self._dropped else b""
        return plain((self._data[:_HEAD] + gap + self._data[_HEAD:]).decode(errors="replace"))


class Process(Protocol):
    """One in a group of its own, which `close` kills."""

    close: weakref.finalize[Any, Any]

    @property
    def pid(self) -> int: ...

    def poll(self) -> int | None: ...


class Child:
    """A process whose stdout and stderr come by the pipe `output`, and go to `log`."""

    def __init__(self, process: Process, output: int) -> None:
        self.process, self.output, self.log = process, output, Log()
        os.set_blocking(output, False)

    def drain(self) -> bool:
        """Move what the pipe holds into `log`, but only so much, since a flood has no end. False once it is closed."""
        if not self.process.close.alive:
            return False
        with contextlib.suppress(BlockingIOError):
            for _ in range(32):
                chunk = os.read(self.output, 1 << 16)
                if not chunk:
                    return False
                self.log.add(chunk)
        return True

    def close(self) -> None:
        """Kill the whole group."""
        try:
            self.drain()
        finally:
            self.process.close()


def spawned(argv: Sequence[str], environ: Mapping[str, str], fds: Sequence[int] = ()) -> Child:
    if os.name != "posix":
        raise IrrunError("Backends need Linux or macOS. On Windows, run irrun under WSL.")
    with explained(f"Cannot start {argv[0]}"):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        guarded = Guarded(argv, fds, env=environ, **streams)
    assert guarded.process.stdout
    return Child(guarded, guarded.process.stdout.fileno())


def working_folder() -> str:
    """A notebook's may have been deleted under it."""
    try:
        return os.getcwd()
    except OSError:
        return os.sep


def ready(selector: selectors.BaseSelector) -> list[int]:
    """The pipes to serve, after a short wait. Once all have closed, their process is about to end."""
    return [key.fd for key, _ in selector.select(TICK if selector.get_map() else TICK / 50)]


def run(argv: Sequence[str], environ: Mapping[str, str], *, timeout: float | None = None) -> tuple[int | None, str]:
    """As `finished`, for a command. If it is killed from outside, it is started again."""
    for _ in range(TRIES):
        status, output = finished(spawned(argv, environ), timeout)
        if status not in KILLED:
            break
    return status, output


def finished(child: Child, timeout: float | None = None) -> tuple[int | None, str]:
    """Wait for its exit status, which is None if it timed out; and its output."""
    started = time.monotonic()
    with contextlib.closing(child), selectors.DefaultSelector() as selector:
        selector.register(child.output, selectors.EVENT_READ)
        while (status := child.process.poll()) is None and (timeout is None or time.monotonic() - started < timeout):
            checkpoint()
            if ready(selector) and not child.drain():
                selector.unregister(child.output)
    return status, str(child.log)
