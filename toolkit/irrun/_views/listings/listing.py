"""A text whose lines are tied to nodes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ..._graph.model import Node
from ..._support.text import printable

_HEAD, _TAIL = 320, 100  # Characters kept of a long line. Its end has the type.


class Text:
    """The lines of a text. They are found by offset and never split, since one may hold a gigabyte of weights."""

    def __init__(self, text: str) -> None:
        self._text = text
        end = () if text.endswith("\n") else (len(text) + 1,)
        self._starts = np.array([0, *(found.end() for found in re.finditer("\n", text)), *end], np.int64)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def rows_at(self, offsets: Sequence[int]) -> list[int]:
        rows: list[int] = (np.searchsorted(self._starts, offsets, "right") - 1).tolist()
        return rows

    def line(self, row: int) -> str:
        start, end = int(self._starts[row]), int(self._starts[row + 1]) - 1
        if (extra := end - start - _HEAD - _TAIL) > 40:
            line = f"{self._text[start : start + _HEAD]} … {extra:,} characters … {self._text[end - _TAIL : end]}"
        else:
            line = self._text[start:end]
        return printable(line.rstrip("\r").expandtabs(4))


class Listing:
    """A text with the rows of each node.

    `spans` has the rows of each node, counted from 0. `numbers` are the rows' numbers in their file.
    """

    def __init__(
        self, title: str, text: Text, spans: Mapping[Node, range], numbers: Sequence[int] = (), note: str = ""
    ) -> None:
        self.title, self.text, self.spans, self.note = title, text, spans, note
        self.numbers = numbers or range(1, len(text) + 1)

    def nodes_at(self, row: int) -> list[Node]:
        """The nodes that start in a row, in the order of `spans`; or else the innermost that reaches over it."""
        return self._nodes.get(row, [])

    @cached_property
    def _nodes(self) -> dict[int, list[Node]]:
        found: dict[int, list[Node]] = {}
        for node, span in self.spans.items():
            found.setdefault(span.start, []).append(node)
        long = sorted((node for node, span in self.spans.items() if len(span) > 1), key=lambda n: len(self.spans[n]))
        for node in long:
            for row in self.spans[node]:
                found.setdefault(row, [node])
        return found
