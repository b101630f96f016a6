"""From a whole program to a few ops in few calls: guesses first, then bisection. Each result is put to the backend."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import TypeVar

from .._graph.analysis import Dependencies
from .._graph.model import Node
from .._graph.program import Program, trained_in
from .._judge.outcome import Outcome
from . import guesses
from .odds import Evidence, Odds
from .problem import Problem, origins_of

FEW = 4
MOST_SINGLY = 24  # Ops. Once the odds have left so few, most runs of them have one that is needed.
_MANY = 32

State = TypeVar("State")
# For a state of a bisection: the ops to try, and the states after a failure and after a pass. None when it is over.
Fork = Callable[[State], tuple[Sequence[int], State, State] | None]
# Gives the names of the first nodes of a program, among some, whose values are wrong when all are returned.
FirstWrong = Callable[[Program, Callable[[Node], bool]], Sequence[str]]


def narrow(problem: Problem, first_wrong: FirstWrong | None) -> None:
    follow_odds(problem, locate(problem, first_wrong))
    if len(problem.kept) > MOST_SINGLY or (len(problem.kept) > FEW and problem.best == problem.start):
        find_several(problem)


def locate(problem: Problem, first_wrong: FirstWrong | None) -> list[int]:
    """Try the few guesses that the failure itself leads to. Gives the ops that were seen to go wrong first."""
    follow_message(problem)
    wrong: list[int] = []
    if problem.failure.wrong:
        if len(problem.kept) > _MANY and keep_one_of_each(problem):
            keep_ancestors(problem)
        if first_wrong and len(problem.kept) > FEW and not trained_in(problem.program):
            wrong = keep_first_wrong(problem, first_wrong)
        keep_ancestors(problem)
    return wrong


def follow_message(problem: Problem) -> None:
    """Try the nodes that the error points to."""
    scope, outcome = problem.scope, problem.outcome
    for group in guesses.suspects(scope, problem.cut.keep, outcome, problem.program):
        if _is_among(problem, group, outcome):
            return


def _is_among(problem: Problem, group: list[int], outcome: Outcome) -> bool:
    if len(group) == 1:
        return problem.keep([group])
    scope, before = problem.scope, problem.best
    rarity, is_quoted = guesses.by_rarity(scope), guesses.quotes_shape(scope, outcome)
    if 0 < len(exact := list(filter(guesses.quotes_attribute(scope, outcome), group))) < len(group):
        return _is_among(problem, exact, outcome)
    distinct = guesses.one_of_each(group, scope.signature)
    first, *others = sorted(distinct, key=lambda position: (not is_quoted(position), -rarity(position)))
    if problem.keep([[first]]):
        return True
    _bisect(problem, others, rarity)
    if problem.best == before and (odd := guesses.odd_ones(scope, group)):
        problem.keep([odd[:1], odd])
    return problem.best != before or problem.keep([group])


def keep_first_wrong(problem: Problem, first_wrong: FirstWrong) -> list[int]:
    """Try the ops at which numbers first go wrong, and give them. Returning every value may hide the bug, though."""
    program = problem.program
    positions = {node.name: position for node, position in zip(program.nodes, problem.positions, strict=True)}
    names = first_wrong(program, lambda node: positions[node.name] in problem.cut.keep and problem.is_suspect(node))
    found = [positions[name] for name in names if name in positions]
    problem.keep([position] for position in found)
    return found


def keep_ancestors(problem: Problem) -> None:
    """Try only the ops that the wrong result was computed from."""
    entry = problem.program.entry
    ancestors = Dependencies(entry).ancestors(origins_of(entry, problem.failure.wrong[0]))
    positions = problem.positions
    problem.keep([problem.cut.keep.intersection(positions[index] for index in ancestors)])


def keep_one_of_each(problem: Problem) -> bool:
    """Try one op of each signature; where those are many, first one of each kind."""
    scope = problem.scope
    kept = [position for position in problem.kept if problem.is_suspect(scope.nodes[position])]
    distinct = guesses.one_of_each(kept, scope.signature)
    kinds = guesses.one_of_each(kept, lambda position: scope.nodes[position].op)
    is_varied = len(distinct) > max(2 * _MANY, 3 * len(kinds))
    return (is_varied and _sample(problem, kinds)) or _sample(problem, distinct)


def follow_odds(problem: Problem, wrong: list[int]) -> None:
    """Try samples that stand for the rest, and then whichever ops will tell the most. `wrong` are suspects."""
    scope, is_mismatch = problem.scope, bool(problem.failure.wrong)
    if len(problem.kept) == 1:
        return
    of_signature: guesses.Weights = (lambda _: 1) if is_mismatch else guesses.by_rarity(scope)
    of_place: guesses.Weights = (lambda _: 1) if is_mismatch else guesses.by_constants(scope)
    if keep_one_of_each(problem):
        of_place = of_signature
    elif len(problem.kept) > _MANY and not is_mismatch:
        odd = guesses.odd_ones(scope, problem.kept)
        if _sample(problem, odd):
            of_signature = of_place = lambda position: 0.5 ** odd.index(position) if position in odd else 0
    if len(problem.kept) <= FEW:  # Deleting each in turn is then as good a way to find several.
        _bisect(problem, sorted(problem.kept, key=of_place, reverse=True), of_place)
        return
    while kept := problem.kept:
        named = next(iter(guesses.suspects(scope, kept, problem.outcome, problem.program)), wrong)
        named = list(filter(guesses.quotes_attribute(scope, problem.outcome), named)) or named
        _descend(problem, Odds(scope, kept, named, of_signature, of_place).fork, _evidence(problem))
        if not 2 * FEW < len(problem.kept) <= len(kept) // 2:  # Else there is now room for larger hypotheses.
            return


def _evidence(problem: Problem) -> Evidence:
    cut = problem.cut
    plain = (each for each in problem.asked if each.scope is problem.scope and each.cut == cut.only(each.cut.keep))
    return Evidence(cut.keep, tuple(each.cut.keep for each in plain if problem.matching(problem.answer(each)) is None))


def find_several(problem: Problem) -> None:
    """Bisect for the last op that is needed, look beside it, and then bisect for the first and for one in between."""
    if problem.best == problem.start:  # Where the failure was a one-off, every candidate would pass.
        problem.insist(1)
    needed = [_outermost(problem, [], problem.kept)]
    problem.keep(_neighbourhoods(problem))
    for direction in (-1, 1):
        # The ops behind a wrong result are joined, so that they are best trimmed from the edges.
        if len(problem.kept) <= (MOST_SINGLY if problem.failure.wrong else 2 * FEW):
            return
        needed.append(_outermost(problem, needed, [p for p in problem.kept if p not in needed][::direction]))
        problem.keep([needed])


def _sample(problem: Problem, positions: list[int]) -> bool:
    return 2 * len(positions) <= len(problem.kept) and problem.keep([positions])


def _bisect(problem: Problem, order: list[int], weights: guesses.Weights) -> None:
    """Look for one op that fails alone, trying the likelier part each time. Those that are likelier come first.

    Where one part passes, the other is taken to fail without asking, until it seems that none may.
    """
    sums = [0, *accumulate(map(weights, order))]

    def fork(state: tuple[range, bool]) -> tuple[list[int], tuple[range, bool], tuple[range, bool]] | None:
        window, has_failed = state
        if not window:
            return None
        if len(window) == 1 or (not has_failed and sums[window.start] > 0.7 * sums[-1]):
            over = range(0), True
            return order[window.start : window.stop], over if len(window) == 1 else (window, True), over
        half = (sums[window.start] + sums[window.stop]) / 2
        above = bisect_left(sums, half, window.start + 1, window.stop - 1)
        middle = min(max(above - 1, window.start + 1), above, key=lambda index: abs(sums[index] - half))
        ahead, behind = range(window.start, middle), range(middle, window.stop)
        return order[ahead.start : ahead.stop], (ahead, True), (behind, has_failed)

    _descend(problem, fork, (range(len(order)), False))


def _outermost(problem: Problem, needed: list[int], others: list[int]) -> int:
    """The end of the shortest beginning of `others` that fails together with the `needed` ops."""

    def fork(window: range) -> tuple[list[int], range, range] | None:
        middle = (window.start + window.stop) // 2
        halves = range(window.start, middle), range(middle, window.stop)
        return ([*needed, *others[:middle]], *halves) if len(window) > 1 else None

    return others[_descend(problem, fork, range(len(others))).start]


def _descend(problem: Problem, fork: Fork[State], state: State) -> State:
    """Follow a bisection to its end. Spare workers try what the next answers may lead to."""

    def ahead(start: State) -> Iterator[Sequence[int]]:
        pending = deque([start])
        while pending:
            if found := fork(pending.popleft()):
                yield found[0]
                pending.extend(found[1:])

    while found := fork(state):
        problem.look_ahead(ahead(state))
        state = found[1] if problem.keep([found[0]]) else found[2]
    return state


def _neighbourhoods(problem: Problem) -> Iterator[set[int]]:
    """The last node with its ancestors, a few steps up and then all: ops that fail together are mostly adjacent."""
    producers, nodes, keep = problem.scope.program.entry.producers, problem.scope.nodes, problem.cut.keep
    found, edge, steps = {max(keep)}, {max(keep)}, 0
    while edge := ({producers.get(v.name, -1) for p in edge for v in nodes[p].reads} & keep) - found:
        found |= edge
        steps += 1
        if steps in (1, 2, 4, 16):
            yield set(found)
    yield found
