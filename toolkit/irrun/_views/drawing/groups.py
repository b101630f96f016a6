"""Sort a program's ops into groups that can be folded: by region, by module, by repetition, and else by the dozen.

Every group is a stretch of consecutive ops, so folding never makes a cycle. A module called twice is two groups,
but a function is one, at its first caller, as in `Function.walk`.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..._graph.model import Function, Node
from ..._graph.types import Dim, TensorType, Type
from .facts import headline, is_combining

SHORTEST_RUN = 12
_OPS = ("op", "holder")
_MOST_CHILDREN = 40
_MOST_RUNS = 20
_FEWEST_OPS_FOR_RUNS = 61
_MOST_LEVELS = 24  # Of a module's path.
# A few ops often come twice by chance, so without modules to vouch for it a repeat must be longer.
_SHORTEST_REPEAT, _SHORTEST_REPEAT_OF_MODULES = 24, 8

_PERIODS_PER_LEVEL = 6
_MOST_STRETCHES = 500  # A long sequence has thousands of tiny ones by chance.


@dataclass(frozen=True, eq=False)
class Group:
    """The ops from `start` to `stop` in `entry.walk()`. A "holder" is an op with regions, which are its children.

    The children of a "repeat" are twins: each is a "module" or a "layer". A group that `opens_on_demand` does so
    only to show an op in it.
    """

    kind: Literal["op", "holder", "region", "module", "run", "repeat", "layer"]
    start: int
    stop: int
    children: tuple[Group, ...] = ()
    module: str = ""
    function: Function | None = None
    opens_on_demand: bool = False

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.start}:{self.stop}"

    def __contains__(self, position: int) -> bool:
        return self.start <= position < self.stop

    def contents(self) -> Sequence[Group]:
        """What takes this group's place when it is opened. Regions open with their holder."""
        if self.kind == "holder":
            return [item for region in self.children for item in region.children]
        return self.children


def _spanning(kind: Literal["module", "run", "repeat", "layer"], items: Sequence[Group], module: str = "") -> Group:
    return Group(kind, items[0].start, items[-1].stop, tuple(items), module)


def twins(items: Sequence[Group]) -> Group:
    """One group for some neighbouring children of a repeat."""
    return _spanning("repeat", items) if items[1:] else items[0]


