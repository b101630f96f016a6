"""Where else a culprit occurs, and what is left to search without those places.

Look-alikes are found in the graph, and then put to the backend.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .._graph import roles
from .._graph.model import Node, Origin, original_name
from .._graph.types import TensorType, TupleType, UnrankedType
from .._judge.failure import Failure
from .._judge.outcome import failure_of
from .guesses import one_of_each
from .problem import Problem
from .scope import Candidate, Scope

_FEW = 8


@dataclass(frozen=True, repr=False)
class Place:
    """One occurrence of a culprit: the `nodes` of the original program. `name` and `origin` are the last node's."""

    nodes: tuple[Node, ...]

    @property
    def name(self) -> str:
        return self.nodes[-1].name

    @property
    def origin(self) -> Origin:
        return self.nodes[-1].origin

    def __str__(self) -> str:
        names = ", ".join(node.name for node in self.nodes)
        return f"{names} in {self.origin}" if str(self.origin) else names

    def __repr__(self) -> str:
        return f"<Place {self}>"


class Places:
    """Where the best of a problem, `found`, occurs. Unless its search `is_finished`, no other place is looked for."""

    def __init__(self, problem: Problem, *, is_finished: bool) -> None:
        self._problem, self.found, self._failure = problem, problem.best, problem.failure
        self._known = [self.found] if self.found.cut.keep else []
        self._is_complete = not is_finished
        self._presumed: list[Candidate] | None = None

    def add(self, candidate: Candidate) -> None:
        if not any(each.scope is candidate.scope and each.cut.keep == candidate.cut.keep for each in self._known):
            self._known.append(candidate)

    def likely(self) -> list[Candidate]:
        """Enough to take the culprit out of the program. Only `all` blames ops, and so asks about every one."""
        if self._presumed is None:
            presumed: list[Candidate] = []
            self._search(presumed)
            self._presumed = presumed
        return self._known + self._presumed

    def cuts(self) -> list[tuple[Candidate, tuple[Node, ...]]]:
        """Each likely place as a cut of the user's program, with the nodes that are blamed there."""
        return [(each.located, self._blamed_in(each)) for each in self.likely()]

    def all(self) -> list[Place]:
        """In the order of the program."""
        self._search(None)
        order = {node.name: index for index, node in enumerate(self.found.scope.root.program.entry.walk())}
        places = dict.fromkeys(Place(self._blamed_in(each)) for each in self._known)
        return sorted(places, key=lambda place: order[place.name])

    def _search(self, presumed: list[Candidate] | None) -> None:
        if not self._is_complete:
            for candidate in _occurrences(self._problem, self.found, self._failure, presumed):
                self.add(candidate)
            self._is_complete = not presumed

    def _blamed_in(self, place: Candidate) -> tuple[Node, ...]:
        """Its nodes. A look-alike has its bodies whole, so leave out the ops that the culprit's could do without."""
        nodes, ours, blamed = nodes_of(place), nodes_of(self.found.located), nodes_of(self.found)
        if place.located != place or [node.op for node in nodes] != [node.op for node in ours]:
            return nodes
        return tuple(node for node, twin in zip(nodes, ours, strict=True) if twin in blamed) or nodes


def nodes_of(candidate: Candidate) -> tuple[Node, ...]:
    """The candidate's ops as the user's program has them, those in bodies too."""
    scope = candidate.scope
    kept = tuple(scope.nodes[position] for position in sorted(candidate.cut.keep))
    essential = roles.essential_nodes(replace(scope.program, entry=replace(scope.program.entry, nodes=kept)))
    originals = {node.name: node for node in scope.root.program.entry.walk()}
    return tuple(originals[original_name(node.name)] for node in essential or kept)


