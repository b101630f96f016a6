"""Tell the machine's faults from the compiler's: retry what was killed from outside, and report a full disk."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from collections import Counter
from collections.abc import Callable

from .._support.errors import IrrunError
from .._support.files import NoRoom
from .._support.guarded import KILLED
from .._support.scratch import LEAST_ROOM, require_room
from .process import TRIES
from .worker import SETUP, Reply

_MOST_TRIES = 2 * TRIES
# How Python, GCC, Clang and IREE say that a process which they started was killed.
_CHILD_KILLED = re.compile(
    r"died with <Signals\.SIG(?:KILL|TERM|INT|HUP)|returned non-zero exit status (?:137|143)\b"
    r"|(?:Killed|Terminated) signal terminated program|terminated with signal (?:9|15) "
    r"|unable to execute command: (?:Killed|Terminated)|Linking failed.*exit code (?:9|15|35072|36608)\b"
)
_FULL = re.compile(
    r"^.*(?:No space left on device|Disk quota exceeded|[:\]] File too large|File size limit exceeded|SIGXFSZ"
    r"|No usable temporary directory).*",
    re.MULTILINE,
)
_TORN_LIBRARY = re.compile(r"ImportError: (/.+/\w\w/\w{40,}(?:\.\w+)?\.so): (?:file too short|invalid ELF header)")


def request_with_retries(ask: Callable[[bool], Reply], name: str) -> Reply:
    """The first reply that no fault of the machine accounts for. `ask` is told whether it is a repeat."""
    failures: Counter[str] = Counter()
    while failures.total() < _MOST_TRIES:
        reply = ask(bool(failures))
        status, said = _ending(reply)
        # A worker that died while it was idle, of whatever cause, has not even begun on the request.
        was_dead = reply.was_warm and reply.stage == "start" and status is not None
        if not (was_dead or _was_killed(status, said) or _removed_torn_library(said)):
            return reply
        failures[reply.stage] += 1
        if failures[reply.stage] == TRIES and reply.stage not in SETUP:
            return reply
    raise IrrunError(f"The worker for {name} was killed {_MOST_TRIES} times in a row. The system may be out of memory.")


def run_with_retries(run: Callable[[], tuple[int | None, str]], name: str) -> tuple[int | None, str]:
    """As `request_with_retries`, for the exit status and output of a script that uses a compiler."""
    for _ in range(TRIES):
        status, output = run()
        if status == 0:
            return status, output
        refuse_signs_of_full_disk(status, output, name)
        if not (_was_killed(status, output) or _removed_torn_library(output)):
            break
    return status, output


def refuse_full_disk(reply: Reply, name: str, makes_files: bool) -> None:
    """Call it while the request's files are still there."""
    header, (status, said) = reply.header or {}, _ending(reply)
    if header and "errors" not in header:
        return
    refuse_signs_of_full_disk(status, f"{said}\n{reply.log}", name)
    if header.get("room") is not None and header["room"] < LEAST_ROOM:
        raise _no_room(name, "No space left on device")
    if makes_files or "tool" in header or status == -signal.SIGBUS:  # The last is for a write to a mapped file.
        require_room()


def refuse_signs_of_full_disk(status: int | None, said: str, name: str) -> None:
    if (found := _FULL.search(said)) or status == -signal.SIGXFSZ:
        raise _no_room(name, found[0].strip()[-2000:] if found else "File size limit exceeded")


def _no_room(name: str, sign: str) -> NoRoom:
    place = os.environ.get("TMPDIR", "/tmp")
    return NoRoom(f"The disk is full: {name} cannot write its files. Temporary ones go to {place} (TMPDIR).\n{sign}")


def _ending(reply: Reply) -> tuple[int | None, str]:
    """The exit status of the worker or its tool, and the words of a failure."""
    if reply.header is None:
        return reply.status, ""
    said = [f"{error['types'][0]}: {error['message']}" for error in reply.header.get("errors", ())]
    return reply.header.get("status"), "\n".join([*said, reply.log * ("tool" in reply.header)])


def _was_killed(status: int | None, said: str) -> bool:
    """Whether a process that failed, or one that it ran, was ended from outside."""
    return status in KILLED or _CHILD_KILLED.search(said) is not None


def _removed_torn_library(said: str) -> bool:
    """Inductor links straight into its cache. What a killed linker left there would fail every later compile."""
    if found := _TORN_LIBRARY.search(said):
        with contextlib.suppress(OSError):
            os.unlink(found[1])
            return True
    return False
