"""A case's own expected outputs as the reference."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from .._compare.judge import Tolerance
from .._compare.reference import Reference, Wrong
from .._errors import IrrunError
from .._graph.program import Program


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

    def wrong(self, actual: Sequence[Any], tolerance: Tolerance, any_width: bool = False) -> list[Wrong]:
        found = super().wrong(actual, tolerance, any_width)
        if found and (engine := self._engine) and not engine.unknown:
            self.engine_dissents = not engine.wrong(actual, tolerance, any_width)
        return found

    def _results(self, program: Program, **options: Any) -> list[Any]:
        return super()._results(program, **options) if options else self._outputs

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
        if (engine := self._engine) is None:
            return [None] * len(self.expected)
        doubted = engine.unknown | {each.position for each in engine.wrong(self.expected, Tolerance())}
        return [None if position in doubted else value for position, value in enumerate(engine._precise)]
