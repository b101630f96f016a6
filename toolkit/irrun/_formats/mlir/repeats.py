"""Layers repeat, so most ops differ from an earlier one only in their values, locations and tensors.

An op's text is split into pieces, which are fixed and variable in turn. Once an op has been parsed, its `Template`
makes any other that has the same fixed pieces, with no parsing.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from operator import itemgetter

from ..._graph.constant import Constant
from ..source import Source
from .scanner import PARENTHESES, STRING, SUFFIX, VALUE
from .tensors import Resource, tensor_at
from .tree import Argument, Attribute, Block, Op, Use, applying, is_function

Pieces = tuple[str, ...]

LONGEST = 4000
_LINE = r"[^\n]*+"
_REGION = rf"(?<=\{{)(?:\n *+(?!\}}){_LINE}(?<!\{{)){{1,40}}+\n *+\}}{_LINE}"
_RESULT = rf"%{SUFFIX}(?::\d++|)"
_NEXT = rf'{_RESULT}(?:|(?:, {_RESULT})++) = ["a-z]|\}}|"\w++\.[\w.]++"\(|(?:[a-z]\w*+\.\w[\w.]*+|return)[ \n]'
# What may be a whole op: a line, with any regions that hold no others. What follows cannot be part of it.
CANDIDATE = re.compile(rf"(?!.\w++\.func)({_LINE}(?:(?<!\{{)|(?:{_REGION})++))(?<!\{{)\n\s*+(?={_NEXT})", re.ASCII)
_TENSOR = rf'dense(?:_resource|)<(?:[^<>{{}}%:="/]++|{STRING})*+>'
_VARIABLE = re.compile(f"({VALUE.pattern}|loc{PARENTHESES}|{_TENSOR})", re.ASCII)
_VALUE = re.compile(f"({VALUE.pattern})", re.ASCII)


def split(text: str) -> tuple[Pieces, Pieces]:
    """The pieces of an op's text, and its key: the fixed pieces, with the kinds of the others if they may differ."""
    if "loc(" not in text and "dense" not in text:
        pieces = tuple(_VALUE.split(text))
        return pieces, pieces[::2]
    pieces = tuple(_VARIABLE.split(text))
    return pieces, (*pieces[::2], *[each[0] for each in pieces[1::2]], "%0")  # No fixed piece is a value.


def uses_of(text: str, op: Op) -> Sequence[Use]:
    """An op's operands, each with its place in the text."""
    if op.template is None:
        return op.uses
    offsets = _offsets(split(text[op.start : op.end])[0], op.start)
    return [Use(name, offsets[index]) for name, index in zip(op.operands, op.template.uses, strict=True)]


def _offsets(pieces: Sequence[str], start: int) -> list[int]:
    return list(accumulate(map(len, pieces), initial=start))


def _picker(indices: Sequence[int]) -> Callable[[Pieces], Pieces]:
    if len(indices) > 1:
        return itemgetter(*indices)
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


class Unrepeatable(Exception):
    """Something in the op belongs to its place in the text."""


class _Places:
    """The variable pieces of a parsed op's text, each of which must be claimed by some part of that op."""

    def __init__(self, source: Source, pieces: Pieces, start: int) -> None:
        self.source, self.pieces, self.offsets = source, pieces, _offsets(pieces, start)
        self.at = {self.offsets[index]: index for index in range(1, len(pieces), 2)}
        self.claimed: set[int] = set()

    def claim(self, offset: int, text: str) -> int:
        index = self.at.get(offset, 0)
        if not index or self.pieces[index] != text:
            raise Unrepeatable
        self.claimed.add(index)
        return index

    def after(self, offset: int) -> Iterator[int]:
        return (index for at, index in self.at.items() if at >= offset)

    def location(self, offset: int, text: str) -> int:
        """The piece of the first location after `offset`, or 0 where its owner has none."""
        if not text:
            return 0
        index = next((index for index in self.after(offset) if self.pieces[index][0] == "l"), 0)
        return self.claim(self.offsets[index], text)

    def anchor(self, offset: int) -> tuple[int, int]:
        """An offset, as a fixed piece and the distance from its start."""
        index = next(self.after(offset), len(self.pieces)) - 1
        return index, offset - self.offsets[index]


