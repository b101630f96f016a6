"""The functions of a program that a search can work in: the entry, and each branch or loop body by itself."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from .._engine.evaluator import Evaluator
from .._engine.executors import reference_for
from .._errors import RunError
from .._formats.inputs import arguments_of
from .._graph.edit import Cutter
from .._graph.program import Program


class Scope(Cutter):
    """A program with a recorded run. The reference records it, so that our own kernels cannot mislead a search."""

    def __init__(self, program: Program, parent: tuple[Scope, int] | None = None) -> None:
        steps = list(Evaluator(program, reference_for(program), record=False).steps(arguments_of(program)))
        super().__init__(program, [step.inputs for step in steps], [step.outputs for step in steps])
        self.parent = parent

    @cached_property
    def children(self) -> list[Scope]:
        found = []
        for position, node in enumerate(self.nodes):
            for program in filter(None, (self.hoist(position, region) for region in node.regions)):
                try:
                    found.append(Scope(program, (self, position)))
                except RunError:
                    continue  # A branch that was not taken may not be valid for these values.
        return found

    def inside(self, position: int) -> list[Scope]:
        return [child for child in self.children if child.parent == (self, position)]

    def walk(self) -> Iterator[Scope]:
        yield self
        for child in self.children:
            yield from child.walk()

    def signature(self, position: int) -> str:
        """Equal for nodes that differ only in the values that they get."""
        node = self.nodes[position]
        operands = [(value.type, self._varies(value, position)) for value in node.reads]
        return repr((node.op, node.attrs, operands, [inner.op for region in node.regions for inner in region.walk()]))
