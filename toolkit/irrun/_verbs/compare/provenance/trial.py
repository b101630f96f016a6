"""Replay the module with the file's aligned values, and withdraw an alignment that the replay refutes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...._engine.evaluator import Step
from ...._graph.model import Node, Operand, Origin, Token, Value
from ...._graph.program import Program, format_of
from ...._graph.types import TensorType
from ...._judge.alignment.origins import module_marks, regrouped
from ...._judge.replay import Replay
from ...._judge.rows import Row, faults, judged
from ...._judge.subjects import slots
from ...._judge.tolerance import Tolerance
from ..findings import Bound

_MOST_KEPT = 16
_MADE_UP = 16  # How much nearer to the module's own value a result is, when its op makes up for its operands.


def with_checked_outputs(
    bound: Bound, shown: Mapping[str, str], stale: Collection[str], read: Callable[[str], Any]
) -> tuple[Program, dict[str, str]]:
    """The module with a copy of each output that no aligned value vouches for, and the file's output for each copy."""
    entry, nodes, checks = bound.module.entry, [], {}
    values = {value.name: value for value in entry.outputs}
    for position, (one, other) in enumerate(bound.outputs):
        content, value, name = read(one), values[other], f"output {position}"
        if content is None or (shown.get(other) == one and other not in stale):
            continue
        origin = entry.nodes[entry.producers[other]].origin if other in entry.producers else Origin()
        node = format_of(bound.module).copy_of(value, name) if isinstance(value.type, TensorType) else None
        if node is None:  # A number, which a file returns as a tensor.
            dtype = np.asarray(content).dtype.name
            attrs = {"s": Operand(0), "dtype": Token("dtype", dtype)}
            node = Node("aten.scalar_tensor.default", name, (value,), (Value(name, TensorType(dtype, ())),), attrs)
        nodes.append(replace(node, origin=origin))
        checks[name] = one
    outputs = entry.outputs + tuple(node.outputs[0] for node in nodes)
    return replace(bound.module, entry=replace(entry, nodes=entry.nodes + tuple(nodes), outputs=outputs)), checks


@dataclass
class Trial:
    """The file as the subject of a replay of `module`. `shown` has the file's value for each aligned one.

    Once settled, `rows` has the verdict on each of those, and `expected` the right values for the first faults.
    """

    module: Program
    shown: Mapping[str, str]
    read: Callable[[str], Any]
    narrows: bool
    tolerance_for: Callable[[Node], Tolerance]
    narrow: np.dtype | None = None  # What a converter has made of the file's floats.
    rows: dict[str, Row] = field(default_factory=dict, init=False)
    expected: dict[str, Any] = field(default_factory=dict, init=False)
    withdrawn: set[str] = field(default_factory=set, init=False)
    fuses: bool = field(default=True, init=False)
    _step: Step | None = field(default=None, init=False)

    def results(self, step: Step) -> Sequence[Any]:
        self._step = step
        return [self.read(self.shown[key]) if key in self.shown else None for key in slots(step.node)]

    def fails_alone(self, program: Program) -> bool:
        return False

    def replay(self) -> Replay:
        """A replay to keep, which does not hold on to the verdicts."""
        return replace(self)._replay(self.module)

    def settled(self) -> Trial:
        """Judge the aligned values; and again without those that differ, if later ops make up for that."""
        self._judge()
        if not any(row.is_fault for row in self.rows.values()):
            return self
        graph = regrouped(self.module, (), module_marks(self.module)).graph
        sources = {op.outputs[0].name: [slot.name for slot in op.inputs] for op in graph.ops}
        users = {slot.name: [op.outputs[0].name for op in ops] for slot, ops in graph.readers.items()}
        doubted = self._made_up_for(sources)
        for name, row in self.rows.items():
            if row.is_fault and name not in doubted and not _is_right_as_a_whole(row):
                if not self._is_absorbed(name, doubted, users):
                    break
                doubted.add(name)
        if not doubted:
            return self
        trial = self._without(doubted)
        trial._judge()
        trial.withdrawn = {self.shown[name] for name in doubted}
        return trial

    def _replay(self, program: Program) -> Replay:
        return Replay(program, self, narrow=self.narrow)

    def _judge(self) -> None:
        for row in judged(self._replay(self.module), self.tolerance_for):
            assert self._step is not None
            for value, content in zip(row.node.outputs, self._step.outputs, strict=True):
                if value.name in self.shown:
                    self.rows[value.name] = row
                    if row.is_fault and len(self.expected) < _MOST_KEPT:
                        self.expected[value.name] = content

    def _without(self, names: Collection[str]) -> Trial:
        return replace(self, shown={name: one for name, one in self.shown.items() if name not in names})

    def _made_up_for(self, sources: Mapping[str, Sequence[str]]) -> set[str]:
        """The wrong values behind an op that seems wrong on them, and yet gives the module's own result.

        An optimizer has moved work between them, or they were paired amiss. After a real fault the next op seems
        right, and its result is not the module's.
        """
        pending = [name for name, row in self.rows.items() if row.is_fault and _is_right_as_a_whole(row)]
        right = {name for name, row in self.rows.items() if row.verdict in ("agrees", "rounding")}
        return ((_reached(pending, sources, right) - right) & self.shown.keys()) - self._outputs

    def _is_absorbed(self, name: str, doubted: set[str], users: Mapping[str, Sequence[str]]) -> bool:
        """Whether a value stands for something else: its readers are not aligned, and what follows them is right."""
        if self.rows[name].verdict == "at fault" and not self.shown.keys().isdisjoint(users.get(name, ())):
            return False
        after = _reached([name], users, set(self.shown)) & self.shown.keys()
        return bool(after) and name not in self._outputs and self._without({name, *doubted})._agrees_on(after)

    @property
    def _outputs(self) -> set[str]:
        return {value.name for value in self.module.entry.outputs}

    def _agrees_on(self, names: set[str]) -> bool:
        entry = self.module.entry
        positions = {entry.producers[name] for name in names}
        nodes = entry.nodes[: max(positions) + 1]
        outputs = tuple(value for position in positions for value in nodes[position].outputs)
        start = replace(self.module, entry=replace(entry, nodes=nodes, outputs=outputs))
        wrong = faults(self._replay(start), self.tolerance_for(nodes[-1]))
        return not any(value.name in names for node in wrong for value in node.outputs)


def _reached(start: Sequence[str], edges: Mapping[str, Sequence[str]], stop: set[str]) -> set[str]:
    """The names that `edges` lead to from those in `start`, without passing any in `stop`."""
    seen, pending = set(start), list(start)
    while pending:
        fresh = set(edges.get(pending.pop(), ())) - seen
        seen |= fresh
        pending += fresh - stop
    return seen.difference(start)


def _is_right_as_a_whole(row: Row) -> bool:
    """Whether the result is much nearer to the module's own than to what the module makes of the file's operands."""
    return _MADE_UP * row.cells.get("accumulated_relative", np.inf) < row.cells.get("relative", 0)
