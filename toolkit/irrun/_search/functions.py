"""A file goes to the compiler whole, so what fails may be a function that its entry never calls."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from .._formats.hlo import reader as hlo
from .._formats.hlo.format import HloFormat
from .._formats.mlir import reader as mlir
from .._formats.mlir.format import MlirFormat
from .._graph.program import Program
from .._graph.room import zeros
from .._support.errors import IrrunError
from .scope import IrScope
from .trials import Candidate


def entry_alone(program: Program) -> Program | None:
    """The entry with only what it refers to, if the compiler is given more than that."""
    format = program._format
    if isinstance(format, MlirFormat | HloFormat):
        return replace(program, _format=format.alone()) if format.holds_more(program) else None
    if program.format == "onnx" and program._native.get("entry") is program.entry:
        from .._formats.onnx.rebuild import has_uncalled_functions

        return replace(program, _native={}) if has_uncalled_functions(program) else None
    return None


def each_alone(program: Program, entry: Program) -> Iterator[Candidate]:
    """The entry, then each function that nothing calls. Those are only compiled, so zeros serve as their inputs."""
    scope = IrScope(entry)
    yield Candidate(scope, scope.whole)
    if program.format == "onnx":  # Its functions declare no types, so one that nothing calls is no program.
        return
    for other in (hlo if program.format == "hlo" else mlir).uncalled(program):
        with contextlib.suppress(IrrunError):  # Such as a type too large to make up values for.
            args = tuple(zeros(value.type) for value in other.entry.inputs)
            scope = IrScope(replace(other, _args=args, inputs_generated=True), is_reached=False)
            yield Candidate(scope, scope.whole)
