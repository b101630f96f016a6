"""A cursor over MLIR text. It always stands at the start of a token."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import reduce
from typing import NoReturn, TypeVar

from ..._support.errors import ParseError
from ..._support.limits import MAX_NESTING
from ..source import CutShort, Source

_T = TypeVar("_T")

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
SUFFIX = r"(?:\d++|[A-Za-z_$.-][\w$.-]*+)"
WORD = re.compile(r"[A-Za-z_][\w$.]*+")
INTEGER = re.compile(r"-?\d{1,40}+(?![\d.])")
VALUE = re.compile(rf"%{SUFFIX}(?:#\d{{1,9}}|)")
SYMBOL = re.compile(rf"@(?:{STRING}|[\w$.-]++)")
QUOTED = re.compile(STRING)
# Parentheses on one line, with no other brackets in them, as nearly every location is.
PARENTHESES = reduce(lambda inner, _: rf"\((?:[\w#$.:, -]++|{STRING}|{inner})*+\)", range(24), "(?!)")

_past_space = re.compile(r"\s*+(?:(?!//)|(?://[^\n]*+\s*+)++)").match
_INTEGERS = re.compile(r"\[(-?\d{1,40}+(?:, -?\d{1,40}+)*+|)\]")
_BRACKET = re.compile(rf'{STRING}|//[^\n]*+|->|<=|["<>(){{}}\[\]]')
_CLOSERS = {"<": ">", "(": ")", "{": "}", "[": "]"}
_LAST_TOKEN = re.compile(r'(?:"[^"\n]*+|[^\s}]*+)\s*+\Z')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")


class TooLarge(ParseError):
    """Past one of irrun's limits, so no other reading of the text is worth trying."""


class Scanner:
    def __init__(self, source: Source) -> None:
        self.source, self.text = source, source.text
        self.pos = self.end = 0  # `end` is where the last token ended.
        self.move(0)

    def move(self, end: int) -> None:
        self.end = end
        self.pos = _past_space(self.text, end).end()  # type: ignore[union-attr]

    @property
    def done(self) -> bool:
        return self.pos >= len(self.text)

    def at(self, token: str | tuple[str, ...]) -> bool:
        return self.text.startswith(token, self.pos)

    def sees(self, pattern: re.Pattern[str]) -> bool:
        return pattern.match(self.text, self.pos) is not None

    def eat(self, token: str) -> bool:
        if self.text.startswith(token, self.pos):
            self.move(self.pos + len(token))
            return True
        return False

    def eat_word(self, word: str) -> bool:
        if self.text.startswith(word, self.pos) and (found := WORD.match(self.text, self.pos)) and found[0] == word:
            self.move(found.end())
            return True
        return False

    def expect(self, token: str) -> None:
        if not self.eat(token):
            self.fail(f"expected '{token}'")

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.pos):
            self.move(found.end())
        return found

    def need(self, pattern: re.Pattern[str], what: str) -> str:
        return (self.take(pattern) or self.fail(f"expected {what}"))[0]

    def integer(self) -> int:
        return int(self.need(INTEGER, "an integer"))

    def integers(self) -> list[int]:
        """`[` integer,* `]`"""
        if found := self.take(_INTEGERS):
            return [int(each) for each in found[1].split(", ") if each]
        return self.enclosed("[", self.integer)

    def separated(self, item: Callable[[], _T]) -> list[_T]:
        """item (`,` item)*"""
        items = [item()]
        while self.eat(","):
            items.append(item())
        return items

    def enclosed(self, opener: str, item: Callable[[], _T]) -> list[_T]:
        """opener (item (`,` item)*)? closer"""
        self.expect(opener)
        closer = _CLOSERS[opener]
        items = [] if self.at(closer) else self.separated(item)
        if not self.eat(closer):
            self.fail(f"expected ',' or '{closer}'")
        return items

    def balanced(self) -> str:
        """From the bracket here to its partner."""
        start, expected = self.pos, [_CLOSERS[self.text[self.pos]]]
        for found in _BRACKET.finditer(self.text, start + 1):
            token = found[0]
            if token in _CLOSERS:
                expected.append(_CLOSERS[token])
                self.limit_nesting(len(expected), found.start())
            elif token == expected[-1]:
                expected.pop()
                if not expected:
                    self.move(found.end())
                    return self.text[start : self.end]
            elif token == '"':
                self.fail("the string does not end on its line", found.start())
            elif len(token) == 1 and not self.text.startswith(">=", found.start()):
                self.fail(f"expected '{expected[-1]}'", found.start())
        self.fail(f"expected '{expected[-1]}'", len(self.text))

    def limit_nesting(self, depth: int, offset: int | None = None) -> None:
        if depth > MAX_NESTING:
            self.refuse(f"nested deeper than irrun's limit of {MAX_NESTING} levels", offset)

    def refuse(self, message: str, offset: int | None = None) -> NoReturn:
        raise self.source.error(self.pos if offset is None else offset, message, TooLarge)

    def fail(self, message: str, offset: int | None = None) -> NoReturn:
        offset = self.pos if offset is None else offset
        if _LAST_TOKEN.match(self.text, offset):
            raise self.source.error(
                min(offset, len(self.text.rstrip())), f"the text ends too early: {message}", CutShort
            )
        raise self.source.error(offset, message)


def unquote(token: str) -> str:
    """The content of a string, or a bare word as it is. `\\XX` stands for a byte of UTF-8."""
    if not token.startswith('"'):
        return token
    if "\\" not in token:
        return token[1:-1]

    def byte(found: re.Match[bytes]) -> bytes:
        code = found[1]
        return bytes([int(code, 16)]) if len(code) == 2 else {b"n": b"\n", b"t": b"\t"}.get(code, code)

    return _ESCAPE.sub(byte, token[1:-1].encode(errors="replace")).decode(errors="replace")


def quote(text: str) -> str:
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in text.encode())
    return f'"{"".join(escaped)}"'


def identifier(name: str) -> str:
    """A name as that of a symbol or an attribute is written: bare if it may be, and else quoted."""
    return name if name.isascii() and WORD.fullmatch(name) else quote(name)
