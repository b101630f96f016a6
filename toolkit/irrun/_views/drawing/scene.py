"""What is in a drawing: ops with their weights, folded groups, frames and ports, or the neighbours of one op."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence

from ..._graph.model import ABSENT, Function, Node, Value
from ..._graph.program import Program
from ..._support.text import count, shorten, wrap
from .facts import attributes, few_kinds, gist, headline, is_combining, lacks_values, literal
from .folding import Folding
from .groups import Group
from .index import Index
from .marks import SIGNS, WORTH_A_VISIT, Heat, spell
from .shapes import Box, Cluster, Line, Part, Scene, listing, wire

_MOST_PORTS = 8
_MOST_CALLEES = 3

Clusters = tuple[Cluster, ...]

_MOST_EACH_WAY = 24
_MOST_LOOSE_ENDS = 4

TIMES = "\N{MULTIPLICATION SIGN}"
_MOST_NOTES = 6
_MOST_PROBLEMS = 3
_MOST_ATTRIBUTES = 12


class SceneBuilder:
    """Makes one scene. In one that is `live`, a frame's heading offers to fold it."""

    def __init__(self, folding: Folding, heat: Heat | None = None, live: bool = False) -> None:
        self.parts: list[Part] = []
        self._folding, self._heat, self._live = folding, heat, live
        self._index, self._marks, self._constants = folding.index, folding.marks, folding.index.constants
        self._has_refused = False  # A foreign dialect has the same reason on every op, so only the first gives it.

    def whole(self) -> Scene:
        entry = self._index.program.entry
        self._inputs(entry.inputs, "input", ())
        self._add_all(self._index.root.children, ())
        self._outputs(entry.outputs)
        return self.scene()

    def scene(self) -> Scene:
        title = f"{shorten(self._index.program.entry.name)}: {count(len(self._index.nodes), 'op')}"
        scene = wire(title, self.parts, self._index.makers)
        scene.caption = [] if self._live else caption(self._index.program)
        return scene

    def _inputs(self, values: Sequence[Value], word: str, clusters: Clusters, holder: Box | None = None) -> None:
        for batch in _batches(values):
            title = f"{word} {batch[0].name}" if len(batch) == 1 else count(len(batch), word)
            title = word if title == f"{word} {word}" else title
            box = Box("port", (Line(shorten(title), "plain"),), clusters, listing(batch))
            self.parts.append(Part(box, makes=batch, after=holder))

    def _outputs(self, values: Sequence[Value]) -> None:
        for index, batch in enumerate(_batches(values)):
            title = count(len(batch), "output") if len(batch) > 1 else f"output {index}" if values[1:] else "output"
            box = Box("port", (Line(title, "plain"), *self._constants.weights(batch)), (), listing(batch))
            self.parts.append(Part(box, reads=batch, stub=self._constants.stub(batch, ())))

    def _add_all(self, groups: Iterable[Group], clusters: Clusters, within_repeat: bool = False) -> None:
        for group in groups:
            if group.kind in ("op", "holder"):
                self.op(group, clusters, group in self._folding.opened)
            elif group.kind == "repeat" and not within_repeat and (pieces := self._folding.pieces(group)):
                folds = not self._folding.opened.isdisjoint(pieces)
                frame = self._frame("repeat", title_of(group, self._index), group, folds)
                self._add_all(pieces, (*clusters, frame), within_repeat=True)
            elif group in self._folding.opened:
                frame = self._frame("module", title_of(group, self._index), group)
                self._add_all(group.children, (*clusters, frame))
            else:
                self._fold(group, clusters)

    def _frame(self, kind: str, title: str, group: Group, folds: bool = True) -> Cluster:
        folds &= self._live
        return Cluster(kind, "▾ " * folds + shorten(title, 60), title, group.key, folds, group.module)

    def op(self, group: Group, clusters: Clusters = (), is_open: bool = False) -> None:
        node = self._index.nodes[group.start]
        mark, stacked = self._marks.of(node), group.size > 1 and not is_open
        written = [node.inputs[index] for index in node.writes]
        lines = [Line(shorten(headline(node), 64), "title")]
        outer = next((frame.module for frame in reversed(clusters) if frame.module), "")
        place = " · ".join(filter(None, (shorten(node.name, 40), _tail(within(node.origin.module, outer)))))
        lines += [with_tick(shorten(place), mark)]
        lines += [*self._constants.weights(node.inputs), *value_lines(node), *self._callee_lines(node, is_open)]
        if written:
            lines.append(Line(shorten(f"writes {', '.join(value.name for value in written)} in place"), "strong"))
        own_lines = trouble_lines(node, mark, bool(node.refusal) and not self._has_refused)
        tooltip = tooltip_of(node, mark)
        if stacked:
            worst, opens = self._worst(group.start + 1, group.stop)
            lines.append(Line(self._inside(node, group), "plain", opens=opens, unfolds=group.key))
            if self._marks.rank(worst) < self._marks.rank(node):
                mark = self._marks.of(worst)
                lines.append(Line(f"{spell(mark)} inside", "strong", opens=opens, unfolds=group.key))
        lines += own_lines
        self._has_refused |= bool(node.refusal)
        box = Box("op", tuple(lines), clusters, tooltip, mark, group.start, stacked, shade=self._shade(group))
        stub = self._constants.stub(node.inputs, clusters)
        if not is_open:
            self.parts.append(Part(box, node.reads, present(node.outputs), written, stub=stub))
            return
        own = [region.function for region in group.children if region.function]
        captured = [value for region in set(node.regions).difference(own) for value in region.captures]
        self.parts.append(Part(box, [*node.inputs, *captured], (), written, stub=stub))
        for region, inner in zip(own, group.children, strict=True):
            self._region(region, inner, (*clusters, self._frame("region", region.name, group)), box)
        results = [value for region in own for value in region.outputs]
        if results or node.outputs:
            lines = [Line(shorten(f"end of {node.name}"), "plain"), *self._constants.weights(results)]
            end = Box("port", tuple(lines), clusters, listing(node.outputs))
            after = box if all(value in self._constants for value in results) else None
            stub = self._constants.stub(results, clusters)
            self.parts.append(Part(end, results, present(node.outputs), after=after, stub=stub))

    def _callee_lines(self, node: Node, is_open: bool) -> list[Line]:
        """A function is drawn once, at its first caller. The others name it, and lead there."""
        if is_combining(node):
            return []
        lines = []
        for region in list(dict.fromkeys(node.regions))[:_MOST_CALLEES]:
            if (first := self._index.first_callers[region]) is not node:
                text = f"calls {shorten(region.name, 28)}, as {shorten(first.name, 20)} does"
                lines.append(Line(text, "plain", opens=self._index.starts.get(region)))
            elif node.role == "wrapper" and not is_open:
                lines.append(Line(shorten(f"calls {region.name}"), "plain"))
        return lines

    def _inside(self, node: Node, group: Group) -> str:
        text = f"+ {count(group.size - 1, 'op')}"
        if len(group.children) > 1:
            text += f" in {count(len(group.children), 'region')}"
        elif not is_combining(node) and (kinds := gist(self._index.nodes[group.start + 1 : group.stop])):
            text += f": {kinds}"
        return shorten(text)

    def _region(self, region: Function, group: Group, clusters: Clusters, holder: Box) -> None:
        used = {value.name for node in region.nodes for value in node.reads} | {value.name for value in region.outputs}
        first = len(self.parts)
        self._inputs([value for value in region.inputs if value.name in used], "argument", clusters, holder)
        self._add_all(group.children, clusters)
        if self.parts[first:]:  # A region without arguments still hangs from its op.
            self.parts[first].after = holder

    def _fold(self, group: Group, clusters: Clusters) -> None:
        summary, nodes = self._index.summary(group), self._index.nodes
        worst, position = self._worst(group.start, group.stop)
        mark, title = self._marks.of(worst), title_of(group, self._index)
        lines = [Line(shorten(title, 60), "title"), with_tick(f"+ {count(group.size, 'op')}", mark)]
        if group.kind == "repeat":
            lines.append(Line(span(group, self._index)))
        if not (group.children[0] if group.kind == "repeat" else group).module:
            lines.append(Line(shorten(few_kinds(op for op, _ in summary.ops.most_common()))))
        elif nodes[group.start].name.startswith("#"):  # Errors name such ops by their number alone.
            numbered = [node.name for node in nodes[group.start : group.stop] if node.name.startswith("#")]
            lines.append(Line(shorten(f"{numbered[0]} … {numbered[-1]}")))
        if summary.writers:
            lines.append(Line(f"{count(summary.writers, 'write')} in place", "strong"))
        tooltip = "\n".join((title, *(f"{number} of {op}" for op, number in summary.ops.most_common(8))))
        lines += mark_lines(mark)
        box = Box("fold", tuple(lines), clusters, tooltip, mark, position, True, group.key, self._shade(group))
        self.parts.append(Part(box, summary.reads, summary.makes, summary.written))

    def _shade(self, group: Group) -> tuple[str, str]:
        return self._heat.shade(group.start, group.stop) if self._heat else ("", "")

    def _worst(self, start: int, stop: int) -> tuple[Node, int]:
        """The node with the worst mark, and the position that a click should lead to."""
        worst = self._folding.worst(start, stop)
        first = next((position for position in range(start, stop) if position not in self._index.inlined), start)
        return self._index.nodes[worst], worst if self._marks.of(self._index.nodes[worst]) in WORTH_A_VISIT else first


