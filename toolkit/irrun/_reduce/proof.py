"""The standard of proof for blaming an op. It is the same for every message, stage and search.

A backend that fails by the toss of a coin answers a bisection as plausibly as a faulty one does, and the search ends
wherever its luck leads. So nothing that the search saw counts. The culprit must fail `REPEATS` times anew, and then
in a fresh process, and a control, a program that passed before, must pass `CONTROLS` times anew.

A coin that fails with probability p gets through the repeats with probability p^11 at most: 1 in 2,048 if it is fair.
A search makes at most `MOST_FLAKY` such tries, which gives 1 in 682. The controls are for coins that fail more often.
Each time the control fails in another way, the repeats are made again, so that a steady failure amid noise is still
proved. A try then succeeds with probability p^11 ((1 - p) / (1 - p^11))^4 at most, which is under 1 in 4,000 for any p.
"""

from __future__ import annotations

from .search import Flaky, Search
from .trials import Candidate

REPEATS = 10
CONTROLS = 4
MOST_FLAKY = 3  # The failures that may turn out to be flaky before a search gives up.
_MOST_ROUNDS = 16


def prove(search: Search) -> None:
    """Raise `Flaky` unless the best program always fails, and its control does not. The fresh process is left to do."""
    control, passes = _control(search), 0
    search.insist(REPEATS)
    if not search.kept:  # No op is blamed.
        return
    if control is None:
        search.insist(REPEATS)
        return
    for _ in range(_MOST_ROUNDS):
        outcome = search.trials.repeat(control)
        if search.matching(outcome) is not None:
            break
        if outcome is None or outcome._failed:
            search.insist(REPEATS)
        elif (passes := passes + 1) == CONTROLS:
            return
    raise Flaky


def _control(search: Search) -> Candidate | None:
    """The smallest program that has passed: mostly the culprit's bare inputs, or the culprit less an op."""
    passed = [each for each in search.asked if (seen := search.trials.known[each]) is not None and not seen._failed]
    return min(passed, key=lambda each: len(each.cut.keep), default=None)
