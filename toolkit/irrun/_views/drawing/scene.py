"""What is in a drawing: ops with their weights, folded groups, frames and ports, or the neighbours of one op."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ..._graph.model import Function, Node, Value
from ..._support.text import count, shorten
from . import wording
from .facts import few_kinds, gist, headline, is_combining
from .folding import Folding
from .groups import Group
from .index import Index
from .marks import WORTH_A_VISIT, Heat, spell
from .shapes import Box, Cluster, Line, Part, Scene, listing, wire
from .wording import present

_MOST_PORTS = 8
_MOST_CALLEES = 3

Clusters = tuple[Cluster, ...]

_MOST_EACH_WAY = 24
_MOST_LOOSE_ENDS = 4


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
        scene.caption = [] if self._live else wording.caption(self._index.program)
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
                frame = self._frame("repeat", wording.title(group, self._index), group, folds)
                self._add_all(pieces, (*clusters, frame), within_repeat=True)
            elif group in self._folding.opened:
                frame = self._frame("module", wording.title(group, self._index), group)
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
        place = " · ".join(filter(None, (shorten(node.name, 40), _tail(wording.within(node.origin.module, outer)))))
        lines += [wording.with_tick(shorten(place), mark)]
        lines += [*self._constants.weights(node.inputs), *wording.value_lines(node), *self._callee_lines(node, is_open)]
        if written:
            lines.append(Line(shorten(f"writes {', '.join(value.name for value in written)} in place"), "strong"))
        own_lines = wording.trouble_lines(node, mark, bool(node.refusal) and not self._has_refused)
        tooltip = wording.tooltip(node, mark)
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
        mark, title = self._marks.of(worst), wording.title(group, self._index)
        lines = [Line(shorten(title, 60), "title"), wording.with_tick(f"+ {count(group.size, 'op')}", mark)]
        if group.kind == "repeat":
            lines.append(Line(wording.span(group, self._index)))
        if not (group.children[0] if group.kind == "repeat" else group).module:
            lines.append(Line(shorten(few_kinds(op for op, _ in summary.ops.most_common()))))
        elif nodes[group.start].name.startswith("#"):  # Errors name such ops by their number alone.
            numbered = [node.name for node in nodes[group.start : group.stop] if node.name.startswith("#")]
            lines.append(Line(shorten(f"{numbered[0]} … {numbered[-1]}")))
        if summary.writers:
            lines.append(Line(f"{count(summary.writers, 'write')} in place", "strong"))
        tooltip = "\n".join((title, *(f"{number} of {op}" for op, number in summary.ops.most_common(8))))
        lines += wording.mark_lines(mark)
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
