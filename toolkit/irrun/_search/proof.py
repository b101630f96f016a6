"""The standard of proof for blaming an op. It is the same for every message, stage and search.

A backend that fails by the toss of a coin answers a bisection as plausibly as a faulty one does, and the search ends
wherever its luck leads. So nothing that the search saw counts. The culprit must fail `REPEATS` times anew, and then
in a fresh process, and a control, a small program that passed before, must pass `CONTROLS` times anew.

A coin that fails with probability p gets through the repeats with probability p^11 at most: 1 in 2,048 if it is fair.
A search makes at most `MOST_FLAKY` such tries, which gives 1 in 682. The control is for coins that fail more often.
Each time it fails in another way the repeats are made again, so that a steady failure amid noise is still proved.
A try then succeeds with probability p^11 ((1 - p) / (1 - p^11))^4 at most, which is under 1 in 4,000 for any p.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice

from .._judge.outcome import failure_of
from .guesses import one_of_each
from .problem import Flaky, Problem
from .scope import Candidate

REPEATS = 10
CONTROLS = 4
MOST_FLAKY = 3  # The failures that may turn out to be flaky before a search gives up.
WHEN_IN_DOUBT = 8  # Further repeats, where the reproducer does not show the failure.
_MOST_ROUNDS = 16
_MOST_OTHER_OPS = 3


def prove(problem: Problem) -> None:
    """Raise `Flaky` unless the best program always fails, and its control does not. The fresh process is left to do."""
    problem.insist(REPEATS)
    if not problem.kept:  # No op is blamed.
        return
    control, passes = _control(problem), 0
    if control is None:
        problem.insist(REPEATS)
        return

    def does_pass() -> bool:
        if problem.matching(outcome := problem.repeat(control)) is not None:
            raise Flaky
        return outcome is not None and not failure_of(outcome)

    rounds = 0
    while passes < CONTROLS:
        if (rounds := rounds + CONTROLS - passes) > _MOST_ROUNDS:
            raise Flaky
        for has_passed in problem.repeater.repeat(does_pass, CONTROLS - passes):
            passes += has_passed
            if not has_passed:
                problem.insist(REPEATS)


def _control(problem: Problem) -> Candidate | None:
    """A program that has passed, and is no larger than the culprit. One with no op comes last: it may need no toss."""
    answers = ((each, problem.answer(each)) for each in problem.asked if len(each.cut.keep) <= len(problem.kept))
    passed = [each for each, outcome in answers if outcome is not None and not failure_of(outcome)]
    if with_ops := [each for each in passed if each.cut.keep]:
        return with_ops[-1]
    for other in islice(_other_ops(problem), _MOST_OTHER_OPS):
        if (outcome := problem.answer(other)) is not None:
            if not failure_of(outcome):
                return other
            problem.insist(REPEATS)
    return next(iter(passed), None)


def _other_ops(problem: Problem) -> Iterator[Candidate]:
    """An op of each kind that the culprit lacks, alone. Those that read the least come first."""
    scope, cut, blamed = problem.start.scope, problem.start.cut, {node.op for node in problem.program.nodes}

    def elements(position: int) -> int:
        return sum(math.prod(getattr(content, "shape", ())) for content in scope.stored_reads[position])

    others = [p for p in sorted(cut.keep) if scope.nodes[p].op not in blamed and not scope.nodes[p].regions]
    for position in sorted(one_of_each(others, lambda each: scope.nodes[each].op), key=elements):
        alone = Candidate(scope, scope.closed(cut.only([position])))
        if len(alone.cut.keep) == 1 and problem.shows_anything(alone):
            yield alone
