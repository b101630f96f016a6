"""Which ops are drawn one by one, and which are folded into a box for their module or their run.

Every group is a stretch of consecutive ops, so folding never makes a cycle. A module called twice is two groups,
but a function is one, at its first caller, as in `Function.walk`.
"""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from .._graph.model import Function, Node
from .constants import inlined
from .facts import is_combining

_MOST_CHILDREN = 40
_MOST_RUNS = 20
_SHORTEST_RUN = 12
_MOST_BOXES = 300
_MOST_LEVELS = 24  # Of a module's path.
_TOO_FEW_BOXES = 4


@dataclass(frozen=True, eq=False)
class Group:
    """The ops from `start` to `stop` in `entry.walk()`. A "holder" is an op with regions, which are its children.

    A `shy` group opens only to show an op in it.
    """

    kind: Literal["op", "holder", "region", "module", "run"]
    start: int
    stop: int
    children: tuple[Group, ...] = ()
    module: str = ""
    function: Function | None = None
    shy: bool = False

    @property
    def size(self) -> int:
        return self.stop - self.start

    def contents(self) -> list[Group]:
        """What takes this group's place when it is opened. Regions open with their holder."""
        if self.kind == "holder":
            return [item for region in self.children for item in region.children]
        return list(self.children)

    @property
    def cost(self) -> int:
        """How many boxes opening it adds."""
        return len(self.contents()) + (1 if self.kind == "holder" else -1)


@dataclass(frozen=True)
class Outline:
    """`inlined` are the positions of the constants that get no box. `starts` has each region's first op that does."""

    nodes: Sequence[Node]
    root: Group
    opened: frozenset[Group]
    inlined: frozenset[int]
    starts: Mapping[Function, int]


def fold(entry: Function, focus: Sequence[str], limit: int) -> Outline:
    """Open the groups that hold `focus`, then as many others as fit in `limit` boxes."""
    nodes = list(entry.walk())
    hidden = inlined(nodes, entry.outputs, set(focus))
    grouper = _Grouper(nodes, hidden)
    root = grouper.region(entry, 0)
    positions = {node.name: position for position, node in enumerate(nodes)}
    wanted = [positions[name] for name in focus if name in positions]
    shown = len(nodes) - len(hidden)
    if shown <= limit * 3 // 2:  # Hiding ops is not worth a slightly shorter picture.
        limit = 2 * shown  # An op with regions takes two boxes.
    opened, boxes = {root}, len(root.children)
    for position in wanted:
        path = [group for group in _path_to(root, position) if group not in opened]
        cost = sum(group.cost for group in path)
        if position == wanted[0] or boxes + cost <= _MOST_BOXES:
            opened.update(path)
            boxes += cost
    while boxes <= _TOO_FEW_BOXES:  # Such as a main function that only calls another.
        largest = max(_closed(root, opened), key=lambda group: group.size, default=None)
        if largest is None or boxes + largest.cost > _MOST_BOXES:
            break
        opened.add(largest)
        boxes += largest.cost
    if wanted:
        _open_nearest(root, opened, limit - boxes, wanted[0])
    else:
        room = _open_evenly(root, opened, limit - boxes, _SHORTEST_RUN)  # A small fusion's box says what is in it.
        _open_evenly(root, opened, room, 0)
    return Outline(nodes, root, frozenset(opened), hidden, grouper.starts)


def _path_to(group: Group, position: int) -> Iterator[Group]:
    for child in group.contents():
        if child.children and child.start + child.shy <= position < child.stop:
            yield child
            yield from _path_to(child, position)


def _closed(group: Group, opened: set[Group]) -> Iterator[Group]:
    for child in group.contents():
        if child in opened:
            yield from _closed(child, opened)
        elif child.children and not child.shy:
            yield child


def _open_nearest(root: Group, opened: set[Group], room: int, position: int) -> None:
    def entry(group: Group) -> tuple[int, int, Group]:
        return max(group.start - position, position - group.stop + 1), group.start, group

    queue = sorted(map(entry, _closed(root, opened)))
    while queue and queue[0][2].cost <= room:
        *_, group = heapq.heappop(queue)
        opened.add(group)
        room -= group.cost
        for child in _closed(group, opened):
            heapq.heappush(queue, entry(child))


