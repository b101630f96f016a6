"""What MLIR text says beyond what its reader understands, for comparing two files.

That is the words of each op, without names, locations, aliases or layout; and the rest of a file: its modules, globals,
executables, and the functions that the entry does not call.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from ..._graph.dataflow import Graph, grouped
from ..._graph.dataflow import Op as FlowOp
from ..._graph.format import BodyChanges, Differences, TextPair
from ..._graph.model import native
from ..._graph.program import Program, format_of
from ..source import is_truncated
from .builder import Builder
from .format import MlirFormat
from .module import Definition, Module
from .scanner import STRING, SUFFIX, SYMBOL, VALUE, Scanner, unquote
from .tree import UNKNOWN, Attribute, Op, Signature, is_function

Words = list[str]

_MODULE = "builtin.module"
_TOKEN = re.compile(
    rf"\s++|//[^\n]*+|loc(?=\()|{VALUE.pattern}|{SYMBOL.pattern}|\^{SUFFIX}|{STRING}|dense_resource<[^<>]*+>"
    r"|-?\d++\.\d*+(?:[eE][+-]?\d++)?|-\d++|[!#]?[\w$.?]++|->|::|."
)
_FLOAT = re.compile(r"-?\d+\.\d*(?:[eE][+-]?\d+)?")
_OPENERS, _CLOSERS = frozenset("([{<"), frozenset(")]}>")
_SPACED = frozenset(("=", "->", ":", "+", "-", "*"))
_LONGEST_ALIAS = 4000
_NOT_ATTRIBUTES = ("sym_name", "function_type", "arg_attrs", "res_attrs")
_TEXT = "its text"


@dataclass(frozen=True)
class _Item:
    """An op outside every body, on each side that has it. `place` names those around it."""

    ops: tuple[Op | None, Op | None]
    parents: tuple[Op | None, Op | None]
    place: str


class Texts(TextPair):
    """What two MLIR files say beyond their graphs. It pairs their symbols, as it must know which were only renamed."""

    def __init__(self, programs: Sequence[Program], formats: Sequence[MlirFormat]) -> None:
        self._wordings = wordings = [_Wording(format) for format in formats]
        self._modules: tuple[Op | None, Op | None] = None, None
        self._items: list[_Item] = []
        if not all(native(each.entry).whole is each.entry and not is_truncated(each) for each in programs):
            return  # One was edited or is cut short, so it is not all that its text says.
        self._covered = {op for program in programs for op in _covered(program)}
        tops = [[op for block in each.module.blocks for op in block.ops] for each in wordings]
        old, new = (top[0] if [op.name for op in top] == [_MODULE] else None for top in tops)
        # A pass prints only the op that it ran on, which says nothing of the others.
        self._is_part = any(
            each.module.source.title and not module for each, module in zip(wordings, (old, new), strict=True)
        )
        self._modules = old, new
        self._items = list(
            self._paired(list(old.children()) if old else tops[0], list(new.children()) if new else tops[1], (old, new))
        )

    def annotate(self, programs: Sequence[Program], graphs: Sequence[Graph]) -> None:
        for wording, program, graph in zip(self._wordings, programs, graphs, strict=True):
            wording.annotate(graph, cast(MlirFormat, format_of(program)))

    def changes(self, differences: Differences, compare: BodyChanges) -> Iterator[str]:
        first, second = self._wordings
        old, new = self._modules
        said = list(differences(first.header(old) if old else {}, second.header(new) if new else {}))
        if said and not self._is_part:
            yield f"The module {'; '.join(said)}."
        for item in self._items:
            old, new = item.ops
            if old and new:
                yield from self._changes_of(old, new, item, differences, compare)
            elif (op := old or new) and op not in self._covered and (item.place or not self._is_part):
                yield f"{item.place}{_described(op)} was {'removed' if old else 'added'}."

    def _changes_of(
        self, old: Op, new: Op, item: _Item, differences: Differences, compare: BodyChanges
    ) -> Iterator[str]:
        first, second = self._wordings
        said = [f"changed to {new.name}"] * (old.name != new.name)
        typed = not {old, new} <= self._covered
        said += differences(first.header(old, typed), second.header(new, typed))
        if len(old.regions) != len(new.regions):
            said.append(f"has {len(new.regions)} region(s), not {len(old.regions)}")
        if said:
            yield f"{item.place}{_described(old)} {'; '.join(said)}."
        is_done = not typed or (_holds_symbols(old) and _holds_symbols(new))
        if not is_done and old.regions and first.whole(old) != second.whole(new):
            for index in range(min(len(old.regions), len(new.regions))):
                before = _body(first.module, old, index, item.parents[0])
                after = _body(second.module, new, index, item.parents[1])
                yield from (f"{item.place}In {_described(old)}: {each}" for each in compare(before, after))

    def _paired(
        self, olds: Sequence[Op], news: Sequence[Op], parents: tuple[Op | None, Op | None], place: str = ""
    ) -> Iterator[_Item]:
        def blind(op: Op) -> Hashable:
            return tuple(word[0] if word[0] in "%@^" else word for word in self._wordings[op in later].whole(op))

        olds, news = ([op for op in ops if op not in self._covered or is_function(op.name)] for ops in (olds, news))
        later = set(news)
        twins: dict[Op, Op] = {}
        keys: tuple[Callable[[Op], Hashable], ...] = (
            lambda op: (_name(op), op.name if not _name(op) else ""),
            lambda op: op if op not in self._covered else op.name,
            blind,
            lambda op: op.name,
        )
        for key in keys:
            left, right = ([op for op in ops if op not in twins] for ops in (olds, news))
            for ours, theirs in grouped(left, right, key):
                if len(ours) == len(theirs) or key is blind:
                    twins.update(pair for a, b in zip(ours, theirs, strict=False) for pair in ((a, b), (b, a)))
        for old in olds:
            new = twins.get(old)
            yield _Item((old, new), parents, place)
            if new and _name(old) and _name(new) not in ("", _name(old)):
                self._wordings[1].renamed[_name(new)] = _name(old)
            if new and _holds_symbols(old) and _holds_symbols(new):
                within = f"{place}In {_described(old)}: " if _name(old) else place
                yield from self._paired(list(old.children()), list(new.children()), (old, new), within)
        yield from (_Item((None, new), parents, place) for new in news if new not in twins)


def _covered(program: Program) -> Iterator[Op]:
    """The functions whose ops are in the program's graph; or where it is an excerpt, its own ops."""
    functions = [program.entry, *(region for node in program.entry.walk() for region in node.regions)]
    for definition in {native(function).definition for function in functions}:
        yield from [definition.op] if definition.op else (op for block in definition.blocks for op in block.ops)


