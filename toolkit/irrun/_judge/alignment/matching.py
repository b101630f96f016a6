"""`Alignment`, the procedure that finds one, and the general forms of evidence.

Evidence only proposes, and the alignment decides: an op gets one twin, from the first evidence to offer one. Each piece
of evidence is one linear sweep. A pair is a claim of correspondence, and says nothing of whether its values agree.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..._graph.dataflow import Graph, Op, Pair, Slot, grouped

Twins = tuple[Op, Op]
# It proposes twins, or a pair of equal values whose ops may differ. A generator sees what became of each proposal.
Evidence = Callable[["Alignment"], Iterable[Twins | Pair]]
Key = Callable[[Op], Hashable | None]  # None leaves the op out.
Pick = Callable[[list[Op], list[Op]], Iterable[Twins]]


class Alignment:
    """Which values and ops of two graphs correspond. Every pair has that of `before` first.

    `source` gives the slot of `before` that a slot of `after` stands for, and begins with the paired `inputs`. `twin`
    pairs ops, both ways, and `twins` lists them as they were found. `results` are the slots that ought to be equal.
    """

    def __init__(self, before: Graph, after: Graph, inputs: Iterable[Pair] = (), results: Sequence[Pair] = ()) -> None:
        self.before, self.after, self.results = before, after, results
        self.source: dict[Slot, Slot] = {new: old for old, new in inputs}
        self.twin: dict[Op, Op] = {}
        self.twins: list[Twins] = []
        self._neighbours: tuple[int, dict[Op, tuple[float, float]]] = -1, {}

    def complete(
        self, first: Iterable[Evidence], tiers: Sequence[Sequence[Evidence]] = (), rounds: int | None = None
    ) -> Alignment:
        """Take the `first` evidence once, then `tiers` in rounds until they find nothing more.

        A tier has a say only in a round where the stronger ones before it have found nothing.
        """
        self.take(*first)
        for _ in itertools.islice(itertools.count(), rounds):
            if not any(self.take(*tier) for tier in tiers):
                break
        for old, new in self.twins:
            self._link(old, new)
        return self

    def take(self, *evidence: Evidence) -> bool:
        """Accept each proposal that contradicts no earlier one. Gives whether there are new twins."""
        count = len(self.twins)
        for old, new in itertools.chain.from_iterable(each(self) for each in evidence):
            if isinstance(old, Slot) and isinstance(new, Slot):
                self.source.setdefault(new, old)
            elif isinstance(old, Op) and isinstance(new, Op) and old not in self.twin and new not in self.twin:
                self._pair(old, new)
        return len(self.twins) > count

    def then(self, later: Alignment) -> Alignment:
        """From this `before` to the `after` of `later`, which must start at the program where this one ends.

        A value corresponds if it does in both steps. The two may have different views of the program between them.
        """
        if self.after.function is not later.before.function:
            raise ValueError("The second alignment does not start at the program where the first one ends.")
        source = {middle.place: old for middle, old in self.source.items()}
        twin = {middle.place: old for old, middle in self.twins}
        result = {middle.place: old for old, middle in self.results}
        joined = Alignment(
            self.before,
            later.after,
            [(source[middle.place], new) for new, middle in later.source.items() if middle.place in source],
            [(result[middle.place], new) for middle, new in later.results if middle.place in result],
        )
        for middle, new in later.twins:
            if old := twin.get(middle.place):
                joined.twin[old], joined.twin[new] = new, old
                joined.twins.append((old, new))
        return joined

    def unpaired(self, graph: Graph) -> list[Op]:
        return [op for op in graph.ops if op not in self.twin]

    def classes(self, key: Key) -> list[tuple[list[Op], list[Op]]]:
        """The unpaired ops of both sides, grouped by a key."""
        return grouped(self.unpaired(self.before), self.unpaired(self.after), key)

    def read_alike(self, operands: Callable[[Op, Op], Iterable[Pair]]) -> list[Pair]:
        """What twins read in the same place, then the results."""
        twins = ((old, self.twin[old]) for old in self.before.ops if old in self.twin)
        return [*(pair for each in twins for pair in operands(*each)), *self.results]

    def neighbours(self, proposed: Sequence[Twins] = ()) -> Mapping[Op, tuple[float, float]]:
        """For each op of both sides, the last pair that it depends on and the first that depends on it.

        A pair is given as its rank in `before`. The `proposed` twins count as pairs.
        """
        if not proposed and self._neighbours[0] == len(self.twins):
            return self._neighbours[1]
        order = {each: rank for rank, each in enumerate((*self.before.inputs, *self.before.ops))}
        inputs = [(old, new) for new, old in self.source.items() if not old.op and not new.op]
        ranks = {each: order[pair[0]] for pair in (*inputs, *self.twins, *proposed) for each in pair}
        found = _neighbours(self.before, ranks) | _neighbours(self.after, ranks)
        if not proposed:
            self._neighbours = len(self.twins), found
        return found

    def _pair(self, old: Op, new: Op) -> None:
        self.twin[old], self.twin[new] = new, old
        self.twins.append((old, new))
        self._link(old, new)

    def _link(self, old: Op, new: Op) -> None:
        """Pair the results of twins. A link to an equal value stays if that value's op was fused into `new`."""
        for ours, theirs in zip(old.outputs, new.outputs, strict=False):
            linked = self.source.get(theirs)
            if not linked or not linked.op or linked.op in self.twin:
                self.source[theirs] = ours


