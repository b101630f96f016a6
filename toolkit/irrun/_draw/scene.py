"""What each box says: ops with their weights, folded groups, inputs and outputs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from .._graph.model import Function, Node, Value
from .._graph.program import Program
from .folding import Group, Outline
from .marks import SIGNS, Marks, spell
from .shapes import Box, Cluster, Line, Scene
from .text import count, shorten
from .wiring import Part, listing, wire

_MOST_PORTS = 8
_MOST_WEIGHTS = 4

Clusters = tuple[Cluster, ...]


def compose(program: Program, outline: Outline, marks: Marks) -> Scene:
    composer = _Composer(program, outline, marks)
    composer.inputs(program.entry.inputs, "input", ())
    composer.add_all(outline.root.children, ())
    composer.outputs(program.entry.outputs)
    return wire(f"{program.entry.name}: {count(len(outline.nodes), 'op')}", composer.parts)


class _Composer:
    def __init__(self, program: Program, outline: Outline, marks: Marks) -> None:
        self.parts: list[Part] = []
        self._outline, self._marks = outline, marks
        self._module_types = {node.origin.module: node.origin.module_type for node in outline.nodes}
        self._hidden = {
            position
            for position, node in enumerate(outline.nodes)
            if node.role == "constant" and not node.reads and position not in outline.focus
        }
        self._weights = {*program.constants, *(v.name for p in self._hidden for v in outline.nodes[p].outputs)}

    def inputs(self, values: Sequence[Value], word: str, clusters: Clusters, holder: Box | None = None) -> None:
        for batch in _batches(values):
            title = f"{word} {batch[0].name}" if len(batch) == 1 else count(len(batch), word)
            title = word if title == f"{word} {word}" else title
            box = Box("port", (Line(shorten(title), "plain"),), clusters, listing(batch))
            self.parts.append(Part(box, makes=batch, after=holder))

    def outputs(self, values: Sequence[Value]) -> None:
        for index, batch in enumerate(_batches(values)):
            title = count(len(batch), "output") if len(batch) > 1 else f"output {index}" if values[1:] else "output"
            box = Box("port", (Line(title, "plain"), *self._weight_lines(batch)), (), listing(batch))
            self.parts.append(Part(box, reads=batch))

    def add_all(self, groups: Iterable[Group], clusters: Clusters) -> None:
        for group in groups:
            if group.kind in ("op", "holder"):
                self._op(group, clusters)
            elif group not in self._outline.opened:
                self._fold(group, clusters)
            elif group.kind == "module":
                title = self._module_title(group.module)
                self.add_all(group.children, (*clusters, Cluster("module", shorten(title), title)))
            else:
                self.add_all(group.children, clusters)

    def _op(self, group: Group, clusters: Clusters) -> None:
        if group.start in self._hidden:
            return
        node, is_open = self._outline.nodes[group.start], group in self._outline.opened
        mark = self._marks.of(node)
        written = [node.inputs[index] for index in node.writes]
        name = shorten(" · ".join(filter(None, (node.name, node.origin.module))))
        lines = [Line(shorten(node.op), "title"), _with_tick(name, mark), *self._weight_lines(node.inputs)]
        if written:
            lines.append(Line(shorten(f"writes {', '.join(value.name for value in written)} in place"), "strong"))
        if node.regions and not is_open:
            lines.append(Line(f"+ {count(group.size - 1, 'op')} in {count(len(node.regions), 'region')}", "plain"))
        box = Box("op", (*lines, *_mark_lines(mark)), clusters, _tooltip(node, mark), mark, group.start)
        if not is_open:
            self.parts.append(Part(box, node.reads, node.outputs, written))
            return
        self.parts.append(Part(box, node.inputs, (), written))
        for region, inner in zip(node.regions, group.children, strict=True):
            self._region(region, inner, clusters, box)
        results = [value for region in node.regions for value in region.outputs]
        end = Box("port", (Line(shorten(f"end of {node.name}"), "plain"),), clusters, listing(node.outputs))
        self.parts.append(Part(end, results, node.outputs, after=None if results else box))

    def _region(self, region: Function, group: Group, clusters: Clusters, holder: Box) -> None:
        clusters = (*clusters, Cluster("region", shorten(region.name), region.name))
        used = {value.name for node in region.nodes for value in node.reads} | {value.name for value in region.outputs}
        first = len(self.parts)
        self.inputs([value for value in region.inputs if value.name in used], "argument", clusters, holder)
        self.add_all(group.children, clusters)
        if self.parts[first:]:  # A region without arguments still hangs from its op.
            self.parts[first].after = holder

    def _fold(self, group: Group, clusters: Clusters) -> None:
        nodes = self._outline.nodes[group.start : group.stop]
        worst = min(range(len(nodes)), key=lambda index: self._marks.rank(nodes[index]))
        mark = self._marks.of(nodes[worst])
        title = self._module_title(group.module) if group.module else " … ".join(map(_place, (nodes[0], nodes[-1])))
        lines = [Line(shorten(title), "title"), _with_tick(f"+ {count(len(nodes), 'op')}", mark)]
        if writers := sum(bool(node.writes) for node in nodes):
            lines.append(Line(f"{count(writers, 'write')} in place", "strong"))
        common = (f"{number} of {op}" for op, number in Counter(node.op for node in nodes).most_common(8))
        position = group.start + (worst if mark in ("culprit", "at fault") else 0)
        box = Box("fold", (*lines, *_mark_lines(mark)), clusters, "\n".join((title, *common)), mark, position)
        reads, makes = [v for node in nodes for v in node.reads], [v for node in nodes for v in node.outputs]
        written = [node.inputs[index] for node in nodes for index in node.writes]
        self.parts.append(Part(box, reads, [value for value in makes if value.name not in self._weights], written))

    def _module_title(self, module: str) -> str:
        kind = self._module_types.get(module)
        return f"{module} ({kind})" if kind else module

    def _weight_lines(self, values: Iterable[Value]) -> list[Line]:
        weights = [value for value in values if value.name in self._weights]
        shown = weights if len(weights) <= _MOST_WEIGHTS else weights[: _MOST_WEIGHTS - 1]
        lines = [Line(shorten(f"{_ending(value.name)} {value.type}")) for value in shown]
        return lines + [Line(f"and {len(weights) - len(shown)} more constants")] * (len(shown) < len(weights))


def _batches(values: Sequence[Value]) -> list[Sequence[Value]]:
    return [[value] for value in values] if len(values) <= _MOST_PORTS else [values]


def _ending(name: str, limit: int = 18) -> str:
    """A weight's name starts with its module's path, which the box shows already."""
    if len(name) <= limit:
        return name
    ending = name[-limit:]
    return "…" + (re.sub(r"^[^_./]*[_./]", "", ending) or ending)


def _place(node: Node) -> str:
    return shorten(node.origin.module or node.name, 24)


def _with_tick(text: str, mark: str) -> Line:
    return Line(f"{text} {SIGNS[mark]}" if mark == "agrees" else text)


def _mark_lines(mark: str) -> list[Line]:
    return [Line(shorten(spell(mark)), "strong")] if mark and mark != "agrees" else []


def _tooltip(node: Node, mark: str) -> str:
    lines = [f"{node.name} = {node.op}", str(node.origin), mark and spell(mark)]
    lines += [listing(node.inputs, "in  "), listing(node.outputs, "out ")]
    return "\n".join(filter(None, lines))
