"""Tell apart, by their contents, values that nothing else does: query, key and value, say, where names are gone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._judge.metrics import distance, typical

_NEAR = 0.1  # Of a typical element.
_MARGIN = 4
_SAMPLE = 509


def equal_pairs(ours: Sequence[Any], theirs: Sequence[Any]) -> list[tuple[int, int]]:
    """The positions of values that are clearly nearer to each other than to any rival. Duplicates go in order."""
    found: list[tuple[float, int, int]] = []
    for j, other in enumerate(theirs):
        if isinstance(other, np.ndarray):
            rivals = [apart / _MARGIN for each in theirs if each is not other and (apart := _apart(each, other))]
            most = min([_NEAR * typical(other), *rivals])
            found += [(apart, i, j) for i, one in enumerate(ours) if (apart := _apart(one, other)) <= most]
    pairs: dict[int, int] = {}
    for _, i, j in sorted(found):
        if i not in pairs and j not in pairs.values():
            pairs[i] = j
    return list(pairs.items())


def _apart(one: Any, other: np.ndarray) -> float:
    """The mean distance. A sample tells it, unless that shows none."""
    if not isinstance(one, np.ndarray) or one.shape != other.shape:
        return np.inf
    places = np.linspace(0, other.size - 1, min(other.size, _SAMPLE), dtype=int)
    with np.errstate(all="ignore"):
        sampled = distance(one.flat[places], other.flat[places])
        return float((sampled if sampled.any() else distance(one, other)).mean()) if other.size else 0.0
