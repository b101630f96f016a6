"""Replace stretches of a program's text, and leave the rest as its author wrote it."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from .._graph.model import Function, Node
from .._graph.program import Program
from .._support.errors import IrrunError
from .source import Source


class Patch(NamedTuple):
    """Text to write in place of a stretch of the source."""

    start: int
    end: int
    text: str


def applied(patches: Iterable[Patch], text: str, start: int, end: int) -> str:
    """The text from `start` to `end`, with the patches in it."""
    parts = []
    for patch in _outermost(patches, start):
        parts += [text[start : patch.start], patch.text]
        start = patch.end
    return "".join([*parts, text[start:end]])


def _outermost(patches: Iterable[Patch], start: int) -> Iterator[Patch]:
    """In order. A patch that lies inside another is part of that one already."""
    for patch in sorted(patches, key=lambda patch: (patch.start, -patch.end)):
        if patch.start >= start:
            yield patch
            start = patch.end


class Patched(Source):
    """A source with patches, whose lines are still counted as in the user's file."""

    def __init__(self, source: Source, patches: Collection[Patch]) -> None:
        text = applied(patches, source.text, 0, len(source.text))
        super().__init__(text, source.file, source.first_line, source.title)
        self._source, self._patches = source, [Patch(0, 0, ""), *_outermost(patches, 0)]
        self._starts: list[int] = []
        growth = 0
        for patch in self._patches:
            self._starts.append(patch.start + growth)
            growth += len(patch.text) - (patch.end - patch.start)

    def line_at(self, offset: int) -> int:
        return self._source.line_at(self._before(offset))

    def unpatched(self, offset: int) -> int:
        return self._source.unpatched(self._before(offset))

    def _before(self, offset: int) -> int:
        index = bisect_right(self._starts, offset) - 1
        patch = self._patches[index]
        beyond = offset - self._starts[index] - len(patch.text)
        return patch.start if beyond < 0 else patch.end + beyond


def margin_at(text: str, offset: int) -> str:
    """What begins a new line that is indented as the one at `offset`."""
    line = text[text.rfind("\n", 0, offset) + 1 : offset]
    return "\n" + line[: len(line) - len(line.lstrip())]


class Stems:
    """Beginnings for new names, such as `sum.`, that no name in a text has."""

    def __init__(self, text: str) -> None:
        self._taken = set(re.findall(r"\b[A-Za-z_]\w*+(?=\.)", text))

    def after(self, name: str) -> str:
        word = re.sub(r"^(?=\d)", "v", re.sub(r"\W", "_", name))
        while word in self._taken:
            word += "_"
        self._taken.add(word)
        return f"{word}."


def for_twins(replacements: Mapping[str, Program], ours: Function, theirs: Function) -> dict[str, Program]:
    """The replacements by the names that their nodes have in `theirs`, which was read from the text of `ours`."""
    names = dict(_twins(ours, theirs, set()))
    if lost := [node for node in ours.walk() if node.name in replacements and node.name not in names]:
        raise IrrunError(f"irrun cannot tell where {lost[0].describe()} is in the program's text.")
    return {names[name]: new for name, new in replacements.items() if name in names}


def _twins(ours: Function, theirs: Function, seen: set[Function]) -> Iterator[tuple[str, str]]:
    """A writer keeps the order of the nodes, but may add constants and copies. Those kinds are left out."""
    seen.add(ours)
    others = _by_op(theirs)
    for op, nodes in _by_op(ours).items():
        for node, twin in zip(nodes, others[op], strict=True) if len(others.get(op, ())) == len(nodes) else ():
            yield node.name, twin.name
            for region, other in zip(node.regions, twin.regions, strict=False):
                if region not in seen:
                    yield from _twins(region, other, seen)


def _by_op(function: Function) -> dict[str, list[Node]]:
    found: dict[str, list[Node]] = {}
    for node in function.nodes:
        found.setdefault(node.op, []).append(node)
    return found


def placed(function: Function, names: Collection[str]) -> list[tuple[Function, Node]]:
    """The nodes that are named, at any depth and in order, each with the body that it is in."""
    bodies = dict.fromkeys([function, *(region for node in function.walk() for region in node.regions)])
    homes = {node: body for body in bodies for node in body.nodes if node.name in names}
    return [(homes[node], node) for node in function.walk() if node in homes]
