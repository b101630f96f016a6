"""Whether a failure is all the doing of one weight."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from .._graph.model import Value
from .._graph.program import Program
from .._runner.outcome import Outcome
from .search import Search
from .trials import Candidate


def is_named(outcome: Outcome, program: Program) -> Callable[[Value], bool]:
    """Whether a value is a constant that the message names. Each export puts another prefix before the name."""
    words = {re.sub(r"\A([pbc]_)+", "", word) for word in re.findall(r"[%'\"]([\w./:]+)", outcome.message[:2000])}
    return lambda value: value.name in program.constants and re.sub(r"\A([pbc]_)+", "", value.name) in words


def failing_alone(search: Search, *, is_expected: bool) -> Value | None:
    """A constant of the one op left, on which the backend fails in the same way with no op at all.

    That costs a call, so it is asked only where the message names the constant, or where it `is_expected`.
    """
    if len(search.kept) != 1 or search.outcome.stage == "mismatch":
        return None
    (position,), program = search.kept, search.program
    named = is_named(search.outcome, program)
    for operand, value in enumerate(search.scope.nodes[position].reads):
        if named(value) or (is_expected and value.name in program.constants):
            alone = replace(search.cut, keep=frozenset(), passed=((position, operand),))
            if search.ask(Candidate(search.scope, alone)) is not None:
                return value
    return None
