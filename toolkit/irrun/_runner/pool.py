"""The processes that are kept warm between calls: idle workers, and the launchers that they are forked from."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from .._support import quota as _quota
from .launcher import Launcher
from .worker import Worker

_MOST_WORKERS = max(1, min(4, _quota.memory() >> 31))  # One for each 2 GiB.
_IDLE_SECONDS = 900

T = TypeVar("T", Worker, Launcher)


class Pool(Generic[T]):
    """Processes, by what they were started for. Those unused for longest make way, and none waits for ever."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.forget()

    def forget(self) -> None:
        """Let go of them all, and end none."""
        self._idle: dict[T, tuple[Hashable, threading.Timer]] = {}
        self._lock = threading.RLock()

    def take(self, key: Hashable) -> T | None:
        with self._lock:
            for process in [process for process, (its, _) in self._idle.items() if its == key]:
                self._idle.pop(process)[1].cancel()
                if process.alive:
                    return process
                process.close()
        return None

    def put(self, key: Hashable, process: T) -> None:
        timer = threading.Timer(_IDLE_SECONDS, self._retire, (process,))
        timer.daemon = True
        with self._lock:
            self._idle[process] = key, timer
            timer.start()
            for oldest in list(self._idle)[: -self._most]:
                self._retire(oldest)

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """The one that is there, or else a new one. It stays in the pool."""
        with self._lock:
            self.put(key, process := self.take(key) or make())
            return process

    def peek(self, key: Hashable) -> T | None:
        with self._lock:
            return next((process for process, (its, _) in self._idle.items() if its == key), None)

    def clear(self, is_wanted: Callable[[Any], bool] = lambda key: True) -> None:
        """End those whose key is wanted."""
        with self._lock:
            for process in [process for process, (key, _) in self._idle.items() if is_wanted(key)]:
                self._retire(process)

    def _retire(self, process: T) -> None:
        with self._lock:
            if process in self._idle:
                self._idle.pop(process)[1].cancel()
                process.close()


WORKERS: Pool[Worker] = Pool(_MOST_WORKERS)
LAUNCHERS: Pool[Launcher] = Pool(2 * _MOST_WORKERS)  # A search has two.


def clear() -> None:
    """End every process that is being kept warm."""
    WORKERS.clear()
    LAUNCHERS.clear()


if hasattr(os, "register_at_fork"):  # A fork's parent still owns the processes.
    os.register_at_fork(after_in_child=WORKERS.forget)
    os.register_at_fork(after_in_child=LAUNCHERS.forget)
