"""A line of progress by tqdm: a widget in a notebook, a line in a terminal, and disabled where stderr is a file."""

from __future__ import annotations

import sys
import threading
from typing import Any

from tqdm.auto import tqdm

from .text import printable

_IS_WIDGET = any(base.__name__ == "tqdm_notebook" for base in tqdm.__mro__)


class ProgressBar(tqdm):
    """Once it is closed it leaves nothing behind, not even in a saved notebook."""

    monitor_interval = 0  # No thread.
    _lock = threading.RLock()  # tqdm's own is of `multiprocessing`, and making that fixes the user's start method.
    _output: Any = None

    def __init__(self) -> None:
        # tqdm would display its widget for good, which a notebook without its kernel shows as an error.
        options = {"display": False} if _IS_WIDGET else {"dynamic_ncols": True}
        super().__init__(bar_format="{desc}", leave=False, disable=None, **options)
        if _IS_WIDGET:
            from IPython.display import display

            self._output = display({}, raw=True, display_id=True)
            self._output.update(self.container)

    def show(self, line: str) -> None:
        self.set_description_str(printable(line))

    def close(self) -> None:
        output, self._output = self._output, None
        if output is not None:
            output.update({}, raw=True)
        super().close()


def say(line: str) -> None:
    """Print a line that stays."""
    print(line, file=sys.stdout if _IS_WIDGET else sys.stderr, flush=True)  # A notebook paints stderr red.
