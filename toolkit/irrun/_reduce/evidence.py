"""How often a failure has to be repeated before an op is blamed.

A backend that fails by the toss of a coin answers a bisection as plausibly as a faulty one does, and so leads to some
op. Only an answer that was predicted tells the two apart: each halves the chance, and counts as one bit.
"""

from __future__ import annotations

from dataclasses import dataclass

WANTED = 8
_LEAST = 5
_FORETOLD = 3  # A failure by chance would not know which op to point to.
# A search that can end within so many calls settles for `_LEAST`. The first is for a foretold culprit.
_QUICK = (6, 12)


@dataclass
class Evidence:
    """`calls` are those that one worker would have made, so that more workers lead to the same verdict."""

    bits: int = 0
    calls: int = 1
    is_foretold: bool = False
    is_straight: bool = True

    def expect(self, came_true: bool) -> bool:
        """A prediction that a steady failure may well defy."""
        self.bits = max(self.bits + (1 if came_true else -1), 0)
        return came_true

    def bet(self, came_true: bool) -> bool:
        """A prediction that all the answers so far rest on."""
        self.bits = self.bits + 1 if came_true else 0
        self.is_straight &= came_true
        return came_true

    def foretell(self) -> None:
        """The message, or the values, pointed to ops that then failed."""
        self.bits += 1 + _FORETOLD * (not self.is_foretold)
        self.is_foretold = True

    def repeats(self, ops: int) -> int:
        """How many to make before the run in a fresh process, which is one more bit."""
        # Chance seldom stops at several ops: the program has had to pass without each of them.
        bits = max(self.bits, 1 + ops if ops > 1 else 0) + 1
        for calls in _QUICK[not self.is_foretold :] if self.is_straight else ():
            if (room := calls - self.calls - 1) >= max(_LEAST - bits, 0):
                return max(min(WANTED - bits, room), 0)
        return max(WANTED - bits, 0 if self.is_straight else 1)
