"""Run a program on the engine for the value of every slot, and judge one program's values by the other's."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .._engine.evaluator import Context, Evaluator, Executor, How, Step
from .._engine.executors import engine_for, reference_for
from .._engine.witness import to_float64
from .._errors import IrrunError, summarize
from .._graph.program import Program
from .._graph.types import TensorType, TupleType, Type
from .._judge.tolerance import Difference, Tolerance, judge
from .graph import Graph, Op, Slot, Tree


class Run:
    """`values` lacks what hangs on an op in `failed`. Ops that read a slot in `forced` get the value given there."""

    name = "irrun's engine"

    def __init__(self, program: Program, graph: Graph, forced: Mapping[Slot, Any] | None = None) -> None:
        self.program, self.graph, self.forced = program, graph, forced or {}
        self.values: dict[Slot, Any] = {}
        self.failed: list[str] = []
        self._ops = {op.path: op for op in graph.ops}
        self._unknown: set[Slot] = set()

    def execute(self, args: Sequence[Any], engine: Executor | None = None) -> Run:
        try:
            self._engine = engine or engine_for(self.program)
            self._record(self.graph.parameters, args)
            evaluator = Evaluator(self.program, self, self._keep)
            for step in evaluator.steps(args):
                self._keep(step)
            self._record(self.graph.results, evaluator.outputs)
            self._record(self.graph.final, evaluator.final_inputs)
        except IrrunError as error:
            self.failed.append(str(error))
        return self

    def __call__(self, node: Any, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        op = self._ops.get(context.path)
        if op is None:
            return self._engine(node, operands, context)
        if self._unknown.isdisjoint(op.inputs):
            try:
                return self._engine(node, self._with_forced(op.operands, operands), context)
            except Exception as error:
                self.failed.append(f"{op}: {error if isinstance(error, IrrunError) else summarize(error)}")
        self._unknown.update(op.outputs)
        return [_nothing(value.type) for value in node.outputs], "kernel"

    def _with_forced(self, tree: Tree, value: Any) -> Any:
        if self.forced and isinstance(tree, tuple) and isinstance(value, tuple | list) and len(tree) == len(value):
            return type(value)(map(self._with_forced, tree, value))
        return self.forced.get(tree, value) if isinstance(tree, Slot) else value

    def _keep(self, step: Step) -> None:
        if op := self._ops.get(step.path):
            self._record(op.operands, step.inputs)
            self._record(op.results, step.outputs)

    def _record(self, tree: Tree, value: Any) -> None:
        if isinstance(tree, tuple):
            for item, part in zip(tree, value if isinstance(value, tuple | list) else (), strict=False):
                self._record(item, part)
        elif tree is not None and tree not in self._unknown:
            self.values.setdefault(tree, self.forced.get(tree, value))


def _nothing(type: Type) -> Any:
    return tuple(map(_nothing, type.items)) if isinstance(type, TupleType) else None


class Values:
    """Both runs. `values` has the slots of both graphs, but for those in `random` and those that were not computed."""

    def __init__(self, before: Run, after: Run, args: Sequence[Any] = ()) -> None:
        self._before, self._args = before, args
        self.random = _random(before.graph) | _random(after.graph)
        self.everything = before.values | after.values
        self.values = {slot: value for slot, value in self.everything.items() if slot not in self.random}
        given = [value for slot, value in before.values.items() if not slot.op or slot.is_literal]
        self._tolerance = Tolerance().given(given)
        self._judged: dict[tuple[Slot, Slot], Difference | None] = {}

    def comparable(self, old: Slot, new: Slot) -> bool:
        return old in self.values and new in self.values

    def agree(self, old: Slot, new: Slot) -> bool:
        return self.comparable(old, new) and not self.difference(old, new)

    def difference(self, old: Slot, new: Slot) -> Difference | None:
        """None unless they are known to differ. Random values can differ only in type."""
        if (old, new) not in self._judged and old in self.everything and new in self.everything:
            found = self.judged(old, real(new, self.everything[new]), real(old, self.everything[old]))
            is_known = found and (self.comparable(old, new) or found.kind in ("shape", "dtype"))
            self._judged[old, new] = found if is_known else None
        return self._judged.get((old, new))

    def judged(self, old: Slot, actual: Any, expected: Any) -> Difference | None:
        # A constant was not rounded on the way, however small it is.
        tolerance = Tolerance().given([expected]) if old.is_literal else self._tolerance
        found = _judge(actual, expected, None, tolerance)
        if found and found.kind in ("values", "nan") and expected is self.everything.get(old):
            return _judge(actual, expected, self._precise.get(old), tolerance)
        return found

    def rerun(self, forced: Mapping[Slot, Any]) -> dict[Slot, Any]:
        """The values of `before`, had some of its slots held others."""
        return Run(self._before.program, self._before.graph, forced).execute(self._args).values

    @cached_property
    def _precise(self) -> dict[Slot, Any]:
        program = self._before.program
        with contextlib.suppress(IrrunError):
            wide = replace(program, constants={name: to_float64(each) for name, each in program.constants.items()})
            args = tuple(map(to_float64, self._args))
            return Run(wide, self._before.graph).execute(args, reference_for(wide, precise=True)).values
        return {}


def real(slot: Slot, value: Any) -> Any:
    """The numbers that a quantized tensor stands for."""
    if not isinstance(slot.type, TensorType) or not (how := slot.type.quantization) or value is None:
        return value
    shape = [-1 if axis == how.axis else 1 for axis in range(value.ndim)]
    scales, zeros = (np.reshape(each, shape) for each in (how.scales, how.zero_points))
    return np.asarray((value.astype(np.float64) - zeros) * scales, np.float32)


def _judge(actual: Any, expected: Any, precise: Any, tolerance: Tolerance) -> Difference | None:
    if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
        if len(actual) != len(expected):
            return Difference("shape", np.empty(len(expected)), np.empty(len(actual)))
        wide = precise if isinstance(precise, list | tuple) and len(precise) == len(actual) else [None] * len(actual)
        found = (_judge(*each, tolerance) for each in zip(actual, expected, wide, strict=True))
        return next(filter(None, found), None)
    if any(isinstance(each, list | tuple | dict | str) for each in (actual, expected)):
        actual, expected, precise = np.array(repr(actual), object), np.array(repr(expected), object), None
    is_number = not (isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray))  # It has no width of its own.
    return judge(actual, expected, precise, tolerance, any_width=is_number)


def _random(graph: Graph) -> set[Slot]:
    """Uninitialised memory is meant to be overwritten, so what follows from it is still compared."""
    tainted: set[Slot] = set()
    for op in graph.ops:
        if _draws(op) or not tainted.isdisjoint(op.inputs):
            tainted.update(op.outputs)
    return tainted | {slot for op in graph.ops if op.node.unstable for slot in op.outputs}


def _draws(op: Op) -> bool:
    return op.node.unstable == "random" or any(_draws(inner) for region in op.regions for inner in region.ops)
