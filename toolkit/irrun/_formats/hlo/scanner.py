"""A position in HLO text, and the pieces that are read the same way wherever they stand."""

from __future__ import annotations

import re
from typing import NoReturn

from ..._graph.types import OpaqueType, TupleType
from ..._support.errors import ParseError
from ..._support.limits import MAX_NESTING
from ..source import Source
from .shapes import ARRAY, Shape, array_shape

SPACE = r"(?:\s++|/\*(?:[^*/]++|\*(?!/)|/(?!\*))*+\*/|//[^\n]*+)*+"
NAME = r"%?([A-Za-z_0-9][\w.\-]*+)"
STRING = r'"(?:[^"\\]++|\\[\s\S])*+"'
_SPACE = re.compile(SPACE)
_STRING = re.compile(STRING)
_BRACKET = re.compile(r"""[{}()\[\]"]|/[*/]""")
_FLAT = re.compile(r'\{(?:[^{}()\[\]"\n/]++|"(?:[^"\\\n]++|\\.)*+")*+\}')
_ATOM = re.compile(r'[^\s,{}()\[\]"/]++')
_INSTRUCTION_LINE = re.compile(rf"\n[ \t]*+(?:ROOT )?{NAME} = \(*+[a-z]\w*+\[")
_CLOSERS = {"{": "}", "(": ")", "[": "]"}


class CutShort(Exception):
    """The text ends inside what was being read. `error` is for when nothing came before that."""

    def __init__(self, error: ParseError) -> None:
        self.error = error


class Scanner:
    def __init__(self, source: Source) -> None:
        self.source, self.text, self.at = source, source.text, 0
        self.end = len(self.text.rstrip())
        self._tuples: dict[str, Shape] = {}

    def fail(self, message: str, at: int | None = None) -> NoReturn:
        """Raise a parse error, or `CutShort` in a last line that does not close the module."""
        self.skip()
        at = self.at if at is None else at
        if at >= self.end:
            raise CutShort(self.source.error(self.end, f"{message}, but the text ends"))
        error = self.source.error(at, message)
        if self.text.find("\n", at, self.end) < 0 and self.text[self.end - 1] != "}":
            raise CutShort(error)
        raise error

    def skip(self) -> str:
        """Pass spaces and comments, and give the character that follows them."""
        space = _SPACE.match(self.text, self.at)
        assert space
        self.at = space.end()
        return self.text[self.at : self.at + 1]

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def take(self, mark: str) -> bool:
        self.skip()
        if found := self.text.startswith(mark, self.at):
            self.at += len(mark)
        return found

    def expect(self, mark: str, wanted: str = "") -> None:
        if not self.take(mark):
            self.fail(f"expected {wanted or repr(mark)}")

    def shape(self, depth: int = 0) -> Shape | None:
        first = self.skip()
        start = self.at
        if array := self.match(ARRAY):
            try:
                return array_shape(array[0])
            except ValueError as error:
                raise self.source.error(start, str(error)) from None
        if self.text.startswith("b(", start):  # A buffer, which only custom calls can use.
            self.at += 1
            self.brackets()
            return Shape(OpaqueType(self.text[start : self.at]), self.text[start : self.at])
        if first != "(":
            return None
        self.require_depth(depth)
        self.at += 1
        items: list[Shape] = []
        while not self.take(")"):
            if items:
                self.expect(",", "',' or ')'")
            items.append(self.shape(depth + 1) or self.fail("expected a shape"))
        text = self.text[start : self.at]
        if text not in self._tuples:  # One object, so that comparing a loop's state with itself costs nothing.
            self._tuples[text] = Shape(TupleType(tuple(item.type for item in items)), text, items=tuple(items))
        return self._tuples[text]

    def value(self, holds_modules: bool = False) -> None:
        """Pass an attribute's value: words, strings and brackets that touch each other."""
        self.skip()
        start = self.at
        while True:
            first = self.text[self.at : self.at + 1]
            if first in _CLOSERS:
                if not self.match(_FLAT):
                    self.brackets(holds_modules)
            elif first == '"':
                self.match(_STRING) or self._unclosed(self.at)
            elif self.text.startswith(("] {", ") {"), self.at - 1):  # A mesh, then its axes.
                self.at += 1
            elif not self.match(_ATOM):
                break
        if self.at == start:
            self.fail("expected a value")

    def brackets(self, holds_modules: bool = False) -> None:
        """Pass the bracket that is next, and all up to its partner."""
        start, stack = self.at, []
        while found := _BRACKET.search(self.text, self.at):
            mark, self.at = found[0], found.end()
            if mark in _CLOSERS:
                stack.append(_CLOSERS[mark])
                self.require_depth(len(stack) - 2)
            elif mark == '"':
                self.at -= 1
                self.match(_STRING) or self._unclosed(self.at)
            elif mark[0] == "/":
                closer = self.text.find("*/" if mark == "/*" else "\n", self.at)
                self.at = self.end if closer < 0 else closer + 1 + (mark == "/*")
            elif mark != stack.pop():
                raise self.source.error(found.start(), f"this {mark!r} does not match the bracket that is open")
            elif not stack:
                if not holds_modules and _INSTRUCTION_LINE.search(self.text, start, self.at):
                    break
                return
        self._unclosed(start)

    def require_depth(self, depth: int) -> None:
        if depth >= MAX_NESTING:
            raise self.source.error(self.at, f"nested more than {MAX_NESTING} deep, which is irrun's limit")

    def _unclosed(self, start: int) -> NoReturn:
        error = self.source.error(start, f"this {self.text[start]!r} is never closed")
        if _INSTRUCTION_LINE.search(self.text, start) or self.text.endswith("\n}", start, self.end):
            raise error
        raise CutShort(error)
