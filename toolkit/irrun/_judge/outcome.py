"""What a backend made of a program: the public `Outcome`, and the functions by which irrun itself asks about one."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .._engine.evaluator import Check
from .._graph.model import Value
from .failure import OWN_CHECK, Failure
from .reference import Wrong

UNKNOWN = "unknown"


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """What a backend made of a program.

    `stage` is "ok"; "unknown", if some result could not be judged; or a failure: "convert", "compile", "load", "run",
    "crash", "timeout" or "mismatch". It is true only when it is `ok`, and `covered` says what was tried. `log` holds
    what the worker printed, native code included. Two outcomes with equal `fingerprint`s are the same failure.
    """

    stage: str
    message: str = ""
    _failure: Failure | None = None
    log: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)
    inputs_generated: bool = False
    covered: tuple[str, ...] = ()
    _right: frozenset[str] = frozenset()
    _unjudged: Mapping[int, Any] = field(default_factory=dict)
    _note: str = ""
    _is_only_compiled: bool = False
    _call: int = 0

    @property
    def fingerprint(self) -> str:
        failure = failure_of(self)
        return failure.fingerprint if failure else self.stage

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

    def __repr__(self) -> str:
        note = " (on generated inputs)" if self.inputs_generated else ""
        return f"<Outcome {self.stage}{note}: {first_line(self)}>"

    def _repr_html_(self) -> str:
        note = " on generated inputs" if self.inputs_generated else ""
        rest = f"{self.message}\n\n{self.log}".strip()
        details = f"<details><summary>Whole message and log</summary><pre>{html.escape(rest)}</pre></details>"
        return (
            f"<p>Stage <b>{self.stage}</b>{note}</p>"
            f'<pre style="white-space: pre-wrap">{html.escape(first_line(self))}</pre>{"" if self.ok else details}'
            + f"<p>Covered: {html.escape('; '.join(self.covered))}.</p>"
            * bool(self.covered)
        )


def failed(failure: Failure, message: str = "", log: str = "") -> Outcome:
    """The outcome of a failure. For wrong results, the message is theirs unless one is given."""
    return Outcome(failure.stage, message or "\n".join(map(str, failure.wrong[:20])), failure, log)


def failed_checks(checks: Sequence[Check]) -> Outcome:
    return failed(OWN_CHECK, "\n".join(f"{each.node.op}: {each.message}" for each in checks))


def unknown(message: str, log: str = "") -> Outcome:
    """The outcome where nothing was seen to fail, but something could not be judged."""
    return Outcome(UNKNOWN, message, log=log)


def noted(outcome: Outcome, note: str) -> Outcome:
    """With a last line added to its message."""
    return replace(outcome, message=f"{outcome.message.rstrip()}\n{note}", _note=note) if note else outcome


def at_call(outcome: Outcome, number: int, total: int) -> Outcome:
    """The outcome as that of one of several calls, which count from 0. Its message names any but the first."""
    message = re.sub(r"\ACall \d+ of \d+: ", "", outcome.message)
    return replace(outcome, message=f"Call {number + 1} of {total}: " * bool(number) + message, _call=number)


def call_of(outcome: Outcome) -> int:
    return outcome._call


def merged(outcomes: Sequence[Outcome]) -> Outcome:
    """The first failure, or else the first that is unknown, with all that any of them covers."""
    worst = min(outcomes, key=lambda each: (failure_of(each) is None, each.ok))
    covered = tuple(dict.fromkeys(phrase for each in outcomes for phrase in each.covered))
    return worst if covered == worst.covered else replace(worst, covered=covered)


def failure_of(outcome: Outcome | None) -> Failure | None:
    """None unless the compiler is at fault. What is not `ok` may also be unknown."""
    if outcome is None or outcome.stage in ("ok", UNKNOWN):
        return None
    return outcome._failure or Failure(outcome.stage)


def wrong_in(outcome: Outcome) -> tuple[Wrong, ...]:
    """The results that are wrong, first the one that the failure is named after."""
    return outcome._failure.wrong if outcome._failure else ()


def right_in(outcome: Outcome) -> frozenset[str]:
    """The names of the results that were compared and found right."""
    return outcome._right


def with_right(outcome: Outcome, values: Iterable[Value]) -> Outcome:
    return replace(outcome, _right=frozenset(value.name for value in values))


def unjudged_in(outcome: Outcome) -> Mapping[int, Any]:
    """The backend's results that the reference lacks, by position."""
    return outcome._unjudged


def is_only_compiled(outcome: Outcome) -> bool:
    """Whether nothing failed, but the program was not run."""
    return outcome._is_only_compiled


def note_of(outcome: Outcome) -> str:
    return outcome._note


def first_line(outcome: Outcome) -> str:
    first = outcome.message.strip().partition("\n")[0]
    return first if len(first) <= 400 else first[:400] + "..."


def showing(
    outcome: Outcome | None, failure: Failure, among: Callable[[Wrong], bool] = lambda _: True
) -> Outcome | None:
    """`outcome`, if it shows `failure`.

    Each wrong result is a failure of its own, and any `among` them will do. The outcome is then named after that one.
    """
    theirs = failure_of(outcome)
    if outcome is None or theirs is None or not failure.wrong:
        return outcome if failure.same_as(theirs) else None
    for wrong in theirs.wrong:
        if failure.same_as(Failure.of_wrong(wrong)) and among(wrong):
            led = failed(Failure.of_wrong(wrong, *(each for each in theirs.wrong if each is not wrong)))
            return noted(replace(outcome, message=led.message, _failure=led._failure), outcome._note)
    return None


def clears(outcome: Outcome, before: Outcome) -> bool:
    """Whether `outcome` shows the failure of `before` to be gone.

    One that came in a run takes another run, and a wrong result must have been judged anew.
    """
    if outcome._is_only_compiled and (failure := failure_of(before)) and failure.hangs_on_values:
        return False
    if outcome.stage != UNKNOWN or before.stage != "mismatch":
        return failure_of(outcome) is None
    return bool(wrong_in(before)) and all(each.value.name in outcome._right for each in wrong_in(before))
