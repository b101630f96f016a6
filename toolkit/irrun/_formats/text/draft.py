"""A section while its lines are being gathered."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from .lines import Kind, Language, Line


class Standing(IntEnum):
    """Only the sections of the highest standing in a text count."""

    EMPTY = -1  # A module with nothing in it, which a sentence may just mention.
    QUOTED = 0  # The line above a diagnostic's caret.
    PRINTED = 1  # What follows `see current operation`.
    PASTED = 2


@dataclass
class Draft:
    """`spans` are the stretches of the text that it keeps. The other numbers are offsets too, but for `depth`."""

    standing: Standing = Standing.PASTED
    spans: list[tuple[int, int]] = field(default_factory=list)
    language: Language | None = None
    kinds: set[Kind] = field(default_factory=set)  # Of all that it holds outside brackets.
    names: set[str] = field(default_factory=set)  # Of those aliases and functions.
    has_body: bool = False
    gaps: list[int] = field(default_factory=list)  # Its `...` lines.

    # The latest thing outside brackets: its kind, its first line, and how far it is from being closed.
    kind: Kind | None = None
    head: Line = field(default_factory=lambda: Line(0, 0, 0, 0))
    depth: int = 0
    unfinished: bool = False  # Though no bracket is open.

    last: Line = field(default_factory=lambda: Line(0, 0, 0, 0))  # The latest line of IR.
    interrupted: bool = False  # By noise, since that line.
    doubt: int | None = None  # From here on nothing has looked like IR. If it is never closed, it ends here.
    seam: int | None = None  # If another module follows, the comments and aliases from here on belong to that.

    @property
    def is_open(self) -> bool:
        return self.depth > 0 or self.unfinished

    def keep(self, start: int, end: int) -> None:
        if self.spans and self.spans[-1][1] == start:
            start = self.spans.pop()[0]
        self.spans.append((start, end))

    def cut(self, offset: int) -> list[tuple[int, int]]:
        """Give up the spans from `offset` on."""
        removed = []
        while self.spans and self.spans[-1][1] > offset:
            start, end = self.spans.pop()
            removed.append((max(start, offset), end))
            if start < offset:
                self.spans.append((start, offset))
        return removed[::-1]

    def assemble(self, text: str) -> str:
        """The spans, with blanks between them that leave every character on its line and in its column."""
        pieces = []
        position = text.rfind("\n", 0, self.spans[0][0]) + 1
        for start, end in self.spans:
            if start > position:
                line = text.rfind("\n", position, start) + 1 or position
                pieces.append("\n" * text.count("\n", position, start) + " " * (start - line))
            pieces.append(text[start:end])
            position = end
        return "".join(pieces)
