"""Child processes whose output can neither block irrun nor flood it."""

from __future__ import annotations

import contextlib
import os
import re
import selectors
import subprocess
import time
from collections.abc import Mapping, Sequence

from .._support.cancel import checkpoint
from .._support.errors import IrrunError
from .._support.files import explained
from .._support.guarded import KILLED, Guarded

TICK = 0.05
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


class Child:
    """A command in a process group of its own, with its stdout and stderr in `log`."""

    def __init__(self, argv: Sequence[str], environ: Mapping[str, str], fds: Sequence[int] = ()) -> None:
        if os.name != "posix":
            raise IrrunError("Backends need Linux or macOS. On Windows, run irrun under WSL.")
        with explained(f"Cannot start {argv[0]}"):
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            self._guarded = Guarded(argv, fds, env=environ, **streams)
        self.process, self.log = self._guarded.process, Log()
        assert self.process.stdout
        self.output = self.process.stdout.fileno()
        os.set_blocking(self.output, False)

    def drain(self) -> bool:
        """Move what the pipe holds into `log`, but only so much, since a flood has no end. False once it is closed."""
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
            if self._guarded.close.alive:
                self.drain()
        finally:
            self._guarded.close()


def run(argv: Sequence[str], environ: Mapping[str, str], *, timeout: float | None = None) -> tuple[int | None, str]:
    """As `run_once`, but a command that is killed from outside is started again."""
    for _ in range(TRIES):
        status, output = run_once(argv, environ, timeout)
        if status not in KILLED:
            break
    return status, output


def run_once(argv: Sequence[str], environ: Mapping[str, str], timeout: float | None = None) -> tuple[int | None, str]:
    """The command's exit status, or None if it timed out; and its output."""
    started = time.monotonic()
    with contextlib.closing(Child(argv, environ)) as child, selectors.DefaultSelector() as selector:
        selector.register(child.output, selectors.EVENT_READ)
        while (status := child.process.poll()) is None and (timeout is None or time.monotonic() - started < timeout):
            checkpoint()
            if selector.select(TICK) and not child.drain():
                selector.unregister(child.output)
    return status, str(child.log)
