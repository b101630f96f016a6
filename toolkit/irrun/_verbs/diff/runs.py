"""Run both programs on the engine, on one set of arguments, for the value of every slot."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..._engine.evaluator import Context, Evaluator, Executor, How, Step
from ..._engine.executors import engine_for
from ..._formats.coerce import is_token
from ..._formats.inputs import checked_args
from ..._graph.dataflow import Graph, Pair, Slot, Tree
from ..._graph.program import Program, arguments_of, held_arguments
from ..._graph.types import TensorType, TupleType, Type, dtype_named, is_float
from ..._support.errors import IrrunError, summarize


class Run:
    """One run on the engine, which keeps the value of every slot and goes on past an op that fails.

    `values` lacks what hangs on an op in `failed`. Ops that read a slot in `forced` get the value given there.
    """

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


def shared_arguments(
    programs: Sequence[Program], graphs: Sequence[Graph], inputs: Sequence[Pair]
) -> tuple[list[Sequence[Any]], bool]:
    """Arguments for each program, and whether they were generated. Given ones come first, then those of `before`."""
    given = [
        side for side in (0, 1) if held_arguments(programs[side]) is not None and not programs[side].inputs_generated
    ]
    errors = []
    for side in given[:1] or (0, 1):  # One may have static shapes where the other's are dynamic.
        try:
            args = arguments_of(programs[side])
            values = dict(_leaves(graphs[side].parameters, args))
            values = {pair[1 - side]: values[pair[side]] for pair in inputs}
            others = checked_args(programs[1 - side], _filled(graphs[1 - side].parameters, values))
            return ([others, args] if side else [args, others]), not given and bool(args)
        except IrrunError as error:
            errors.append(error)
    raise errors[0]


def _leaves(tree: Tree, value: Any) -> Iterator[tuple[Slot, Any]]:
    if isinstance(tree, tuple):
        for item, part in zip(tree, value, strict=True):
            yield from _leaves(item, part)
    else:
        yield tree, value


def _filled(tree: Tree, values: Mapping[Slot, Any]) -> Any:
    if isinstance(tree, tuple):
        return tuple(_filled(item, values) for item in tree)
    if tree not in values and not is_token(tree.type):
        raise IrrunError(f"Input {tree.name} has no counterpart in the other program.")
    value = values.get(tree)
    if isinstance(tree.type, TensorType) and value is not None:
        with contextlib.suppress(TypeError, ValueError), np.errstate(all="ignore"):
            cast = np.asarray(value).astype(dtype_named(tree.type.dtype), copy=False)
            is_rounded = is_float(cast.dtype) and is_float(np.asarray(value).dtype)
            return cast if cast is value or is_rounded or np.array_equal(cast, value) else value
    return value