def alone(olds: list[Op], news: list[Op]) -> Iterable[Twins]:
    """The pair, if each side has just one."""
    return equally_many(olds, news) if len(olds) == 1 else ()


def equally_many(olds: list[Op], news: list[Op]) -> Iterable[Twins]:
    """Pairs in order, if that leaves none over."""
    return zip(olds, news, strict=True) if len(olds) == len(news) else ()


def same_key(key: Key, pick: Pick, near: int = 0) -> Evidence:
    """Ops that have one key. `pick` chooses the pairs among them.

    With `near` they must also follow the same pair (1), or both follow and lead to the same pairs (2).
    """

    def propose(alignment: Alignment) -> Iterator[Twins]:
        for olds, news in alignment.classes(_near(alignment, key, near)):
            yield from pick(olds, news)

    return propose


def same_place(key: Key, accept: Callable[[Op, Op], bool], near: int = 0) -> Evidence:
    """Like `same_key` with `equally_many`, for a key too weak to trust alone: the ops must follow the same pair too.

    Of like ops that follow one pair either may come first, so those are left for other evidence.
    """

    def propose(alignment: Alignment) -> list[Twins]:
        classes = enumerate(alignment.classes(_near(alignment, key, near)))
        proposed = {pair: label for label, each in classes for pair in equally_many(*each) if accept(*pair)}
        while proposed:  # What followed a doubtful pair may become doubtful without it.
            neighbours = alignment.neighbours(list(proposed))
            places = {pair: [(label, neighbours[op][0]) for op in pair] for pair, label in proposed.items()}
            if not (doubtful := _doubtful(places)):
                return [pair for pair, (ours, theirs) in places.items() if ours == theirs]
            proposed = {pair: label for pair, label in proposed.items() if pair not in doubtful}
        return []

    return propose


def same_use(operands: Callable[[Op, Op], Iterable[Pair]], accept: Callable[[Slot, Slot], bool]) -> Evidence:
    """Ops whose results are returned, or read by twins, in the same place. It goes on backwards from each new pair.

    `operands` gives what two twins read in the same places.
    """

    def propose(alignment: Alignment) -> Iterator[Twins]:
        pending, twin = alignment.read_alike(operands), alignment.twin
        while pending:
            ours, theirs = pending.pop()
            old, new = ours.op, theirs.op
            if old and new and old not in twin and new not in twin and accept(ours, theirs):
                yield old, new
                if twin.get(old) is new:
                    pending += operands(old, new)

    return propose


def unrivalled(evidence: Evidence) -> Evidence:
    """`evidence`, without the twins for one of whose ops it proposes another."""

    def propose(alignment: Alignment) -> list[Twins | Pair]:
        proposed = list(dict.fromkeys(evidence(alignment)))
        counts = Counter(each for pair in proposed for each in pair if isinstance(each, Op))
        return [pair for pair in proposed if all(counts[each] <= 1 for each in pair if isinstance(each, Op))]

    return propose


def _near(alignment: Alignment, key: Key, near: int) -> Key:
    if not near:
        return key
    neighbours = alignment.neighbours()
    return lambda op: None if (found := key(op)) is None else (found, neighbours[op][:near])


def _neighbours(graph: Graph, ranks: Mapping[Any, int]) -> dict[Op, tuple[float, float]]:
    follows: dict[Op | Slot, float] = {}
    leads: dict[Op, float] = {}
    for op in graph.ops:
        # What comes from constants alone may be folded, or made once for many uses, so it orders nothing.
        makers = (slot.op or slot for slot in op.variables)
        follows[op] = max((ranks.get(each, follows.get(each, -1)) for each in makers), default=-1)
    for op in reversed(graph.ops):
        readers = (reader for slot in op.outputs for reader in graph.readers.get(slot, ()))
        leads[op] = min((ranks.get(each, leads[each]) for each in readers), default=math.inf)
    return {op: (follows[op], leads[op]) for op in graph.ops}


def _doubtful(places: Mapping[Twins, Sequence[Hashable]]) -> set[Twins]:
    """The pairs that another order of the ops would have made otherwise.

    An op's place is its class and the pair that it follows. Either several ops have one place, or two pairs have each
    other's. A pair that is out of place alone is no matter of order: its op reads the wrong value.
    """
    found = set()
    for side in (0, 1):
        positions = defaultdict(set)  # Results of one node have one position, and a fixed order.
        for pair, place in places.items():
            positions[place[side]].add(pair[side].position)
        vacant = {place[1 - side] for place in places.values() if place[0] != place[1]}
        found |= {pair for pair, place in places.items() if len(positions[place[side]]) > 1 or place[side] in vacant}
    return found
