"""A file goes to the compiler whole, so what fails may be a function that its entry never calls."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from .._errors import IrrunError
from .._formats.mlir.format import MlirFormat
from .._formats.mlir.reader import uncalled
from .._graph.program import Program
from .._graph.room import zeros
from .scope import IrScope
from .trials import Candidate


def holds_more(program: Program) -> bool:
    """Whether the compiler is given more than the entry and what that refers to."""
    return isinstance(program._format, MlirFormat) and program._format.holds_more(program)


def each_alone(program: Program) -> Iterator[Candidate]:
    """The entry, then each function that nothing calls. Those are only compiled, so zeros serve as their inputs."""
    assert isinstance(program._format, MlirFormat)
    scope = IrScope(replace(program, _format=program._format.alone()))
    yield Candidate(scope, scope.whole)
    for other in uncalled(program):
        with contextlib.suppress(IrrunError):  # Such as a type too large to make up values for.
            args = tuple(zeros(value.type) for value in other.entry.inputs)
            scope = IrScope(replace(other, _args=args, inputs_generated=True), is_reached=False)
            yield Candidate(scope, scope.whole)
