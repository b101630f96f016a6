"""Run a program on the engine for the value of every slot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..._engine.evaluator import Context, Evaluator, Executor, How, Step
from ..._engine.executors import engine_for
from ..._graph.program import Program
from ..._graph.types import TupleType, Type
from ..._support.errors import IrrunError, summarize
from .graph import Graph, Slot, Tree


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