def _tail(module: str, limit: int = 24) -> str:
    """The end of a path says most, and long ones would make every box wide."""
    return module if len(module) <= limit else "…" + (module[-limit:].partition(".")[2] or module[-limit:])


def _batches(values: Sequence[Value]) -> list[Sequence[Value]]:
    return [[value] for value in values] if len(values) <= _MOST_PORTS else [values]


def neighbourhood(builder: SceneBuilder, index: Index, centre: int, depth: int) -> Scene:
    """The ops within `depth` edges of one. Where the graph goes on, a dotted pill leads to the next op."""

    def before(position: int) -> Iterable[int]:
        return (index.makers[v.name] for v in index.nodes[position].reads if v.name in index.makers)

    def after(position: int) -> Iterable[int]:
        return (user for value in index.nodes[position].outputs for user in index.users.get(value.name, ()))

    chosen = _reach(index, centre, depth, before) | _reach(index, centre, depth, after)
    made = {value.name for position in chosen for value in index.nodes[position].outputs} | {""}
    for position in sorted(chosen):
        node = index.nodes[position]
        outer = list({v.name: v for v in node.reads if v.name not in made and v not in index.constants}.values())
        made.update(value.name for value in outer)
        batches = [[value] for value in outer] if len(outer) <= _MOST_LOOSE_ENDS else [outer]
        builder.parts += [Part(_source(index, batch), makes=batch) for batch in batches]
        builder.op(index.holders.get(position) or Group("op", position, position + 1))
        builder.parts += _sinks(index, position, chosen)
    return builder.scene()


