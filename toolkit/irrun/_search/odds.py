"""Which ops to try next, so that the answer rules out half of what may be the cause.

A hypothesis says that the failure needs some group of ops: one op, a few that feed each other, a run of neighbours,
or two or three anywhere. It may be about one place, or about every place with those signatures or kinds of op.
A candidate that passes rules out the hypotheses with a group in it, and one that fails rules out all others.
The odds only order the work: each candidate is still put to the backend, and the result is pruned afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np

from .guesses import Weights, feeders_of
from .scope import Scope

Group = tuple[int, ...]

# The shares of all failures, by the number of ops that feed each other, that lie side by side, and that lie anywhere.
_JOINED = {1: 0.61, 2: 0.16, 3: 0.08, 4: 0.045, 5: 0.02, 6: 0.012, 7: 0.006, 8: 0.004}
_RUNS = {8: 0.01, 16: 0.01, 32: 0.005}
_APART = {2: 0.02, 3: 0.007}
_OTHERWISE = 0.002
# Of those with one op and with several joined, the shares that hang on the kinds, the signatures, and the place.
_ALONE_BY, _TOGETHER_BY = (0.2, 0.25, 0.55), (0.35, 0.61, 0.04)
_NAMED = 0.9  # How often the ops that a message names have a part in the failure.
_MOST_GROUPS = 3000  # Of one size. With more, a sample stands for those apart, and runs for the larger joined ones.
_ALWAYS_JOINED = 3
_OPS_PER_CALL = 400  # So many cost about as much to compile as a call costs by itself.
_LARGE = 1000  # Ops. Among more, that number grows in step, or the calls would.
_AS_GOOD = 0.97  # The sample's noise should not decide between two orders.


@dataclass(frozen=True)
class Evidence:
    """The positions of the smallest candidate that `fails`, and of those that have `passed`."""

    fails: frozenset[int]
    passed: tuple[frozenset[int], ...] = ()


@dataclass(frozen=True)
class _Table:
    """Groups, end to end in `members`. Each belongs to one of the `hypotheses`, and has all of that one's weight."""

    members: np.ndarray
    lengths: np.ndarray
    hypotheses: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, groups: Sequence[Group], keys: Sequence[Hashable], share: float, weights: Sequence[float]) -> _Table:
        """Groups with the same key are one hypothesis. Together they have that `share`."""
        numbers: dict[Hashable, int] = {}
        hypotheses = np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)
        own = np.array(weights, float)[np.unique(hypotheses, return_index=True)[1]]
        members, lengths = np.fromiter(chain(*groups), int), np.fromiter(map(len, groups), int)
        return cls(members, lengths, hypotheses, (share * own / (own.sum() or 1))[hypotheses])

    @classmethod
    def joined(cls, tables: Sequence[_Table]) -> _Table:
        starts = np.cumsum([0, *(each.hypotheses.max(initial=-1) + 1 for each in tables)])
        columns = ((t.members, t.lengths, t.hypotheses + at, t.weights) for t, at in zip(tables, starts, strict=False))
        return cls(*map(np.concatenate, zip(*columns, strict=True)))

    def only(self, rows: np.ndarray) -> _Table:
        members = self.members[np.repeat(rows, self.lengths)]
        return _Table(members, self.lengths[rows], self.hypotheses[rows], self.weights[rows])

    def largest(self, by_member: np.ndarray) -> np.ndarray:
        """For each group, the largest of its members' values."""
        return np.maximum.reduceat(by_member, np.cumsum(self.lengths) - self.lengths)

    def within(self, positions: Collection[int]) -> np.ndarray:
        return ~self.largest(~np.isin(self.members, list(positions)))

    def one_each(self, by_group: np.ndarray) -> np.ndarray:
        """Marks the group of each hypothesis that has the least value."""
        order, rows = np.argsort(by_group, kind="stable"), np.zeros(len(by_group), bool)
        rows[order[np.unique(self.hypotheses[order], return_index=True)[1]]] = True
        return rows

    def given(self, evidence: Evidence) -> _Table:
        table = self.only(np.isin(self.hypotheses, self.hypotheses[self.within(evidence.fails)]))
        for passed in evidence.passed:
            table = table.only(~np.isin(table.hypotheses, table.hypotheses[table.within(passed)]))
        return table.only(table.within(evidence.fails))