def _occurrences(
    problem: Problem, found: Candidate, failure: Failure, presumed: list[Candidate] | None
) -> Iterator[Candidate]:
    """The look-alikes of `found` that fail as it does.

    Each that fails costs a compile, and a real model has hundreds. So the last of each signature may answer for its
    twins, if the caller gives a list to put those in.
    """

    def fails(candidate: Candidate) -> bool:
        return failure.same_as(failure_of(problem.answer(candidate)))

    def all_pass(group: Sequence[Candidate]) -> bool:
        scope, first = group[0].scope, group[0].cut
        skips = frozenset(skip for each in group for skip in each.cut.bypassed)
        union = replace(first.only(p for each in group for p in each.cut.keep), bypassed=skips)
        outcome = problem.answer(Candidate(scope, scope.closed(union)))
        return outcome is not None and failure_of(outcome) is None

    def among(group: Sequence[Candidate]) -> Iterator[Candidate]:
        """Those that fail, asked about many at once: where one look-alike has passed, so may all."""
        if len(group) <= 2:
            yield from filter(fails, group)
        elif not all_pass(group):
            yield from among(group[: len(group) // 2])
            yield from among(group[len(group) // 2 :])

    def by_signature(group: Sequence[Candidate], presumed: list[Candidate]) -> Iterator[Candidate]:
        twins = defaultdict(list)
        for each in group:
            twins[tuple(map(each.scope.signature, sorted(each.cut.keep)))].append(each)
        doubtful = []
        for *others, last in twins.values():
            if fails(last):
                presumed += (each for each in others if not problem.is_answered(each) or fails(each))
                yield last
            else:
                doubtful += others
        yield from among(doubtful)

    located = found.located
    for scope in found.scope.root.walk({located.scope.nodes[position].op for position in located.cut.keep}):
        pending = list(look_alikes(found, scope))
        if presumed is not None and len(pending) > _FEW:
            # Where the failure is one op's alone, two calls settle it.
            if fails(pending[0]) or not all_pass(pending[1:]):
                yield from by_signature(pending, presumed)
            continue
        for index, candidate in enumerate(pending):
            problem.prefetch(pending[index : index + problem.workers])
            if not fails(candidate):
                yield from among(pending[index + 1 :])
                break
            yield candidate


def look_alikes(found: Candidate, scope: Scope) -> Iterator[Candidate]:
    """The other groups of nodes in `scope` with the same ops, wired in the same way."""
    cut, source = found.located.cut, found.located.scope
    read = {value.name for position in cut.keep | dict(cut.bypassed).keys() for value in source.nodes[position].reads}
    bypassed = {(p, operand) for p, operand in cut.bypassed if source.nodes[p].outputs[0].name in read}
    pattern = sorted(cut.keep | {position for position, _ in bypassed}, reverse=True)
    if not pattern:
        return
    by_op = defaultdict(list)
    for position, node in enumerate(scope.nodes):
        by_op[_kind(node)].append(position)
    seen = {cut.keep} if scope is source else set()
    for anchor in by_op[_kind(source.nodes[pattern[0]])]:
        mapping = _extend({pattern[0]: anchor}, pattern[1:], source, scope, by_op)
        if mapping is None or (keep := frozenset(mapping[position] for position in cut.keep)) in seen:
            continue
        seen.add(keep)
        skips = frozenset((mapping[position], operand) for position, operand in bypassed)
        # Without `compact`: that this place can do without its strides says nothing of the others.
        yield Candidate(scope, scope.closed(replace(cut, keep=keep, bypassed=skips, hidden=frozenset(), compact=False)))


def _kind(node: Node) -> str:
    """What look-alikes have in common. Every call has the same op, so calls are alike only if their callees are."""
    return " ".join(each.op for each in roles.with_inner(node)) if roles.is_call(node) else node.op


def _extend(
    mapping: dict[int, int], rest: Sequence[int], source: Scope, target: Scope, by_op: dict[str, list[int]]
) -> dict[int, int] | None:
    """Map the remaining nodes, last first. A node that feeds a mapped one is fixed by it; any other is the nearest."""
    ours, theirs = source.program.entry.producers, target.program.entry.producers
    anchor = next(iter(mapping))
    for position in rest:
        wired = {
            theirs.get(twin.name, -1)
            for user, image in mapping.items()
            for value, twin in zip(source.nodes[user].reads, target.nodes[image].reads, strict=False)
            if ours.get(value.name) == position
        }
        alike, expected = by_op[_kind(source.nodes[position])], position - anchor + mapping[anchor]
        at = bisect_left(alike, min(wired, default=expected))
        near = alike[max(at - len(mapping) - 1, 0) : at + len(mapping) + 1]
        if not (options := [each for each in near if each not in mapping.values() and wired <= {each}]):
            return None
        mapping[position] = min(options, key=lambda each: abs(each - expected))
    return mapping


_DATA = TensorType | UnrankedType | TupleType
_MANY_PLACES = 8
_LARGE = 200  # Ops.


def holds_place(pool: Candidate, places: Sequence[Candidate]) -> bool:
    """Whether the pool has all the nodes of one of the places."""
    located = (place.located for place in places)
    return any(place.scope is pool.scope and place.cut.keep <= pool.cut.keep for place in located)


def without_places(pool: Candidate, places: Sequence[Candidate], part: slice = slice(None)) -> list[Candidate]:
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
    return [each for index in range(count) for each in without_places(pool, places, slice(index, index + 1))]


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