def _name(op: Op) -> str:
    """The symbol that it defines."""
    return str(op.get("sym_name") or next(iter(() if op.results else op.symbols), ""))


def _described(op: Op) -> str:
    return f"@{_name(op)} ({op.name})" if _name(op) else op.name


def _holds_symbols(op: Op) -> bool:
    if op.name == _MODULE:
        return True
    children = list(op.children())
    is_body = is_function(op.name) or any(
        child.results or not (_name(child) or child.regions) for child in children[:-1]
    )
    return bool(children) and not is_body and not children[-1].name.endswith(("return", "yield"))


def _body(module: Module, op: Op, region: int, parent: Op | None) -> Program:
    builder = Builder(module)
    entry = builder.function(Definition(_name(op), op.regions[region], op, parent))
    return Program(entry, {}, MlirFormat(module, builder.types))


class _Wording:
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
        for op in graph.ops:
            if native(op.node) is not None:
                self._annotate(op, native(op.node))
            for region in op.regions:
                self.annotate(region, format)
        for slot in (*graph.inputs, *(slot for op in graph.ops if not op.is_loose for slot in op.outputs)):
            if (type := format.types.get(slot.name, UNKNOWN)) is not UNKNOWN:
                slot.spelled = self._type(type.text)

    def fields(self, op: Op) -> dict[str, str]:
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
        return fields | {_TEXT: self._text(rest)}

    def header(self, op: Op, typed: bool = True) -> dict[str, str]:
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
        if isinstance(signature := op.get("function_type"), Signature) and (typed or self._contradicts(op, signature)):
            sides = (", ".join(self._type(each.text) for each in side) for side in signature)
            fields["its type"] = "({}) -> ({})".format(*sides)
        return fields

    def _contradicts(self, function: Op, signature: Signature) -> bool:
        """Whether its body takes other types than it declares, as the generic form allows."""
        blocks = function.regions[0] if function.form == "generic" and function.regions else ()
        taken = [self._type(each.type.text) for block in blocks[:1] for each in block.arguments]
        return bool(blocks) and taken != [self._type(each.text) for each in signature[0]]

    def whole(self, op: Op) -> Words:
        """All the words of an op, with its regions and the names of its values."""
        return [self._said(word) for word in self._words(op.start, op.end)]

    def _annotate(self, op: FlowOp, written: Op) -> None:
        if written.form in ("loose", "clauses"):
            op.attrs, op.details, op.hints = self.fields(written), {}, {}
            return
        # The reader keeps an attribute that it does not know as text, and only the last part of a nested symbol.
        unread = {name: each for name, each in written.attrs.items() if name in op.attrs and self._is_unread(each)}
        op.attrs = {**op.attrs, **{name: self._attribute(each) for name, each in unread.items()}}
        op.details = {name: each for name, each in op.details.items() if name not in unread}
        if not op.family and not op.is_literal and written.form not in ("cut", "implied"):
            op.details = self._details(written)
        elif not op.is_literal:
            for name, each in written.attrs.items():
                if isinstance(each.value, int | float) and " : " in (text := self._attribute(each)):
                    op.details[f"the type of {name}"] = text.partition(" : ")[2]

    def _details(self, op: Op) -> dict[str, str]:
        """Its fields. The rest of its text is comparable only with that of the same form."""
        fields = self.fields(op)
        fields[f"its {'generic' if op.form == 'generic' else 'custom'} form"] = fields.pop(_TEXT)
        return fields

    def _is_unread(self, attribute: Attribute) -> bool:
        span, text = attribute.spelling, self.module.source.text
        if not isinstance(span, slice) or not isinstance(attribute.value, str | tuple | dict):
            return False
        return text.find("@", span.start, span.stop) >= 0 or bool(re.search(r"['\"][#!]|'\w+<", repr(attribute.value)))

    def _attribute(self, attribute: Attribute) -> str:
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

    def _own_words(self, op: Op) -> Words:
        words, start = Words(), op.start
        for region in op.regions:
            if (inner := [each for block in region for each in block.ops]) and inner[0].form != "implied":
                words += self._words(start, inner[0].start)
                start = inner[-1].end
        labels = self._labels.get(op, {})
        return [labels.get(word, "^") if word[0] == "^" else word for word in words + self._words(start, op.end)]

    @cached_property
    def _labels(self) -> dict[Op, dict[str, str]]:
        """For each op that may branch, the blocks of its region by number."""
        found: dict[Op, dict[str, str]] = {}
        for holder in (each for block in self.module.blocks for op in block.ops for each in op.walk()):
            for region in holder.regions if any(holder.children()) else ():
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
