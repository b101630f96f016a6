"""A failure as a value, and the one rule for when two are the same."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from .reference import Wrong

COMPILING = ("convert", "compile", "load")  # The stages that come before any value is seen.

NAME = "<name>"  # What a fingerprint has in place of one.
_SEPARATOR = " | "
_DTYPE = re.compile(
    r"(?<![A-Za-z])(?:[su]?i|b?f|[su]|b?float|u?int)(?:16|32|64)\b|(?i:\b(?:ml)?float\d*\b|\bdouble\b|\bhalf\b)"
)


@dataclass(frozen=True)
class Raised:
    """An exception in a worker. `types` are the names of its class and bases; the rest is its innermost frame."""

    types: tuple[str, ...]
    message: str
    file: str = ""
    function: str = ""
    code: str = ""


@dataclass(frozen=True, eq=False)
class Failure:
    """What went wrong, in terms that stay the same from a model of a thousand ops down to one op.

    `kind` is the exception's type, how a process ended, or how a result differs. `during` is the stage in which a
    crash or a timeout came. `identity` tells it from others of its kind: the frame and the words, less names and sizes.
    The other fields are the evidence of one occurrence. Failures that are `same_as` each other are equal, and so can
    be keys.
    """

    stage: str
    kind: str = ""
    identity: str = ""
    during: str = field(default="", kw_only=True)
    wrong: tuple[Wrong, ...] = field(default=(), kw_only=True)  # A mismatch is named after the first.
    cause: Raised | None = field(default=None, kw_only=True)  # The innermost exception.
    status: int | None = field(default=None, kw_only=True)  # How the process ended, in a crash.
    clues: tuple[str, ...] = field(default=(), kw_only=True)  # The names of nodes that it has been traced back to.

    @classmethod
    def of_wrong(cls, first: Wrong, *others: Wrong) -> Failure:
        return cls("mismatch", first.difference.kind, wrong=(first, *others))

    @classmethod
    def read(cls, fingerprint: str, **evidence: Any) -> Failure:
        """The failure that a stored `fingerprint` stands for."""
        stage, *parts = fingerprint.split(_SEPARATOR)
        kind = parts.pop(0) if parts and stage != "timeout" else ""
        during = parts.pop(0) if parts and stage in ("crash", "timeout") else ""
        return cls(stage, kind, _SEPARATOR.join(parts), during=during, **evidence)

    @property
    def fingerprint(self) -> str:
        """The failure as one string, for users and for stored files."""
        return _SEPARATOR.join(filter(None, (self.stage, self.kind, self.during, self.identity)))

    @property
    def is_own_check(self) -> bool:
        """Whether it is one of the program's own `check` ops that fails, and no result that differs."""
        return self.same_as(OWN_CHECK)

    @property
    def hangs_on_values(self) -> bool:
        """Whether it came only once the program ran."""
        return self.stage in ("run", "mismatch") or self.during == "run"

    def same_as(self, other: Failure | None, *, any_dtype: bool = False, any_name: bool = False) -> bool:
        """Whether the two are one failure.

        `any_dtype` is for programs that may differ in their dtypes: a message may quote one, and a wrong number may be
        finite in one and not in the other. `any_name` is for a graph's failure beside its model's: a message about the
        model quotes the user's own names, which no pattern masks.
        """
        if other is None or other.stage != self.stage:
            return False
        if any_dtype:
            return self.stage == "mismatch" or _DTYPE.sub("", self.fingerprint) == _DTYPE.sub("", other.fingerprint)
        if any_name:
            return bool(re.fullmatch(r"\S+".join(map(re.escape, self.fingerprint.split(NAME))), other.fingerprint))
        return self.fingerprint == other.fingerprint

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Failure) and self.same_as(other)

    def __hash__(self) -> int:
        return hash(self.fingerprint)


OWN_CHECK = Failure("mismatch", "check")
