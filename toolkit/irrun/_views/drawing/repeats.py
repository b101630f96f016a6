"""Find repeated layers: when two stretches of ops count as the same, and where a sequence repeats itself."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..._graph.model import Function, Node
from ..._graph.types import Dim, TensorType, Type
from .facts import headline

_PERIODS_PER_LEVEL = 6
_MOST_STRETCHES = 500  # A long sequence has thousands of tiny ones by chance.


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
