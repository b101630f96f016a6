"""A session whose workers are started by the processes of an executor. Programs are cut and judged here."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Future, wait
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from .._compilers.backend import Backend
from .._engine.store import Store
from .._graph.program import Program
from .._support.errors import IrrunError, summarize
from .._support.files import replacing
from .._support.scratch import scratch_folder
from .plan import Plan
from .process import TICK
from .session import Session, working_folder
from .worker import Reply

_MOST_AT_ONCE = 8  # Bisection gains only the logarithm of it.
_NO_LIMIT = 2**62

T = TypeVar("T")

# The calls that nobody waits for any more. Only an executor's threads in this process can see it.
_ABANDONED: set[str] = set()


def width_of(executor: Any) -> int:
    """How many candidates to give it at once."""
    nthreads = getattr(getattr(executor, "_client", executor), "nthreads", None)
    try:
        count = sum(nthreads().values()) if nthreads else getattr(executor, "_max_workers", 1)
    except Exception as error:
        raise _gave_up(error) from error
    return max(1, min(count, _MOST_AT_ONCE))


class RemoteSession(Session):
    """The compiler need be installed only where the executor runs. Each call takes its tensors along."""

    def __init__(self, backend: Backend, original: Program, poll: Any, executor: Any, *, runs: bool = True) -> None:
        super().__init__(backend, original, poll, runs=runs)
        self._executor = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
        self._plan, self._format = Plan.of(backend), original.format
        self._function = self._plan.shipped  # Two pickles of one function may differ.

    @cached_property
    def python(self) -> str:
        return self._submit(_python)

    def installation(self, format: str) -> str:
        return self._submit(_installation, self._plan, format)

    def run_script(self, script: Path, timeout: float | None) -> tuple[int | None, str]:
        files = {each.name: each.read_bytes() for each in script.parent.iterdir()}
        return self._submit(_run_script, files, script.name, timeout)

    def _exchange(self, request: dict[str, Any], blobs: dict[str, Any], fresh: bool, store: Store) -> Reply:
        blobs = {digest: bytes(blob) if isinstance(blob, memoryview) else blob for digest, blob in blobs.items()}
        reply = self._submit(_exchange, request, blobs, fresh)
        reply.runs = list(map(store.put, reply.runs))
        return reply

    def _submit(self, job: Callable[..., T], *args: Any) -> T:
        token = uuid.uuid4().hex
        try:
            future: Future[T] = self._executor.submit(_perform, self._plan, self._format, token, job, *args)
        except Exception as error:  # Each kind of executor has its own exception for having been shut down.
            raise _gave_up(error) from error
        try:
            while not future.done():
                self.poll()
                wait([future], TICK)
        except BaseException:
            if not future.cancel():
                _ABANDONED.add(token)
                future.add_done_callback(lambda _: _ABANDONED.discard(token))
            raise
        try:
            return future.result()
        except IrrunError:
            raise
        except Exception as error:
            raise _gave_up(error) from error


def _gave_up(error: BaseException) -> IrrunError:
    return IrrunError(f"The executor gave up ({summarize(error)}). With checkpoint=, a search can be resumed.")


def _perform(plan: Plan, format: str, token: str, job: Callable[..., T], *args: Any) -> T:
    """This and the jobs below run wherever the executor puts them."""

    def poll() -> None:
        if token in _ABANDONED:
            raise CancelledError

    with Session(plan.backend(format), None, poll) as session:
        session._function = plan.function()
        return job(session, *args)


def _python(session: Session) -> str:
    return session.python


def _installation(session: Session, plan: Plan, format: str) -> str:
    return plan.setup(format, session.poll)


def _exchange(session: Session, request: Mapping[str, Any], blobs: dict[str, Any], fresh: bool) -> Reply:
    cwd = request["cwd"] if os.path.isdir(request["cwd"]) else working_folder()
    here = {**request, "cwd": cwd, "callable": session._function and session._function[0]}
    return session._exchange(here, blobs, fresh, Store(_NO_LIMIT))


def _run_script(session: Session, files: Mapping[str, bytes], name: str, timeout: float | None) -> Any:
    with scratch_folder() as folder:
        for each, content in files.items():
            with replacing(folder / each) as file:
                file.write(content)
        return session.run_script(folder / name, timeout)
