"""Child processes that cannot outlive irrun, block it, or flood it."""

from __future__ import annotations

import contextlib
import os
import re
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .. import _guest
from .._errors import IrrunError

GUEST = Path(_guest.__file__).parent
TICK = 0.05
_HEAD, _TAIL = 32_000, 96_000
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

# Called while waiting; it raises to abandon the wait.
Poll = Callable[[], None]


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

    def __init__(
        self, argv: Sequence[str], environ: Mapping[str, str], *, cwd: Path | None = None, fds: Sequence[int] = ()
    ) -> None:
        if os.name != "posix":
            raise IrrunError("Backends need Linux or macOS. On Windows, run irrun under WSL.")
        theirs, self._lifeline = os.pipe()
        self.output, writer = os.pipe()
        self.log = Log()
        self._closed = False
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-S", str(GUEST / "guard.py"), str(theirs), *argv],
                stdin=subprocess.DEVNULL,
                stdout=writer,
                stderr=writer,
                cwd=cwd,
                env=environ,
                pass_fds=(theirs, *fds),
                start_new_session=True,
            )
        finally:
            os.close(theirs)
            os.close(writer)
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
        if self._closed:
            return
        self._closed = True
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        os.close(self._lifeline)
        self.process.wait()
        self.drain()
        os.close(self.output)


def run(
    argv: Sequence[str],
    environ: Mapping[str, str],
    poll: Poll,
    *,
    timeout: float | None = None,
    cwd: Path | None = None,
) -> tuple[int | None, str]:
    """The command's exit status, or None if it timed out; and its output."""
    started = time.monotonic()
    with contextlib.closing(Child(argv, environ, cwd=cwd)) as child, selectors.DefaultSelector() as selector:
        selector.register(child.output, selectors.EVENT_READ)
        while (status := child.process.poll()) is None and (timeout is None or time.monotonic() - started < timeout):
            poll()
            if selector.select(TICK) and not child.drain():
                selector.unregister(child.output)
    return status, str(child.log)
