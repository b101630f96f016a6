"""Background work: named queues, each with a thread for as long as it has something to do."""

from __future__ import annotations

import atexit
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError, Future
from typing import Any

from irrun._frontend import Cancelled, Token

_Job = tuple[Hashable, Callable[[], Any], Future[Any]]
_ALL: weakref.WeakSet[Lanes] = weakref.WeakSet()
_LAST_SECONDS = 10


class Lanes(ABC):
    """The jobs of one lane run in order. The threads are daemons, so that none holds up the end of a script."""

    def __init__(self) -> None:
        self._queues: dict[str, list[_Job]] = {}
        self._threads: dict[str, threading.Thread] = {}
        self._tokens: dict[str, Token] = {}  # Of the jobs that are running.
        self._changed = threading.Condition()
        self._closed = False
        _ALL.add(self)

    @abstractmethod
    def report(self, error: Exception) -> None:
        """Tell of a job's exception."""

    def submit(self, lane: str, job: Callable[[], Any], *, key: Hashable = None) -> Future[Any]:
        """Run `job` after the lane's earlier jobs, in place of any that is waiting with the same `key`."""
        future: Future[Any] = Future()
        with self._changed:
            if self._closed:
                future.cancel()
                return future
            queue = self._queues.setdefault(lane, [])
            dropped = [each for each in queue if key is not None and each[0] == key]
            queue[:] = [*(each for each in queue if each not in dropped), (key, job, future)]
            if lane not in self._threads:
                self._threads[lane] = threading.Thread(target=self._run, args=[lane], name=f"irrun {lane}", daemon=True)
                self._threads[lane].start()
        for _, _, each in dropped:
            each.cancel()
        return future

    def wait(self, lane: str | None = None, seconds: float | None = None) -> bool:
        """Whether the lane, or every lane, came to rest in time. A job does not wait for its own lane."""
        me = threading.current_thread()

        def at_rest() -> bool:
            return all(thread is me or lane not in (None, name) for name, thread in self._threads.items())

        with self._changed:
            return self._changed.wait_for(at_rest, seconds)

    def cancel(self, lane: str) -> None:
        """Drop the lane's waiting jobs, and have the running one end at its next checkpoint."""
        with self._changed:
            dropped = self._queues.pop(lane, [])
            if lane in self._tokens:
                self._tokens[lane].cancel()
        for _, _, future in dropped:
            future.cancel()

    def close_lanes(self) -> None:
        with self._changed:
            self._closed, lanes = True, list(self._threads)
        for lane in lanes:
            self.cancel(lane)

    def _run(self, lane: str) -> None:
        while self._run_next(lane):
            pass

    def _run_next(self, lane: str) -> bool:
        with self._changed:
            if not self._queues.get(lane):
                del self._threads[lane]
                self._changed.notify_all()
                return False
            _, job, future = self._queues[lane].pop(0)
            token = self._tokens[lane] = Token(background=True)
        if future.set_running_or_notify_cancel():
            try:
                with token.active():
                    result = job()
                future.set_result(result)
            except Cancelled:
                future.set_exception(CancelledError())
            except BaseException as error:  # Nobody is there to catch it on this thread, and the lane must go on.
                self.report(error if isinstance(error, Exception) else RuntimeError(repr(error)))
                future.set_exception(error)
        return True


@atexit.register
def _end_all() -> None:
    """End all background work: a thread that is inside torch when Python ends aborts the process."""
    every = list(_ALL)
    for lanes in every:
        lanes.close_lanes()
    for lanes in every:
        lanes.wait(seconds=_LAST_SECONDS)
