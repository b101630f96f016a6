"""Find the headers with which MLIR announces each pass dump in a log."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

_LONGEST = 4000  # A header may spell out its pass's options.
_HEADER = re.compile(r"(?://[ \t]*)?(?:-----//|\*\*\*) ?IR Dump (Before|After) (.+)")
_CLOSER = re.compile(r"//-----|\*\*\*")
_NAME = re.compile(r"(.+?)(?= Failed\b|: | \(|$)")
_ARGUMENT = re.compile(r"(?::| \() ?([a-zA-Z][\w.-]*)(?:[){]| |$)")


@dataclass(frozen=True)
class Header:
    """`name` is the pass's class, such as `Canonicalizer`, and `argument` its flag, such as `canonicalize`."""

    title: str
    before: bool
    name: str
    argument: str
    failed: bool


def between_headers(text: str) -> Iterator[tuple[Header | None, int, int]]:
    """Each header with the span that follows it. A header may stand in the middle of a line that was cut short."""
    dump, start, position = None, 0, 0
    while (found := text.find("IR Dump ", position)) >= 0:
        line = text.rfind("\n", 0, found) + 1
        position = text.find("\n", found) + 1 or len(text)
        header = _HEADER.search(text, max(line, found - 16), min(position, found + _LONGEST))
        if header and _is_meant(text[line : header.start()], header[2]):
            yield dump, start, header.start()
            dump, start = _header(header[1], header[2]), position
    yield dump, start, len(text)


def _is_meant(before: str, rest: str) -> bool:
    """Not where a comment or a string quotes it."""
    if before.lstrip().startswith("//") or "\\n" in rest:
        return False
    return '"' not in before or rest.rstrip().endswith("//")


def _header(when: str, rest: str) -> Header:
    """From `CSE Failed (cse) ('func.func' operation: @f) //----- //`, or `CSEPass: cse{options} //----- //`."""
    subject = _CLOSER.split(rest)[0].strip()
    name = match[1] if (match := _NAME.match(subject)) else ""
    after = subject[len(name) :]
    argument = _ARGUMENT.match(after.removeprefix(" Failed"))
    failed = after.startswith(" Failed") or after.endswith(" Failed")
    return Header(f"IR Dump {when} {subject}", when == "Before", name, argument[1] if argument else "", failed)
