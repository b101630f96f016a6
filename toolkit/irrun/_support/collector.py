"""Keep Python's cycle collector from going through a notebook's millions of old objects again and again."""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Iterator

_NEVER = 1 << 30


@contextlib.contextmanager
def collecting_new_objects_only(every: int = 10_000) -> Iterator[None]:
    """In the block, only what was made since the last collection is searched, at `every` so many objects.

    The setting is the whole process's, so a background thread leaves it alone.
    """
    thresholds, is_ours = gc.get_threshold(), threading.current_thread() is threading.main_thread()
    try:
        if is_ours and thresholds[0]:
            gc.set_threshold(every, _NEVER, _NEVER)
        yield
    finally:
        if is_ours:
            gc.set_threshold(*thresholds)


def collect_since_block() -> None:
    """Free the cycles among all that was made in the block above. Call it while still in there."""
    gc.collect(1 if gc.get_threshold()[1] == _NEVER else 2)
