"""Two programs side by side: their texts, their graphs with what changed marked, and which op is which."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._formats.dumps.model import LazyProgram
from .._graph.program import Program
from .._graph.types import abbreviate
from .._support.errors import IrrunError
from .._support.text import one_line, shorten
from .._views.drawing import draw
from .._views.drawing.marks import spell
from .._views.text_diff import TextDiff

if TYPE_CHECKING:
    from .._graph.dataflow import Op
    from .._judge.changes import Change, Changes
    from .._verbs.diff.verb import Diff

_BOXES = 50
_MOST_CHANGES = 2000
_MOST_FOCUS = 6
_MOST_LINKS = 20


class Side:
    """One program. `marks` and `links` go by name. An op's links are what stands for it on the other side."""

    def __init__(self, reading: LazyProgram | None) -> None:
        self.program: Program | None = None
        self.error = ""
        try:
            self.program = reading.program() if reading else None
        except IrrunError as error:
            self.error = f"It cannot be read. {one_line(error)}"
        self.names = [node.name for node in self.program.entry.walk()] if self.program else []
        self.positions = {name: position for position, name in enumerate(self.names)}
        self.marks: dict[str, str] = {}
        self.links: dict[str, list[str]] = defaultdict(list)

    def places(self, names: Sequence[str]) -> list[int]:
        """The positions of these ops. A named constant is no op, and has none."""
        return [self.positions[name] for name in dict.fromkeys(names) if name in self.positions]

    def svg(self, focus: Sequence[int]) -> str:
        if self.program is None:
            return ""
        untitled = replace(self.program, title="")  # The heading has it.
        wanted = [self.names[position] for position in focus[:_MOST_FOCUS]]
        return draw(untitled, focus=wanted, verdicts=self.marks, limit=_BOXES)


class Graphs:
    """The two graphs. Without a `diff`, only their structure is compared. `first` has the ops to open on."""

    def __init__(self, before: LazyProgram | None, after: LazyProgram, diff: Diff | None) -> None:
        from .._judge.changes import changes_between
        from .._verbs.diff.verb import changes_of

        old, new = self.sides = Side(before), Side(after)
        self.changes: list[Change] = []
        self.note = ""
        if diff is not None:
            self._align(changes_of(diff))
        elif old.program and new.program:
            try:
                self._align(changes_between(old.program, new.program))
            except IrrunError as error:
                self.note = f"The graphs cannot be compared. {one_line(error)}"
        blamed = [node.name for node in diff.suspects] if diff is not None else []
        for name in blamed:
            old.marks[name] = "at fault" if len(blamed) == 1 else "suspect"
        counterparts = [other for name in blamed for other in old.links.get(name, ())]
        self.first = old.places(blamed), new.places(counterparts)
        if not blamed:
            self.first = next(filter(any, map(self._places, self.changes)), self.first)

    def described(self) -> dict[str, Any]:
        old, new = self.sides
        changes = {change.sentence: change for change in self.changes}
        return {
            "changes": [
                {"text": shorten(sentence, 600), "places": self._places(change)}
                for sentence, change in list(changes.items())[:_MOST_CHANGES]
            ],
            "count": len(changes),
            "links": [
                [other.places(side.links.get(name, [])[:_MOST_LINKS]) for name in side.names]
                for side, other in ((old, new), (new, old))
            ],
            "errors": [old.error, new.error],
            "note": self.note,
            "first": self.first,
            "svgs": self.svgs(),
        }

    @property
    def sentences(self) -> list[str]:
        return list(dict.fromkeys(change.sentence for change in self.changes))

    def svgs(self) -> list[str]:
        """Each side's drawing around its first ops. That of a side with no program is empty."""
        return [side.svg(focus) for side, focus in zip(self.sides, self.first, strict=True)]

    def _places(self, change: Change) -> tuple[list[int], list[int]]:
        old, new = self.sides
        return old.places(_names(change.inner or change.old)), new.places(_names(change.inner_new or change.new))

    def _align(self, changes: Changes) -> None:
        old, new = self.sides
        self.changes = changes.changes
        twins: set[Op] = set()
        for ours, theirs, are_twins in changes.op_pairs():
            old.links[ours.node.name].append(theirs.node.name)
            new.links[theirs.node.name].append(ours.node.name)
            twins.update((ours, theirs) * are_twins)
        for change in self.changes:
            for olds, news in ((change.old, change.new), (change.inner, change.inner_new)):
                for side, ops, others, word in ((old, olds, news, "removed"), (new, news, olds, "added")):
                    for op in ops:
                        side.marks.setdefault(op.node.name, "changed" if op in twins else word)
                        side.links[op.node.name] += [] if op in twins else _names(others[:_MOST_LINKS])


class Sides:
    """Each part is worked out when it is first asked for. `before` is None for the first dump of a log."""

    def __init__(self, before: LazyProgram | None, after: LazyProgram, diff: Diff | None = None) -> None:
        self.before, self.after, self.diff = before, after, diff

    @classmethod
    def of_diff(cls, diff: Diff) -> Sides:
        return cls(LazyProgram.of(diff.before), LazyProgram.of(diff.after), diff)

    @cached_property
    def text(self) -> TextDiff:
        after = self.after.text()
        return TextDiff(self.before.text() if self.before else after, after)

    @cached_property
    def graphs(self) -> Graphs:
        return Graphs(self.before, self.after, self.diff)

    def lines(self, gap: Sequence[int] | None = None, *, whole: bool = False) -> dict[str, Any]:
        try:
            text = self.text
        except IrrunError as error:
            return {"rows": [], "summary": "", "error": f"There is no text to show. {one_line(error)}"}
        rows = text.page(gap[0], gap[1], whole=whole) if gap else text.page()
        return {
            "rows": rows,
            "summary": text.summary if self.before else "",
            "error": "" if rows else "It holds no IR.",
        }

    def table(self) -> list[dict[str, Any]]:
        """The rows of the diff's table as text, each with its op's position on either side."""
        old, new = self.graphs.sides
        return [
            {
                "places": [old.places([row["name"]]), new.places([row["after"]])],
                "verdict": row["verdict"],
                "notable": row["change"] != "same" or row["verdict"] not in ("agrees", "not run"),
                "note": " ".join(filter(None, (row["note"], row["source"])))[:600],
                "cells": [
                    f"{row['name']}  {row['op']}".strip(),
                    f"{row['after']}  {row['after_op']}".strip(),
                    row["change"],
                    f"{abbreviate(row['dtype'])}{list(row['shape'])}" if row["dtype"] else "",
                    row["verdict"] and spell(row["verdict"]),
                    "" if row["error"] is None or math.isnan(row["error"]) else f"{row['error']:.3g}",
                ],
            }
            for row in ([] if self.diff is None else self.diff.table.to_dict("records"))
        ]


def _names(ops: Sequence[Op]) -> list[str]:
    return [op.node.name for op in ops]
