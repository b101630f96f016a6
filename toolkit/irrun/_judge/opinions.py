"""Second opinions on a program's results: the run in float64, and runs with rounding errors added."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._engine.devices.placement import on_host
from .._engine.evaluator import Context, Evaluator, Executor, How
from .._engine.executors import reference_for
from .._engine.witness import as_declared_type, is_tied_to_type, to_float64
from .._graph import storage
from .._graph.analysis import Dependencies
from .._graph.model import Node
from .._graph.ops import info
from .._graph.program import Program, arguments_of, derive, format_of
from .._graph.storage import Tensor
from .._graph.types import is_inexact
from .._support.errors import RunError
from .jitter import Jittered, Narrowed, Saturated, Shaker, Ties
from .metrics import limits
from .tolerance import Tolerance

_KEPT_PAIRS = 4  # Of probes. A kept run may hold every intermediate, and few results need more.


def _outputs(evaluator: Evaluator, args: Sequence[Any]) -> list[Any] | None:
    try:
        return list(tensors_in(evaluator.run(args)))
    except RunError:
        return None


@dataclass(eq=False)
class Opinions:
    """Other runs of a program, which show how far its results may rightly be off. Each is made when first needed.

    The inputs named in `loose` may have been more precise than their dtype when they were used. `narrow` is for a
    subject that is the program converted to those floats. `observe` makes a run and gives what is wanted of it, or None
    if it fails. Runs are kept in `kept`, if there is one, for a caller that asks about one value after another.
    """

    program: Program
    loose: Collection[str] = ()
    narrow: np.dtype | None = None
    executor_for: Callable[[Program], Executor] = reference_for
    observe: Callable[[Evaluator, Sequence[Any]], Any] = _outputs
    kept: dict[Hashable, Any] | None = None

    @cached_property
    def exact(self) -> Any:
        """The run in float64."""
        return self.observe(*in_float64(self.program))

    @cached_property
    def ideal(self) -> Any:
        """The run that a faultless subject is near to: the exact one, or one whose operands are rounded to `narrow`."""
        if self.narrow is None:
            return self.exact
        program = self.on_host
        executor = Narrowed(self.executor_for(program), self.narrow)
        return self.observe(Evaluator(program, executor, record=False), arguments_of(program))

    def probes(self, tolerance: Tolerance, like: np.dtype | None = None) -> Iterator[list[Any]]:
        """Without end, pairs of runs with rounding errors added. A run that its errors derail is left out.

        With `like` they are in float64, where nothing overflows, and have the errors of that dtype.
        """
        for seed in itertools.count():
            make = partial(self._probes, seed, tolerance, like)
            yield (
                self._once((seed, tolerance, None if like is None else like.name), make)
                if seed < _KEPT_PAIRS
                else make()
            )

    def saturated(self, dtype: np.dtype) -> list[Any]:
        """Runs in float64 in which the ops that saturate are off by their absolute floor."""
        return self._once(dtype.name, partial(self._saturated, dtype))

    def in_range(self, exact: Any) -> Any:
        """A result of `exact` or `ideal`, clipped to `narrow`: to overflow there is a fault, and no rounding."""
        if self.narrow is None or not isinstance(exact, np.ndarray) or exact.dtype.kind != "f":
            return exact
        largest = min(float(limits(self.narrow).max), float(limits(exact.dtype).max))
        return np.where(np.isfinite(exact), np.clip(exact, -largest, largest), exact)

    @cached_property
    def on_host(self) -> Program:
        return on_host(self.program)

    def _once(self, key: Hashable, make: Callable[[], list[Any]]) -> list[Any]:
        if self.kept is None:
            return make()
        if key not in self.kept:
            self.kept[key] = make()
        return self.kept[key]

    def _saturated(self, dtype: np.dtype) -> list[Any]:
        if not any(info(node).saturates for node in self.program.entry.walk()):
            return []
        runs = []
        for rng in (None, np.random.default_rng(0)):
            evaluator, args = in_float64(self.on_host)
            runs.append(self.observe(replace(evaluator, executor=Saturated(evaluator.executor, rng, dtype)), args))
        return [run for run in runs if run is not None]

    def _probes(self, seed: int, tolerance: Tolerance, like: np.dtype | None) -> list[Any]:
        runs = (self._probe(Shaker((seed,), sign), tolerance, like) for sign in (1, -1))
        return [run for run in runs if run is not None]

    def _probe(self, shaker: Shaker, tolerance: Tolerance, like: np.dtype | None) -> Any:
        program = self.on_host
        args = [
            shaker.within(0, index).nudged(given) if value.name in self.loose else given
            for index, (value, given) in enumerate(zip(program.entry.inputs, arguments_of(program), strict=True))
        ]
        if like is None:
            evaluator = Evaluator(program, self.executor_for(program), record=False)
        else:
            evaluator, args = in_float64(derive(program, args=args))
        inner = evaluator.executor
        if self.narrow is not None and like is None and not tolerance.is_own:
            inner, like = Narrowed(inner, self.narrow, shaker.within(0)), self.narrow
        executor = Jittered(inner, shaker.within(1), tolerance, like)
        if not tolerance.is_own:
            return self.observe(replace(evaluator, executor=executor), args)
        ties = Ties(executor, {})  # The user has said how much rounding may add, so only what ties do is left to find.
        run = self.observe(replace(evaluator, executor=ties), args)
        following = Ties(evaluator.executor, ties.taken, follows=True)
        return run and self.observe(replace(evaluator, executor=following), arguments_of(program))


def in_float64(program: Program) -> tuple[Evaluator, list[Any]]:
    """An evaluator that computes in float64, and its arguments. Weights are widened op by op, and not kept."""
    dependencies = Dependencies(program.entry)
    state = [name for name in program.constants if dependencies.base(name) in dependencies.writers]
    args = arguments_of(program)
    wide = _widened([*args, *(program.constants[name] for name in state)], keeps_layout=format_of(program).has_strides)
    if state:
        program = replace(program, constants={**program.constants, **dict(zip(state, wide[len(args) :], strict=True))})
    executor = _Widening(reference_for(program, precise=True), reference_for(program))
    return Evaluator(program, executor, record=False), wide[: len(args)]


@dataclass
class _Widening:
    """Runs each op in float64, or where it cannot, in its declared types."""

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
    """The values in float64. With `keeps_layout`, views stay views of one storage."""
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
