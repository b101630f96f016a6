"""A failure as a value."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .._engine.evaluator import Check
from .._judge.reference import Wrong

UNKNOWN = "unknown"
FAILED_CHECK = "mismatch | check"  # The fingerprint where one of a program's own checks fails.


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """What a backend made of a program.

    `stage` is "ok"; "unknown", if some result could not be judged; or a failure: "convert", "compile", "load", "run",
    "crash", "timeout" or "mismatch". It is true only when it is `ok`, and `covered` says what was tried. `log` holds
    what the worker printed, native code included. Two outcomes with equal `fingerprint`s are the same failure.
    """

    stage: str
    message: str = ""
    fingerprint: str = "ok"
    log: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)
    inputs_generated: bool = False
    covered: tuple[str, ...] = ()
    _wrong: tuple[Wrong, ...] = ()
    _cause: Mapping[str, Any] | None = None  # The innermost exception.
    _status: int | None = None  # How the worker ended, in a crash.
    _clues: tuple[str, ...] = ()  # The names of nodes that the failure has been traced back to.
    _right: frozenset[str] = frozenset()  # The names of the results that were compared and found right.
    _unjudged: Mapping[int, Any] = field(default_factory=dict)  # By position, those that the engine lacks.
    _note: str = ""  # Ends the message.

    @property
    def ok(self) -> bool:
        return self.stage == "ok"

    def __bool__(self) -> bool:
        return self.ok

    def assert_ok(self) -> None:
        """Raise `AssertionError`, with the stage and the message, unless `ok`."""
        __tracebackhide__ = True
        if not self.ok:
            raise AssertionError(f"stage {self.stage}: {self.message.strip()}")

    @property
    def _failed(self) -> bool:
        """Whether the compiler is at fault. What is not `ok` may also be unknown."""
        return self.stage not in ("ok", UNKNOWN)

    def _clears(self, failure: Outcome) -> bool:
        """Whether this shows `failure` to be gone. Only a wrong result takes a judged one to show that."""
        if self.stage != UNKNOWN or failure.stage != "mismatch":
            return not self._failed
        return bool(failure._wrong) and all(each.value.name in self._right for each in failure._wrong)

    def _led_by(self, first: Wrong) -> Outcome:
        """A mismatch is named after the first of its wrong results."""
        wrong = (first, *(each for each in self._wrong if each is not first))
        led = replace(self, message="\n".join(map(str, wrong[:20])), fingerprint=first.fingerprint, _wrong=wrong)
        return led._noting(self._note)

    def _noting(self, note: str) -> Outcome:
        return replace(self, message=f"{self.message.rstrip()}\n{note}", _note=note) if note else self

    def _headline(self) -> str:
        first = self.message.strip().partition("\n")[0]
        return first if len(first) <= 400 else first[:400] + "..."

    def __repr__(self) -> str:
        note = " (on generated inputs)" if self.inputs_generated else ""
        return f"<Outcome {self.stage}{note}: {self._headline()}>"

    def _repr_html_(self) -> str:
        note = " on generated inputs" if self.inputs_generated else ""
        rest = f"{self.message}\n\n{self.log}".strip()
        details = f"<details><summary>Whole message and log</summary><pre>{html.escape(rest)}</pre></details>"
        return (
            f"<p>Stage <b>{self.stage}</b>{note}</p>"
            f'<pre style="white-space: pre-wrap">{html.escape(self._headline())}</pre>{"" if self.ok else details}'
            + f"<p>Covered: {html.escape('; '.join(self.covered))}.</p>"
            * bool(self.covered)
        )


def failure_of(checks: Sequence[Check]) -> Outcome:
    return Outcome("mismatch", "\n".join(f"{each.node.op}: {each.message}" for each in checks), FAILED_CHECK)


def unknown(message: str, log: str = "") -> Outcome:
    """The outcome where nothing was seen to fail, but something could not be judged."""
    return Outcome(UNKNOWN, message, UNKNOWN, log)
