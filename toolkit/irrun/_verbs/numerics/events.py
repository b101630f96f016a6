"""What is known of each place where elements stopped being finite, and which of those places are origins."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..._graph.model import Node

# The calls and loops around an op, outermost first, each loop with its iteration.
Within = tuple[tuple[Node, int | None], ...]
# Whether a `-inf` is a mask: never; if a softmax or the like takes it and no output shows it; if one takes it; always.
Masking = Literal["never", "if unseen", "if taken", "always"]


@dataclass(eq=False)
class Event:
    """Elements of one kind that one execution of `node` made, or that an input or weight came with.

    A NaN made from infinities has their events as `parents`. A `quiet` event is no news unless it reaches an output.
    `end` is the last op that took it and gave only finite numbers; if `absorbed`, that op computed with it.
    `gradient` is the first backward op that made it or passed it on, and `reaches_forward` is whether it is in an
    output that no backward op leads to.
    """

    node: Node | None
    name: str
    op: str
    within: Within
    kind: str
    cause: str
    index: tuple[int, ...]
    value: Any
    operands: tuple[Any, ...]
    count: int
    dtype: str
    masking: Masking = "never"
    quiet: bool = False
    parents: frozenset[Event] = frozenset()
    order: int = 0
    taken: bool = False
    reaches: bool | None = False
    end: Node | None = None
    absorbed: bool = False
    gradient: Node | None = None
    reaches_forward: bool = False
    becomes_nan: Event | None = field(default=None, repr=False)

    @property
    def site(self) -> tuple[Any, ...]:
        """The same for every iteration of a loop, and different for each call of a function."""
        return self.node or self.name, *(holder for holder, _ in self.within)

    @property
    def is_mask(self) -> bool:
        if self.masking == "if unseen":
            return self.taken and not self.reaches
        return self.masking == "always" or (self.masking == "if taken" and self.taken)

    @property
    def spoils_gradient(self) -> bool:
        """Whether it is a gradient's trouble alone: a backward op made it, or the forward pass had left it out."""
        if self.node is not None and self.node.origin.backward:
            return True
        return bool(self.reaches and self.gradient and self.end and not self.reaches_forward)

    @property
    def harm(self) -> int:
        return 2 if self.reaches else 1 if self.absorbed or self.reaches is None else 0


def earliest(events: Iterable[Event]) -> frozenset[Event]:
    """One of each kind for each site, so that a loop does not pile them up."""
    latest_first = sorted(events, key=lambda event: -event.order)
    return frozenset({(event.site, event.kind, event.masking): event for event in latest_first}.values())


def origins(events: Sequence[Event]) -> list[tuple[Event, int]]:
    """For each site in order, its most harmful event, and how many elements it spoiled in all."""
    sites: dict[tuple[Any, ...], list[Event]] = {}
    for event in events:
        causes = [parent for parent in event.parents if not parent.is_mask]
        for parent in causes:
            parent.becomes_nan = parent.becomes_nan or event
        # The formulas of derivatives divide by zero and overflow on purpose, and then mask or absorb what comes of it.
        is_quiet = event.quiet or (event.node is not None and event.node.origin.backward)
        if not causes and not event.is_mask and (event.reaches or not is_quiet):
            sites.setdefault(event.site, []).append(event)
    rows = [(max(group, key=lambda event: event.harm), sum(event.count for event in group)) for group in sites.values()]
    return sorted(rows, key=lambda row: row[0].order)
