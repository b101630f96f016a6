"""Make several calls at once, where each mostly waits for another process."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from .cancel import Token, carried, checkpoint

T = TypeVar("T")
Start = Callable[[Callable[[], Any]], Future[Any]]

_WORTH_A_WORKER = 0.8  # Seconds. A compiler's first use in another worker takes about half that.


@contextlib.contextmanager
def on_threads(width: int) -> Iterator[Start]:
    """Gives a function that starts a task on one of `width` threads. Those not done at the block's end are ended."""
    token = Token()

    def run(task: Callable[[], T]) -> T:
        with token.active():
            checkpoint()
            return task()

    with ThreadPoolExecutor(width) as threads:
        try:
            yield lambda task: threads.submit(carried(run), task)
        finally:
            token.cancel()


def in_parallel(tasks: Sequence[Callable[[], T]], width: int) -> list[T]:
    """Their results, with `width` of them under way at a time. The first, in order, to raise ends the others."""
    if min(len(tasks), width) <= 1:
        return [task() for task in tasks]

    with on_threads(width) as start:
        return [each.result() for each in list(map(start, tasks))]


class Repeater:
    """Makes a call again and again: `least` at a time, and `most` once the calls are seen to take long enough."""

    def __init__(self, least: int = 1, most: int = 1) -> None:
        self._width, self.most = least, max(least, most)

    def repeat(self, task: Callable[[], T], times: int) -> list[T]:
        if self._width == self.most:
            return in_parallel([task] * times, self._width)
        started, first = time.monotonic(), task()
        if (time.monotonic() - started) * (times - 1) > _WORTH_A_WORKER:
            self._width = self.most
        return [first, *in_parallel([task] * (times - 1), self._width)]
