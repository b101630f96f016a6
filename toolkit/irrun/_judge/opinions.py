"""Second opinions on a program's results: the run in float64, and runs with rounding errors added."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._engine.devices.placement import on_host
from .._engine.evaluator import Context, Evaluator, Executor, How
from .._engine.executors import reference_for
from .._engine.witness import as_declared_type, is_tied_to_type, to_float64
from .._errors import RunError
from .._formats.inputs import arguments_of
from .._graph import storage
from .._graph.analysis import Dependencies
from .._graph.model import Node
from .._graph.program import Program
from .._graph.storage import Tensor
from .._graph.types import is_inexact
from .jitter import Jittered, Shaker


class Opinions:
    """Results are the tensors among the outputs, then the inputs at `written`, as the run leaves them.

    The inputs named in `loose` may have been more precise than their dtype when they were used.
    """

    def __init__(self, program: Program, written: Sequence[int] = (), loose: Collection[str] = ()) -> None:
        self.program = program
        self._written, self._loose = written, loose

    @cached_property
    def exact(self) -> list[Any] | None:
        try:
            return self._results(*in_float64(self.program))
        except RunError:
            return None

    def probes(self) -> Iterator[list[list[Any]]]:
        """Without end, the results of pairs of runs. A run that its errors derail is left out."""
        for seed in itertools.count():
            runs = (self._probe(Shaker((seed,), sign)) for sign in (1, -1))
            yield [results for results in runs if results is not None]

    @cached_property
    def on_host(self) -> Program:
        return on_host(self.program)

    def _probe(self, shaker: Shaker) -> list[Any] | None:
        program = self.on_host
        args = [
            shaker.within(0, index).nudged(given) if value.name in self._loose else given
            for index, (value, given) in enumerate(zip(program.entry.inputs, arguments_of(program), strict=True))
        ]
        try:
            executor = Jittered(reference_for(program), shaker.within(1))
            return self._results(Evaluator(program, executor, record=False), args)
        except RunError:
            return None

    def _results(self, evaluator: Evaluator, args: Sequence[Any]) -> list[Any]:
        outputs = evaluator.run(args)
        return list(tensors_in([*outputs, *(evaluator.final_inputs[index] for index in self._written)]))


def in_float64(program: Program) -> tuple[Evaluator, list[Any]]:
    """An evaluator and its arguments. A weight is widened for the op that reads it, and not kept."""
    dependencies = Dependencies(program.entry)
    state = [name for name in program.constants if dependencies.base(name) in dependencies.writers]
    args = arguments_of(program)
    wide = _widened([*args, *(program.constants[name] for name in state)], keeps_layout=program.format == "aten")
    if state:
        program = replace(program, constants={**program.constants, **dict(zip(state, wide[len(args) :], strict=True))})
    executor = _Widening(reference_for(program, precise=True), reference_for(program))
    return Evaluator(program, executor, record=False), wide[: len(args)]


@dataclass
class _Widening:
    precise: Executor
    declared: Executor
    name: str = "The reference, in float64"

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if node.role != "constant" and not is_tied_to_type(node):
            try:
                return self.precise(node, list(map(to_float64, operands)), context)
            except Exception:
                if node.writes:
                    raise
        narrow = [as_declared_type(x, value.type) for value, x in zip(node.inputs, operands, strict=True)]
        return self.declared(node, narrow, context)


def _widened(values: Sequence[Any], keeps_layout: bool) -> list[Any]:
    """With `keeps_layout`, views stay views of one storage."""
    memories: dict[tuple[int, np.dtype], np.ndarray] = {}

    def widen(value: Any) -> Any:
        if not (keeps_layout and isinstance(value, Tensor) and is_inexact(value.dtype) and value.size):
            return to_float64(value)
        key, memory = (id(storage.root(value)), value.dtype), storage.storage(value)
        if key not in memories:
            with np.errstate(all="ignore"):
                memories[key] = to_float64(memory[: memory.size - memory.size % value.itemsize].view(value.dtype))
        wide = memories[key]
        return storage.view(wide.view(np.uint8), wide.dtype, value.shape, storage.strides(value), storage.offset(value))

    return list(map(widen, values))


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)
    elif value is not None:
        yield value