def _open_evenly(root: Group, opened: set[Group], room: int, smallest_holder: int) -> int:
    """Level by level. Groups of one size are likely repeats of one layer, so they open together or not at all.

    Returns the room that is left.
    """
    level = list(_closed(root, opened))
    while level:
        alike = defaultdict(list)
        for group in level:
            if group.kind != "holder" or group.size >= smallest_holder:
                alike[group.size].append(group)
        level = []
        for _, groups in sorted(alike.items(), reverse=True):
            if (cost := sum(group.cost for group in groups)) <= room:
                opened.update(groups)
                room -= cost
                level += [child for group in groups for child in _closed(group, opened)]
    return room


class _Grouper:
    def __init__(self, nodes: Sequence[Node], hidden: frozenset[int]) -> None:
        self.starts: dict[Function, int] = {}
        self._hidden = hidden
        self._seen: set[Function] = set()
        self._paths = _module_paths(nodes)
        self._crossing = _values_crossing(nodes)

    def region(self, function: Function, start: int) -> Group:
        items: list[Group] = []
        position = start
        for node in function.nodes:
            regions, stop = [], position + 1
            for region in node.regions:
                if region not in self._seen:
                    self._seen.add(region)
                    regions.append(self.region(region, stop))
                    stop = regions[-1].stop
            if stop > position + 1:
                items.append(Group("holder", position, stop, tuple(regions), shy=is_combining(node)))
            elif position not in self._hidden:
                items.append(Group("op", position, stop))
            position = stop
        if items:
            self.starts[function] = items[0].start
        children = self._by_module(items, 0)
        if len(children) == 1 and children[0].kind == "module":  # A frame around everything says nothing.
            children = children[0].children
        return Group("region", start, position, children, function=function)

    def _by_module(self, items: Sequence[Group], depth: int) -> tuple[Group, ...]:
        found: list[Group] = []
        for part, stretch in itertools.groupby(items, lambda item: self._paths[item.start][depth : depth + 1]):
            members = list(stretch)
            children = self._by_module(members, depth + 1) if part else ()
            if len(children) > 1:
                module = ".".join(self._paths[members[0].start][: depth + 1])
                found.append(Group("module", members[0].start, members[-1].stop, children, module))
            elif not part and _SHORTEST_RUN < len(members) < len(items):  # Such as the making of a mask.
                found.append(Group("run", members[0].start, members[-1].stop, self._by_run(members)))
            else:
                found += children or members
        return self._by_run(found)

    def _by_run(self, items: Sequence[Group]) -> tuple[Group, ...]:
        """Cuts go where the fewest values cross, which in a flat model is between its layers."""
        if len(items) <= _MOST_CHILDREN:
            return tuple(items)
        length = max(_SHORTEST_RUN, len(items) // _MOST_RUNS)
        cuts = [0]
        while len(items) - cuts[-1] > length * 3 // 2:
            ideal = cuts[-1] + length
            window = range(ideal - length // 3, ideal + length // 3 + 1)
            cuts.append(min((self._crossing[items[cut].start], abs(cut - ideal), cut) for cut in window)[-1])
        runs = [items[start:stop] for start, stop in itertools.pairwise([*cuts, len(items)])]
        return tuple(Group("run", run[0].start, run[-1].stop, self._by_run(run)) for run in runs)


def _module_paths(nodes: Sequence[Node]) -> list[list[str]]:
    """A lone op of unknown origin, as an exporter's optimizer makes, goes with its neighbours."""
    paths = [node.origin.module.split(".", _MOST_LEVELS) if node.origin.module else [] for node in nodes]
    for position in range(1, len(nodes) - 1):
        if not paths[position] and not nodes[position].origin.module_type:
            pairs = zip(paths[position - 1], paths[position + 1], strict=False)
            paths[position] = [part for part, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]
    return paths


def _values_crossing(nodes: Sequence[Node]) -> list[int]:
    """For each position, how many results of earlier ops are read there or later."""
    last_read = {value.name: position for position, node in enumerate(nodes) for value in node.inputs}
    changes = [0] * (len(nodes) + 1)
    for position, node in enumerate(nodes):
        for value in node.outputs:
            changes[position + 1] += 1
            changes[last_read.get(value.name, position) + 1] -= 1
    return list(itertools.accumulate(changes))
