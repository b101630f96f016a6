"""What all readers share: the text that goes in, the programs and notes that come out, and unique names."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate

from .._graph.constant import is_missing
from .._graph.model import Function
from .._graph.program import Program
from .._support.collector import collecting_new_objects_only
from .._support.errors import ParseError

_SHOWN = 60  # Characters on each side of a caret.
_BLOCK = 1024  # Characters between two offsets whose lines are kept.

PARSING = threading.RLock()  # Held to parse what a reader had passed over, which any thread may come to need.


class CutShort(ParseError):
    """The text ends where more has to come."""


class Source:
    """One section of clean text, with `\\n` line ends. Its first line is line `first_line` of `file`."""

    def __init__(self, text: str, file: str = "<text>", first_line: int = 1, title: str = "") -> None:
        self.text, self.file, self.first_line, self.title = text, file, first_line, title

    def line_at(self, offset: int) -> int:
        block = min(offset, len(self.text)) // _BLOCK
        return (self._lines[block] if block else self.first_line) + self.text.count("\n", block * _BLOCK, offset)

    def unpatched(self, offset: int) -> int:
        """Where the text at `offset` was when it was first read."""
        return offset

    @cached_property
    def _lines(self) -> list[int]:
        counts = (self.text.count("\n", start, start + _BLOCK) for start in range(0, len(self.text), _BLOCK))
        return list(accumulate(counts, initial=self.first_line))

    def error(self, offset: int, message: str, kind: type[ParseError] = ParseError) -> ParseError:
        """An error that shows `file:line:column: message`, the line, and a caret."""
        start = self.text.rfind("\n", 0, offset) + 1
        before = self.text[max(start, offset - _SHOWN) : offset]
        before = "..." + before if offset - start > _SHOWN else before
        after = self.text[offset : offset + _SHOWN + 1].partition("\n")[0]
        after = after[:_SHOWN] + "..." if len(after) > _SHOWN else after
        quoted = "".join(each if each.isprintable() else " " for each in before + after)
        line, column = self.line_at(offset), offset - start + 1
        return kind(f"{self.file}:{line}:{column}: {message}\n{quoted}\n{' ' * len(before)}^", line, column)


@dataclass(frozen=True)
class Document:
    """The functions that a reader found, in the order of the file. `build` makes a program of any one, by name.

    `entries` are those that are programs in their own right: public, or called by no other. There is at least one.
    """

    entries: Sequence[str]
    functions: Sequence[str]
    build: Callable[[str], Program]

    @classmethod
    def of(cls, program: Program) -> Document:
        return cls([program.entry.name], [program.entry.name], lambda _: program)


def as_needed(read: Callable[[bool], Document]) -> Document:
    """The document that `read(True)` gives by passing over functions until they are needed.

    Where that meets an error, all of the text is parsed in order: the cause may lie in what was passed over.
    """

    @cache
    def in_order() -> Document | ParseError:
        try:
            return read(False)
        except ParseError as error:
            return error

    def build(name: str) -> Program:
        try:
            return document.build(name)
        except ParseError:
            if isinstance(whole := in_order(), ParseError):
                raise whole from None
            if name not in whole.functions:
                raise
        return whole.build(name)

    with contextlib.suppress(ParseError):
        document = read(True)
        return Document(document.entries, document.functions, build)
    return read(False)


def reading() -> contextlib.AbstractContextManager[None]:
    """Reading makes millions of objects and no garbage. Each is searched for cycles once, while it is in the cache."""
    return collecting_new_objects_only(every=300)


def quote(text: object) -> str:
    """Text from a file, fit for a message: short, and without control characters."""
    shown = repr(text)
    return shown if len(shown) <= 120 else f"{shown[:117]}..."


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def missing_values(entry: Function) -> list[str]:
    """The note on the constants that the text elides, if it does."""
    nodes = [node for node in entry.walk() if any(map(is_missing, node.attrs.values()))]
    names = [f"{node.name} ({node.outputs[0].type})" if node.outputs else node.name for node in nodes]
    return [f"The values of {listed(names)} are missing from the text; a run makes up stand-ins."] * bool(names)


class Partial(str):
    """The source holds only part of a program. `load` warns of this."""


class Truncated(Partial):
    """The source ends before the program does."""


class OneOfSeveral(str):
    """The source holds other programs than the one that was read."""


def has_others(program: Program) -> bool:
    return any(isinstance(note, OneOfSeveral) for note in program.notes)


def is_truncated(program: Program) -> bool:
    return any(isinstance(note, Truncated) for note in program.notes)


class Renamed(str):
    """The name of a value that its text calls otherwise, as a JAX function's `params['w']` is `%arg0`. Both find it."""

    written: str

    @classmethod
    def of(cls, name: str, written: str) -> Renamed:
        renamed = cls(name)
        renamed.written = written
        return renamed


class Names:
    """Names that are unique in a program, where its format lets them repeat."""

    def __init__(self, others: Container[str] = ()) -> None:
        self.taken: set[str] = set()
        self._others = others  # Those that are taken too.
        self._numbers: dict[str, int] = {}

    def fresh(self, wanted: str, is_reserved: bool = False) -> str:
        """A name that is not yet taken: `x`, then `x~2`, `x~3` and so on. If `is_reserved`, `x` is left for later."""
        name = wanted
        while name in self.taken or name in self._others or is_reserved:
            self._numbers[wanted] = number = self._numbers.get(wanted, 1) + 1
            name, is_reserved = f"{wanted}~{number}", False
        self.taken.add(name)
        return name
