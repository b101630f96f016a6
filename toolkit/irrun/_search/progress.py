"""Telling the user how a search is going."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Literal, TextIO

from .._support.text import count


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
    """One line that rewrites itself in a notebook or terminal. A log file gets a line for each change of news."""

    def __init__(self) -> None:
        self._width = 0
        self._last = ""
        self._seconds = 0.0

    def tick(self, progress: Progress) -> None:
        """One compile of a real model can take minutes, and a clock that stands still looks like a hang."""
        if self._width and progress.text == self._last and progress.seconds >= self._seconds + 1:
            self(progress)

    def __call__(self, progress: Progress) -> None:
        in_notebook = type(sys.stdout).__module__.startswith(("ipykernel", "google.colab"))
        stream: TextIO = sys.stdout if in_notebook else sys.stderr  # A notebook paints stderr red.
        line = f"irrun: {progress}"
        if in_notebook or stream.isatty():
            stream.write("\r" * bool(self._width) + line.ljust(self._width) + "\n" * progress.final)
            self._width = 0 if progress.final else max(self._width, len(line))
        elif progress.text != self._last:
            stream.write(line + "\n")
        self._last, self._seconds = progress.text, progress.seconds
        stream.flush()