class Odds:
    """The hypotheses about the ops at `positions`. `named` are those that the message points to.

    `of_signature` and `of_place` weigh single ops: as standing for their twins, and as failing where those do not.
    """

    def __init__(
        self, scope: Scope, positions: Sequence[int], named: Collection[int], of_signature: Weights, of_place: Weights
    ) -> None:
        self._count, self._named = len(positions), set(named)
        feeders, tables = feeders_of(scope, positions), []
        levels: list[tuple[Callable[[int], Hashable], Weights]] = [
            (lambda position: scope.nodes[position].op, of_signature),
            (scope.signature, of_signature),
            (int, of_place),
        ]
        # A compiler throws away an assertion, or a size that nothing reads, so no group ends in one.
        untyped = (p for p in positions if not any(hasattr(each, "shape") for each in scope.stored_results[p]))
        idle = {position for position in untyped if not scope.shows(position)}
        groups: list[Group] = [(position,) for position in positions]
        for size, share in _JOINED.items():
            joined = min(len(groups) / len(positions), 1)  # Few of a sample's ops may still feed each other.
            shown = [group for group in groups if group[-1] not in idle]
            for part, (key, weight) in zip(_ALONE_BY if size == 1 else _TOGETHER_BY, levels, strict=True):
                keys = {position: key(position) for position in positions}
                weights = [weight(group[0]) if size == 1 else 1 for group in shown]
                names = [tuple(map(keys.__getitem__, group)) for group in shown]
                tables.append(self._table(shown, names, share * joined * part, weights))
            if size == max(_JOINED) or (size >= _ALWAYS_JOINED and len(groups) > _MOST_GROUPS):
                break
            groups = sorted({*_grown(groups, feeders), *(_siblings(scope, positions) if size == 1 else ())})
        for length, share in _RUNS.items():
            starts = sorted({*range(0, len(positions) - length, length // 4), max(len(positions) - length, 0)})
            runs = [tuple(positions[start : start + length]) for start in starts if length <= len(positions)]
            tables.append(self._table(runs, runs, share, [1] * len(runs)))
        self._near = _Table.joined(tables)

    def fork(self, evidence: Evidence) -> tuple[list[int], Evidence, Evidence] | None:
        """The ops to try, and the evidence if they fail and if they pass.

        None once the failure most likely needs all that are left, or is of no sort that there is a hypothesis for.
        """
        kept = np.array(sorted(evidence.fails))
        table = _Table.joined([self._near, *(self._apart(kept, size) for size in _APART)]).given(evidence)
        is_smaller = table.lengths < len(kept)
        rest = table.weights[~is_smaller].sum() + _OTHERWISE * (len(kept) / self._count) ** 4
        table = table.only(is_smaller)
        firsts = table.only(table.one_each(table.largest(table.members)))
        if (total := firsts.weights.sum() + rest) <= 2 * rest:
            return None
        options = [_best_beginning(table, order, total) for order in _orders(firsts, kept)]
        most = max(worth for worth, _ in options)
        chosen = next(ops for worth, ops in options if worth >= _AS_GOOD * most)
        if not chosen:
            return None
        fails = Evidence(frozenset(chosen), evidence.passed)
        return chosen, fails, Evidence(evidence.fails, (*evidence.passed, fails.fails))

    def _table(
        self, groups: Sequence[Group], keys: Sequence[Hashable], share: float, weights: Sequence[float]
    ) -> _Table:
        """With most of the share going to the groups that have a named op."""
        if not self._named:
            return _Table.of(groups, keys, share, weights)
        rows = [at for at, group in enumerate(groups) if not self._named.isdisjoint(group)]
        named = _Table.of([groups[at] for at in rows], [keys[at] for at in rows], share * _NAMED, [1] * len(rows))
        return _Table.joined([named, _Table.of(groups, keys, share * (1 - _NAMED), weights)])

    def _apart(self, kept: np.ndarray, size: int) -> _Table:
        if (count := math.comb(len(kept), size)) <= _MOST_GROUPS:
            groups = np.array(list(combinations(kept, size)), int).reshape(-1, size)
        else:
            groups = np.sort(np.random.default_rng(size).choice(kept, (_MOST_GROUPS, size)))
            groups = groups[np.diff(groups).all(1)]
        weight = _APART[size] * count / max(math.comb(self._count, size) * len(groups), 1)
        return _Table(groups.ravel(), np.full(len(groups), size), np.arange(len(groups)), np.full(len(groups), weight))


def _orders(table: _Table, kept: np.ndarray) -> Iterator[np.ndarray]:
    """The ops, in some orders in which a short beginning may hold much of the weight."""
    at, weights = np.searchsorted(kept, table.members), np.repeat(table.weights, table.lengths)
    summed = np.bincount(at, weights, len(kept))
    heaviest = np.zeros(len(kept))
    np.maximum.at(heaviest, at, weights)
    for scores in (heaviest, summed):
        yield kept[np.argsort(-scores.astype(np.float32), kind="stable")]  # Rounding must not part equals.
    yield kept
    yield kept[::-1]


def _best_beginning(table: _Table, order: np.ndarray, total: float) -> tuple[float, list[int]]:
    """What the answer to the best one tells for its cost, and those of its ops that some hypothesis needs."""
    ranks = np.zeros(order.max() + 1, int)
    ranks[order] = np.arange(len(order))
    ends = table.largest(ranks[table.members])
    rows = table.one_each(ends)
    table, ends = table.only(rows), ends[rows]
    chances = np.cumsum(np.bincount(ends, table.weights, len(order)))[:-1] / total
    first_needed = np.full(len(order), len(order))
    np.minimum.at(first_needed, ranks[table.members], np.repeat(ends, table.lengths))
    sizes = np.cumsum(np.bincount(first_needed, minlength=len(order)))[: len(chances)]
    chances = chances.clip(1e-12, 1 - 1e-12)
    bits = -chances * np.log2(chances) - (1 - chances) * np.log2(1 - chances)
    bits += np.where(sizes == 1, chances, 0)  # One op has to be seen to fail in the end.
    worth = np.where(sizes, bits, 0) / (1 + sizes / (_OPS_PER_CALL * max(len(order) / _LARGE, 1)))
    end = int(worth.argmax())
    return float(worth[end]), sorted(order[first_needed <= end].tolist())


def _grown(groups: Sequence[Group], feeders: dict[int, list[int]]) -> Iterator[Group]:
    """Each group with one more op, which feeds one of it."""
    for group in groups:
        for feeder in {each for position in group for each in feeders[position]}.difference(group):
            yield tuple(sorted((feeder, *group)))


def _siblings(scope: Scope, positions: Sequence[int]) -> Iterator[Group]:
    """Pairs of successive readers of a value, which a compiler may merge."""
    last: dict[str, int] = {}
    for position in positions:
        for name in {value.name for value in scope.nodes[position].reads if scope.varies(value, position)}:
            if name in last:
                yield last[name], position
            last[name] = position
