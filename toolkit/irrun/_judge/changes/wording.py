"""What MLIR text says beyond what its reader understands: its words, without names, locations, aliases or layout."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from ..._formats.mlir import tree
from ..._formats.mlir.common_syntax import is_function
from ..._formats.mlir.format import MlirFormat
from ..._formats.mlir.scanner import STRING, SUFFIX, SYMBOL, VALUE, Scanner, unquote
from ..._graph.model import native
from ..alignment.graph import Graph, Op
from ..alignment.meaning import family

Words = list[str]

_TOKEN = re.compile(
    rf"\s++|//[^\n]*+|loc(?=\()|{VALUE.pattern}|{SYMBOL.pattern}|\^{SUFFIX}|{STRING}|dense_resource<[^<>]*+>"
    r"|-?\d++\.\d*+(?:[eE][+-]?\d++)?|-\d++|[!#]?[\w$.?]++|->|::|."
)
_FLOAT = re.compile(r"-?\d+\.\d*(?:[eE][+-]?\d+)?")
_OPENERS, _CLOSERS = frozenset("([{<"), frozenset(")]}>")
_SPACED = frozenset(("=", "->", ":", "+", "-", "*"))
_LONGEST_ALIAS = 4000
_NOT_ATTRIBUTES = ("sym_name", "function_type", "arg_attrs", "res_attrs")
TEXT = "its text"


class Wording:
    """The words of one MLIR file, in a form that can be compared. `renamed` has the other file's names for symbols."""

    def __init__(self, format: MlirFormat) -> None:
        self.module = format.module
        self.renamed: dict[str, str] = {}
        self._scanner = Scanner(self.module.source)
        self._aliases: dict[str, Words] = {}
        self._types: dict[str, str] = {}
        for name, span in self.module.parser.definitions.items():
            words = self._words(span.start + len(name), span.stop)[1:]
            self._aliases[name] = words if len(words) <= _LONGEST_ALIAS else [f"#{_digest(' '.join(words))}"]

    def annotate(self, graph: Graph, format: MlirFormat) -> None:
        """Add to the ops of an interpreted graph what their nodes lack."""
        body = native(graph.function)
        if (last := body.terminator) is not None:
            graph.ending = {"its terminator": last.name} | (self._details(last) if last.form != "implied" else {})
        for slot in (*graph.inputs, *(slot for op in graph.ops if not is_loose(op) for slot in op.outputs)):
            if (type := format.types.get(slot.name, tree.UNKNOWN)) is not tree.UNKNOWN:
                slot.spelled = self._type(type.text)
        for op in graph.ops:
            if native(op.node) is not None:
                self._annotate(op, native(op.node))
            for region in op.regions:
                self.annotate(region, format)

    def fields(self, op: tree.Op) -> dict[str, str]:
        """An op's attributes by name, and the rest of its text. The ops in its regions are left out."""
        words = self._own_words(op)
        start = words.index("=") + 2 if op.results else 1
        groups, fields, rest = list(_groups(words[start:])), {}, Words()
        is_slicing = op.name.endswith(("_slice", "subview")) and sum(group[0] == "[" for group in groups) == 3
        lists = ["offsets", "sizes", "strides"] * is_slicing
        for group in groups:
            if group[0] == "[" and lists:
                fields[lists.pop(0)] = self._text(group)
            elif (entries := self._entries(group)) and entries.keys().isdisjoint(fields):
                fields |= entries
            else:
                rest += group
        return fields | {TEXT: self._text(rest)}

    def header(self, op: tree.Op, typed: bool = True) -> dict[str, str]:
        """What a function, a global or the like says of itself, apart from its name and its body.

        Without `typed`, a function's type is left to the comparison of its graph.
        """
        if op.form not in ("custom", "generic"):
            return self.fields(op)
        fields = {name: self._attribute(each) for name, each in op.attrs.items() if name not in _NOT_ATTRIBUTES}
        if fields.get("sym_visibility") == '"public"':
            del fields["sym_visibility"]
        if not is_function(op.name):
            return fields
        if op.form == "generic":
            spans: list[Any] = [op.attrs[name].spelling if name in op.attrs else None for name in _NOT_ATTRIBUTES[2:]]
            lists = [self._words(span.start, span.stop) if span else [] for span in spans]
        else:
            lists = [group for group in _groups(self._own_words(op)) if group[0] == "("]
        for noun, words in zip(("argument", "result"), lists, strict=False):
            for index, item in enumerate(_items(words)):
                for group in _groups(item):
                    fields |= {f"{name} of {noun} {index}": text for name, text in self._entries(group).items()}
        if isinstance(signature := op.get("function_type"), tree.Signature) and typed:
            sides = (", ".join(self._type(each.text) for each in side) for side in signature)
            fields["its type"] = "({}) -> ({})".format(*sides)
        return fields

    def whole(self, op: tree.Op) -> Words:
        """All the words of an op, with its regions and the names of its values."""
        return [self._said(word) for word in self._words(op.start, op.end)]

    def _annotate(self, op: Op, written: tree.Op) -> None:
        if written.form == "loose":
            op.attrs = self.fields(written)
            return
        # The reader keeps an attribute that it does not know as text, and only the last part of a nested symbol.
        unread = {name: each for name, each in written.attrs.items() if name in op.attrs and self._is_unread(each)}
        op.attrs = {**op.attrs, **{name: self._attribute(each) for name, each in unread.items()}}
        op.details = {name: each for name, each in op.details.items() if name not in unread}
        if not family(op) and not op.is_literal and written.form not in ("cut", "implied"):
            op.details = self._details(written)
        elif not op.is_literal:
            for name, each in written.attrs.items():
                if isinstance(each.value, int | float) and " : " in (text := self._attribute(each)):
                    op.details[f"the type of {name}"] = text.partition(" : ")[2]

    def _details(self, op: tree.Op) -> dict[str, str]:
        """Its fields. The rest of its text is comparable only with that of the same form."""
        fields = self.fields(op)
        fields[f"its {'generic' if op.form == 'generic' else 'custom'} form"] = fields.pop(TEXT)
        return fields

    def _is_unread(self, attribute: tree.Attribute) -> bool:
        span, text = attribute.spelling, self.module.source.text
        if not isinstance(span, slice) or not isinstance(attribute.value, str | tuple | dict):
            return False
        return text.find("@", span.start, span.stop) >= 0 or bool(re.search(r"['\"][#!]|'\w+<", repr(attribute.value)))

    def _attribute(self, attribute: tree.Attribute) -> str:
        span = attribute.spelling
        return self._text(self._words(span.start, span.stop)) if isinstance(span, slice) else span

    def _type(self, text: str) -> str:
        if text not in self._types:
            words = (word for word in _TOKEN.findall(text) if not word.isspace())
            self._types[text] = self._text([each for word in words for each in self._aliases.get(word, [word])])
        return self._types[text]

    def _entries(self, group: Words) -> dict[str, str]:
        """The entries of a dictionary of attributes, and none if the group is something else."""
        items = _items(group) if group[0] == "{" else []
        if not all(item and item[0][0] not in "%^" and item[1:2] in ([], ["="]) for item in items):
            return {}
        return {unquote(item[0]): self._text(item[2:]) or "unit" for item in items}

    def _own_words(self, op: tree.Op) -> Words:
        words, start = Words(), op.start
        for region in op.regions:
            if (inner := [each for block in region for each in block.ops]) and inner[0].form != "implied":
                words += self._words(start, inner[0].start)
                start = inner[-1].end
        labels = self._labels.get(op, {})
        return [labels.get(word, "^") if word[0] == "^" else word for word in words + self._words(start, op.end)]

    @cached_property
    def _labels(self) -> dict[tree.Op, dict[str, str]]:
        """For each op that may branch, the blocks of its region by number."""
        found: dict[tree.Op, dict[str, str]] = {}
        for holder in (each for block in self.module.blocks for op in block.ops for each in op.walk()):
            for region in holder.regions:
                labels = {block.label: f"^bb{index}" for index, block in enumerate(region)}
                found.update((op, labels) for block in region if len(region) > 1 for op in block.ops)
        return found

    def _words(self, start: int, stop: int) -> Words:
        text, words = self.module.source.text, Words()
        while found := _TOKEN.match(text, start, stop):
            word, start = found[0], found.end()
            if word == "loc" and text.startswith("(", start):
                self._scanner.move(start)
                start += len(self._scanner.balanced())
            elif word.startswith("dense_resource<"):  # Its key is a name.
                data = self.module.parser.resources.get(unquote(word[15:-1].strip()))
                words.append(f"dense_resource<{_digest(text[data]) if data else '...'}>")
            elif _FLOAT.fullmatch(word):
                words.append(repr(float(word)))
            elif not word.isspace() and not word.startswith("//"):
                words += self._aliases.get(word, [word])
        return words

    def _said(self, word: str) -> str:
        return f"@{self.renamed.get(name := unquote(word[1:]), name)}" if word[0] == "@" and len(word) > 1 else word

    def _text(self, words: Sequence[str]) -> str:
        """The words as text, spaced in one way, and with `%` for every value."""
        pieces, last = [], "("
        for word in words:
            is_tight = last in _OPENERS or last == "::" or word in _CLOSERS or word in (",", "::")
            is_tight |= word in _OPENERS and last not in _SPACED and last != ","
            pieces += [" " * (not is_tight), "%" if word[0] == "%" else self._said(word)]
            last = word
        return "".join(pieces)


def is_loose(op: Op) -> bool:
    """Whether its syntax is unknown, so that the types of its results are guesses."""
    return getattr(native(op.node), "form", "") == "loose"


def _groups(words: Sequence[str]) -> Iterator[Words]:
    """Single words, and brackets with what they hold."""
    group, depth = Words(), 0
    for word in words:
        group.append(word)
        depth += (word in _OPENERS) - (word in _CLOSERS)
        if depth <= 0:
            yield group
            group, depth = [], 0
    if group:
        yield group


def _items(bracket: Words) -> list[Words]:
    """What stands between the commas."""
    items: list[Words] = [[]]
    for group in _groups(bracket[1:-1]):
        if group == [","]:
            items.append([])
        else:
            items[-1] += group
    return items


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()