def _reach(index: Index, centre: int, depth: int, step: Callable[[int], Iterable[int]]) -> set[int]:
    found, level = {centre}, [centre]
    for _ in range(depth):
        reached = {other for position in level for other in step(position)} - found - index.inlined
        level = sorted(reached, key=lambda other: (abs(other - centre), other))[: _MOST_EACH_WAY + 1 - len(found)]
        found.update(level)
    return found


def _source(index: Index, values: list[Value]) -> Box:
    maker = index.makers.get(values[0].name)
    if len(values) == 1 and maker is None:
        word = "input" if values[0] in index.program.entry.inputs else "argument"
        return Box("port", (Line(shorten(f"{word} {values[0].name}"), "plain"),), (), listing(values))
    text = count(len(values), "value") if values[1:] else values[0].name
    return Box("stub", (Line(shorten(f"⇢ {text}")),), (), listing(values), position=maker)


def _sinks(index: Index, position: int, chosen: set[int]) -> list[Part]:
    outputs, parts = index.nodes[position].outputs, []
    unseen = {value: [user for user in index.users.get(value.name, ()) if user not in chosen] for value in outputs}
    if users := sorted({user for each in unseen.values() for user in each}):
        text = count(len(users), "more user") if users[1:] else index.nodes[users[0]].name
        names = "\n".join(index.nodes[user].name for user in users[:12])
        box = Box("stub", (Line(shorten(f"{text} ⇢")),), (), names, position=users[0])
        parts.append(Part(box, [value for value in outputs if unseen[value]]))
    if results := [value for value in outputs if value.name and value.name in index.returned]:
        function = index.returned[results[0].name]
        caller = index.first_callers.get(function)
        line = Line(shorten(f"result of {function.name}") if caller else "output", "plain")
        box = Box("port", (line,), (), listing(results), position=index.positions[caller.name] if caller else None)
        parts.append(Part(box, results))
    return parts


