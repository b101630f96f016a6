"""Whose numbers are judged: the engine's, or values that a backend has shown."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from .._engine.devices.placement import fallbacks_of
from .._engine.evaluator import Evaluator, Step
from .._engine.executors import engine_for
from .._graph.model import Node, Value
from .._graph.program import Program


class Delegated(Exception):
    """The subject had the reference compute the op."""


class Subject(Protocol):
    @property
    def fuses(self) -> bool:
        """Whether it may have computed with more bits of an operand than it shows."""

    @property
    def narrows(self) -> bool:
        """Whether it turns 64-bit types into 32-bit ones by design."""

    def results(self, step: Step) -> Sequence[Any]:
        """Its content for each of `slots(step.node)`, or None where it does not show one.

        `step` is the reference's, on the subject's earlier values. Raises `RunError` if the subject fails there.
        """

    def fails_alone(self, program: Program) -> bool:
        """Whether it gets a program of one op wrong, where no earlier op's rounding can be the reason."""


def slots(node: Node) -> dict[str, Value]:
    """What an op leaves behind, by key: its results, then the operands that it writes and does not return."""
    returned = {operand for _, operand in node.aliases}
    written = (node.inputs[index] for index in node.writes if index not in returned)
    return {value.name: value for value in node.outputs} | {f"{v.name} after {node.name}": v for v in written}


class Engine:
    """irrun's engine as the subject."""

    fuses = narrows = False

    def __init__(self, program: Program) -> None:
        self._evaluator = Evaluator(program, engine_for(program), record=self._note)
        self.fallbacks = fallbacks_of(self._evaluator.executor)
        self._delegated = False

    def results(self, step: Step) -> Sequence[Any]:
        self._delegated = False
        self._note(self._evaluator.rerun(step))
        if self._delegated:
            raise Delegated
        values = self._evaluator.frame.values
        return [values[value.name] for value in slots(step.node).values()]

    def fails_alone(self, program: Program) -> bool:
        return False

    def _note(self, step: Step) -> None:
        self._delegated |= step.delegated


@dataclass
class Observed:
    """A backend as the subject, given its values by the keys of `slots`. Each is read when its op is reached."""

    values: Mapping[str, Any]
    fuses: bool = True
    narrows: bool = False
    fails_alone: Callable[[Program], bool] = field(default=lambda _: False)

    def results(self, step: Step) -> Sequence[Any]:
        return [self.values.get(key) for key in slots(step.node)]
