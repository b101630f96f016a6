"""Evidence from ports: which inputs and results of two programs correspond."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from ..._formats.coerce import is_token
from ..._graph.dataflow import Graph, Pair, Slot, slots_in
from ..._graph.types import ScalarType
from .numbering import outline


def paired(olds: Sequence[Slot], news: Sequence[Slot], by_name: bool) -> list[Pair]:
    """Pair inputs or results by position; or where their counts differ, by name or by a type that occurs once."""
    for ours, theirs in ((olds, news), (_tensors(olds), _tensors(news))):
        if len(ours) == len(theirs):
            return list(zip(ours, theirs, strict=True))
    named = {slot.name: slot for slot in news if by_name}
    if pairs := [(slot, named[slot.name]) for slot in olds if slot.name in named]:
        return pairs
    alone, other = _alone_of_type(olds), _alone_of_type(news)
    return [(slot, other[type]) for type, slot in alone.items() if type in other]


def _alone_of_type(slots: Sequence[Slot]) -> dict[Hashable, Slot]:
    counts = Counter(outline(slot.type) for slot in slots)
    return {outline(slot.type): slot for slot in slots if counts[outline(slot.type)] == 1}


def unpaired(slots: Sequence[Slot], pairs: Sequence[Pair]) -> list[Slot]:
    taken = {slot for pair in pairs for slot in pair}
    return [slot for slot in _tensors(slots) if slot not in taken]


def _tensors(slots: Sequence[Slot]) -> list[Slot]:
    """Without tokens and plain numbers, which exporters drop."""
    return [slot for slot in slots if not isinstance(slot.type, ScalarType) and not is_token(slot.type)]


def tested(before: Graph, after: Graph) -> list[Pair]:
    """What the programs' own checks look at."""
    checks = zip(before.checks, after.checks, strict=False)
    return [pair for old, new in checks for pair in zip(old.inputs, new.inputs, strict=False)]


def written(before: Graph, after: Graph, inputs: Sequence[Pair]) -> list[Pair]:
    """The final state of the inputs that either program changes in place."""
    final: dict[Slot, Slot] = {}
    for graph in (before, after):
        final.update(zip(slots_in(graph.parameters), slots_in(graph.final), strict=False))
    return [(final[old], final[new]) for old, new in inputs if (final[old], final[new]) != (old, new)]
