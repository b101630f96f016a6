"""The reference for an IR program, noting what happens inside its regions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._formats.inputs import arguments_of
from .._graph.model import Node
from .._graph.program import Program
from .._support.errors import IrrunError
from .evaluator import Context, Evaluator, How
from .executors import engine_for
from .witness import Lenient


class Observer(Lenient):
    """`entered` has the arguments of each region's first execution, by the entry node's position and its own index.

    With `sees_all`, `first` has the first content of each value, and `shapes` every shape that it took. A run that
    enters regions more than `patience` times fails, as an edited loop may never end.
    """

    def __init__(self, program: Program, *, sees_all: bool = False, patience: float = float("inf")) -> None:
        super().__init__(engine_for(program))
        self.entered: dict[tuple[int, int], Sequence[Any]] = {}
        self.first: dict[str, Any] = {}
        self.shapes: dict[str, set[Any]] = {}
        self.entries = 0
        self._sees_all, self._patience = sees_all, patience

    @classmethod
    def after_running(cls, program: Program, patience: float = float("inf")) -> Observer:
        """One that has seen all of a run."""
        observer = cls(program, sees_all=True, patience=patience)
        args = arguments_of(program)
        observer._note(program.entry.inputs, args)
        observer._note(program.entry.captures, [program.constants[value.name] for value in program.entry.captures])
        Evaluator(program, observer, record=False).run(args)
        return observer

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if node.regions:
            regions = (partial(self._enter, node, context, index, run) for index, run in enumerate(context.regions))
            context = replace(context, regions=tuple(regions))
        results, how = super().__call__(node, operands, context)
        self._note(node.inputs, operands)
        self._note(node.outputs, results)
        return results, how

    def _enter(self, node: Node, context: Context, index: int, run: Callable[..., list[Any]], *args: Any) -> list[Any]:
        self.entries += 1
        if self.entries > self._patience:
            raise IrrunError("The loop does not end.")
        if len(context.path) == 1:
            self.entered.setdefault((context.path[0], index), args)
        self._note(node.regions[index].inputs, args)
        return run(*args)

    def _note(self, values: Sequence[Any], contents: Sequence[Any]) -> None:
        for value, content in zip(values, contents, strict=False) if self._sees_all else ():
            self.first.setdefault(value.name, content)
            self.shapes.setdefault(value.name, set()).add(shape_of(content))


def shape_of(content: Any) -> Any:
    """For a tuple, those of its items."""
    return tuple(map(shape_of, content)) if isinstance(content, tuple) else getattr(content, "shape", None)
