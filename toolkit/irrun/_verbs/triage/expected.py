"""A case's own expected outputs as the reference."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ..._formats.inputs import arguments_of
from ..._graph.program import Program
from ..._judge.reference import Reference
from ..._judge.tolerance import Difference, Tolerance, judge
from ..._support.errors import IrrunError


class Expected(Reference):
    """The engine runs only once a result differs. `engine_dissents` is then whether it sides with the backend."""

    def __init__(self, program: Program, outputs: Sequence[Any]) -> None:
        if len(outputs) != len(program.entry.outputs):
            raise IrrunError(
                f"The case expects {len(outputs)} output(s), but its model has {len(program.entry.outputs)}."
            )
        self._outputs = list(outputs)
        super().__init__(program, ())
        self.name = "the expected outputs"
        self.engine_dissents = False

    def _differences(
        self, actual: Sequence[Any], tolerance: Tolerance, any_width: bool
    ) -> tuple[dict[int, Difference], dict[int, str]]:
        """A file's values were rounded in ways that nobody recorded, so a plain tolerance applies."""
        differences = {}
        scaled = tolerance.given((*arguments_of(self.program), *self.program.constants.values()))
        for position, (ours, theirs) in enumerate(zip(self.expected, actual, strict=True)):
            theirs = self._as_meant(position, theirs)
            difference = judge(theirs, ours, None, scaled, any_width=any_width)
            if difference and difference.kind in ("values", "nan"):
                difference = judge(theirs, ours, self._precise[position], scaled, any_width=any_width)
            if difference:
                differences[position] = difference
        if differences and (engine := self._engine) and not (engine.unknown or engine.random):
            self.engine_dissents = not engine.wrong(actual, tolerance, any_width)
        return differences, {}

    def _results(self) -> list[Any]:
        return self._outputs

    @cached_property
    def _engine(self) -> Reference | None:
        try:
            engine = Reference(self.program, ())
        except IrrunError:
            return None
        return engine if len(engine.expected) == len(self.expected) else None

    @cached_property
    def _precise(self) -> list[Any]:
        """A float64 run excuses rounding. Where the engine disagrees with the case, it would excuse anything."""
        if (engine := self._engine) is None or (exact := engine.opinions.exact) is None:
            return [None] * len(self.expected)
        return [
            None if position in engine.unknown or judge(theirs, ours, precise) else precise
            for position, (theirs, ours, precise) in enumerate(zip(self.expected, engine.expected, exact, strict=True))
        ]
