"""A search's calls of its backend: counted, timed, and kept in its checkpoint, which docs/stored-formats.md describes.

A search is a function of the answers, so it resumes by starting over and reading them instead of asking.
An answer holds only for the set-up that gave it: the backend's installation, and the irrun that judged the results.
"""

from __future__ import annotations

import base64
import contextlib
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .._compilers.plan import installation_of
from .._compilers.session import Session
from .._graph.model import Node
from .._graph.program import Program, arguments_of, format_of
from .._graph.roles import essential_nodes
from .._graph.types import dtype_named
from .._judge.assess import RULE
from .._judge.exposure import exposed
from .._judge.failure import Failure, Raised
from .._judge.outcome import (
    UNKNOWN,
    Outcome,
    call_of,
    failure_of,
    first_line,
    is_only_compiled,
    note_of,
    right_in,
    wrong_in,
)
from .._judge.reference import Reference, Wrong
from .._judge.replay import Replay
from .._judge.rows import faults
from .._judge.subjects import Observed
from .._judge.tolerance import Difference
from .._support import version
from .._support.cancel import checkpoint
from .._support.errors import IrrunError, RunError, Unprepared
from .._support.records import Records
from .progress import Attempt


@dataclass
class Trials:
    """`on_call` is told of each call that ends, and `clock` gives the search's own time."""

    session: Session
    on_call: Callable[[], None]
    clock: Callable[[], float]
    checkpoint: Checkpoint | None = None
    history: list[Attempt] = field(default_factory=list)
    _numbers: WeakKeyDictionary[Outcome, int] = field(default_factory=WeakKeyDictionary)  # Places in `history`.
    _first_wrong: dict[Any, tuple[str, ...]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def count(self) -> int:
        return len(self.history)

    @property
    def repeated(self) -> int:
        """How many of the calls were about a program that had been tried before, if with other values."""
        return sum(each.kind in ("repeat", "stand-in", "reproducer") for each in self.history)

    def call(self, program: Program, kind: Any, ask: Callable[[], Outcome], *, is_stored: bool = True) -> Outcome:
        """Every call of the backend goes through here. One that `is_stored` is kept in the checkpoint."""
        self.session.token.check()
        checkpoint()
        started, stored = time.monotonic(), self.checkpoint if is_stored else None
        outcome, is_resumed = stored.answer(program, kind, ask) if stored else (ask(), False)
        ops, seconds = len(essential_nodes(program)), time.monotonic() - started
        attempt = Attempt(ops, outcome.stage, first_line(outcome), seconds, kind, False, self.clock(), is_resumed)
        with self._lock:
            self._numbers.setdefault(outcome, len(self.history))
            self.history.append(attempt)
        self.on_call()
        return outcome

    def check(self, program: Program, kind: str = "candidate", *, is_valid: bool = True, **options: Any) -> Outcome:
        """`Session.check`, as a call of that kind."""
        return self.call(program, kind, partial(self.session.check, program, is_valid=is_valid, **options))

    def first_wrong(self, program: Program, among: Callable[[Node], bool]) -> tuple[str, ...]:
        """The names of the first nodes, `among` some, to give wrong values in a run that returns every value."""
        session, exposure = self.session, exposed(program)

        def watch() -> Outcome:
            outcome, runs = session.outputs(exposure.program, [arguments_of(program)])
            if failure_of(outcome) or not runs or (values := exposure.values(runs[0])) is None:
                return outcome
            replay = Replay(program, Observed(values, narrows=session.compiler.narrows))
            # No value is too small here: an error in tiny ones may be what a later op amplifies.
            wrong = filter(among, faults(replay, replace(session.tolerance, scale=0)))
            names = tuple(node.name for node in islice(wrong, 2))
            return Watched(outcome.stage, log=outcome.log, versions=outcome.versions, first_wrong=names)

        key = session, session.runner.packer.digest(program), tuple(map(among, program.nodes))
        if key not in self._first_wrong:
            self._first_wrong[key] = ()
            with contextlib.suppress(RunError, Unprepared):
                if isinstance(outcome := self.call(exposure.program, "watch", watch), Watched):
                    self._first_wrong[key] = outcome.first_wrong
        return self._first_wrong[key]

    def share(self, outcome: Outcome) -> None:
        """Count an outcome that was made from that of the last call as that call's too."""
        self._numbers.setdefault(outcome, len(self.history) - 1)

    def mark_kept(self, outcome: Outcome) -> None:
        """Note in `history` that the call which gave `outcome` led to a new best."""
        number = self._numbers[outcome]
        self.history[number] = replace(self.history[number], kept=True)


VERSION = 1
_FORMAT = "irrun-search"
_UNJUDGED = ("convert", "compile", "load", "run", "crash", "timeout")  # Stages that are the backend's own word.
_NUMBERS = ("excess", "rtol", "atol")


@dataclass(frozen=True, eq=False, repr=False)
class Watched(Outcome):
    """That of a run that returned every value, with the names of the first nodes whose values were wrong."""

    first_wrong: tuple[str, ...] = ()


class Checkpoint:
    """The file at `path`, for a search of `program`. Raises if it is known to belong to another search."""

    def __init__(self, path: Path, session: Session, program: Program) -> None:
        self._session, self._digest, self._lock = session, session.runner.packer.digest, threading.Lock()
        self._installation, self._irrun = installation_of(session), f"irrun {version.__version__} rule {RULE}"
        self._setup = f"{self._installation} {self._irrun}"
        ours = {"program": self._digest(program), "setup": self._setup, "runs": session.runs}
        header = {"format": _FORMAT, "version": VERSION, **ours}
        self._file = Records(path, header, "checkpoint", "Name another file with checkpoint=.")
        if refusal := self._refusal(self._file.header, ours, program):
            raise IrrunError(f"{path} is {refusal}. Remove it, or name another file with checkpoint=.")
        self._records: dict[tuple[str, str], deque[dict[str, Any]]] = defaultdict(deque)
        for record in filter(self._still_holds, self._file.found):
            self._records[str(record.get("candidate")), str(record.get("kind"))].append(record)

    def answer(self, program: Program, kind: str, ask: Callable[[], Outcome]) -> tuple[Outcome, bool]:
        """The outcome, and whether it is from the file. A line serves once, so each repeat is a call of its own."""
        digest = self._digest(program)
        while record := self._next(digest, kind):
            try:
                return self._outcome(record, program), True
            except (LookupError, TypeError, ValueError, AttributeError):
                continue  # A damaged line costs only its call.
        outcome = ask()
        setup = {} if self._file.header.get("setup") == self._setup else {"setup": self._setup}
        self._file.add({"candidate": digest, "kind": kind, **_record(outcome), **setup})
        return outcome, False

    def _next(self, digest: str, kind: str) -> dict[str, Any] | None:
        with self._lock:
            return records.popleft() if (records := self._records.get((digest, kind))) else None

    def _refusal(self, header: Mapping[str, Any], ours: Mapping[str, Any], program: Program) -> str:
        """What the file is, if it is not this search's.

        Another irrun may give the same backend, or the same module, another digest. Its file is then taken, since
        each answer is checked on its own before it is used.
        """
        if header.get("format") != _FORMAT:
            return "not the checkpoint of a search"
        if header.get("version") != VERSION:
            return f"a checkpoint of version {header.get('version')}; this irrun reads {VERSION}"
        installation, _, irrun = str(header.get("setup")).partition(" ")
        is_comparable = irrun == self._irrun
        if header.get("program") != ours["program"] and (is_comparable or not format_of(program).is_module):
            return "the checkpoint of a search with another program, or other inputs"
        if installation != self._installation and is_comparable:
            return "the checkpoint of a search with another backend, other options or other installed releases"
        if header.get("runs") != ours["runs"]:
            return "the checkpoint of a search with another setting of runtime_errors"
        return ""

    def _still_holds(self, record: Mapping[str, Any]) -> bool:
        """Of another irrun's answers, only those hold that it had no hand in: it neither judged nor wrote a script."""
        installation, _, irrun = str(record.get("setup", self._file.header.get("setup"))).partition(" ")
        if installation != self._installation:
            return False
        is_unjudged = record.get("stage") in _UNJUDGED or (record.get("stage") == "ok" and not self._session.runs)
        return irrun == self._irrun or (is_unjudged and record.get("kind") != "reproducer")

    def _outcome(self, record: Mapping[str, Any], program: Program) -> Outcome:
        stage, clues = _text(record["stage"]), tuple(map(_text, record["clues"]))
        fields: dict[str, Any] = {
            "message": _text(record["message"]),
            "log": _text(record["log"]),
            "versions": dict(record["versions"]),
            "inputs_generated": program.inputs_generated,
            "_note": _text(record["note"]),
            "_is_only_compiled": record.get("ran") is False,
            "_call": int(record.get("call", 0)),
        }
        if stage in ("ok", UNKNOWN) and record["kind"] == "watch":
            return Watched(stage, first_wrong=clues, **fields)
        if stage in ("ok", UNKNOWN):
            return Outcome(stage, _right=frozenset(map(_text, record.get("right", ()))), **fields)
        reference = self._session.reference(program) if record["wrong"] else None
        cause = record["cause"]
        failure = Failure.read(
            _text(record["fingerprint"]),
            wrong=tuple(_wrong(each, reference) for each in record["wrong"]) if reference else (),
            cause=cause and Raised((_text(cause["type"]),), _text(cause["message"])),
            status=record["status"] and int(record["status"]),
            clues=clues,
        )
        return Outcome(stage, _failure=failure, **fields)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def _record(outcome: Outcome) -> dict[str, Any]:
    failure = failure_of(outcome) or Failure(outcome.stage)
    return {
        "stage": outcome.stage,
        "message": outcome.message,
        "fingerprint": outcome.fingerprint,
        "log": outcome.log,
        "note": note_of(outcome),
        "versions": dict(outcome.versions),
        "cause": failure.cause and {"type": failure.cause.types[0], "message": failure.cause.message},
        "status": failure.status,
        "clues": outcome.first_wrong if isinstance(outcome, Watched) else failure.clues,
        "wrong": list(map(_wrong_record, wrong_in(outcome))),
        **({"call": call_of(outcome)} if call_of(outcome) else {}),
        **({"ran": False} if is_only_compiled(outcome) else {}),
        **({"right": sorted(right_in(outcome))} if outcome.stage == UNKNOWN else {}),
    }


def _wrong_record(wrong: Wrong) -> dict[str, Any]:
    found, actual = wrong.difference, wrong.difference.actual
    data = list(map(str, actual.flat)) if actual.dtype.hasobject else base64.b64encode(actual.tobytes()).decode()
    return {
        "position": wrong.position,
        "kind": found.kind,
        **({"detail": found.detail} if found.detail else {}),
        "bad": int(found.bad),
        "index": list(map(int, found.index)),
        **{key: repr(float(getattr(found, key))) for key in _NUMBERS},
        "actual": {"dtype": actual.dtype.name, "shape": actual.shape, "data": data},
    }


def _wrong(record: Mapping[str, Any], reference: Reference) -> Wrong:
    position, stored = record["position"], record["actual"]
    if isinstance(stored["data"], list):
        actual = np.array(list(map(str, stored["data"])), object)
    else:
        actual = np.frombuffer(base64.b64decode(stored["data"]), dtype_named(stored["dtype"]))
    tensors = reference.result(position)[1], actual.reshape(stored["shape"])
    facts: dict[str, Any] = {key: float(record[key]) for key in _NUMBERS} | {"detail": _text(record.get("detail", ""))}
    found = Difference(record["kind"], *tensors, int(record["bad"]), tuple(record["index"]), **facts)
    str(found)  # Raises if the index is not in the tensors.
    return reference.fault(position, found)