class Template:
    """Which pieces hold the values and locations of `first`, and the same for the ops in its regions.

    `locations` lists the pieces that are one, and `uses` the operands' pieces, counted from the op's own start.
    """

    def __init__(self, first: Op, places: _Places, stop: int) -> None:
        if first.form == "cut" or first.successors or "." not in first.name.rstrip("."):
            raise Unrepeatable
        self.first = first
        groups = [name.partition("#") for name in first.results]
        heads = [name for name, _, number in groups if number in ("", "0")]
        self._numbers = [f"#{number}" for _, _, number in groups if number]
        if self._numbers and len(heads) > 1:
            raise Unrepeatable
        pairs = zip(places.after(first.start), heads, strict=False)
        self._results = _picker([places.claim(places.offsets[index], name) for index, name in pairs])
        uses = [places.claim(start, name) for name, start in uses_of(places.source.text, first)]
        self._operands = _picker(uses)
        self._location = places.location(first.end, first.location)
        self._trailing = stop - first.end - len(first.location)
        self.start, self.stop = places.anchor(first.start), places.anchor(stop)
        self.uses = [index - self.start[0] for index in uses]
        self._tensor = _tensor_of(first, places)
        self._source = places.source
        self._combiner = _combiner_of(first)
        regions = () if self._combiner else first.regions
        self._regions = [[_BlockTemplate(block, places) for block in region] for region in regions]
        self.size = sum(1 + len(each.results) // 4 for each in first.walk() if each.form != "implied")
        self.locations: Sequence[int] = ()

    @classmethod
    def of(cls, source: Source, first: Op, pieces: Pieces, locations: Mapping[int, int]) -> Template | None:
        """The template for an op and the pieces of its text, unless a variable one is, say, part of a string."""
        places = _Places(source, pieces, first.start)
        try:
            template = cls(first, places, places.offsets[-1])
        except Unrepeatable:
            return None
        located = [index for at, index in places.at.items() if locations.get(at - 1) == places.offsets[index + 1]]
        template.locations = located
        is_whole = all(
            index in (located if pieces[index][0] == "l" else places.claimed) for index in places.at.values()
        )
        return template if is_whole else None

    def repeat(self, pieces: Pieces, start: int, stop: int) -> Op:
        """The op that the pieces spell. With its location and any comment, it runs from `start` to `stop`."""
        first, results = self.first, self._results(pieces)
        for name in results:
            if "#" in name:
                raise Unrepeatable
        if self._numbers:
            results = tuple([results[0] + number for number in self._numbers])
        location = pieces[self._location] if self._location else ""
        op = Op(
            first.name,
            start,
            results,
            self._operands(pieces),
            first.operand_types,
            first.result_types,
            first.attrs,
            (),
            first.symbols,
            first.form,
            stop - self._trailing - len(location),
            location,
            self,
        )
        if self._tensor:
            op.attrs = op.attrs | self._own_tensor(pieces, start, *self._tensor)
        if self._combiner:
            op.regions = ((applying(op, self._combiner.name, self._combiner.result_types[0], self._combiner.attrs),),)
        elif self._regions:
            offsets = _offsets(pieces, start)
            op.regions = [[block.repeat(pieces, offsets) for block in region] for region in self._regions]
        return op

    def _own_tensor(self, pieces: Pieces, start: int, key: str, index: int, rest: int) -> dict[str, Attribute]:
        start += len("".join(pieces[self.start[0] : index])) - self.start[1]
        kind, end = pieces[index].partition("<")[0], start + len(pieces[index])
        body = slice(start + len(kind) + 1, end - 1)
        value = tensor_at(self._source, kind, start, body, self.first.attrs[key].value.type)
        return {key: Attribute(value, slice(start, end + rest))}

    def note_locations(self, pieces: Pieces, start: int, stop: int, locations: dict[int, int]) -> None:
        """Record where each location of a repeat starts, with the space before it, and where it ends."""
        if self.locations == [len(pieces) - 2]:
            stop -= len(pieces[-1])
            locations[stop - len(pieces[-2]) - 1] = stop
        else:
            offsets = _offsets(pieces, start)
            locations.update((offsets[index] - 1, offsets[index + 1]) for index in self.locations)


class _BlockTemplate:
    def __init__(self, first: Block, places: _Places) -> None:
        if any(op.regions and not _combiner_of(op) for op in first.ops):
            raise Unrepeatable
        self._label = first.label
        self._arguments = [
            (places.claim(each.start, each.name), each, places.location(each.start, each.location))
            for each in first.arguments
        ]
        self._ops = [Template(op, places, op.end + bool(op.location) + len(op.location)) for op in first.ops]

    def repeat(self, pieces: Pieces, offsets: Sequence[int]) -> Block:
        arguments = [
            Argument(pieces[name], first.type, first.attributes, pieces[location] if location else "", offsets[name])
            for name, first, location in self._arguments
        ]
        ops = [
            each.repeat(pieces, offsets[each.start[0]] + each.start[1], offsets[each.stop[0]] + each.stop[1])
            for each in self._ops
        ]
        return Block(arguments, ops, self._label)


def _combiner_of(op: Op) -> Op | None:
    """The op that a short form applies."""
    inner = next(op.children(), None) if op.regions and not is_function(op.name) else None
    return inner if inner and inner.form == "implied" else None


def _tensor_of(op: Op, places: _Places) -> tuple[str, int, int] | None:
    """The attribute that is a constant's value, its piece, and how far its text goes on after that."""
    tensors = {key: each for key, each in op.attrs.items() if isinstance(each.value, Constant | Resource)}
    if not tensors:
        return None
    key, (_, span) = tensors.popitem()
    if tensors or not key.endswith("value") or not isinstance(span, slice):  # Others say how the op is to be verified.
        raise Unrepeatable
    index = places.claim(span.start, places.pieces[places.at.get(span.start, 0)])
    return key, index, span.stop - places.offsets[index + 1]
