"""What is left to search once a culprit is known."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from .._graph.types import TensorType, TupleType, UnrankedType
from .guesses import one_of_each
from .scope import Candidate, Scope

_DATA = TensorType | UnrankedType | TupleType
_MANY_PLACES = 8
_LARGE = 200  # Ops.


def holds(pool: Candidate, places: Sequence[Candidate]) -> bool:
    """Whether the pool has all the nodes of one of the places."""
    located = (place.located for place in places)
    return any(place.scope is pool.scope and place.cut.keep <= pool.cut.keep for place in located)


def without(pool: Candidate, places: Sequence[Candidate], part: slice = slice(None)) -> list[Candidate]:
    """The pool less that part of each place. A node that holds a place goes too, and its regions are searched apart."""
    banned = _banned(places, part)

    def remainders(of: Candidate) -> Iterator[Candidate]:
        yield Candidate(of.scope, of.scope.without(of.cut, banned[of.scope]))
        for position in sorted(banned[of.scope] & of.cut.keep):
            for inner in of.scope.inside(position):
                yield from remainders(inner.everything)

    return [each for each in remainders(pool) if each != pool and each.cut.keep]


def leaves_out(pool: Candidate, rest: Sequence[Candidate], places: Sequence[Candidate]) -> bool:
    """Whether `rest`, the pool without the places, also lacks ops that cannot be had without those."""
    scope, gone = pool.scope, set(pool.cut.keep) - _banned(places)[pool.scope]
    gone.difference_update(*(each.cut.keep for each in rest if each.scope is scope))
    return any(map(scope.shows, gone))


def overlapping(pool: Candidate, places: Sequence[Candidate]) -> list[Candidate]:
    """The pool without each single op of a culprit in turn: another may share its other ops."""
    count = len(_essential(places[0].located))
    if count == 1:
        return []
    return [each for index in range(count) for each in without(pool, places, slice(index, index + 1))]


def first_layers(pools: Sequence[Candidate], places: Sequence[Candidate]) -> list[Candidate]:
    """The beginning of a large pool, as a cheaper first try: where one op fails in every layer, others tend to."""
    if len(places) < _MANY_PLACES or not pools or len(pools[0].cut.keep) < _LARGE:
        return []
    scope, cut = pools[0].scope, pools[0].cut
    kept = sorted(cut.keep)
    uses = Counter(map(scope.signature, kept))
    end = max((p for p in one_of_each(kept, scope.signature) if uses[scope.signature(p)] > 2), default=kept[-1])
    beginning = scope.closed(cut.only(position for position in kept if position <= end))
    return [Candidate(scope, beginning)] if 2 * len(beginning.keep) <= len(kept) else []


def _banned(places: Sequence[Candidate], part: slice = slice(None)) -> dict[Scope, set[int]]:
    banned: dict[Scope, set[int]] = defaultdict(set)
    for place in (each.located for each in places):
        scope = place.scope
        banned[scope].update(_essential(place)[part])
        while scope.parent is not None:
            scope, position = scope.parent
            banned[scope].add(position)
    return banned


def _essential(candidate: Candidate) -> list[int]:
    """The candidate's nodes, but for those that only work out sizes: many other nodes need the same ones."""
    nodes, kept = candidate.scope.nodes, sorted(candidate.cut.keep)
    return [p for p in kept if any(isinstance(value.type, _DATA) for value in nodes[p].outputs)] or kept
