"""A runner whose workers are started by the processes of an executor."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from .._engine.store import Store
from .._support.cancel import Token, checkpoint
from .._support.errors import IrrunError, summarize
from .._support.files import replacing
from .._support.scratch import scratch_folder
from .environments import find_python
from .process import TICK
from .runner import Job, Runner, Setup
from .worker import Reply

_MOST_AT_ONCE = 8  # Bisection gains only the logarithm of it.
_NO_LIMIT = 2**62

T = TypeVar("T")

_CALLS: dict[str, Token] = {}  # Those under way. Only an executor's threads in this process can see them cancelled.


def width_of(executor: Any) -> int:
    """How many candidates to give it at once."""
    nthreads = getattr(getattr(executor, "_client", executor), "nthreads", None)
    try:
        count = sum(nthreads().values()) if nthreads else getattr(executor, "_max_workers", 1)
    except Exception as error:
        raise _gave_up(error) from error
    return max(1, min(count, _MOST_AT_ONCE))


class ExecutorRunner(Runner):
    """The compiler need be installed only where the executor runs. Each call takes its tensors along."""

    def __init__(self, setup: Setup, token: Token, executor: Any) -> None:
        super().__init__(setup, token)
        self._executor = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor

    @cached_property
    def python(self) -> str:
        return self._submit(_python)

    def send(self, job: Job, packed: Mapping[str, Any], blobs: Mapping[str, Any], fresh: bool, store: Store) -> Reply:
        blobs = {digest: bytes(blob) if isinstance(blob, memoryview) else blob for digest, blob in blobs.items()}
        reply = self._submit(_send, job, packed, blobs, fresh)
        reply.runs = list(map(store.put, reply.runs))
        return reply

    def run_script(self, script: Path, timeout: float | None) -> tuple[int | None, str]:
        files = {each.name: each.read_bytes() for each in script.parent.iterdir()}
        return self._submit(_run_script, files, script.name, timeout)

    def inventory(self, only: Collection[str] | None, argv: Sequence[str]) -> tuple[Any, ...]:
        return self._submit(Runner.inventory, only, argv)

    def _submit(self, task: Callable[..., T], *args: Any) -> T:
        name, call = uuid.uuid4().hex, Token()
        _CALLS[name] = call
        try:
            future: Future[T] = self._executor.submit(_perform, self.setup, name, task, *args)
        except Exception as error:  # Each kind of executor has its own exception for having been shut down.
            del _CALLS[name]
            raise _gave_up(error) from error
        future.add_done_callback(lambda _: _CALLS.pop(name))
        try:
            with self.token.active():
                while not future.done():
                    checkpoint()
                    wait([future], TICK)
        except BaseException:
            call.cancel()
            future.cancel()
            raise
        try:
            return future.result()
        except IrrunError:
            raise
        except Exception as error:
            raise _gave_up(error) from error


def _gave_up(error: BaseException) -> IrrunError:
    return IrrunError(f"The executor gave up ({summarize(error)}). With checkpoint=, a search can be resumed.")


def _perform(setup: Setup, name: str, task: Callable[..., T], *args: Any) -> T:
    """Do a task with a runner of this machine. It and the tasks below run wherever the executor puts them."""
    if setup.python:
        find_python(setup.python)
    runner = Runner(setup, _CALLS.get(name) or Token())
    try:
        return task(runner, *args)
    finally:
        runner.release()


def _python(runner: Runner) -> str:
    return runner.python


def _send(runner: Runner, job: Job, packed: Mapping[str, Any], blobs: Mapping[str, Any], fresh: bool) -> Reply:
    return runner.send(job, packed, blobs, fresh, Store(_NO_LIMIT))


def _run_script(runner: Runner, files: Mapping[str, bytes], name: str, timeout: float | None) -> Any:
    with scratch_folder() as folder:
        for each, content in files.items():
            with replacing(folder / each) as file:
                file.write(content)
        return runner.run_script(folder / name, timeout)
