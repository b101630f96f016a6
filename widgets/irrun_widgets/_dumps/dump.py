"""The IR at one point of a pipeline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from irrun import Program

from .._sides import Reading


@dataclass(frozen=True, eq=False, repr=False)
class Dump:
    """The IR `when` ("before" or "after") the pass `name`, at `_place` in its log.

    `_previous` is the same function or module as it was last seen, which was in the dump at `_since`. `changed` is None
    where that is not known without reading both.
    """

    name: str
    when: str
    _place: str
    _own: Reading
    _previous: Reading | None = None
    _since: int | None = None
    changed: bool | None = None
    failed: bool = False
    cut: bool = False
    function: str = ""
    messages: Sequence[str] = ()
    _source: Any = None

    @property
    def text(self) -> str:
        return self._own.text()

    @property
    def program(self) -> Program:
        return self._own.program()

    @property
    def title(self) -> str:
        return f"{self.when.capitalize()} {self.name}".strip()

    def __repr__(self) -> str:
        return f"<Dump {self.title}{' (failed)' * self.failed}>"
