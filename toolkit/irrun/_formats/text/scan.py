"""Tell IR from what surrounds it, a line at a time.

Outside brackets a line must look like IR to be kept. Inside them it must be known as noise to be dropped, so that a
syntax error reaches the reader.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from enum import IntEnum

from . import lines
from .decode import STRING
from .lines import Kind, Language, Line

_NAME = re.compile(rf"[#!][\w$.-]++|[^@\n]{{0,40}}+@(?:{STRING}|[\w$.-]++)")
_LOCATION = re.compile(r"#[\w$.-]++ = loc\(|\{-#")
_BODY = re.compile(r"%[\w.]++ ?[=:]|\.func\b|\bENTRY |=>")
_OUTSIDE_STRINGS = re.compile(rf'(?:[^"\\]++|{STRING})*+\\[rn]')
_RUNS_ON = (",", "=", "->", ":", "=>")


class Rank(IntEnum):
    """Only the sections of the highest rank in a text count."""

    EMPTY = -1  # A module with nothing in it, which a sentence may just mention.
    QUOTED = 0  # The line above a diagnostic's caret.
    PRINTED = 1  # What follows `see current operation`.
    PASTED = 2


@dataclass
class Draft:
    """`spans` are the stretches of the text that it keeps. The other numbers are offsets too, but for `depth`."""

    rank: Rank = Rank.PASTED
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


class Scanner:
    """Scans `text[start:stop]`. `found` gets the drafts, and the spans of string literals that hold escaped IR."""

    def __init__(self, text: str, start: int, stop: int) -> None:
        self.text, self.stop = text, stop
        self.found: list[Draft | tuple[int, int]] = []
        self._draft = Draft()
        self._suspended: Draft | None = None  # While a diagnostic prints an op of its own.
        self._in_diagnostic = False
        self._careful_until = 0  # A run of lines up to here was not what it seemed.
        while start < stop:
            start = self._inside(start) if self._draft.is_open else self._outside(start)
            if self._suspended and self._draft.language and not self._draft.is_open:
                self._finish()
                self._in_diagnostic = True
        self._finish_all()

    def _inside(self, start: int) -> int:
        draft, text = self._draft, self.text
        assert draft.language
        if not self._in_diagnostic:
            start = self._nested_lines(start, draft.language)
        line = lines.line_at(text, start, self.stop, draft.head.margins)
        if self._is(lines.SPLIT, line) and line.indent <= draft.head.indent:
            self._finish_all()
        elif self._is(lines.COMMENT, line):
            draft.keep(line.kept, line.end)
        elif self._is(lines.BORDER, line):
            self._finish_all()
            return line.start
        elif self._is(lines.ELLIPSIS, line):
            draft.gaps.append(line.start)
            draft.interrupted = True
        elif (position := self._diagnostic(line)) is not None:
            return position
        else:
            opener = lines.opener(text, line.first, self.stop)
            if opener and self._starts_over(line, *opener):
                self._finish()
                return line.start
            familiar = bool(opener or self._is(lines.CONTINUATIONS[draft.language], line))
            if familiar or draft.head.stamp.startswith(line.stamp):
                doubt = line.start if draft.doubt is None else draft.doubt
                indented = draft.doubt is None and line.indent > draft.head.indent
                draft.doubt = None if familiar or indented else doubt
                draft.has_body |= draft.kind != "alias" and text[line.first] not in "})." and draft.doubt is None
                self._take(line)
            else:
                draft.interrupted = True
        return line.end

    def _nested_lines(self, start: int, language: Language) -> int:
        """Take a run of lines inside brackets. Its last one may close something, and is left for a closer look."""
        draft, text = self._draft, self.text
        is_calm = draft.has_body and draft.doubt is None and start >= self._careful_until
        is_wide = is_calm and language == "mlir" and draft.kind in ("module", "function")
        pattern = lines.nested_lines(draft.head.indent, draft.kind == "module") if is_wide else lines.OP_LINES
        run = pattern.match(text, start, self.stop)
        last = text.rfind("\n", start, run.end() - 1) + 1 if run else 0
        if last <= start:
            return start
        depth = draft.depth + lines.depth_change(text, start, last, language)
        if is_wide and (depth <= 0 or self._has_triple_quote(start, last)):
            self._careful_until = last
            return self._nested_lines(start, language)
        draft.keep(start, last)
        draft.depth = depth
        return last

    def _outer_lines(self, start: int) -> int:
        """Take a run of locations, or of computations and the rows of tables, where it only goes on as before."""
        draft, text = self._draft, self.text
        if draft.interrupted or self._suspended or start < self._careful_until or draft.head.indent:
            return start
        if draft.language == "mlir" and draft.kind == "alias":
            run = lines.LOCATION_LINES.match(text, start, self.stop)
        elif draft.language == "hlo" and "module" in draft.kinds:
            run = lines.COMPUTATIONS.match(text, start, self.stop)
        else:
            return start
        if run is None:
            return start
        if draft.language == "mlir":
            names = lines.ALIAS_NAMES.findall(text, start - 1, run.end())
            is_plain = len(set(names)) == len(names) and draft.names.isdisjoint(names)
            draft.names.update(names if is_plain else ())
        elif is_plain := not (lines.depth_change(text, *run.span(), "hlo") or self._has_triple_quote(*run.span())):
            draft.seam = None
            if text.find("{\n", start, run.end()) >= 0:
                draft.kind, draft.has_body = "function", True
        if not is_plain:
            self._careful_until = run.end()
            return start
        draft.keep(start, run.end())
        draft.last = lines.line_at(text, text.rfind("\n", 0, run.end() - 1) + 1, self.stop, 0)
        return run.end()

    def _starts_over(self, line: Line, language: Language, kind: Kind) -> bool:
        """Whether the open section was cut short, and this is the start of another."""
        draft = self._draft
        if (language, kind) == ("hlo", "module"):
            return True
        if language == "onnx" or line.indent > draft.head.indent or kind not in ("module", draft.kind) or kind == "op":
            return False
        if kind == "module":
            return draft.doubt is not None or draft.last.indent > draft.head.indent
        return draft.doubt is not None or self._name(line) in draft.names

    def _outside(self, start: int) -> int:
        draft, text = self._draft, self.text
        if draft.language:
            if (end := self._outer_lines(start)) > start:
                return end
            line = lines.line_at(text, start, self.stop, draft.head.margins)
            if self._continues(line, draft.language):
                self._take(line)
                return line.end
        line = lines.line_at(text, start, self.stop)
        if self._is(lines.SPLIT, line):
            self._finish_all()
        elif self._is(lines.COMMENT, line):
            draft.keep(line.kept, line.end)
            draft.seam = draft.seam or line.start
        elif self._is(lines.ELLIPSIS, line):
            if draft.language:
                draft.gaps.append(line.start)
        elif (position := self._diagnostic(line)) is not None:
            return position
        elif not (self._escaped(line) or self._open(line)):
            if self._is(lines.BORDER, line) or self._suspended:
                self._finish_all()
            self._noise(line)
            for embedded in lines.EMBEDDED.finditer(text, line.first, min(line.end, line.first + 1000)):
                if self._open(line._replace(kept=embedded.end(), first=embedded.end()), embedded=True):
                    break
        return line.end

    def _continues(self, line: Line, language: Language) -> bool:
        if self._is(lines.COMMENT, line) or lines.opener(self.text, line.first, self.stop):
            return False
        if self._is(lines.BORDER, line) or not self._draft.head.stamp.startswith(line.stamp):
            return False
        return self._is((lines.RESUMPTIONS if self._draft.interrupted else lines.CONTINUATIONS)[language], line)

    def _open(self, line: Line, embedded: bool = False) -> bool:
        """Take a line that IR can begin with."""
        if not (opener := lines.opener(self.text, line.first, self.stop) or self._unknown_opener(line)):
            return False
        language, kind = opener
        has_body = bool(_BODY.search(self.text, line.first, line.end))
        holds_all = has_body and self.text.find("}", line.first, line.end) > 0
        opens = self._ending(line).endswith(("{", "("))
        if embedded and language == "mlir" and kind in ("module", "function") and not (opens or holds_all):
            return False  # A sentence that mentions some.
        name = self._name(line) if language == "mlir" and kind in ("alias", "function") else ""
        if self._is_another(language, kind, name):
            seam = self._draft.seam if not self._draft.interrupted or "alias" in self._draft.kinds else None
            moved = self._draft.cut(seam) if seam and self._draft.has_body else []
            self._finish()
            self._draft.spans = moved
        draft = self._draft
        trails = kind == "alias" and name not in draft.names and self._is(_LOCATION, line)
        draft.seam = None if kind != "alias" else draft.seam if trails else draft.seam or line.start
        draft.language, draft.kind, draft.head = draft.language or language, kind, line
        draft.has_body |= kind in ("function", "op") or (kind == "module" and has_body)
        draft.kinds.add(kind)
        draft.names.update(filter(None, [name]))
        draft.unfinished = language == "onnx" and self.text[line.first : line.first + 11] != "ir_version:"
        self._take(line)
        return True

    def _unknown_opener(self, line: Line) -> tuple[Language, Kind] | None:
        """Whatever opens a brace above a line of IR is IR, be it an unknown op or a misspelling."""
        if not self._ending(line).endswith("{") or lines.EMBEDDED.search(self.text, line.first, line.end):
            return None
        following = lines.opener(self.text, lines.line_at(self.text, line.end, self.stop).first, self.stop)
        return following and (following[0], "function" if self.text[line.first] != "}" else "op")

    def _is_another(self, language: Language, kind: Kind, name: str) -> bool:
        draft = self._draft
        if not draft.language or kind == "alias":
            return draft.language not in (None, language)
        if (language, kind) == ("hlo", "module") or (draft.interrupted and language != draft.language):
            return True
        if not draft.has_body:
            return draft.language == "mlir" and "module" in draft.kinds
        if language == "onnx":
            return kind == "module" and draft.interrupted
        if not draft.interrupted:
            return kind == "module" and "module" in draft.kinds
        if language == "hlo":
            return (kind == "op") != (draft.kind == "op")
        return (
            kind == "module"
            or "module" in draft.kinds
            or (kind == "op") != ("op" in draft.kinds)
            or name in draft.names
        )

    def _take(self, line: Line) -> None:
        draft, text = self._draft, self.text
        assert draft.language
        end = lines.code_end(text, line.first, line.end, draft.language)
        depth = draft.depth + lines.depth_change(text, line.first, end, draft.language)
        closes_quote = end < line.end and bool(
            lines.BORDER.match(text, end, line.end + 1) or text[end] == ")" or (depth <= 0 and text[end - 1] in "}>)")
        )
        if end < line.end and not closes_quote:
            end, depth = line.end, draft.depth + lines.depth_change(text, line.first, line.end, draft.language)
        draft.keep(line.kept, end)
        draft.depth, draft.last, draft.interrupted = max(depth, 0), line, False
        ending = self._ending(line)
        if draft.language == "onnx":
            is_initializer = ending.endswith("}") and "= {" in ending and "(" not in ending
            draft.unfinished &= depth > 0 or is_initializer or not ending.endswith("}")
        else:
            draft.unfinished = depth <= 0 and ending.endswith(_RUNS_ON) and ending.count('"') % 2 == 0
        if draft.kind != "alias":
            draft.seam = None
        if not draft.is_open:
            draft.doubt = None
        self._in_diagnostic = False
        if closes_quote:
            self._finish_all()

    def _diagnostic(self, line: Line) -> int | None:
        """Where to go on from, if the line is part of a diagnostic."""
        text = self.text
        if self._in_diagnostic:
            below = lines.line_at(text, line.end, self.stop)
            if self._is(lines.CARET, below):
                self._quoted(line)
                return below.end
        if self._is(lines.CARET, line):
            return line.end
        if not self._is(lines.DIAGNOSTIC, line):
            return None
        if self._suspended:
            self._finish()
        self._noise(line)
        self._in_diagnostic = True
        if current := lines.CURRENT_OPERATION.search(text, line.first, line.end):
            self._suspended, self._draft = self._draft, Draft(Rank.PRINTED)
            self._in_diagnostic = False
            self._open(line._replace(kept=current.end(), first=current.end()))
        return line.end

    def _quoted(self, line: Line) -> None:
        opener = lines.opener(self.text, line.first, line.end)
        if opener and opener[1] == "op":
            self.found.append(Draft(Rank.QUOTED, [(line.kept, line.end)], opener[0], {"op"}, has_body=True))

    def _escaped(self, line: Line) -> bool:
        """Take a line that holds IR with its line ends written as `\\n`."""
        text = self.text
        if (
            not (escape := lines.ESCAPED.search(text, line.first, line.end))
            or text.count("\\n", line.first, line.end) < 2
        ):
            return False
        if lines.opener(text, line.first, line.end):
            if not _OUTSIDE_STRINGS.match(text, line.first, line.end):
                return False
            span = line.first, line.end
        elif quote := lines.LITERAL.search(text, line.first, escape.end()):
            inside = re.compile(rf"(?:[^\\\n{quote[1]}]++|\\.)*+").match(text, quote.end(), line.end)
            span = inside.span() if inside else (quote.end(), line.end)
        else:
            span = line.first, line.end
        self._finish_all()
        self.found.append(span)
        return True

    def _noise(self, line: Line) -> None:
        draft = self._draft
        draft.interrupted, draft.seam = True, draft.seam or line.start
        if not draft.language:
            draft.spans.clear()

    def _finish(self) -> None:
        draft = self._draft
        if draft.doubt is not None:
            draft.cut(draft.doubt)
        elif draft.interrupted:
            draft.cut(draft.last.end)
        if draft.has_body and draft.spans:
            self.found.append(draft)
        elif (draft.language, draft.depth) == ("mlir", 0) and "module" in draft.kinds and not draft.gaps:
            self.found += [replace(draft, rank=Rank.EMPTY)] * bool(draft.spans)
        self._draft, self._suspended = self._suspended or Draft(), None

    def _finish_all(self) -> None:
        if self._suspended:
            self._finish()
        self._finish()
        self._in_diagnostic = False

    def _is(self, pattern: re.Pattern[str], line: Line) -> bool:
        return bool(pattern.match(self.text, line.first, line.end))

    def _has_triple_quote(self, start: int, end: int) -> bool:
        """Whether a script's string, or a fence, may end there."""
        return any(
            self.text.find(mark * 3, start, end) >= 0 for mark in "\"'`" if self.text.find(mark, start, end) >= 0
        )

    def _ending(self, line: Line) -> str:
        """The last characters before any comment."""
        return self.text[max(line.first, line.end - 200) : line.end].partition("//")[0].rstrip()

    def _name(self, line: Line) -> str:
        match = _NAME.match(self.text, line.first, line.end)
        return match[0] if match else ""
