"""The backend's answers so far: lines of JSON, only ever appended. docs/stored-formats.md describes them.

A search is a function of those answers, so it resumes by starting over and reading them instead of asking.
"""

from __future__ import annotations

import base64
import hashlib
import json
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._graph.program import Program
from .._graph.types import dtype_named
from .._judge.reference import Reference, Wrong
from .._judge.tolerance import Difference
from .._runner.outcome import UNKNOWN, Outcome
from .._runner.payload import compilable
from .._runner.session import Session
from .._support.errors import IrrunError
from .._support.records import Records

VERSION = 1
_FORMAT = "irrun-search"
_OTHER = {
    "program": "another program, or other inputs",
    "setup": "another backend, other options or other installed releases",
    "runs": "another setting of runtime_errors",
}
_TEXTS = {"stage": "stage", "message": "message", "fingerprint": "fingerprint", "log": "log", "note": "_note"}
_NUMBERS = ("excess", "rtol", "atol")


class Checkpoint:
    def __init__(self, path: Path, session: Session, program: Program, runs: bool) -> None:
        self._path, self._session, self._lock = path, session, threading.Lock()
        self._records: dict[tuple[str, str], deque[dict[str, Any]]] = defaultdict(deque)
        search = {"program": self._digest(program), "setup": session.installation(program.format), "runs": runs}
        header = {"format": _FORMAT, "version": VERSION, **search}
        self._file = Records(path, header, "checkpoint", "Name another file with checkpoint=.")
        self._check(self._file.header, search)
        for record in self._file.found:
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
        self._file.add({"candidate": digest, "kind": kind, **_record(outcome)})
        return outcome, False

    def _next(self, digest: str, kind: str) -> dict[str, Any] | None:
        with self._lock:
            return records.popleft() if (records := self._records.get((digest, kind))) else None

    def _check(self, header: Mapping[str, Any], search: Mapping[str, Any]) -> None:
        advice = "Remove it, or name another file with checkpoint=."
        if header.get("format") != _FORMAT:
            raise IrrunError(f"{self._path} is not the checkpoint of a search. {advice}")
        if (version := header.get("version")) != VERSION:
            raise IrrunError(f"{self._path} is a checkpoint of version {version}; this irrun reads {VERSION}. {advice}")
        for key, other in _OTHER.items():
            if header.get(key) != search[key]:
                raise IrrunError(f"{self._path} is the checkpoint of a search with {other}. {advice}")

    def _digest(self, program: Program) -> str:
        """Of what a worker would be sent, less addresses and source lines, which differ from one kernel to the next."""
        with self._session._lock:
            request, _ = self._session._packer.pack(compilable(program))
        storages: dict[int, int] = {}

        def lasting(entry: dict[str, Any]) -> dict[str, Any]:
            entry.pop("origin", None)
            if "storage" in entry:
                entry["storage"] = storages.setdefault(entry["storage"], len(storages))
            return entry

        plain = json.loads(json.dumps(request), object_hook=lasting)
        return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()

    def _outcome(self, record: Mapping[str, Any], program: Program) -> Outcome:
        texts: dict[str, Any] = {field: record[key] + "" for key, field in _TEXTS.items()}
        wrong: tuple[Wrong, ...] = ()
        if record["wrong"]:
            with self._session._lock:
                reference = self._session.reference(program)
            wrong = tuple(_wrong(each, reference) for each in record["wrong"])
        cause = record["cause"] and {
            "types": [record["cause"]["type"] + ""],
            "message": record["cause"]["message"] + "",
        }
        return Outcome(
            **texts,
            versions=dict(record["versions"]),
            inputs_generated=program.inputs_generated,
            _wrong=wrong,
            _cause=cause,
            _status=record["status"] and int(record["status"]),
            _right=frozenset(map(str, record.get("right", ()))),
            _clues=tuple(map(str, record["clues"])),
        )


def _record(outcome: Outcome) -> dict[str, Any]:
    cause = outcome._cause
    return {
        **{key: getattr(outcome, field) for key, field in _TEXTS.items()},
        "versions": dict(outcome.versions),
        "cause": cause and {"type": cause["types"][0], "message": cause["message"]},
        "status": outcome._status,
        "clues": outcome._clues,
        "wrong": list(map(_wrong_record, outcome._wrong)),
        **({"right": sorted(outcome._right)} if outcome.stage == UNKNOWN else {}),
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
    facts: dict[str, Any] = {key: float(record[key]) for key in _NUMBERS} | {"detail": record.get("detail", "") + ""}
    found = Difference(record["kind"], *tensors, int(record["bad"]), tuple(record["index"]), **facts)
    str(found)  # Raises if the index is not in the tensors.
    return reference.fault(position, found)
