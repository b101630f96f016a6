"""End a long job from another thread, at a point where that is safe: between two ops, or while a worker is awaited."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_ACTIVE: contextvars.ContextVar[tuple[Token, ...]] = contextvars.ContextVar("tokens", default=())


class Cancelled(BaseException):
    """Raised in a job whose `token` was cancelled. Its text is the reason.

    It is no `Exception`, which would be taken for a failure of the op or the compiler at hand.
    """

    def __init__(self, reason: str = "Stopped", token: Token | None = None) -> None:
        super().__init__(reason)
        self.token = token

    def __reduce__(self) -> tuple[Any, ...]:
        return Cancelled, self.args  # A token means nothing in another process.


class Token:
    """Lets any thread end a job.

    `on_check` is called at each check, on the job's thread: it may show progress, or cancel once a budget is spent.
    A `background` job runs beside the user's own code, and so must leave torch's global state alone.
    """

    def __init__(self, on_check: Callable[[], object] | None = None, *, background: bool = False) -> None:
        self.reason: str | None = None
        self.background = background
        self._on_check = on_check

    @property
    def cancelled(self) -> bool:
        return self.reason is not None

    def cancel(self, reason: str = "Stopped") -> None:
        """The first reason stands."""
        if self.reason is None:
            self.reason = reason

    def check(self) -> None:
        """Raise `Cancelled` if it was."""
        if self._on_check is not None:
            self._on_check()
        if self.reason is not None:
            raise Cancelled(self.reason, self)

    @contextlib.contextmanager
    def active(self) -> Iterator[Token]:
        """Have `checkpoint` on this thread check it, besides those that are active already. Do not `yield` in it."""
        outer = _ACTIVE.set(tuple(dict.fromkeys((*_ACTIVE.get(), self))))
        try:
            yield self
        finally:
            _ACTIVE.reset(outer)


def checkpoint() -> None:
    """Raise `Cancelled` if an active token was. The evaluator calls it between ops, and whatever waits does too."""
    for token in _ACTIVE.get():
        token.check()


def in_background() -> bool:
    return any(token.background for token in _ACTIVE.get())


def carried(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, to be called on other threads under the tokens that are active here."""
    context = contextvars.copy_context()
    return lambda *args, **kwargs: context.copy().run(function, *args, **kwargs)
