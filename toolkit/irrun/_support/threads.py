"""Make several calls at once, where each mostly waits for another process."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from .cancel import Token, carried, checkpoint

T = TypeVar("T")

_WORTH_A_WORKER = 0.8  # Seconds. A compiler's first use in another worker takes about half that.


def in_parallel(tasks: Sequence[Callable[[], T]], width: int) -> list[T]:
    """Their results, with `width` of them under way at a time. The first, in order, to raise ends the others."""
    if min(len(tasks), width) <= 1:
        return [task() for task in tasks]

    def run(task: Callable[[], T]) -> T:
        checkpoint()
        return task()

    with Token().active() as token, ThreadPoolExecutor(width) as threads:
        try:
            return list(threads.map(carried(run), tasks))
        except BaseException:
            token.cancel()
            raise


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
