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
from .._formats.inputs import arguments_of
from .._graph import storage
from .._graph.analysis import Dependencies
from .._graph.model import Node
from .._graph.program import Program
from .._graph.storage import Tensor
from .._graph.types import is_inexact
from .._support.errors import RunError
from .budgets import saturates
from .jitter import Jittered, Saturated, Shaker, Ties
from .tolerance import Tolerance


class Opinions:
    """Results are the tensors among the outputs.

    The inputs named in `loose` may have been more precise than their dtype when they were used.
    """

    def __init__(self, program: Program, loose: Collection[str] = ()) -> None:
        self.program, self._loose = program, loose

    @cached_property
    def exact(self) -> list[Any] | None:
        return _results(*in_float64(self.program))

    def probes(self, tolerance: Tolerance, like: np.dtype | None = None) -> Iterator[list[list[Any]]]:
        """Without end, the results of pairs of runs. A run that its errors derail is left out.

        With `like` they are in float64, where nothing overflows, and have the errors of that dtype.
        """
        for seed in itertools.count():
            runs = (self._probe(Shaker((seed,), sign), tolerance, like) for sign in (1, -1))
            yield [results for results in runs if results is not None]

    def saturated(self, dtype: np.dtype) -> list[list[Any]]:
        """The results of runs in float64 in which the ops that saturate are off by their absolute floor."""
        runs = []
        for rng in (None, np.random.default_rng(0)) if any(map(saturates, self.program.entry.walk())) else ():
            evaluator, args = in_float64(self.on_host)
            runs.append(_results(replace(evaluator, executor=Saturated(evaluator.executor, rng, dtype)), args))
        return [results for results in runs if results is not None]

    @cached_property
    def on_host(self) -> Program:
        return on_host(self.program)

    def _probe(self, shaker: Shaker, tolerance: Tolerance, like: np.dtype | None) -> list[Any] | None:
        program = self.on_host
        args = [
            shaker.within(0, index).nudged(given) if value.name in self._loose else given
            for index, (value, given) in enumerate(zip(program.entry.inputs, arguments_of(program), strict=True))
        ]
        if like is None:
            evaluator = Evaluator(program, reference_for(program), record=False)
        else:
            evaluator, args = in_float64(replace(program, _args=tuple(args)))
        executor = Jittered(evaluator.executor, shaker.within(1), tolerance, like)
        if not tolerance.is_own:
            return _results(replace(evaluator, executor=executor), args)
        ties = Ties(executor, {})  # The user has said how much rounding may add, so only what ties do is left to find.
        results = _results(replace(evaluator, executor=ties), args)
        following = Ties(evaluator.executor, ties.taken, follows=True)
        return results and _results(replace(evaluator, executor=following), arguments_of(program))


def _results(evaluator: Evaluator, args: Sequence[Any]) -> list[Any] | None:
    try:
        return list(tensors_in(evaluator.run(args)))
    except RunError:
        return None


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

    @np.errstate(all="ignore")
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
