"""Replay the module with the file's aligned values, and withdraw an alignment that the replay refutes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..._backends.process import Poll
from ..._engine.evaluator import Step
from ..._graph.model import Node, Operand, Origin, Token, Value
from ..._graph.program import Program
from ..._graph.types import TensorType
from ..._judge.exposure import snapshot
from ..._judge.replay import Replay
from ..._judge.rows import Row, faults, judged
from ..._judge.subjects import slots
from ..._judge.tolerance import Tolerance
from .binding import Bound
from .flow import flow_of
from .marks import module_marks

_MOST_KEPT = 16
_MOST_HOPS = 3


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
        if isinstance(value.type, TensorType):
            node = snapshot(value, name)
        else:  # A number, which a file returns as a tensor.
            dtype = np.asarray(content).dtype.name
            attrs = {"s": Operand(0), "dtype": Token("dtype", dtype)}
            node = Node("aten.scalar_tensor.default", name, (value,), (Value(name, TensorType(dtype, ())),), attrs)
        nodes.append(replace(node, origin=origin))
        checks[name] = one
    outputs = entry.outputs + tuple(node.outputs[0] for node in nodes)
    return replace(bound.module, entry=replace(entry, nodes=entry.nodes + tuple(nodes), outputs=outputs)), checks


@dataclass
class Trial:
    """A subject. `shown` has the file's value for each aligned one of `module`.

    Once settled, `rows` has the verdict on each of those, and `expected` the right values for the first faults.
    """

    module: Program
    shown: Mapping[str, str]
    read: Callable[[str], Any]
    narrows: bool
    tolerance_for: Callable[[Node], Tolerance]
    poll: Poll
    rows: dict[str, Row] = field(default_factory=dict, init=False)
    expected: dict[str, Any] = field(default_factory=dict, init=False)
    withdrawn: set[str] = field(default_factory=set, init=False)
    fuses: bool = field(default=True, init=False)
    _step: Step | None = field(default=None, init=False)

    def results(self, step: Step) -> Sequence[Any]:
        self.poll()
        self._step = step
        return [self.read(self.shown[key]) if key in self.shown else None for key in slots(step.node)]

    def fails_alone(self, program: Program) -> bool:
        return False

    def replay(self) -> Replay:
        """For later, when nothing is to be polled."""
        return Replay(self.module, replace(self, poll=lambda: None))

    def settled(self) -> Trial:
        self._judge()
        doubted: set[str] = set()
        for name, row in self.rows.items():
            if row.is_fault and name not in doubted:
                if not (refuted := self._refuted(name, doubted)):
                    break
                doubted |= refuted
        if not doubted:
            return self
        trial = self._without(doubted)
        trial._judge()
        trial.withdrawn = {self.shown[name] for name in doubted}
        return trial

    def _judge(self) -> None:
        for row in judged(Replay(self.module, self), self.tolerance_for):
            assert self._step is not None
            for value, content in zip(row.node.outputs, self._step.outputs, strict=True):
                if value.name in self.shown:
                    self.rows[value.name] = row
                    if row.is_fault and len(self.expected) < _MOST_KEPT:
                        self.expected[value.name] = content

    def _without(self, names: Collection[str]) -> Trial:
        return replace(self, shown={name: one for name, one in self.shown.items() if name not in names})

    def _refuted(self, name: str, earlier: set[str]) -> set[str]:
        """An optimizer may move work between neighbours. Then the value differs, and so does the next op on it; but
        from the values before, the values after are right. After a real fault, it is the other way round.
        """
        module = self.module
        users = flow_of(module, (), module_marks(module), lambda _: None).users
        outputs, doubted = {value.name for value in module.entry.outputs}, {name}
        may_be_absorbed = self.rows[name].verdict != "at fault" or self.shown.keys().isdisjoint(users[name])
        for _ in range(_MOST_HOPS):
            after = self._next_shown(doubted, users)
            if not after or doubted & outputs:
                break
            is_doubtful = (may_be_absorbed and len(doubted) == 1) or any(self.rows[each].is_fault for each in after)
            if is_doubtful and self._without(doubted | earlier)._agrees_on(after):
                return doubted
            if not (off := {each for each in after if self.rows[each].verdict not in ("agrees", "rounding")}):
                break
            doubted = doubted | off
        return set()

    def _next_shown(self, names: set[str], users: Mapping[str, Sequence[str]]) -> set[str]:
        seen, pending = set(names), list(names)
        while pending:
            fresh = set(users[pending.pop()]) - seen
            seen |= fresh
            pending += fresh - self.shown.keys()
        return (seen - names) & self.shown.keys()

    def _agrees_on(self, names: set[str]) -> bool:
        entry = self.module.entry
        positions = {entry.producers[name] for name in names}
        nodes = entry.nodes[: max(positions) + 1]
        outputs = tuple(value for position in positions for value in nodes[position].outputs)
        start = replace(self.module, entry=replace(entry, nodes=nodes, outputs=outputs))
        wrong = faults(Replay(start, self), self.tolerance_for(nodes[-1]))
        return not any(value.name in names for node in wrong for value in node.outputs)
