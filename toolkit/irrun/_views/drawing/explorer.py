"""A drawing that changes as its reader folds, searches and selects. It knows nothing of widgets."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from ..._graph.program import Program
from ..._support.text import shorten
from .constants import may_be_inlined
from .folding import Folding
from .groups import Group
from .index import Index, index_of
from .layout import Graphviz, lay_out
from .marks import SIGNS, WORTH_A_VISIT, Heat, HeatKind, Marks, css_class, spell
from .scene import SceneBuilder, neighbourhood, title_of, within
from .svg import render, swatch

_FIRST_BOXES = 32
_USUAL_BOXES = 64  # More would make a step that needs a new layout feel slow.
_WHOLE = 20  # A program of so few ops is drawn with all its repeats.


class Explorer:
    """The state of a live drawing.

    `svg` is drawn when it is asked for, and stays the same object until something in it has to change.
    """

    def __init__(self, program: Program, selected: str | None = None, marks: Marks | None = None) -> None:
        self._graphviz = Graphviz()
        self._graphviz.start()
        self._program, self._selected = program, selected
        self._marks = marks or Marks({}, frozenset())
        self.repeats, self.depth = True, 0
        self._numbers: tuple[HeatKind, Mapping[str, float]] | None = None
        self._groups: dict[str, Group] = {}
        self._svg = ""
        self._build()

    @property
    def svg(self) -> str:
        if not self._svg:
            builder, centre = SceneBuilder(self.folding, self._heat, live=True), self.folding.current
            if self.depth and centre >= 0:
                scene = neighbourhood(builder, self.index, self.index.host(centre), self.depth)
            else:
                scene = builder.whole()
            self._groups = {group.key: group for group, _ in self.folding.shown(self.index.root)}
            self._svg = render(scene, lay_out(scene, self._graphviz))
        return self._svg

    @property
    def host(self) -> list[int]:
        """The position of the selected op, and that of the op whose box shows it."""
        return [self.folding.current, self.index.host(self.folding.current)]

    @property
    def can_fold(self) -> bool:
        return any(group.children for group in self.index.root.children)

    @property
    def has_repeats(self) -> bool:
        return not self.repeats or self.index.has_repeats

    def trail(self) -> list[dict[str, str]]:
        """The open frames around the selected op, outermost first, whose headings are often out of sight."""
        frames, outer = [], ""
        for group, is_open in self.folding.shown(self.index.root):
            if is_open and self.folding.current in group:
                text = within(group.module, outer) or title_of(group, self.index)
                frames.append({"key": group.key, "text": shorten(text, 40)})
                outer = group.module or outer
        return frames

    def legend(self) -> list[dict[str, str]]:
        """For each colour, a small SVG and its meaning."""
        if self._heat:
            if self._heat.of(0, len(self.index.nodes)) is None:
                return [{"text": "Not measured yet"}]
            items = [{"swatch": swatch(f"heat-{i}"), "text": text} for i, text in enumerate(self._heat.legend)]
            if self._heat.kind == "snr":  # Many ops have none of their own, and grey must not pass for good.
                items.append({"swatch": swatch("heat-none"), "text": "no figure"})
            return items
        marks = [mark for mark in SIGNS if self._counts[mark]]
        if not marks:
            return [{"text": "No op is marked"}]
        return [{"swatch": swatch(css_class(m)), "text": f"{spell(m)} {self._counts[m]:,}", "mark": m} for m in marks]

    def select(self, name: str | None) -> None:
        position = -1 if name is None else self.index.positions[name]
        self._selected, moved = name, position != self.folding.current
        self.folding.current = position
        if position >= 0 and not self.folding.shows(position):
            self.folding.reveal(position, _USUAL_BOXES)
            self._svg = ""
        elif self.depth and moved:
            self._svg = ""

    def mark(self, marks: Marks) -> None:
        if marks == self._marks:
            return
        news, self._marks = marks.culprit - self._marks.culprit, marks
        if self._blamed_constants() != self._boxed:
            return self._build()
        self.folding.mark(marks)
        self._recount()
        if news:
            self.folding.begin(self._focus(), 0)

    def colour(self, kind: HeatKind | None, values: Mapping[str, float]) -> None:
        """Colour the ops by these numbers, or without a `kind` by verdict."""
        self._numbers = (kind, values) if kind else None
        self._heat, self._svg = Heat(kind, self.index, values) if kind else None, ""

    def unfold(self, key: str) -> str:
        """Open a group. Gives the key of its frame, or nothing for a key of an earlier drawing."""
        if key not in self._groups:
            return ""
        self._svg = ""
        return self.folding.unfold(self._groups[key]).key

    def fold(self, key: str) -> str:
        """Close a frame. Gives the key of the box that takes its place: a twin joins its neighbours."""
        if (group := self._groups.get(key)) is None:
            return ""
        self.folding.fold(group)
        self._svg = ""
        boxes = (each for each, is_open in self.folding.shown(self.index.root) if not is_open and group.start in each)
        return next(boxes, group).key

    def fold_all(self) -> None:
        self.folding.fold(self.index.root)
        while len(shown := [group for group, is_open in self.folding.shown(self.index.root) if not is_open]) == 1:
            if shown[0].kind != "holder":  # A main function that only calls another would be one box.
                break
            self.folding.opened.add(shown[0])
        self._svg = ""

    def show_repeats(self, once: bool) -> None:
        self.repeats = once
        self._build()

    def show_neighbours(self, depth: int) -> None:
        """Show only the ops within `depth` edges of the selected one, or with 0 the whole graph."""
        self.depth, self._svg = depth, ""
        self.select(self._selected)

    def find(self, query: str) -> list[int]:
        return self._finder.find(query, self._marks)

    def close(self) -> None:
        self._graphviz.close()

    def _build(self) -> None:
        self._boxed = self._blamed_constants()
        self.index = index_of(self._program, self._boxed, _WHOLE if self.repeats else float("inf"))
        self.folding, self._finder = Folding(self.index, self._marks), _Finder(self.index)
        self.folding.current = -1 if self._selected is None else self.index.positions[self._selected]
        self.folding.begin(self._focus(), _FIRST_BOXES)
        self.colour(*self._numbers or (None, {}))
        self._recount()

    def _recount(self) -> None:
        self._counts, self._svg = Counter(map(self._marks.of, self.index.nodes)), ""

    def _focus(self) -> list[int]:
        blamed = sorted(self.index.positions[name] for name in self._marks.culprit if name in self.index.positions)
        return [self.folding.current] * (self.folding.current >= 0) + blamed

    def _blamed_constants(self) -> set[str]:
        """A constant has a box, and so a mark, only if something is wrong with it."""
        names = {name for name, verdict in self._marks.verdicts.items() if verdict in WORTH_A_VISIT}
        names |= self._marks.culprit
        nodes = self._program.entry.walk() if names else ()
        return {node.name for node in nodes if node.name in names and may_be_inlined(node)}


class _Finder:
    """Searches ops by name, op, module, source line, verdict, or the name of a weight or result."""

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
