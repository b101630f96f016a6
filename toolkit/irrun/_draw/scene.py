"""What each box says: ops with their weights, folded groups, inputs and outputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from .._graph.model import ABSENT, Function, Node, Value
from .._graph.program import Program
from .constants import ConstantLines
from .facts import attributes, gist, headline, is_combining, lacks_values, literal
from .folding import Group, Outline
from .marks import SIGNS, WORTH_A_VISIT, Marks, spell
from .shapes import Box, Cluster, Line, Scene
from .text import count, shorten, wrap
from .wiring import Part, listing, wire

_MOST_PORTS = 8
_MOST_NOTES = 6
_MOST_PROBLEMS = 3
_MOST_ATTRIBUTES = 12

Clusters = tuple[Cluster, ...]


def compose(program: Program, outline: Outline, marks: Marks) -> Scene:
    composer = _Composer(program, outline, marks)
    composer.inputs(program.entry.inputs, "input", ())
    composer.add_all(outline.root.children, ())
    composer.outputs(program.entry.outputs)
    scene = wire(f"{shorten(program.entry.name)}: {count(len(outline.nodes), 'op')}", composer.parts)
    scene.caption = _caption(program)
    return scene


class _Composer:
    def __init__(self, program: Program, outline: Outline, marks: Marks) -> None:
        self.parts: list[Part] = []
        self._outline, self._marks = outline, marks
        self._module_types = {node.origin.module: node.origin.module_type for node in outline.nodes}
        self._constants = ConstantLines(program, outline.nodes, outline.inlined)
        self._has_refused = False  # A foreign dialect has the same reason on every op, so only the first gives it.
        self._first_callers = {region: node for node in reversed(outline.nodes) for region in node.regions}

    def inputs(self, values: Sequence[Value], word: str, clusters: Clusters, holder: Box | None = None) -> None:
        for batch in _batches(values):
            title = f"{word} {batch[0].name}" if len(batch) == 1 else count(len(batch), word)
            title = word if title == f"{word} {word}" else title
            box = Box("port", (Line(shorten(title), "plain"),), clusters, listing(batch))
            self.parts.append(Part(box, makes=batch, after=holder))

    def outputs(self, values: Sequence[Value]) -> None:
        for index, batch in enumerate(_batches(values)):
            title = count(len(batch), "output") if len(batch) > 1 else f"output {index}" if values[1:] else "output"
            box = Box("port", (Line(title, "plain"), *self._constants.weights(batch)), (), listing(batch))
            self.parts.append(Part(box, reads=batch, stub=self._constants.stub(batch, ())))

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
        node, is_open = self._outline.nodes[group.start], group in self._outline.opened
        mark, opens = self._marks.of(node), None
        written = [node.inputs[index] for index in node.writes]
        lines = [Line(shorten(headline(node), 64), "title")]
        lines += [_with_tick(shorten(" · ".join(filter(None, (node.name, node.origin.module)))), mark)]
        lines += [*self._constants.weights(node.inputs), *_value_lines(node), *self._callee_lines(node, group)]
        if written:
            lines.append(Line(shorten(f"writes {', '.join(value.name for value in written)} in place"), "strong"))
        if group.size > 1 and not is_open:
            worst, opens = self._worst(group.start + 1, group.stop)
            lines += self._closed_lines(node, group, opens)
            if self._marks.rank(worst) < self._marks.rank(node) and self._marks.of(worst) in WORTH_A_VISIT:
                mark = self._marks.of(worst)
        lines += _trouble_lines(node, mark, bool(node.refusal) and not self._has_refused)
        self._has_refused |= bool(node.refusal)
        box = Box("op", tuple(lines), clusters, _tooltip(node, mark), mark, group.start, stacked=opens is not None)
        stub = self._constants.stub(node.inputs, clusters)
        if not is_open:
            self.parts.append(Part(box, node.reads, _present(node.outputs), written, stub=stub))
            return
        own = [region.function for region in group.children if region.function]
        captured = [value for region in set(node.regions).difference(own) for value in region.captures]
        self.parts.append(Part(box, [*node.inputs, *captured], (), written, stub=stub))
        for region, inner in zip(own, group.children, strict=True):
            self._region(region, inner, clusters, box)
        results = [value for region in own for value in region.outputs]
        if results or node.outputs:
            lines = [Line(shorten(f"end of {node.name}"), "plain"), *self._constants.weights(results)]
            end = Box("port", tuple(lines), clusters, listing(node.outputs))
            after = box if all(value in self._constants for value in results) else None
            stub = self._constants.stub(results, clusters)
            self.parts.append(Part(end, results, _present(node.outputs), after=after, stub=stub))

    def _callee_lines(self, node: Node, group: Group) -> list[Line]:
        """A function is drawn once, at its first caller. The others name it, and lead there."""
        if is_combining(node):
            return []
        lines = []
        for region in list(dict.fromkeys(node.regions))[:_MOST_PROBLEMS]:
            if (first := self._first_callers[region]) is not node:
                text = f"calls {shorten(region.name, 28)}, as {shorten(first.name, 20)} does"
                lines.append(Line(text, "plain", opens=self._outline.starts.get(region)))
            elif node.role == "wrapper" and group not in self._outline.opened:
                lines.append(Line(shorten(f"calls {region.name}"), "plain"))
        return lines

    def _closed_lines(self, node: Node, group: Group, opens: int) -> list[Line]:
        text = f"+ {count(group.size - 1, 'op')}"
        if len(group.children) > 1:
            text += f" in {count(len(group.children), 'region')}"
        elif not is_combining(node) and (kinds := gist(self._outline.nodes[group.start + 1 : group.stop])):
            text += f": {kinds}"
        return [Line(shorten(text), "plain", opens=opens)]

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
        worst, position = self._worst(group.start, group.stop)
        mark = self._marks.of(worst)
        title = self._module_title(group.module) if group.module else " … ".join(map(_place, (nodes[0], nodes[-1])))
        lines = [Line(shorten(title), "title"), _with_tick(f"+ {count(len(nodes), 'op')}", mark)]
        if nodes[0].name.startswith("#"):  # Errors name such ops by their number alone.
            numbered = [node.name for node in nodes if node.name.startswith("#")]
            lines.append(Line(shorten(f"{numbered[0]} … {numbered[-1]}")))
        if writers := sum(bool(node.writes) for node in nodes):
            lines.append(Line(f"{count(writers, 'write')} in place", "strong"))
        common = (f"{number} of {op}" for op, number in Counter(node.op for node in nodes).most_common(8))
        box = Box("fold", (*lines, *_mark_lines(mark)), clusters, "\n".join((title, *common)), mark, position, True)
        reads, makes = [v for node in nodes for v in node.reads], [v for node in nodes for v in _present(node.outputs)]
        written = [node.inputs[index] for node in nodes for index in node.writes]
        self.parts.append(Part(box, reads, [value for value in makes if value not in self._constants], written))

    def _worst(self, start: int, stop: int) -> tuple[Node, int]:
        """The node with the worst mark, and the position that a click should lead to."""
        nodes = self._outline.nodes
        worst = min(range(start, stop), key=lambda position: self._marks.rank(nodes[position]))
        first = next((position for position in range(start, stop) if position not in self._outline.inlined), start)
        return nodes[worst], worst if self._marks.of(nodes[worst]) in WORTH_A_VISIT else first

    def _module_title(self, module: str) -> str:
        kind = self._module_types.get(module)
        return f"{module} ({kind})" if kind else module


def _caption(program: Program) -> list[Line]:
    lines = [Line(text, "strong") for text in wrap(program.title, 90, 2)]
    lines += [Line(text, "plain") for note in program.notes[:_MOST_NOTES] for text in wrap(note, 90, 3)]
    if len(program.notes) > _MOST_NOTES:
        lines.append(Line(f"and {count(len(program.notes) - _MOST_NOTES, 'more note')}"))
    return lines


def _batches(values: Sequence[Value]) -> list[Sequence[Value]]:
    return [[value] for value in values] if len(values) <= _MOST_PORTS else [values]


def _present(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.name != ABSENT.name]


def _place(node: Node) -> str:
    return shorten(node.origin.module or node.name, 24)


def _value_lines(node: Node) -> list[Line]:
    if lacks_values(node):
        return [Line("values missing", "alarm")]
    return [Line(shorten(f"= {text}", 84))] if node.role == "constant" and (text := literal(node)) else []


def _with_tick(text: str, mark: str) -> Line:
    return Line(f"{text} {SIGNS[mark]}" if mark == "agrees" else text)


def _mark_lines(mark: str) -> list[Line]:
    return [Line(shorten(spell(mark)), "strong")] if mark and mark != "agrees" else []


def _trouble_lines(node: Node, mark: str, explains_refusal: bool) -> list[Line]:
    """A problem or a refusal is given in its own words, which take the place of its mark's."""
    words = {
        "invalid": [text for problem in node.problems[:_MOST_PROBLEMS] for text in wrap(f"⚠ {problem}", 52, 5)],
        "does not run": wrap(f"⊘ {node.refusal}", 52, 3) if explains_refusal else [],
    }
    lines = [] if words.get(mark) else _mark_lines(mark)
    return lines + [Line(text, "alarm" if kind == "invalid" else "plain") for kind in words for text in words[kind]]


def _tooltip(node: Node, mark: str) -> str:
    lines = [f"{node.name} = {node.op}" if node.outputs else f"{node.name}: {node.op}", str(node.origin)]
    lines += [mark and spell(mark), *node.problems, node.refusal, *attributes(node)[:_MOST_ATTRIBUTES]]
    lines += [listing(_present(node.inputs), "in  "), listing(_present(node.outputs), "out ")]
    return "\n".join(filter(None, lines))