class Grouper:
    """Builds the tree of groups. `starts` has each region's first op that is not `hidden`."""

    def __init__(self, nodes: Sequence[Node], hidden: frozenset[int], repeats: bool) -> None:
        self.starts: dict[Function, int] = {}
        self.has_repeats = False
        self._nodes, self._hidden = nodes, hidden
        self._seen: set[Function] = set()
        self._paths = _module_paths(nodes)
        self._crossing = _values_crossing(nodes, hidden)
        self._makes_runs = len(nodes) - len(hidden) >= _FEWEST_OPS_FOR_RUNS
        self._similarity = Similarity(nodes, hidden) if repeats else None
        self._tokens: dict[Group, int] = {}
        self._stretches: dict[tuple[int, ...], list[Stretch]] = {}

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
                items.append(Group("holder", position, stop, tuple(regions), opens_on_demand=is_combining(node)))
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
            if part:
                children = self._by_module(members, depth + 1)
                module = ".".join(self._paths[members[0].start][: depth + 1])
                found += [_spanning("module", children, module)] if children[1:] else children
            elif self._makes_runs and SHORTEST_RUN < len(members) < len(items):  # Such as the making of a mask.
                children = self._arranged(members)
                found += [_spanning("run", children)] if children[1:] else children
            else:
                found += members
        return self._arranged(found)

    def _arranged(self, items: Sequence[Group]) -> tuple[Group, ...]:
        found = self._by_repeat(items, self._similarity) if self._similarity else items
        if self._makes_runs and len(found) < len(items):  # The ops before and after would dwarf a repeat's one box.
            parts = [(key, list(part)) for key, part in itertools.groupby(found, lambda item: item.kind in _OPS)]
            found = []
            for are_ops, part in parts:
                found += [_spanning("run", self._by_run(part))] if are_ops and len(part) > SHORTEST_RUN else part
        return self._by_run(found)

    def _by_repeat(self, items: Sequence[Group], similarity: Similarity) -> list[Group]:
        tokens = tuple(self._token(item, similarity) for item in items)
        if tokens not in self._stretches:
            self._stretches[tokens] = stretches(tokens)
        found, done = list[Group](), 0
        for stretch in self._stretches[tokens]:
            length = stretch.copies * stretch.period
            # Where there is a choice, a layer starts where the fewest values cross.
            choices = range(stretch.start, stretch.stop - length + 1)
            start = min(choices, key=lambda index: self._crossing[items[index].start])
            layers = [items[index : index + stretch.period] for index in range(start, start + length, stretch.period)]
            found += items[done:start]
            for _, alike in itertools.groupby(layers, lambda layer: similarity.wiring(list(self._ops(layer)))):
                found += self._repeat(list(alike))
            done = start + length
        return [*found, *items[done:]]

    def _repeat(self, layers: Sequence[Sequence[Group]]) -> Sequence[Group]:
        is_module = len(layers[0]) == 1 and layers[0][0].kind == "module"
        ops = sum(1 + sum(len(region.nodes) for region in node.regions) for node in self._ops(layers[0]))
        if (
            not layers[1:]
            or ops < 2
            or ops * len(layers) < (_SHORTEST_REPEAT_OF_MODULES if is_module else _SHORTEST_REPEAT)
        ):
            return [item for layer in layers for item in layer]
        self.has_repeats = True
        return [twins([layer[0] if is_module else _spanning("layer", self._arranged(layer)) for layer in layers])]

    def _ops(self, items: Sequence[Group]) -> Iterator[Node]:
        """Not those in regions."""
        for item in items:
            yield from [self._nodes[item.start]] if item.kind in _OPS else self._ops(item.children)

    def _token(self, item: Group, similarity: Similarity) -> int:
        if (token := self._tokens.get(item)) is None:
            if item.kind in _OPS:
                token = similarity.op(self._nodes[item.start])
            else:
                token = similarity.number((item.kind, *(self._token(child, similarity) for child in item.children)))
            self._tokens[item] = token
        return token

    def _by_run(self, items: Sequence[Group]) -> tuple[Group, ...]:
        """Cuts go where the fewest values cross, which in a flat model is between its layers."""
        if len(items) <= _MOST_CHILDREN or not self._makes_runs:
            return tuple(items)
        length = max(SHORTEST_RUN, len(items) // _MOST_RUNS)
        cuts = [0]
        while len(items) - cuts[-1] > length * 3 // 2:
            ideal = cuts[-1] + length
            window = range(ideal - length // 3, ideal + length // 3 + 1)
            cuts.append(min((self._crossing[items[cut].start], abs(cut - ideal), cut) for cut in window)[-1])
        runs = [items[start:stop] for start, stop in itertools.pairwise([*cuts, len(items)])]
        return tuple(_spanning("run", self._by_run(run)) for run in runs)


def _module_paths(nodes: Sequence[Node]) -> list[list[str]]:
    """A lone op of unknown origin, as an exporter's optimizer makes, goes with its neighbours."""
    paths = [node.origin.module.split(".", _MOST_LEVELS) if node.origin.module else [] for node in nodes]
    for position in range(1, len(nodes) - 1):
        if paths[position - 1] and not paths[position] and not nodes[position].origin.module_type:
            pairs = zip(paths[position - 1], paths[position + 1], strict=False)
            paths[position] = [part for part, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]
    return paths


def _values_crossing(nodes: Sequence[Node], hidden: frozenset[int]) -> list[int]:
    """For each position, how many results of earlier ops are read there or later."""
    last_read = {value.name: position for position, node in enumerate(nodes) for value in node.inputs}
    changes = [0] * (len(nodes) + 1)
    for position, node in enumerate(nodes):
        for value in () if position in hidden else node.outputs:
            changes[position + 1] += 1
            changes[last_read.get(value.name, position) + 1] -= 1
    return list(itertools.accumulate(changes))


class Similarity:
    """Numbers ops so that those of equal layers get equal numbers: the same op, types and wiring, whatever the names.

    The `nodes` at the positions `hidden` are constants, which layers may share, so they do not count.
    """

    def __init__(self, nodes: Sequence[Node], hidden: frozenset[int]) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._types: dict[int, int] = {}  # By `id`, since hashing a type is slow. The nodes keep them alive.
        self._functions: dict[Function, int] = {}
        self._constants = {nodes[position] for position in hidden}

    def number(self, key: Hashable) -> int:
        """A small number that is equal for equal keys."""
        return self._numbers.setdefault(key, len(self._numbers))

    def op(self, node: Node) -> int:
        types = tuple([self._type(value.type) for value in node.inputs + node.outputs])
        return self.number((headline(node), types, tuple(map(self._function, node.regions))))

    def wiring(self, nodes: Sequence[Node]) -> int:
        """Which of their own results the ops read."""
        own: dict[str, int] = {}
        sources = []
        for node in nodes:
            sources += [own.get(value.name, -1) for value in node.inputs]
            for value in node.outputs:
                own[value.name] = len(own)
        return self.number(tuple(sources))

    def _function(self, function: Function) -> int:
        if function not in self._functions:
            ops = [node for node in function.nodes if node not in self._constants]
            self._functions[function] = self.number((tuple(map(self.op, ops)), self.wiring(ops)))
        return self._functions[function]

    def _type(self, declared: Type) -> int:
        """Shape inference makes up a new symbol for each dynamic size, so those all count as one."""
        if (number := self._types.get(id(declared))) is None:
            key: Hashable = declared
            if isinstance(declared, TensorType):
                key = declared.dtype, tuple(None if isinstance(size, Dim) else size for size in declared.shape)
            number = self._types[id(declared)] = self.number(key)
        return number


class Stretch(NamedTuple):
    """From `start` to `stop`, items that are `period` apart are equal. It may end in part of a period."""

    start: int
    stop: int
    period: int

    @property
    def copies(self) -> int:
        return (self.stop - self.start) // self.period


def stretches(tokens: Sequence[int]) -> list[Stretch]:
    """The stretches of two periods or more, in order. An overlap goes to the one that saves more items."""
    if len(set(tokens)) == len(tokens):
        return []
    items = np.asarray(tokens, np.int64)
    found = [
        Stretch(start, stop + period, period)
        for period in _likely_periods(items)
        for start, stop in _runs(items[period:] == items[:-period], period)
    ]
    free, chosen = np.ones(len(items), bool), list[Stretch]()
    for start, stop, period in sorted(found, key=lambda each: (-(each.copies - 1) * each.period, each.period)):
        if len(chosen) < _MOST_STRETCHES and free[start:stop].any():
            for first, last in _runs(free[start:stop], 2 * period):
                chosen.append(Stretch(start + first, start + last, period))
                free[start + first : start + last] = False
    return sorted(chosen)


def _likely_periods(items: np.ndarray) -> list[int]:
    """The commonest distances between equal windows, for windows of 1, 2, 4, ... items."""
    windows, width, periods = np.unique(items, return_inverse=True)[1], 1, set()
    while 2 * width <= len(items):
        order = np.argsort(windows, kind="stable")
        distances = np.diff(order)[np.diff(windows[order]) == 0]
        if not distances.size:
            break
        values, counts = np.unique(distances, return_counts=True)
        periods.update(values[np.argsort(-counts, kind="stable")[:_PERIODS_PER_LEVEL]].tolist())
        windows = np.unique(windows[:-width] * len(items) + windows[width:], return_inverse=True)[1]
        width *= 2
    return sorted(periods)


def _runs(flags: np.ndarray, shortest: int) -> list[list[int]]:
    """The start and stop of each run of at least `shortest` true flags."""
    edges = np.flatnonzero(np.diff(np.concatenate(([False], flags, [False])))).reshape(-1, 2)
    return edges[edges[:, 1] - edges[:, 0] >= shortest].tolist()
