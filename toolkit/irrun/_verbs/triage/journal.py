"""The results so far: lines of JSON, only ever appended. docs/stored-formats.md describes them."""

from __future__ import annotations

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from ..._support.errors import IrrunError
from ..._support.files import cache_folder
from ..._support.records import Records
from .rows import Row, setup_of

_HEADER = {"format": "irrun-triage", "version": 1}


class Journal:
    """The file at `path`, or else the cache's for the backend of this `digest`. Several runs may share one.

    Only one that the user named must be usable, since no result depends on it.
    """

    def __init__(self, path: Path | None, digest: str) -> None:
        self.path = (path or cache_folder() / "triage" / f"{digest}.r2.v1.jsonl").expanduser().absolute()
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._file: Records | None = None
        if path is None:
            with contextlib.suppress(IrrunError, OSError):
                if (earlier := self.path.with_name(f"{digest}.v1.jsonl")).exists():  # The cache's first name for it.
                    self._read(_opened(earlier), earlier)
        try:
            self._file = _opened(self.path)
        except IrrunError as error:
            if path is not None:
                raise
            self._give_up(error)
        else:
            self._read(self._file, self.path)

    def answer(self, case: str, installation: Callable[[str], str]) -> Row | None:
        """The earlier result that still holds for the case of this digest. `installation` gives today's for a format.

        That is the last of this irrun's, or else the last of another's if it was the compiler's own failure.
        """
        rows = self._rows.get(case, [])[::-1]
        if own := next((row for row in rows if row.setup == setup_of(installation(row.format))), None):
            return own
        other = next((row for row in rows if row.installation == installation(row.format)), None)
        return other if other and other.is_compilers_own else None

    def add(self, case: str, row: Row) -> None:
        try:
            if self._file is not None:
                self._file.add({"case": case, **asdict(row)})
        except IrrunError as error:
            self._give_up(error)

    def _read(self, file: Records, path: Path) -> None:
        if file.header.get("format") != _HEADER["format"]:
            raise IrrunError(f"{path} is not a journal of triage. Remove it, or name another file with journal=.")
        if (version := file.header.get("version")) != _HEADER["version"]:
            raise IrrunError(f"{path} is a journal of version {version}; this irrun reads {_HEADER['version']}.")
        for record in file.found:
            if isinstance(case := record.get("case"), str) and (row := Row.from_json(record)):
                self._rows[case].append(row)

    def _give_up(self, error: IrrunError) -> None:
        self._file = None
        warnings.warn(f"{error} triage goes on, but a later call cannot resume from here.", stacklevel=2)


def _opened(path: Path) -> Records:
    return Records(path, _HEADER, "journal", "Name another file with journal=.")
