"""Small sets of ops that stand for the rest: layers repeat, and a compiler that fails on one mostly fails on all."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from .scope import Scope

Weights = Callable[[int], float]  # How likely the node at a position is to be the culprit, up to a factor.

_MOST_ODD = 8
_ODD = 4  # In typical deviations.
_LEAST_DEVIATION = 0.25  # In powers of two.
_FLAG = 10.0  # How many powers of two a yes counts as, against a no.


def one_of_each(positions: Sequence[int], key: Callable[[int], Hashable]) -> list[int]:
    """The first of each group."""
    return sorted({key(position): position for position in reversed(positions)}.values())


def by_rarity(scope: Scope) -> Weights:
    """Favour what a model has only once: its compiler's authors are least likely to have tried that."""
    uses = Counter(map(scope.signature, scope.whole.keep))
    variants = Counter(scope.nodes[p].op for p in one_of_each(sorted(scope.whole.keep), scope.signature))
    return lambda p: (1 if uses[scope.signature(p)] <= 1 else 0.4) / max(variants[scope.nodes[p].op], 1) ** 0.5


def by_constants(scope: Scope) -> Weights:
    """Favour ops with weights: where one layer fails and its twins do not, it is mostly those that differ."""
    return lambda position: 16 if scope.reads_constant(position) else 1


def in_each_context(scope: Scope, positions: Sequence[int]) -> list[int]:
    """One of each way in which up to three ops feed each other, for a failure that takes a fusion."""
    producers, among = scope.program.entry.producers, set(positions)
    feeding = {
        position: [p for value in scope.nodes[position].reads if (p := producers.get(value.name, -1)) in among]
        for position in positions
    }
    contexts = {position: scope.signature(position) for position in positions}
    for _ in range(2):
        numbers: dict[Hashable, int] = {}
        contexts = {
            p: numbers.setdefault((contexts[p], *(contexts[each] for each in feeding[p])), len(numbers))
            for p in positions
        }
    found = set(one_of_each(positions, contexts.__getitem__))
    for _ in range(2):
        found |= {each for position in found for each in feeding[position]}
    return sorted(found)


def odd_ones(scope: Scope, positions: Sequence[int]) -> list[int]:
    """Those whose constants or results stand out from their twins' as huge, tiny, NaN or all alike. Oddest first."""
    twins = defaultdict(list)
    for position in positions:
        twins[scope.signature(position)].append(position)
    scores: dict[int, float] = {}
    for group in (each for each in twins.values() if len(each) > 3):
        rows = [_traits((*scope.constants_read(position), *scope.results[position])) for position in group]
        if len(set(map(len, rows))) == 1 and rows[0]:
            off = np.abs(rows - np.median(rows, 0))
            off /= np.maximum(np.median(off, 0), _LEAST_DEVIATION)
            scores.update(zip(group, np.where(off > _ODD, off, 0).sum(1).tolist(), strict=True))
    return sorted((position for position in scores if scores[position]), key=lambda p: (-scores[p], p))[:_MOST_ODD]


def _traits(contents: Iterable[Any]) -> list[float]:
    traits = []
    for content in contents:
        if isinstance(content, np.ndarray) and content.size and content.dtype.kind not in "OSUT":
            with np.errstate(all="ignore"):
                sizes = np.abs(content)
                low, high = float(sizes.min()), float(sizes.max())
            scale = float(np.log2(max(high, 1e-300))) if np.isfinite(high) else 2000.0
            traits += [scale, _FLAG * (low == high), _FLAG * (low == 0)]
    return traits
