"""The workers of one session: taken warm where possible, and replaced when a mishap ends one."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from .._guest.wire import encode_path
from .._support.scratch import scratch_folder
from . import mishaps
from .worker import POOL, Reply, Worker


class Crew:
    """Each call gets a worker to itself. Idle ones are shared with the crews of the same `key`."""

    def __init__(self, name: str, python: str, environ: Mapping[str, str], key: Hashable) -> None:
        self._name, self._python, self._environ, self._key = name, python, environ, key
        self._idle: list[Worker] = []
        self._lock = threading.Lock()

    def ask(self, request: Mapping[str, Any], *details: Any, fresh: bool, on_retry: Callable[[], object]) -> Reply:
        """`details` are the other arguments of `Worker.request`. A `fresh` worker has compiled nothing yet."""
        # Only where the steps make files: other compilers keep their caches in the temporary folder.
        makes_files = any("tempfile." in code for _, code in request["steps"])

        def once(again: bool) -> Reply:
            if again:
                on_retry()
            with scratch_folder() if makes_files else contextlib.nullcontext() as folder:
                worker = (not (fresh or again) and self._warm()) or Worker(self._python, self._environ)
                places = {"cwd": encode_path(request["cwd"]), "scratch": folder and encode_path(folder)}
                reply = worker.request({**request, **places}, *details)
                mishaps.refuse_full_disk(reply, self._name, makes_files)
            if fresh and self._idle:  # Or each confirmation would leave one more worker in memory.
                worker.close()
            elif worker.alive:
                with self._lock:
                    self._idle.append(worker)
            return reply

        return mishaps.steady(once, self._name)

    def release(self) -> None:
        with self._lock:
            while self._idle:
                POOL.put(self._key, self._idle.pop())

    def kill(self) -> None:
        self.release()
        POOL.clear(self._key)

    def _warm(self) -> Worker | None:
        with self._lock:
            while self._idle:
                if (worker := self._idle.pop()).alive:
                    return worker
                worker.close()
        return POOL.take(self._key)
