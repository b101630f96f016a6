"""The long loops that a job has run on the reference. A search meets the same one in cut after cut."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from .._graph.equality import are_same
from .._graph.model import Function, Node
from .evaluator import How

LONG = 200  # Entries into regions.
_MOST_KEPT = 8


@dataclass
class Notes:
    """What was seen in a part of a run.

    `entries` counts the runs of regions, and `rounds` has how often a loop ran its body. `first` has the first content
    of each value, and `shapes` every shape that it took, if those were wanted. `arguments` are those of each region's
    first run.
    """

    entries: int = 0
    rounds: set[int] = field(default_factory=set)
    arguments: dict[Function, Sequence[Any]] = field(default_factory=dict)
    first: dict[str, Any] = field(default_factory=dict)
    shapes: dict[str, set[Any]] = field(default_factory=dict)

    def add(self, later: Notes) -> None:
        self.entries += later.entries
        self.rounds |= later.rounds
        for region, args in later.arguments.items():
            self.arguments.setdefault(region, args)
        for name, content in later.first.items():
            self.first.setdefault(name, content)
            self.shapes.setdefault(name, set()).update(later.shapes[name])


@dataclass(frozen=True)
class Run:
    """A node with regions, run on `reads`. If the reference went on without it, `failure` says why."""

    node: Node
    reads: Sequence[Any]
    results: Sequence[Any]
    how: How
    notes: Notes
    sees_all: bool
    failure: str | None
    is_unsupported: bool

    def answers(self, node: Node, reads: Sequence[Any]) -> bool:
        """Whether running that node would give the same. A cut makes nodes anew, and leaves their regions alone."""
        ours = self.node
        is_alike = (ours.regions, ours.op, ours.outputs) == (node.regions, node.op, node.outputs)
        return is_alike and ours.attrs is node.attrs and are_same(self.reads, reads)


class Loops:
    """The latest long runs. While it is `active`, each `Observer` that is made uses it and adds to it."""

    def __init__(self) -> None:
        self.runs: deque[Run] = deque(maxlen=_MOST_KEPT)
        self.are_met = False  # Whether any loop has been begun.

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        outer = LOOPS.set(self)
        try:
            yield
        finally:
            LOOPS.reset(outer)


LOOPS: ContextVar[Loops | None] = ContextVar("loops", default=None)
