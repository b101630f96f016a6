"""Child processes that cannot outlive this one, however it ends."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import _guest

GUEST = Path(_guest.__file__).parent
# The exit statuses of a process that a user, a scheduler or the system's out-of-memory killer ended.
KILLED = {-getattr(signal, name) for name in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP") if hasattr(signal, name)}
_lifelines: set[int] = set()


class Guarded:
    """`process` and all that it starts are killed on `close`, once nothing refers to this, and when we die.

    `options` are those of `Popen`. Windows has no process groups, and gets a plain child.
    """

    def __init__(self, argv: Sequence[str], fds: Sequence[int] = (), **options: Any) -> None:
        lifeline = None
        with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
            if os.name == "posix":
                theirs, lifeline = new_lifeline()
                always.callback(os.close, theirs)
                on_failure.callback(cut_lifeline, lifeline)
                argv = [sys.executable, "-I", "-S", str(GUEST / "guard.py"), str(theirs), *argv]
                options.update(pass_fds=(theirs, *fds), start_new_session=True)
            self.process: subprocess.Popen[bytes] = subprocess.Popen(argv, **options)
            on_failure.pop_all()
        self.close: weakref.finalize[Any, Any] = weakref.finalize(self, _end, self.process, lifeline, os.getpid())

    @property
    def pid(self) -> int:
        return self.process.pid

    def poll(self) -> int | None:
        return self.process.poll()


def _end(process: subprocess.Popen[bytes], lifeline: int | None, owner: int) -> None:
    if os.getpid() != owner:  # A fork's parent still needs it.
        return
    if lifeline is not None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        cut_lifeline(lifeline)
    with contextlib.suppress(OSError), process:  # Leaving closes its pipes.
        process.kill()
    process.wait()


def new_lifeline() -> tuple[int, int]:
    """A pipe that closes when this process ends: the end to watch, and ours."""
    theirs, lifeline = os.pipe()
    _lifelines.add(lifeline)
    return theirs, lifeline


def cut_lifeline(lifeline: int) -> None:
    _lifelines.discard(lifeline)
    os.close(lifeline)


def _let_go() -> None:
    """A fork, such as a data loader's, may outlive us, and must not keep our children alive."""
    for lifeline in list(_lifelines):
        cut_lifeline(lifeline)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)
