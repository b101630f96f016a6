"""A run at low precision with some ops left in float32, as a converter makes it when it is told to skip them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._engine.evaluator import Context, Evaluator, How
from ..._graph.model import Node
from ..._graph.program import Program
from ..._graph.types import holds_floats
from ..._support.errors import RunError
from . import keeping, ops
from .lowering import Lowered, data_operands, rounded
from .meter import INHERITED, Meter
from .noise import noise_ratio


@dataclass
class Mix:
    """What `meter` saw of `program` on `calls`, and the exact `outputs`. `originals` gives the user's nodes."""

    program: Program
    originals: Mapping[Node, Node]
    meter: Meter
    calls: Sequence[Sequence[Any]]
    outputs: Sequence[Sequence[Any]]

    def fewest(self, snr: float, is_narrow_between: bool) -> list[Node]:
        """The nodes to keep, given whether the values between two of them are rounded all the same."""
        rows = self.meter.rows
        nodes = [node for node in self.program.entry.walk() if node in rows or _holds_floats(node)]
        sources = [
            keeping.Source(math.inf if INHERITED in row.note else row.error.size**2, frozenset([node]))
            for node, row in rows.items()
        ]
        size = sum(math.prod(row.identity["shape"] or ()) for row in rows.values())
        runs = keeping.runs_allowed(len(rows) * len(self.calls), size * len(self.calls))
        lowered = Lowered(self.meter.engine, self.meter.dtype)

        def noise(kept: frozenset[Node]) -> float:
            narrow = {node for node in nodes if node not in kept}
            shared = {value.name for node in narrow for value in node.inputs}
            wide = {name for name in self.program.constants if name not in shared}
            return self._noise(_Partly(lowered, kept, narrow, wide if is_narrow_between else None))

        kept = set(keeping.fewest(nodes, sources, noise, snr, runs))
        return [self.originals.get(node, node) for node in nodes if node in kept]

    def _noise(self, executor: _Partly) -> float:
        found = 0.0
        for args, exact in zip(self.calls, self.outputs, strict=True):
            try:
                outputs = Evaluator(self.program, executor, record=False).run(args)
            except RunError:
                return math.inf
            with np.errstate(all="ignore"):
                found = max(found, noise_ratio(outputs, exact, self.meter.masks))
        return found


def _holds_floats(node: Node) -> bool:
    return node.role == "constant" and any(holds_floats(value.type) for value in node.outputs)


@dataclass
class _Partly:
    """The `kept` ops as declared, and the `narrow` ones at low precision.

    If `wide` names some weights, then all else that a kept op reads or makes is rounded.
    """

    lowered: Lowered
    kept: frozenset[Node]
    narrow: set[Node]
    wide: set[str] | None

    @property
    def name(self) -> str:
        return self.lowered.name

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if node not in self.kept:
            results, how = self.lowered(node, operands, context)
            # `Lowered` leaves what is only moved about to the op that computes with it, which here may be kept.
            is_left = node in self.narrow and not node.aliases and ops.moves_data(node, operands)
            return self._rounded(list(results)) if is_left else results, how
        if self.wide is None:
            return self.lowered.engine(node, operands, context)
        data = node.inputs[: data_operands(node, operands)]
        read = [a if value.name in self.wide else self._rounded(a) for value, a in zip(data, operands, strict=False)]
        results, how = self.lowered.engine(node, [*read, *operands[len(read) :]], context)
        return self._rounded(list(results)), how

    def _rounded(self, value: Any) -> Any:
        return ops.mapped(lambda array: rounded(array, self.lowered.dtype), value)
