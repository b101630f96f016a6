"""Tell the user how a search is going."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from .._support.text import count

if TYPE_CHECKING:
    from .._support.progress_bar import ProgressBar


@dataclass(frozen=True)
class Attempt:
    """One call of the backend, on a program of `ops` ops. A `kept` one became the best so far.

    `kind` is "repeat" where a program was asked about again, be it the culprit or its control, and "reproducer" for the
    run of `repro.py`. A "stand-in" is the culprit on other values than the user's. A "watch" fetches every value, and
    its stage "ok" says only that the program ran. `at` is the search's own time, in seconds, when the call ended. One
    that is `resumed` was made by an earlier search, and read from its checkpoint.
    """

    ops: int
    stage: str
    message: str
    seconds: float
    kind: Literal["candidate", "repeat", "reproducer", "stand-in", "watch"] = "candidate"
    kept: bool = False
    at: float = 0.0
    resumed: bool = False


@dataclass(frozen=True)
class Progress:
    """`str()` of it is one line. `final` marks a finding, which is worth keeping on the screen.

    `attempts` counts all calls of the backend so far, and `repeats` those of them that tried no new program.
    """

    text: str
    attempts: int
    seconds: float
    final: bool = False
    repeats: int = 0

    def __str__(self) -> str:
        calls = count(self.attempts - self.repeats, "attempt")
        repeats = f" and {count(self.repeats, 'repeat')}" if self.repeats else ""
        return f"{self.text} [{calls}{repeats}, {self.seconds:.0f} s]"


class Printer:
    """Shows progress on a bar, and prints each finding in its place."""

    def __init__(self) -> None:
        self._bar: ProgressBar | None = None
        self._last = Progress("", 0, 0.0)

    def __call__(self, progress: Progress) -> None:
        from .._support.progress_bar import ProgressBar, say

        line = f"irrun: {progress}"
        if progress.final:
            if self._bar is not None:
                self._bar.close()
            self._bar = None
            say(line)
        else:
            if self._bar is None:
                self._bar = ProgressBar()
            self._bar.show(line)
            if self._bar.disable and progress.text != self._last.text:  # A log gets a line for each change of news.
                say(line)
        self._last = progress

    def is_due(self, seconds: float) -> bool:
        """Whether the clock is behind."""
        return self._bar is not None and seconds >= self._last.seconds + 1

    def tick(self, progress: Progress) -> None:
        """Move the clock on. One compile can take minutes, and a clock that stands still looks like a hang."""
        if self.is_due(progress.seconds) and progress.text == self._last.text:
            self(progress)
