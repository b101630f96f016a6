"""Split a text into the sections that a reader takes one at a time."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from ..source import Partial, Source
from .decode import STRING, plain, unescaped
from .headers import Header, between_headers
from .lines import Language
from .scan import Draft, Rank, Scanner

_SYMBOL = rf"{STRING}|[\w$.-]++"
_DEFINITIONS = {
    "mlir": (
        rf"func (?:(?P<private>private )|public |nested )?@(?P<name>{_SYMBOL})",
        r"function_type = (?:(?!sym_name|function_type).)*+"
        rf'sym_name = (?P<name>{STRING})(?P<private>, sym_visibility = "private")?',
    ),
    "hlo": (r"(?m)^[ \t]*+(?:ENTRY ++|(?P<private>))%?(?P<name>[\w.-]++) *+[({]",),
    "onnx": (r'(?m)^[ \t>]*+(?P<private>(?!))?"?(?P<name>[\w.-]++)"? *+[(<]',),
}
_CALLEES = re.compile(rf"call(?:ee =)? @({_SYMBOL})")


@dataclass(frozen=True, eq=False)
class Section:
    """`excerpt` says that it is ops with no function around them, and `cut` that it ends inside a bracket."""

    source: Source
    language: Language
    dump: Header | None = None
    excerpt: bool = False
    cut: bool = False
    notes: tuple[str, ...] = ()

    @cached_property
    def functions(self) -> dict[str, bool]:
        """The functions that it seems to define, found without parsing it, and whether each is public."""
        matches = (match for pattern in _DEFINITIONS[self.language] for match in re.finditer(pattern, self.source.text))
        return {match["name"].strip('"'): match["private"] is None for match in matches}

    @cached_property
    def whole(self) -> bool:
        """Whether it is complete. The dump of a pass over functions lacks those that they call."""
        if self.cut or self.excerpt:
            return False
        text = self.source.text
        callees = (call[1].strip('"') for call in _CALLEES.finditer(text) if text[call.start() - 1] != "_")
        return all(callee in self.functions for callee in callees)

    def answers_to(self, name: str) -> bool:
        """Whether it is the dump of a pass called `name`."""
        if not (dump := self.dump) or not name.lstrip("-"):
            return False
        names = dump.name, dump.name.removesuffix("Pass"), dump.argument, dump.title
        return name.lstrip("-").lower() in map(str.lower, names)


def sections(text: str, file: str) -> list[Section]:
    """What diagnostics print or quote counts only where the text has no other IR."""
    found = _ranked(text, file)
    best = max((rank for rank, _ in found), default=None)
    return [section for rank, section in found if rank == best]


def _ranked(text: str, file: str, in_string: bool = False) -> list[tuple[Rank, Section]]:
    text = plain(text)
    everything = Source(text, file)
    found = []
    for dump, start, stop in between_headers(text):
        for each in Scanner(text, start, stop).found:
            if isinstance(each, Draft):
                is_dumped = dump is not None and each.rank in (Rank.PASTED, Rank.EMPTY)
                rank = Rank.PASTED if is_dumped else each.rank
                found.append((rank, _section(each, everything, dump if is_dumped else None)))
                dump = None if is_dumped else dump
            elif not in_string:
                place = f"{file} (the string on line {everything.line_at(each[0])})"
                found += _ranked(unescaped(text[each[0] : each[1]]), place, in_string=True)
    return found


def _section(draft: Draft, everything: Source, dump: Header | None) -> Section:
    assert draft.language
    first_line = everything.line_at(draft.spans[0][0])
    source = Source(draft.assemble(everything.text), everything.file, first_line, dump.title if dump else "")
    excerpt = not draft.kinds & {"module", "function"}
    gaps = [str(everything.line_at(gap)) for gap in draft.gaps[:5] if gap < draft.last.start and not excerpt]
    notes = (Partial(f"The text is an excerpt: something was left out at line {', '.join(gaps)}."),) if gaps else ()
    return Section(source, draft.language, dump, excerpt, draft.depth > 0, notes)
