"""From a whole program to a few ops in few calls: guesses first, then bisection. Each result is put to the backend."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from typing import TypeVar

from .._formats.inputs import arguments_of
from .._graph.analysis import Dependencies
from .._judge.exposure import exposed
from .._judge.replay import Replay
from .._judge.rows import faults
from .._judge.subjects import Observed
from .._runner.outcome import Outcome
from . import samples
from .guesses import quotes_shape, suspects
from .search import Search

FEW = 4
_MANY = 32

State = TypeVar("State")
# For a state of a bisection: the ops to try, and the states after a failure and after a pass. None when it is over.
Fork = Callable[[State], tuple[Sequence[int], State, State] | None]


def narrow(search: Search) -> None:
    follow_message(search)
    if search.outcome._wrong:
        if len(search.kept) > _MANY and keep_one_of_each(search):
            keep_ancestors(search)
        watch_everything(search)
        keep_ancestors(search)
    find_one(search)
    if len(search.kept) > FEW:
        find_several(search)


def follow_message(search: Search) -> None:
    scope, outcome = search.scope, search.outcome
    for group in suspects(scope, search.cut.keep, outcome, search.program):
        if _is_among(search, group, outcome):
            return


def _is_among(search: Search, group: list[int], outcome: Outcome) -> bool:
    if len(group) == 1:
        return search.keep([group])
    scope, before = search.scope, search.best
    rarity, is_quoted = samples.by_rarity(scope), quotes_shape(scope, outcome)
    distinct = samples.one_of_each(group, scope.signature)
    first, *others = sorted(distinct, key=lambda position: (not is_quoted(position), -rarity(position)))
    if search.keep([[first]]):
        return True
    if others:
        search.keep([_bisected(search, others, rarity)])
    if search.best == before and (odd := samples.odd_ones(scope, group)):
        search.keep([odd[:1], odd])
    return search.best != before or search.keep([group])


def watch_everything(search: Search) -> None:
    """One run with every value made an output shows where numbers first go wrong, unless watching hides the bug."""
    if len(search.kept) <= 2:
        return
    program, session = search.program, search.trials.session
    positions = {node.name: position for node, position in zip(program.nodes, search.positions, strict=True)}
    exposure = exposed(program)

    def watch() -> Outcome:
        outcome, runs = session.outputs(exposure.program, [arguments_of(program)])
        if not runs or (values := exposure.values(runs[0])) is None:
            return outcome
        replay = Replay(program, Observed(values, narrows=session.backend._recipe.narrows))
        # No value is too small here: an error in tiny ones may be what a later op amplifies.
        wrong = faults(replay, replace(session.backend._tolerance, scale=0))
        names = (node.name for node in wrong if positions[node.name] in search.cut.keep and search.is_suspect(node))
        return replace(outcome, _clues=tuple(islice(names, 2)))

    if (outcome := search.trials.call(exposure.program, "watch", watch)) is not None:
        search.keep([positions[name]] for name in outcome._clues if name in positions)


def keep_ancestors(search: Search) -> None:
    """A wrong output is usually the work of what it was computed from."""
    ancestors = Dependencies(search.program.entry).ancestors([search.outcome._wrong[0].value.name])
    positions = search.positions
    search.keep([search.cut.keep.intersection(positions[index] for index in ancestors)])


def keep_one_of_each(search: Search) -> bool:
    """Of each signature, and before that of each kind of op where the signatures are many."""
    scope = search.scope
    kept = [position for position in search.kept if search.is_suspect(scope.nodes[position])]
    distinct = samples.one_of_each(kept, scope.signature)
    kinds = samples.one_of_each(kept, lambda position: scope.nodes[position].op)
    is_varied = len(distinct) > max(2 * _MANY, 3 * len(kinds))
    return (is_varied and _sample(search, kinds)) or _sample(search, distinct)


def find_one(search: Search) -> None:
    """Bet on a single op: where one part passes, take the other to fail without asking."""
    scope, weights = search.scope, None
    if len(search.kept) == 1:
        return
    order = search.kept
    if keep_one_of_each(search):
        order, weights = search.kept, None if search.outcome._wrong else samples.by_rarity(scope)
    elif len(order) > _MANY:
        if not search.outcome._wrong and _sample(search, odd := samples.odd_ones(scope, order)):
            order, weights = odd, lambda position: 0.5 ** odd.index(position)
        elif _sample(search, samples.in_each_context(scope, order)):
            return  # Each of these has a twin that passed.
        elif not search.outcome._wrong and 2 * len(set(map(scope.signature, order))) <= len(order):
            weights = samples.by_constants(scope)
    last = _bisected(search, sorted(order, key=weights, reverse=True) if weights else order, weights)
    search.keep([last])


def find_several(search: Search) -> None:
    """Bisect for the last op that is needed, look beside it, and then bisect for the first and for one in between."""
    if search.best == search.start:  # Where the failure was a one-off, every candidate would pass.
        search.insist(1)
    needed = [_outermost(search, [], search.kept)]
    search.keep(_neighbourhoods(search))
    for direction in (-1, 1):
        if len(search.kept) <= 2 * FEW:
            return
        needed.append(_outermost(search, needed, [p for p in search.kept if p not in needed][::direction]))
        search.keep([needed])


def _sample(search: Search, positions: list[int]) -> bool:
    return 2 * len(positions) <= len(search.kept) and search.keep([positions])


def _bisected(search: Search, order: list[int], weights: samples.Weights | None) -> list[int]:
    """The one op that is left when the likelier part is tried each time. Those that are likelier come first."""
    sums = [0, *accumulate(weights(position) if weights else 1 for position in order)]

    def fork(window: range) -> tuple[list[int], range, range] | None:
        if len(window) <= 1:
            return None
        half = (sums[window.start] + sums[window.stop]) / 2
        above = bisect_left(sums, half, window.start + 1, window.stop - 1)
        middle = min(max(above - 1, window.start + 1), above, key=lambda index: abs(sums[index] - half))
        return order[window.start : middle], range(window.start, middle), range(middle, window.stop)

    return [order[index] for index in _descend(search, fork, range(len(order)))]


def _outermost(search: Search, needed: list[int], others: list[int]) -> int:
    """The end of the shortest beginning of `others` that fails together with the `needed` ops."""

    def fork(window: range) -> tuple[list[int], range, range] | None:
        middle = (window.start + window.stop) // 2
        halves = range(window.start, middle), range(middle, window.stop)
        return ([*needed, *others[:middle]], *halves) if len(window) > 1 else None

    return others[_descend(search, fork, range(len(others))).start]


def _descend(search: Search, fork: Fork[State], state: State) -> State:
    """Spare workers try what the next answers may lead to."""

    def ahead(start: State) -> Iterator[Sequence[int]]:
        pending = deque([start])
        while pending:
            if found := fork(pending.popleft()):
                yield found[0]
                pending.extend(found[1:])

    while found := fork(state):
        search.look_ahead(ahead(state))
        state = found[1] if search.keep([found[0]]) else found[2]
    return state


def _neighbourhoods(search: Search) -> Iterator[set[int]]:
    """Ops that fail together are mostly adjacent: the last node with its ancestors, a few steps up and then all."""
    producers, nodes, keep = search.scope.program.entry.producers, search.scope.nodes, search.cut.keep
    found, edge, steps = {max(keep)}, {max(keep)}, 0
    while edge := ({producers.get(v.name, -1) for p in edge for v in nodes[p].reads} & keep) - found:
        found |= edge
        steps += 1
        if steps in (1, 2, 4, 16):
            yield set(found)
    yield found
