"""Keep torch's diagnostics off the screen: when export fails, it prints the whole graph and logs the traceback."""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from .settings import keeping_settings

# Tracing patches `nn.Module` and sets modes for the whole process, and `triage` reads its cases on several threads.
_TRACING = threading.RLock()


class _Held:
    """Stands in for stderr. Once released it passes writes on, since a logger made meanwhile keeps hold of it."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.held: list[str] | None = []

    def write(self, text: str) -> int:
        if self.held is None:
            return self.stream.write(text)
        self.held.append(text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Trace in this block, which keeps the process's settings and drops torch's log records and warnings.

    What else goes to stderr is shown afterwards, unless the block fails.
    """

    def drop(_: logging.LogRecord) -> bool:
        return False

    loggers = [each for name, each in list(logging.root.manager.loggerDict.items()) if name.split(".")[0] == "torch"]
    handlers = {handler for logger in loggers for handler in getattr(logger, "handlers", ())}
    stderr = _Held(sys.stderr)
    with _TRACING, keeping_settings(), contextlib.ExitStack() as stack:
        for handler in handlers:
            handler.addFilter(drop)
            stack.callback(handler.removeFilter, drop)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"torch\b|copyreg|contextlib")
        stack.enter_context(contextlib.redirect_stderr(stderr))
        try:
            yield
        finally:
            held, stderr.held = stderr.held, None
    if held:
        stderr.write("".join(held))
