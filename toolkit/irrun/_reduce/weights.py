"""What the weights have to do with a failure: often nothing, and sometimes all."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._backends.outcome import Outcome
from .._errors import RunError
from .._formats.inputs import arguments_of
from .._graph import storage
from .._graph.model import Value
from .._graph.program import Program
from .._graph.types import is_inexact
from .scope import Scope
from .search import Search
from .trials import Candidate

FILLING = 0.5  # Compilers simplify ops on 0 and 1 away.
_HEAVY = 1 << 20  # Bytes.
_LIGHT = 64  # Elements.


def lighten(search: Search) -> None:
    """Fill heavy tensors with one number. The script then needs no files, and holds none of the user's weights."""
    program = search.program
    args = arguments_of(program)
    if search.outcome.stage in ("mismatch", "timeout") or _bytes((*args, *program.constants.values())) <= _HEAVY:
        return
    values = storage.copy_all((*args, *program.constants.values()))
    for each in values:
        if (
            isinstance(each, np.ndarray)
            and is_inexact(each.dtype)
            and storage.root(each).nbytes > _LIGHT * each.itemsize
        ):
            storage.storage(each).view(each.dtype)[...] = FILLING
    constants = dict(zip(program.constants, values[len(args) :], strict=True))
    try:
        scope = Scope(replace(program, _args=tuple(values[: len(args)]), constants=constants), source=search.best)
    except RunError:  # Such as the inverse of a matrix that is now singular.
        return
    search.attempt(scope.whole, scope)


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


def _bytes(values: tuple[object, ...]) -> int:
    return sum(storage.root(each).nbytes for each in values if isinstance(each, np.ndarray))
