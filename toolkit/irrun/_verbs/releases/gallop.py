"""Which release to try next, when each try costs an install and some releases say nothing. Releases are positions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from ..._judge.failure import Failure
from ..._judge.outcome import UNKNOWN

PASSES = "ok"
_MOST_BLIND = 6  # Tries among releases whose nearest known neighbours were all skipped.
_MOST_WITNESSES = 2  # Tries to see a failure a second time.


@dataclass
class Gallop:
    """`seen` has, in the order tried, `PASSES`, `UNKNOWN`, a failure, or None for an unusable release.

    With `ends_first`, the range is the user's own, so its ends are likely to differ.
    """

    count: int
    start: int
    ends_first: bool = False
    wanted: Failure | None = None
    seen: dict[int, Failure | str | None] = field(default_factory=dict)

    @property
    def failure(self) -> Failure | None:
        """The failure to follow: the one asked for, else the one at the start, else the one met most often."""
        for chosen in (self.wanted, self._first):
            if isinstance(chosen, Failure):
                return chosen
        failures = Counter(each for each in self.seen.values() if isinstance(each, Failure))
        return failures.most_common(1)[0][0] if failures else None

    @property
    def verdicts(self) -> dict[int, bool]:
        """Whether each release is good, in order, without those that are skipped."""
        # Results that could not be judged show any failure to be gone but a wrong result.
        good = {PASSES} if self.failure and self.failure.stage == "mismatch" else {PASSES, UNKNOWN}
        telling = {*good, self.failure} - {None}
        return {position: each in good for position, each in sorted(self.seen.items()) if each in telling}

    @property
    def change(self) -> tuple[int, int] | None:
        """The neighbours with different verdicts that are nearest to the start."""
        verdicts = self.verdicts
        pairs = [(older, newer) for older, newer in pairwise(verdicts) if verdicts[older] != verdicts[newer]]
        return min(pairs, key=lambda pair: min(abs(each - self.start) for each in pair), default=None)

    def __iter__(self) -> Iterator[int]:
        """The caller enters each position in `seen` before it asks for the next."""
        yield self.start
        blind = witnesses = 0
        while True:
            change = self.change
            if change is None and (position := self._outwards()) is not None:
                yield position
                continue
            gaps = self._gaps(change)
            if near := [gap for gap in gaps if {gap[0] - 1, gap[-1] + 1} & self.verdicts.keys()]:
                yield _middle(near)
            elif gaps and blind < _MOST_BLIND:
                blind += 1
                yield _middle(gaps)
            elif change and witnesses < _MOST_WITNESSES and (position := self._witness(change)) is not None:
                witnesses += 1
                yield position
            else:
                return

    @property
    def _first(self) -> Failure | str | None:
        return self.seen.get(self.start)

    def _outwards(self) -> int | None:
        """1, 3, 7, ... releases away. From a failure, a fix is the better news, so newer ones come first."""
        sides = (-1, 1) if self._first == PASSES else (1, -1)
        steps = [self.count] * self.ends_first + [2**power - 1 for power in range(1, self.count.bit_length() + 2)]
        positions = (min(max(self.start + side * step, 0), self.count - 1) for step in steps for side in sides)
        return next((position for position in positions if position not in self.seen), None)

    def _gaps(self, change: tuple[int, int] | None) -> list[list[int]]:
        """The runs of untried releases within the change; or, if there is none, beyond all that have a verdict."""
        verdicts = self.verdicts
        if change:
            region = list(range(*change))
        else:
            first, last = min(verdicts, default=self.count), max(verdicts, default=self.count)
            region = [each for each in range(self.count) if not first < each < last]
        return [list(run) for is_tried, run in groupby(region, self.seen.__contains__) if not is_tried]

    def _witness(self, change: tuple[int, int]) -> int | None:
        """A failure met once may be that release's own accident, with the one that matters right behind it."""
        if self.wanted or self._first not in (None, PASSES) or list(self.seen.values()).count(self.failure) > 1:
            return None
        older, newer = change
        behind = range(newer + 1, self.count) if self.verdicts[older] else range(older - 1, -1, -1)
        position = next((each for each in behind if each not in self.seen or self.seen[each] == PASSES), None)
        return None if position in self.seen else position


def _middle(gaps: list[list[int]]) -> int:
    longest = max(gaps, key=len)
    return longest[len(longest) // 2]
