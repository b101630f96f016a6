"""The header of a pass dump."""

from __future__ import annotations

import re
from dataclasses import dataclass

_HEADER = re.compile(r"(?:-----//|\*\*\*) ?(IR Dump (Before|After) ([^\n]*))")
_CLOSER = re.compile(r"//-----|\*\*\*")
_PASS = re.compile(
    r"(?P<name>.+?)(?P<failed> Failed)?(?:: (?P<spelled>[\w-]+).*| \((?P<argument>[\w.-]*)[){].*| \('.*)?"
)


@dataclass(frozen=True)
class Dump:
    """`name` is the pass's class, such as `Canonicalizer`, and `argument` its flag, such as `canonicalize`."""

    title: str
    before: bool
    name: str
    argument: str
    failed: bool


def dump_header(line: str) -> Dump | None:
    """Reads `// -----// IR Dump After CSE Failed (cse) ('func.func' operation: @f) //----- //` and its older forms."""
    if not (header := _HEADER.search(line, 0, 1000)):
        return None
    subject = _CLOSER.split(header[3])[0].strip()
    if not (match := _PASS.fullmatch(subject)):
        return None
    argument = match["argument"] or match["spelled"] or ""
    failed = bool(match["failed"]) or subject.endswith(" Failed")
    return Dump(f"IR Dump {header[2]} {subject}", header[2] == "Before", match["name"], argument, failed)
