"""Search a program's ops by name, op, module, source line, verdict, or the name of a weight or result."""

from __future__ import annotations

import re
from functools import cached_property

from .index import Index
from .marks import SIGNS, Marks


class Finder:
    def __init__(self, index: Index) -> None:
        self._index = index

    @cached_property
    def _texts(self) -> list[str]:
        texts, weights = [], self._index.program.constants
        for node in self._index.nodes:
            origin = node.origin
            values = [value.name for value in node.outputs] + [v.name for v in node.inputs if v.name in weights]
            parts = (node.name, node.op, origin.module, origin.module_type, origin.location, origin.code, *values)
            texts.append("\n".join(parts).casefold())
        return texts

    def find(self, query: str, marks: Marks) -> list[int]:
        """The positions of the ops that have every word of `query`, in order, but an op of just that name first.

        A number after `:` or `.` is matched whole, so that `model.py:12` does not find line 120. A query that is a
        verdict also finds the ops that have it.
        """
        words = query.casefold().split()
        patterns = [re.escape(word) + r"(?!\d)" * bool(re.search(r"[:.]\d+$", word)) for word in words]
        nodes = self._index.nodes
        matches = list(range(len(nodes) if words else 0))
        for search in (re.compile(pattern).search for pattern in patterns):
            matches = [each for each in matches if search(self._texts[each])]
        if (mark := " ".join(words)) in SIGNS:  # Not word by word: "at fault" is in every `aten.*.default`.
            matches = [each for each, node in enumerate(nodes) if marks.of(node) == mark or mark in self._texts[each]]
        exact = self._index.positions.get(query, self._index.positions.get(query.strip()))
        return matches if exact is None or not words else [exact, *(each for each in matches if each != exact)]
