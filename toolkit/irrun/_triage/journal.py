"""The results so far: lines of JSON, only ever appended. docs/stored-formats.md describes them."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from .._errors import IrrunError
from .rows import Row

VERSION = 1
_FORMAT = "irrun-triage"


class Journal:
    """Several runs may share one, since each record goes out in a single write."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows: dict[str, list[Row]] = defaultdict(list)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            data = path.read_bytes() if path.exists() else b""
        except OSError as error:
            raise self._unusable(error) from error
        if not data:
            self._append(json.dumps({"format": _FORMAT, "version": VERSION}))
            return
        header, *records = map(_parsed, data.split(b"\n"))
        if header.get("format") != _FORMAT:
            raise IrrunError(f"{path} is not a journal of triage. Remove it, or name another file with journal=.")
        if header.get("version") != VERSION:
            raise IrrunError(f"{path} is a journal of version {header.get('version')}; this irrun reads {VERSION}.")
        for record in records:
            if isinstance(case := record.get("case"), str) and (row := Row.from_json(record)):
                self._rows[case].append(row)

    def rows(self, case: str) -> list[Row]:
        """What earlier runs found for the case of this digest, latest first."""
        return self._rows.get(case, [])[::-1]

    def add(self, case: str, row: Row) -> None:
        # The line end comes first, so that a record which a kill cut short does not spoil the next.
        self._append("\n" + json.dumps({"case": case, **asdict(row)}))

    def _append(self, text: str) -> None:
        try:
            with self.path.open("ab", buffering=0) as file:
                file.write(text.encode())
        except OSError as error:
            raise self._unusable(error) from error

    def _unusable(self, error: OSError) -> IrrunError:
        return IrrunError(f"Cannot keep a journal at {self.path}: {error.strerror}. Name another file with journal=.")


def _parsed(line: bytes) -> dict[str, object]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}
