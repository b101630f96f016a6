"""A file of JSON lines that is only ever appended to. Its writer may be killed, and several may share it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .files import explained


class Records:
    """`header` and `found` are what the file held. A new one is given `header`. A damaged line is an empty record.

    `name` and `advice` are for errors.
    """

    def __init__(self, path: Path, header: Mapping[str, Any], name: str, advice: str) -> None:
        self._path, self._words = path, (f"Cannot keep a {name} at {path}", advice)
        ours = json.dumps(header).encode()
        with explained(*self._words):
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists() and not path.is_file():
                raise OSError("It is not a regular file")
            data = path.read_bytes() if path.exists() else b""
            if ours.startswith(data):  # A new file, or one whose writer was killed at once.
                self._append(ours[len(data) :])
                data = path.read_bytes()  # Another writer may have been quicker.
        self.header, *self.found = map(_parsed, data.split(b"\n"))

    def add(self, record: Mapping[str, Any]) -> None:
        # The line end comes first, so that a record which was cut short does not spoil the next.
        with explained(*self._words):
            self._append(b"\n" + json.dumps(record).encode())

    def _append(self, data: bytes) -> None:
        """Append in a single write, which no other writer's can get into. A full disk takes less, and then raises."""
        with self._path.open("ab", buffering=0) as file:
            while data:
                data = data[file.write(data) :]


def _parsed(line: bytes) -> dict[str, Any]:
    """A line's record. What follows the object is the header of a second writer that also found the file empty."""
    with contextlib.suppress(ValueError, RecursionError):
        record, _ = json.JSONDecoder().raw_decode(line.decode())
        if isinstance(record, dict):
            return record
    return {}
