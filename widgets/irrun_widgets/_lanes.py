"""Background work: named queues, each with a thread for as long as it has something to do."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any

_Job = tuple[Hashable, Callable[[], Any], Future[Any]]


class Lanes:
    """The jobs of one lane run in order. The threads are daemons, so that none holds up the end of a script."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error = on_error
        self._queues: dict[str, list[_Job]] = {}
        self._threads: dict[str, threading.Thread] = {}
        self._changed = threading.Condition()
        self._closed = False

    def submit(self, lane: str, job: Callable[[], Any], key: Hashable = None) -> Future[Any]:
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

    def close(self) -> None:
        with self._changed:
            self._closed = True
            dropped = [each for queue in self._queues.values() for each in queue]
            self._queues.clear()
        for _, _, future in dropped:
            future.cancel()

    def _run(self, lane: str) -> None:
        while True:
            with self._changed:
                if not self._queues.get(lane):
                    del self._threads[lane]
                    self._changed.notify_all()
                    return
                _, job, future = self._queues[lane].pop(0)
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except Exception as error:  # Nobody is there to catch it on this thread.
                    self._on_error(error)
                    future.set_exception(error)