def title_of(group: Group, index: Index) -> str:
    if group.kind == "module":
        kind = index.module_types.get(group.module)
        return f"{group.module} ({kind})" if kind else group.module
    if group.kind == "repeat":
        return f"{_kind(group, index)} {TIMES}{len(group.children):,}"
    if group.kind == "holder":
        return f"{gist(index.nodes[group.start : group.start + 1])} {index.nodes[group.start].name}"
    return span(group, index)


def span(group: Group, index: Index) -> str:
    """Its first and last part, as in `layer.0 … 11`."""
    ends = (group.children[0], group.children[-1])
    nodes = (index.nodes[group.start], index.nodes[_last_op(group)])
    first, last = (end.module or node.origin.module for end, node in zip(ends, nodes, strict=True))
    if not first or not last or first == last:
        return " … ".join(dict.fromkeys(shorten(node.name, 20) for node in nodes))
    return f"{shorten(first, 32)} … {shorten(within(last, _shared(first, last.rpartition('.')[0])), 24)}"


def within(module: str, outer: str) -> str:
    """What is left to say of a module's path inside the frame of `outer`."""
    return "" if module == outer else module.removeprefix(f"{outer}.")


def _shared(first: str, second: str) -> str:
    pairs = zip(first.split("."), second.split("."), strict=False)
    return ".".join(part for part, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _last_op(group: Group) -> int:
    return group.start if group.kind in ("op", "holder") else _last_op(group.children[-1])


def _kind(repeat: Group, index: Index) -> str:
    first, last = repeat.children[0], repeat.children[-1]
    if first.module:
        return shorten(index.module_types.get(first.module) or _shared(first.module, last.module) or "Module", 40)
    return shorten(index.nodes[first.start].op, 40) if _last_op(first) == first.start else "Block"


def caption(program: Program) -> list[Line]:
    lines = [Line(text, "strong") for text in wrap(program.title, 90, 2)]
    lines += [Line(text, "plain") for note in program.notes[:_MOST_NOTES] for text in wrap(note, 90, 3)]
    if len(program.notes) > _MOST_NOTES:
        lines.append(Line(f"and {count(len(program.notes) - _MOST_NOTES, 'more note')}"))
    return lines


def present(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.name != ABSENT.name]


def value_lines(node: Node) -> list[Line]:
    if lacks_values(node):
        return [Line("values missing", "alarm")]
    return [Line(shorten(f"= {text}", 84))] if node.role == "constant" and (text := literal(node)) else []


def with_tick(text: str, mark: str) -> Line:
    return Line(f"{text} {SIGNS[mark]}" if mark == "agrees" else text)


def mark_lines(mark: str) -> list[Line]:
    return [Line(shorten(spell(mark)), "strong")] if mark and mark != "agrees" else []


def trouble_lines(node: Node, mark: str, explains_refusal: bool) -> list[Line]:
    """The lines for a node's mark. A problem or a refusal is given in its own words instead."""
    words = {
        "invalid": [text for problem in node.problems[:_MOST_PROBLEMS] for text in wrap(f"⚠ {problem}", 52, 5)],
        "does not run": wrap(f"⊘ {node.refusal}", 52, 3) if explains_refusal else [],
    }
    lines = [] if words.get(mark) else mark_lines(mark)
    return lines + [Line(text, "alarm" if kind == "invalid" else "plain") for kind in words for text in words[kind]]


def tooltip_of(node: Node, mark: str) -> str:
    lines = [f"{node.name} = {node.op}" if node.outputs else f"{node.name}: {node.op}", str(node.origin)]
    lines += [mark and spell(mark), *node.problems, node.refusal, *attributes(node)[:_MOST_ATTRIBUTES]]
    lines += [listing(present(node.inputs), "in  "), listing(present(node.outputs), "out ")]
    return "\n".join(filter(None, lines))
