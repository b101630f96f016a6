"""The results so far: lines of JSON, only ever appended. docs/stored-formats.md describes them."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path

from ..._runner.outcome import UNKNOWN
from ..._support.errors import IrrunError
from ..._support.records import Records
from .rows import Row

VERSION = 1
_FORMAT = "irrun-triage"
# Some journals have the stage "ok" for a case that was not compared, and say so only in its message.
_UNJUDGED = re.compile(
    r"could not be compared|compared by shape and dtype only|(?<!command) compiled the program; it was not run"
)


class Journal:
    """Several runs may share one. Only one that the user `named` must be usable: no result depends on it."""

    def __init__(self, path: Path, named: bool) -> None:
        self.path = path
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._file: Records | None = None
        ours = {"format": _FORMAT, "version": VERSION}
        try:
            self._file = Records(path, ours, "journal", "Name another file with journal=.")
        except IrrunError as error:
            if named:
                raise
            self._give_up(error)
            return
        header = self._file.header
        if header.get("format") != _FORMAT:
            raise IrrunError(f"{path} is not a journal of triage. Remove it, or name another file with journal=.")
        if header.get("version") != VERSION:
            raise IrrunError(f"{path} is a journal of version {header.get('version')}; this irrun reads {VERSION}.")
        for record in self._file.found:
            if isinstance(case := record.get("case"), str) and (row := Row.from_json(record)):
                is_unjudged = row.stage == "ok" and _UNJUDGED.search(row.message)
                self._rows[case].append(replace(row, stage=UNKNOWN, fingerprint=UNKNOWN) if is_unjudged else row)

    def rows(self, case: str) -> list[Row]:
        """What earlier runs found for the case of this digest, latest first."""
        return self._rows.get(case, [])[::-1]

    def add(self, case: str, row: Row) -> None:
        try:
            if self._file is not None:
                self._file.add({"case": case, **asdict(row)})
        except IrrunError as error:
            self._give_up(error)

    def _give_up(self, error: IrrunError) -> None:
        self._file = None
        warnings.warn(f"{error} triage goes on, but a later call cannot resume from here.", stacklevel=2)
